"""The reader finds the answer that a response states, and none where a careful reader would be unsure."""

import random
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lm_eval_causal.core.answer_forms import AnswerForm
from lm_eval_causal.grading.forced import force
from lm_eval_causal.grading.reader import read_answer
from lm_eval_causal.text.thinking import KNOWN_MARKERS

PLACES = ["Cities", "Suburbs", "Farms", "B cells", "I and II", "4.5 km", "Ports", "Mines", "Islands"]
OPTION = AnswerForm("option", dict(zip(string.ascii_uppercase, PLACES, strict=False)), "Where do most people live?")
NUMBER = AnswerForm("number", text="Ann sells 9 eggs on 2 days. How much does she earn?")
YES_NO = AnswerForm("yes_no")


def stated(response, form, **keywords):
    found = read_answer(response, form, **keywords).stated
    return found and found.text


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ("B. Suburbs", "B"),
        ("A. Cities. They are dense, and most of the jobs are there.", "A"),
        (" B", "B"),
        ("(b)", "B"),
        ("suburbs.", "B"),
        ("The answer is the suburbs.", "B"),
        ("The answer is B cells.", "D"),
        ("The answer is I and II.", "E"),
        ("The answer is 4.5 km.", "F"),
        ("The answer is A because it is dense.", "A"),
        ("The answer is B, A is too dense.", "B"),
        ("The answer is (B). (A) is wrong.", "B"),
        ("B is correct.", "B"),
        ("Cities are small, so option B is the correct answer.", "B"),
        ("B\n\nOption A is too dense, and option C is empty.", "B"),
        ("The closest option is (G).", "G"),
        ("So the most likely place would be:\n\nG. Ports", "G"),
        ("The answer is A. Wait, that ignores cars. The answer is B.", "B"),
        ("If the answer is A, it is dense. The answer is C.", "C"),
        ("The answer is B. A tempting but incorrect answer is A.", "B"),
        ("The answer is B.\n\nQuestion: Where is ore?\nThe answer is H.", "B"),
        ("The answer is B.\n\nWhere is ore found?\nA. Here\nB. There\nThe answer is A.", "B"),
        ("The answer is B.\n\nWhich is true but rare?\nA. Here\nB. There\nThe answer is A.", "B"),
        ("Question: Where do most people live?\nThe answer is B.", "B"),
        ("<think>The answer is A.</think>The answer is B.", "B"),
        ("The answer is A.</think>\nB", "B"),
        ("\\[ \\text{The answer is } (C) \\]", "C"),
        ("综上，故选C。", "C"),
        ("答案是A。不对，答案是B。", "B"),
        ("<think>The answer is A.", None),
        ("The answer is A or B.", None),
        ("The answer is either A or B.", None),
        ("The answer is (A), (B) and (C).", None),
        ("The answer is A. Cities or B. Suburbs.", None),
        ("The answer is A. The answer is B.", None),
        ("The answer is B. Farms", None),
        ("The answer is A. Wait, that is wrong. Let me", None),
        ("The answer is not A.", None),
        ("The answer is not listed.", None),
        ("The answer is a matter of taste.", None),
        ("Answer: I think nobody knows.", None),
        ("Maybe the answer is A? Hard to say.", None),
        ("a) The pressure rises when salt is added.", None),
        ("A: Let's think step by step.", None),
        ("A. First we count how many people live in each of these places.", None),
        ("A dog lives anywhere.", None),
        ("A. Cities are dense.\nB. Suburbs are not.\nC. Farms are", None),
        ("A. Cities\nB. Suburbs\nC. Farms", None),
        ("Answer:\nA. Cities are dense.\nB. Suburbs are not.\nC. Farms are", None),
        ("The least correct is A.", None),
        ("答案是A或B。", None),
        ("不能选A。", None),
        ("\n\nQuestion: Where is ore?\nThe answer is H.", None),
    ],
)
def test_an_option_is_read(response, expected):
    assert stated(response, OPTION) == expected


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ("18", "18"),
        (" $18.00 dollars", "18"),
        ("9 * 2 = 18\n#### 18", "18"),
        ("The answer is -$10,000.", "-10000"),
        ("The answer is 18 (9 + 9).", "18"),
        ("The answer is 18, since 9 * 2 = 18.", "18"),
        ("The answer is 3 a day.", "3"),
        ("The answer is three.", "3"),
        ("The answer is $x = 5$.", "5"),
        ("The answer is 2 1/2 cups.", "2\\frac{1}{2}"),
        ("The answer is 18km.", "18"),
        ("The answer is 1e5.", "1e5"),
        ("The answer is 43 cakes * $3 = $129.", "129"),
        ('{"answer": "(4 cakes * $3) + (2 buns * $4) = $20"}', "20"),
        ("The answer is $\\log_2 13$.", "\\log_2 13"),
        ("The answer is 2*sqrt(3).", "2*\\sqrt{3}"),
        ("So $\\boxed{\\dfrac{1}{2}}$.", "1/2"),
        ("So $\\boxed{5 \\text{ cm}}$.", "5"),
        ("So $\\boxed{10{,}000}$.", "10000"),
        ("So $\\boxed{(1, 2)}$.", "(1,2)"),
        ("So $\\boxed{x + y = 3}$.", "x+y=3"),
        ("Final Answer: The final answer is $[2,5)$. I hope it is correct.", "[2,5)"),
        ('{"reasoning": "It is 4.", "answer": "20 - (4 + 1) = 20 - 5 = 15"}', "15"),
        ('{"answer": "She earns $18 on 2 days."}', "18"),
        ("She has 9 eggs. So she earns $18 on 2 days.", "18"),
        ("She has 9 eggs. She earns **$18** from 3 hens.", "18"),
        ("Answer: 16 - 3 = 13 eggs are left. So she earns 13 * 2 = 26.", "26"),
        ("#### 1. Count\nThe answer is 4.", "4"),
        ("The answer is 12. Sorry, I forgot one. The answer is 13.", "13"),
        ("The answer is 18.\n\nQ: What is 1 + 1?\nA: The answer is 2.", "18"),
        ("所以她一共赚了18元。", "18"),
        ("答案是１８。", "18"),
        ("Die Antwort lautet 1.234,5.", "1234.5"),
        ("La réponse est 1 234.", "1234"),
        ("The answer is 1.234.", "1.234"),
        ("The answer is 18 or 19.", None),
        ("The answer is 18 dollars or 19 dollars.", None),
        ("The answer is 3 hours and 20 minutes.", None),
        ("The answer is 1.5 million.", None),
        ("The answer is 3:30.", "3:30"),
        ("So $\\boxed{2}$ or $\\boxed{3}$.", None),
        ("So $\\boxed{2}$, $\\boxed{3}$.", None),
        ("First, she has 16 eggs.", None),
        ("She has 16 eggs, and sells", None),
        ("1. Count the eggs.", None),
        ("The answer is not 18.", None),
    ],
)
def test_a_number_is_read(response, expected):
    assert stated(response, NUMBER) == expected


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ("Yes, it is.", "yes"),
        (" no", "no"),
        ("So the answer is False.", "no"),
        ("It floats. Therefore, yes.", "yes"),
        ("答案：不是。", "no"),
        ("Yes. Wait, no. The answer is no.", "no"),
        ("No one knows.", None),
        ("Yes and no.", None),
        ("The answer is yes or no.", None),
        ("The answer is no longer known.", None),
    ],
)
def test_yes_or_no_is_read(response, expected):
    assert stated(response, YES_NO) == expected


def test_an_answer_that_the_length_limit_may_have_cut_is_not_read():
    assert stated("The answer is 1", NUMBER, ending="length") is None
    assert stated("She has 16 eggs.", NUMBER, ending="length") is None
    assert stated("The answer is 18. It", NUMBER, ending="length") == "18"


def test_thinking_ends_at_the_users_own_marker_and_may_be_opened_by_the_prompt():
    assert stated("The answer is A. DONE B", OPTION, think_end="DONE") == "B"
    assert stated("<reason>The answer is A.", OPTION, think_end="</reason>") is None
    assert stated("The answer is A.", AnswerForm("option", OPTION.options, "Where?\n<think>\n")) is None


def test_every_known_family_of_thinking_is_skipped():
    for markers in KNOWN_MARKERS:
        thinking = f"{markers.openings[0]}The answer is A."
        assert stated(thinking, OPTION) is None
        assert stated(f"{thinking}{markers.closings[0]}B{''.join(markers.turn_ends[:1])}", OPTION) == "B"


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("<think>", "\n</think>\n\n"),
        ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
        ("to=self<|message|>", "<|eom|><|start|>assistant to=user<|message|>"),
        ("<|content_thinking|>", "<|end_message|><|message_model|><|content_text|>"),
    ],
)
def test_a_forced_answer_follows_the_whole_closing_of_its_family(opening, closing):
    assert force(f"{opening}Let me see what the question asks", OPTION).cue == f"{closing}The answer is"


WORDINGS = [
    *(
        "The answer is {}.",
        "Answer: {}",
        "**Final Answer:** {}",
        "So the correct answer is:\n\n{}",
        "<answer>{}</answer>",
    ),
    *('```json\n{{"answer": "{}"}}\n```', "答案是{}。", "所以，正确答案为：{}", "La respuesta correcta es {}."),
    *("Die Antwort lautet {}.", "La réponse est {}.", "答えは{}です。", "Ответ: {}"),
]
MARKUP = ["{}", "**{}**", "${}$", "$\\boxed{{{}}}$", "\\[ \\boxed{{\\text{{{}}}}} \\]", "\\({}\\)", "`{}`"]
BEFORE = ["", "Option A has 7 of 12 votes.\n", "<think>The answer is {other}.</think>", "我们先算 3 + 4 = 7。"]
BEFORE += ["The answer is {other}. Wait, I misread it.\n"]
AFTER = ["", "\n", "\n\nI hope that helps.", "\n\nQuestion: And then?\nThe answer is {other}.", "<|im_end|>{other}"]


@pytest.mark.parametrize("form", [OPTION, NUMBER, YES_NO], ids=lambda form: form.kind)
def test_a_known_answer_is_found_in_any_wording_and_markup(form):
    generator = random.Random(0)
    values = {"option": list(OPTION.options), "number": ["7", "-12", "0.25", "31415", "3/8"], "yes_no": ["yes", "no"]}
    for _ in range(3000):
        value, other = generator.sample(values[form.kind], 2)
        before, after = (generator.choice(texts).format(other=other) for texts in (BEFORE, AFTER))
        response = before + generator.choice(WORDINGS).format(generator.choice(MARKUP).format(value)) + after
        found = read_answer(response, form).stated
        assert found, response
        assert found.text == value, response
        assert value in response[slice(*found.span)], response
        assert len(before) <= found.span[0] < found.span[1] <= len(response) - len(after), response


PIECES = [*WORDINGS, *MARKUP, *AFTER, *PLACES, *"AB(){}$\\*\n.:=1/", "\\boxed{", "İ", "ß", "٣", "²", " or ", "</think>"]


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text(max_size=8) | st.sampled_from(PIECES), max_size=12).map("".join))
def test_arbitrary_text_gives_no_answer_or_one_that_lies_in_the_answering_part(response):
    for form in (OPTION, NUMBER, YES_NO):
        found, parts, _ = read_answer(response, form)
        assert 0 <= parts.start <= parts.end <= len(response)
        if found:
            assert found.text
            assert parts.start <= found.span[0] < found.span[1] <= parts.end


@pytest.mark.parametrize(
    ("response", "label"),
    [
        ("The capital of Egypt is indeed Cairo.", "D"),
        ("The capital is **New Rome**.", "C"),
        ("It is not Cairo.", None),
        ("It is larger than Cairo.", None),
        ("It is Paris or Cairo.", None),
        ("Cairo lies on the Nile.", None),
        ("Let us look at each. The first is Paris.", None),
    ],
)
def test_a_sentence_that_ends_with_an_options_text(response, label):
    form = AnswerForm("option", {"A": "Paris", "B": "Rome", "C": "New Rome", "D": "Cairo"})
    stated = read_answer(response, form).stated
    assert (stated and stated.text) == label
