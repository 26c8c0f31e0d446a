"""Near-duplicate items share a group, and the items of a templated benchmark do not."""

import random
from collections import Counter
from itertools import product
from string import ascii_lowercase

import pytest

from lm_eval_causal.data.formats import read_file
from lm_eval_causal.data.item_files import read_item_rows
from lm_eval_causal.probe.cladder.items import own_study
from lm_eval_causal.text.duplicates import ItemText, duplicate_sets, independent_groups

SCRIPTS = {
    "latin": (ascii_lowercase, (3, 8), " "),
    "cyrillic": ("абвгдежзиклмнопрстуф", (3, 8), " "),
    "chinese": ([chr(0x4E00 + offset) for offset in range(300)], (2, 2), ""),
}


def words(rng, count, script="latin"):
    letters, lengths, _ = SCRIPTS[script]
    return ["".join(rng.choices(letters, k=rng.randint(*lengths))) for _ in range(count)]


def with_typo(question, rng):
    place = rng.randrange(len(question))
    return question[:place] + question[place + 1 :]


CHANGES = {
    "number": lambda question, rng: f"{rng.randrange(999)}. {question}",
    "named number": lambda question, rng: f"Question {rng.randrange(999)}: {question}",
    "bare number": lambda question, rng: f"{rng.randrange(999)} {question}",
    "last number": lambda question, rng: f"{question} (#{rng.randrange(9999)})",
    "whitespace": lambda question, rng: " " * rng.randrange(9) + question.replace(" ", rng.choice(["  ", "\n"])),
    "case": lambda question, rng: rng.choice([str.upper, str.title])(question),
    "punctuation": lambda question, rng: question.replace(" ", ", ", 2) + rng.choice("?!.？"),
    "typo": with_typo,
    "opening": lambda question, rng: rng.choice(["Please tell me: ", "A quick one for you. "]) + question,
}


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize("change", CHANGES)
def test_copies_form_one_set_under_any_order_of_their_options(change, script):
    rng = random.Random(change + script)
    vocabulary = words(rng, 200, script)
    texts = []
    for _ in range(60):
        question, options = SCRIPTS[script][2].join(rng.sample(vocabulary, 8)), rng.sample(vocabulary, 4)
        copies = [question, *(CHANGES[change](question, rng) for _ in range(2))]
        texts += [ItemText(copy, rng.sample(options, 4)) for copy in copies]
    sets = duplicate_sets(texts)
    assert sets[::3] == sets[1::3] == sets[2::3]
    assert len(set(sets)) == 60


def test_there_is_no_limit_on_renumbered_copies():
    rng = random.Random(0)
    questions = [" ".join(words(rng, 3)) for _ in range(12)] * 40
    sets = duplicate_sets([ItemText(f"{number}) {question}") for number, question in enumerate(questions)])
    assert sets == sets[:12] * 40
    assert len(set(sets)) == 12


RNG = random.Random(0)
NAMES = words(RNG, 240)
INSTRUCTIONS = [" ".join(words(RNG, 60)) for _ in range(4)]


@pytest.mark.parametrize(
    "questions",
    [
        [f"What is the capital city of the country called {name}?" for name in NAMES],
        [f"{INSTRUCTIONS[number % 4]}\n{name}" for number, name in enumerate(NAMES)],
        [f"What is {a} + {b}?" for a, b in product(range(10, 25), repeat=2)],
        [f"{a} - {b} =" for a, b in product(range(15), repeat=2)],
        [f"{number}. Is it a prime?" for number in range(200)],
        [f"Is {a} taller than {b}?" for a, b in product(NAMES[:15], NAMES[15:30])],
        [f"Close these: {''.join(brackets)}" for brackets in product("([{", repeat=5)],
    ],
    ids=["slot", "instruction", "sum", "difference", "only a number", "grid", "only punctuation"],
)
def test_a_template_makes_no_large_set(questions):
    sizes = Counter(duplicate_sets([ItemText(question, ["yes", "no"]) for question in questions]))
    assert len(sizes) >= 0.5 * len(questions)
    assert max(sizes.values()) <= 0.05 * len(questions)


def test_one_question_with_other_options_is_a_template():
    texts = [ItemText("Which is true?", NAMES[start : start + 2]) for start in range(0, 240, 2)]
    assert len(set(duplicate_sets(texts))) == 120


def test_groups_do_not_depend_on_the_items_order():
    rng = random.Random(0)
    questions = [with_typo(question, rng) for question in [" ".join(words(rng, 8)) for _ in range(30)] * 4]
    texts, groups = list(map(ItemText, questions)), [str(number) for number in range(120)]
    assert independent_groups(texts, groups) == independent_groups(texts[::-1], groups[::-1])[::-1]


def test_a_training_item_that_copies_a_test_item_is_left_out(write_rows):
    rng = random.Random(0)
    questions = [" ".join(words(rng, 6)) for _ in range(12)]
    splits = ["test"] * 4 + ["train"] * 10
    rows = [
        {"prompt": prompt, "label": number % 2, "split": split, "group": number}
        for number, (prompt, split) in enumerate(
            zip([*questions, f"7. {questions[0]}", questions[5].upper()], splits, strict=True)
        )
    ]
    group_of = {item.id: item.group for item in own_study(read_item_rows(read_file(write_rows(rows)))).items}
    assert group_of.keys() == {str(number) for number in range(1, 15)} - {"13"}
    assert group_of["14"] == group_of["6"]
    assert len(set(group_of.values())) == 12
