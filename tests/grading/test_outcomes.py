"""Each answer gets the outcome that the task's mark and its stated answer imply, with a cause where one shows."""

import pytest

from lm_eval_causal.core.answer_forms import AnswerForm
from lm_eval_causal.grading.forced import force
from lm_eval_causal.grading.outcomes import grade_reading
from lm_eval_causal.grading.pointing import options_point_at_each_other
from lm_eval_causal.grading.reader import read_answer

OPTION = AnswerForm("option", {"A": "Cities", "B": "Suburbs", "C": "Farms"})
NUMBER = AnswerForm("number")
TEXT = AnswerForm("text")
UNFINISHED = "Most people live where there is work. " * 5 + "That means that they"


def grade(response, form, targets, marked_right, ending="unknown", extracted=None):
    return grade_reading(response, read_answer(response, form, ending), form, targets, marked_right, ending, extracted)


@pytest.mark.parametrize(
    ("response", "marked_right", "ending", "outcome", "cause"),
    [
        ("B", True, "itself", "right", None),
        ("Who knows.", True, "itself", "right", None),
        ("The answer is A.", True, "itself", "miscredited", "filter"),
        ("B. Suburbs", False, "length", "misread", "filter"),
        ("<think>The answer is A.</think>B", False, "itself", "misread", "thinking"),
        ("The answer is B.\nQ: Next?\nThe answer is A.", False, "itself", "misread", "own_question"),
        ("The answer is A. It", False, "length", "wrong", None),
        (UNFINISHED, False, "length", "cut_off", "length_limit"),
        ("", False, "stop_string", "cut_off", "stop_string"),
        (UNFINISHED, False, "unknown", "cut_off", "unfinished_text"),
        ("<think>The answer is B.", False, "unknown", "cut_off", "unclosed_thinking"),
        ("<think>The answer is B.", False, "itself", "no_answer", "unclosed_thinking"),
        (UNFINISHED, False, "itself", "no_answer", None),
        ("Who knows.", False, "unknown", "no_answer", None),
        (" \n", False, "itself", "no_answer", "empty"),
        ("The answer is A or B.", False, "itself", "no_answer", "several_answers"),
        ("Hm.\nQuestion: Next?\nThe answer is B.", False, "length", "no_answer", "own_question"),
    ],
)
def test_outcome_and_cause(response, marked_right, ending, outcome, cause):
    result = grade(response, OPTION, ["(B)"], marked_right, ending)
    assert (result.outcome, result.cause) == (outcome, cause)


def test_what_the_filter_took_tells_whether_it_read_the_thinking():
    response = "<think>\nHard.\n</think>\nB."
    assert grade(response, OPTION, ["B"], False, extracted="<think>").cause == "thinking"
    assert grade(response, OPTION, ["B"], False, extracted="[invalid]").cause == "filter"


@pytest.mark.parametrize(
    ("response", "ending", "outcome"),
    [
        ("Paris", "stop_string", "wrong"),
        ("The answer is Lyon.", "unknown", "wrong"),
        ("    x = 1\n    return x", "unknown", "wrong"),
        ("```python\nx = ", "unknown", "cut_off"),
        (UNFINISHED, "unknown", "cut_off"),
        ("Par", "length", "cut_off"),
        ("", "itself", "no_answer"),
    ],
)
def test_free_text_is_never_regraded(response, ending, outcome):
    assert grade(response, TEXT, ["Lyon"], False, ending).outcome == outcome
    assert grade(response, TEXT, ["Lyon"], True, ending).outcome == "right"


def test_a_percentage_matches_its_number_and_its_fraction():
    outcomes = [grade("The answer is 50%.", NUMBER, [target], False).outcome for target in ("50", "0.5", "5")]
    assert outcomes == ["misread", "misread", "wrong"]


def test_an_option_with_the_same_text_as_the_key_is_not_regraded():
    twins = AnswerForm("option", {"A": "Cities", "B": "Cities"})
    assert [grade("A", twins, ["B"], mark).outcome for mark in (True, False)] == ["right", "wrong"]


@pytest.mark.parametrize(
    ("response", "kept", "cue"),
    [
        ("It is hard.\n\nQuestion: Next?", "It is hard.", "\n\nThe answer is"),
        ("<think>It is hard", "<think>It is hard", "\n</think>\n\nThe answer is"),
        ("So. The answer is ", "So. The answer is", ""),
        ("我们先计算她每天卖出多少个鸡蛋，然后再乘以", "我们先计算她每天卖出多少个鸡蛋，然后再乘以", "\n\n答案是"),
        ("Primero calculamos cuántos huevos vende cada día y", None, "\n\nLa respuesta es"),
        ("", "", " The answer is"),
    ],
)
def test_forcing_closes_the_thinking_and_keeps_the_language(response, kept, cue):
    assert force(response, NUMBER) == (response if kept is None else kept, cue)
    assert force(response, TEXT) is None


@pytest.mark.parametrize(
    "option",
    [
        *("Both A and B", "A and C", "(a) or (b)", "A, B, and C", "All of the above.", "none of these", "Neither"),
        *(
            "Same as option B",
            "a. and c. above",
            "A B and C",
            "以上都不对",
            "A和B都对",
            "Todas las anteriores",
            "Aucune de ces réponses",
        ),
        *("Keine der genannten", "Все вышеперечисленное", "جميع ما سبق", "उपरोक्त सभी", "上記のすべて"),
    ],
)
def test_an_option_that_points_at_others_is_noticed(option):
    assert options_point_at_each_other(["Cities", "Farms", "Ports", option])


@pytest.mark.parametrize(
    "option",
    ["Vitamins A and B", "I and II", "All the cells die", "Above the clouds", "Both a cat and a dog", "60岁以上"],
)
def test_other_options_can_be_moved(option):
    assert not options_point_at_each_other(["Cities", "Farms", "Ports", option])
