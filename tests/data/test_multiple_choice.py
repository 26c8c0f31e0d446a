"""`score` refuses a file of multiple-choice items, whose key it would otherwise score as a written answer."""

import csv

import pytest

from lm_eval_causal import CausalError
from lm_eval_causal.data.columns import read_rows

COLOURS = ["red", "green", "blue", "white"]
OPTIONS = {
    "letters": lambda: dict(zip("ABCD", COLOURS, strict=True)),
    "greek letters": lambda: dict(zip("ΑΒΓΔ", COLOURS, strict=True)),
    "named": lambda: {f"Option {letter}": colour for letter, colour in zip("ABCD", COLOURS, strict=True)},
    "numbered": lambda: {f"choice_{number}": colour for number, colour in enumerate(COLOURS, 1)},
    "a list": lambda: {"choices": COLOURS},
    "a list with labels": lambda: {"choices": {"text": COLOURS, "label": list("ABCD")}},
}
KEYS = {"letter": "ABCD", "bracketed": ["(a)", "(b)", "(c)", "(d)"], "index": range(4), "text": COLOURS}


def items(options, keys, key_column="answer"):
    return [{"question": f"What colour is flag {n}?", **options, key_column: keys[n % 4]} for n in range(8)]


@pytest.mark.parametrize("key_column", ["answer", "label", "target"])
@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize("options", OPTIONS)
def test_items_are_refused_however_they_hold_their_options_and_key(write_rows, options, keys, key_column):
    with pytest.raises(CausalError, match="multiple_choice_causal"):
        read_rows(write_rows(items(OPTIONS[options](), KEYS[keys], key_column)))


@pytest.mark.parametrize("options", ["letters", "a list"])
def test_the_command_refuses_a_spreadsheet_before_it_loads_a_model(command, tmp_path, options):
    rows = items(OPTIONS[options](), "ABCD")
    with (tmp_path / "items.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    message = command("score", tmp_path / "items.csv", "--model", tmp_path / "absent", "--output", tmp_path / "out")
    assert "multiple_choice_causal" in message
    assert not (tmp_path / "out").exists()


def test_options_inside_the_question_are_refused_unless_the_answers_are_named(write_rows):
    path = write_rows([{"question": f"Flag {n}?\nA. red\nB. green", "answer": "AB"[n % 2]} for n in range(4)])
    with pytest.raises(CausalError, match="multiple_choice_causal"):
        read_rows(path)
    assert [row.answer for row in read_rows(path, {"answer": "answer"})] == list("ABAB")


def test_named_answers_may_be_options_but_not_labels_of_options_that_the_model_never_sees(write_rows):
    named = {"answer": "answer"}
    assert len(read_rows(write_rows(items(OPTIONS["letters"](), COLOURS)), named)) == 8
    with pytest.raises(CausalError, match="multiple_choice_causal"):
        read_rows(write_rows(items(OPTIONS["letters"](), "ABCD")), named)


@pytest.mark.parametrize(
    "rows",
    [
        items(OPTIONS["letters"](), [f"It is {colour}, I think." for colour in COLOURS]),
        items({}, range(4)),
        items({"x": 1.5, "y": 2.5}, range(4)),
        items({"a": 1, "b": 0}, [17, 18, 19, 20]),
    ],
    ids=["written answers", "short answers", "coordinates", "operands"],
)
def test_other_files_are_read(write_rows, rows):
    assert [row.answer for row in read_rows(write_rows(rows))] == [str(row["answer"]) for row in rows]
