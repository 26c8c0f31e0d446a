"""A blind prompt holds every option that the real one shows, and nothing of the question, for any shape of task."""

import ast
import json
import random
import re

import pytest
from harness.blind_prompts import OPTION_WORD, QUESTION_WORD, assert_blind, build, labelled_options, options, question
from harness.tasks import choice_task

from lm_eval_causal import CausalTask
from lm_eval_causal.items import reasons

ALPHABETS = ["ABCDE", "abcde", "ΑΒΓΔΕ", "АБВГД", "أبجده", "甲乙丙丁戊", "कखगघङ", "가나다라마", "12345", "①②③④⑤"]
ALPHABETS.append(["I", "II", "III", "IV", "V"])
ANIMALS = [("Which animal barks?", "dog"), ("What is a kitten?", "cat"), ("Who hoots at night?", "owl")]


def prompts(rows, text, choices="options", shots=0, **changes):
    rows = [{"gold": 0} | row for row in rows]
    return build(CausalTask(choice_task(rows, doc_to_text=text, doc_to_choice=choices, **changes)), shots)


def quiz(count=3):
    return [{"q": question(n), "options": options(n, count)} for n in range(6)]


def generated_task(rng):
    """A random way to hold, label, lay out and score options, and to word the question around them."""
    alphabet = rng.choice(ALPHABETS)
    label = rng.choice(["{}. ", "({}) ", "{}) ", "{}: ", "{}、", "[{}] ", "({})"])
    separator = rng.choice(["\n", "\n", "\n\n", " ", "\t"])
    holder = rng.choice(["list", "nested", "dictionaries", "columns", "printed", "one text", "own text", "row"])
    scored = rng.choice(["labels", "labels", "punctuated", "texts"])
    extra = rng.choice(
        ["none", "passage", "number", "lookup", "branch", "first letter", "after", "description", "prefix"]
    )
    counts = [rng.choice([2, 3, 4, 5])] if rng.random() < 0.6 else [3, 4, 5]
    empty = rng.choice(["", None])

    def listing(texts):
        return separator.join(label.format(alphabet[place]) + text for place, text in enumerate(texts))

    def row(n):
        texts = options(n, counts[n % len(counts)])
        held = {
            "list": {"list": texts},
            "nested": {"nested": {"text": texts, "label": list(alphabet[: len(texts)])}},
            "dictionaries": {"each": [{"text": text, "rank": place} for place, text in enumerate(texts)]},
            "columns": {f"c{place}": (texts + [empty] * 5)[place] for place in range(5)},
            "printed": {"printed": json.dumps(texts)},
            "one text": {"q": f"{question(n)}\n{listing(texts)}"},
            "own text": {"listed": listing(texts)},
            "row": {"row": [question(n), *texts]},
        }[holder]
        return {"q": question(n), "p": question(n, "p"), "n": n + 3, "kind": "xyz"[n % 3], "gold": 1} | held

    def texts_of(doc):
        return [match[0] for match in re.finditer(r"zo[a-z]+( more)*", str(doc))]

    def own_listing(doc):
        if holder in ("one text", "own text"):
            return doc.get("listed", "")
        texts = {
            "list": lambda: doc["list"],
            "nested": lambda: doc["nested"]["text"],
            "dictionaries": lambda: [one["text"] for one in doc["each"]],
            "columns": lambda: [doc[f"c{place}"] for place in range(5) if doc[f"c{place}"]],
            "printed": lambda: json.loads(doc["printed"]),
            "row": lambda: doc["row"][1:],
        }[holder]()
        return listing(texts)

    def text(doc):
        before = {
            "passage": lambda: f"Text: {doc['p']}\n",
            "number": lambda: f"Count zq{'i' * (doc['n'] + 1)} {doc['n'] - 1}\n",
            "lookup": lambda: {"x": "Zqbark", "y": "Zqmeow", "z": "Zqhoot"}[doc["kind"]] + "\n",
            "branch": lambda: ("Zqbark" if doc["kind"] == "x" else "Zqmeow") + "\n",
            "first letter": lambda: doc["p"][0].upper() + doc["p"][1:] + "\n",
        }.get(extra, str)()
        asked = doc["row"][0] if holder == "row" else doc["q"]
        after = f"\n{doc['p']}" if extra == "after" else ""
        return f"{before}Question: {asked}\n{own_listing(doc)}{after}\nAnswer:"

    def choices(doc):
        texts = texts_of(doc)
        labels = list(alphabet[: len(texts)])
        return {"labels": labels, "punctuated": [label.format(one).strip() for one in labels], "texts": texts}[scored]

    changes = {"description": {"description": "About {{p}}\n\n"}, "prefix": {"gen_prefix": "On {{p}} I say"}}.get(
        extra, {}
    )
    rows = [row(n) for n in range(rng.choice([3, 6, 9]))]
    shape = (alphabet, label, separator, holder, scored, extra, counts, len(rows))
    return CausalTask(choice_task(rows, doc_to_text=text, doc_to_choice=choices, **changes)), shape


@pytest.mark.parametrize("seed", range(80))
def test_generated_tasks(seed):
    rng = random.Random(seed)
    task, shape = generated_task(rng)
    print(shape)
    for built in build(task, chat=rng.random() < 0.3, system=rng.choice([None, "Be brief."])):
        assert_blind(built)
        assert "Answer:" in built.blind
        assert [OPTION_WORD.findall(text) for text in built.choices.texts] == [
            [one] for one in OPTION_WORD.findall(built.real)
        ]
        for prompt in built.prompts.values():
            assert labelled_options(prompt) == labelled_options(built.real)
            assert prompt != built.real


def test_two_hundred_numbered_options_stay():
    text = "{{q}}\n{% for one in options %}{{loop.index}}. {{one}}\n{% endfor %}Answer:"
    for built in prompts(quiz(200)[:2], text, [str(n) for n in range(1, 201)]):
        assert built.blind == built.real.replace(built.doc["q"], "")
        assert built.choices.texts == built.doc["options"]


@pytest.mark.parametrize(
    ("text", "choices"),
    [
        ("{{q}}\n1. {{options[0]}}\n2. {{options[1]}}\n3. {{options[2]}}\nAnswer:", list("ABC")),
        ("{{q}}\n- {{options|join('\n- ')}}\nAnswer:", list("ABC")),
        ("{{q}}\nΑ. {{options[0]}}\nΒ. {{options[1]}}\nΓ. {{options[2]}}\nAnswer:", list("ABC")),
        ("{{q}}\nA. {{options[0]}}\nB. {{options[1]}}\nC. {{options[2]}}\nAnswer:", list("AB")),
        ("{{q}}\nA. {{options[0]}}\nB. {{options[1]}}\nC. {{options[2]}}\nAnswer:", list("ABCD")),
        ("{{q}}\nA:\n{{options[0]}}\n\nB:\n{{options[1]}}\n\nC:\n{{options[2]}}\n\nAnswer:", list("ABC")),
        ("(A) {{options[0]}} (B) {{options[1]}} (C) {{options[2]}} {{q}} Say (A), (B) or (C).", list("ABC")),
        ("A. {{options[0]}}\n{{q}}\nB. {{options[1]}}\nC. {{options[2]}}\nAnswer:", list("ABC")),
        ("{{q}}\nFirst: {{options[0]}}\nSecond: {{options[1]}}\nBetter:", ["First", "Second"]),
        ("{{q}}\nResponse 1: {{options[0]}}\nResponse 2: {{options[1]}}\nBetter:", ["Response 1", "Response 2"]),
        ("{{q}} Is it {{options[2]}}, {{options[0]}} or {{options[1]}}?", "options"),
        ("{{q}} {{options[0]}} or {{options[1]}}?", "options"),
        ("{{q}}\n{{options[0]}} (A)\n{{options[1]}} (B)\n{{options[2]}} (C)\nAnswer:", list("ABC")),
        ("{{q}}\none {{options[0]}}\ntwo {{options[1]}}\nAnswer:", ["one", "two"]),
        ("{{q}}\nThe first is {{options[0]}} and the second is {{options[1]}}.\nAnswer:", ["first", "second"]),
        ("{{q}}\nSay A for {{options[0]}}, B for {{options[1]}}.\nAnswer:", list("AB")),
        ("{{q}}\nQ. {{options[0]}}\nZ. {{options[1]}}\nK. {{options[2]}}\nAnswer:", list("QZK")),
        ("{{q}}\nOptions: {{options}}\nIndex:", list("012")),
        ("Yes or no? {{q}}\nAnswer:", ["yes", "no"]),
        ("{{q}}\nA. yes\nB. no\nAnswer:", list("AB")),
    ],
)
def test_only_the_question_goes(text, choices):
    for built in prompts(quiz(), text, choices):
        assert built.blind == built.real.replace(built.doc["q"], "")


@pytest.mark.parametrize(
    "held",
    [["", "cat", "owl"], ["dog", None, "owl"], ["dog", "cat", ""], ["B", "A", "C. or D."], [" dog", "cat  ", "owl "]],
)
def test_odd_options_behind_letters_stay(held):
    rows = [{"q": question(n), **dict(zip("xyz", held if n % 2 else options(n, 3), strict=True))} for n in range(6)]
    for built in prompts(rows, "{{q}}\nA. {{x}}\nB. {{y}}\nC. {{z}}\nAnswer:", list("ABC")):
        assert built.blind == built.real.replace(built.doc["q"], "")
        assert built.shown == (built.doc["q"], None)


def test_a_question_with_a_list_of_its_own_goes_whole():
    rows = [row | {"q": f"A. {question(n)}\nB. {question(n, 'b')}\n{row['q']}"} for n, row in enumerate(quiz(2))]
    for built in prompts(rows, "{{q}}\nA. {{options[0]}}\nB. {{options[1]}}\nAnswer:", list("AB")):
        assert built.blind == "\nA. {}\nB. {}\nAnswer:".format(*built.doc["options"])


@pytest.mark.parametrize("count", [1, 2, 12])
def test_a_question_that_is_computed_from_a_number_goes(count):
    rows = [{"n": n, "options": [str(n + 1), str(n + 5)]} for n in range(3, 3 + count)]
    for built in prompts(rows, "Counting: {{n-2}}, {{n-1}}, {{n}},"):
        assert (built.blind, built.shown) == ("Counting: , , ,", (built.real, None))


def test_the_description_and_the_prefix_lose_the_documents_fields():
    around = {"description": "The following is a question about {{q}}.\n", "gen_prefix": "As to {{q}}:"}
    for built in prompts(quiz(), "Answer it. ", **around):
        assert built.blind == built.real.replace(built.doc["q"], "")


def test_speakers_and_a_question_that_equals_an_option_are_not_options():
    rows = [{"a": question(n, "a"), "b": question(n, "b"), "ask": question(n)} for n in range(4)]
    assert {built.blind for built in prompts(rows, "A: {{a}}\nB: {{b}}\n{{ask}}", ["Y", "N"])} == {"A: \nB: \n"}
    legend = "A: {{a}}\nB: {{b}}\nAgreed?\nA. yes\nB. no\n"
    assert {built.blind for built in prompts(rows, legend, ["A", "B"])} == {"A: \nB: \nAgreed?\nA. yes\nB. no\n"}
    rows = [row | {"q": row["options"][1]} for row in quiz()]
    assert {built.blind for built in prompts(rows, "Repeat {{q}}:")} == {"Repeat :"}
    for built in prompts(rows, "Repeat {{q}}.\nA. {{options[0]}}\nB. {{options[1]}}\nC. {{options[2]}}\n", list("ABC")):
        assert built.blind == built.real.replace(built.doc["q"], "", 1)
        assert built.shown == (built.doc["q"], None)


def test_a_question_that_is_made_of_an_option_or_written_into_each_goes():
    listing = "\nA. {{options[0]}}\nB. {{options[1]}}\nAnswer:"
    for built in prompts(quiz(2), "Find {{options[gold]}}." + listing, list("AB")):
        assert built.blind == "Find .\nA. {}\nB. {}\nAnswer:".format(*built.doc["options"])
    for built in prompts(quiz(2), "A. {{q}} {{options[0]}}\nB. {{q}} {{options[1]}}\nAnswer:", list("AB")):
        assert built.blind == "A. {}\nB. {}\nAnswer:".format(*built.doc["options"])


def test_options_that_a_passage_mentions_are_not_kept():
    rows = [
        {"q": f"{row['options'][0]} zqmet zqand zqthanked {row['options'][1]}. {row['q']}"}
        | {"options": row["options"]}
        for row in quiz(2)
    ]
    assert {built.blind for built in prompts(rows, "Q: {{q}}\nA:")} == {"Q: \nA:"}
    rows = [{"q": f"{'not ' * n}{n % 2 == 0} or {n % 3 == 0} is"} for n in range(6)]
    assert {built.blind for built in prompts(rows, "Q: {{q}}\nA:", ["False", "True"])} == {"Q: \nA:"}


def test_a_question_that_is_packed_or_looked_up_goes():
    rows = [{"packed": str({"ask": row["q"]}), "options": row["options"]} for row in quiz()]
    for built in prompts(rows, lambda doc: f"Q: {ast.literal_eval(doc['packed'])['ask']}\nA:"):
        assert not QUESTION_WORD.search(built.blind)
    rows = [{"intro": question(n), "kind": "ls"[n % 2], "options": [str(n), str(n + 20)]} for n in range(6)]
    text = "{{intro}} Which is {{ {'l': 'larger', 's': 'smaller'}[kind] + '' }}?"
    assert {built.blind for built in prompts(rows, text)} == {" Which is ?"}


@pytest.mark.parametrize(
    ("make", "text", "choices", "reason"),
    [
        (
            lambda n: {"q": f"{question(n)} {' / '.join(options(n, 3))}"},
            "{{q}}",
            list("ABC"),
            reasons.OPTIONS_NOT_FOUND,
        ),
        (
            lambda n: {"q": "(A) {} (B) {} ".format(*options(n, 2)) + question(n)},
            "{{q}}",
            list("AB"),
            reasons.OPTIONS_NOT_DELIMITED,
        ),
        (
            lambda n: {"options": options(n, 2)},
            "A. {{options[0]}}\nB. {{options[1]}}\n",
            list("AB"),
            reasons.NOTHING_TO_REMOVE,
        ),
        (lambda n: {"q": question(n)}, "Q: {{q}}", "{{[q + ' yes', q + ' no']}}", reasons.QUESTION_IN_OPTIONS),
        (lambda n: {"q": question(n), "options": options(n, 1)}, "Q: {{q}}", "options", reasons.ONE_OPTION),
    ],
)
def test_an_item_without_a_true_blind_prompt_has_the_reason(make, text, choices, reason):
    for built in prompts([make(n) for n in range(4)], text, choices):
        assert (built.blind, built.left_out["blind"]) == (None, reason)


def test_a_question_that_the_description_repeats_is_left_out():
    first, *others = prompts(quiz(), "Q: {{q}}\nA:", description=f"Q: {question(0)}\nA: yes\n\n")
    assert first.left_out == {"blind": reasons.QUESTION_ELSEWHERE}
    assert all(built.blind == built.real.replace(built.doc["q"], "") for built in others)


def test_examples_that_hold_the_question_or_its_passage_are_dropped():
    rows = [
        {"p": question(n // 2, "p") * 3, "q": ask, "options": [right, "cow"]}
        for n, (ask, right) in enumerate(ANIMALS * 2)
    ]
    for built in prompts(rows, "{{p}}\nQ: {{q}}\nA:", shots=5, fewshot_split="test"):
        examples = built.real.split("\n\n")[:-1]
        others = [one for one in examples if built.doc["p"] not in one and (built.doc["q"] not in one)]
        assert 0 < len(others) < len(examples)
        assert built.doc["p"] not in built.blind
        assert all(one in built.blind for one in others)
        assert not built.example.is_own_example


def test_a_copy_among_the_examples_is_a_leak_whatever_its_id_and_order():
    rows = [
        {"id": n, "q": ask, "options": [right, "cow"][:: 1 if n < 3 else -1]}
        for n, (ask, right) in enumerate(ANIMALS * 2)
    ]
    for built in prompts(rows[:4], "Q: {{q}}\nA:", shots=3, fewshot_split="test"):
        assert built.example.is_own_example == (built.doc["id"] in (0, 3))
        assert built.doc["q"] not in built.blind
