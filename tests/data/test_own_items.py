"""A user's own multiple-choice items, for the task `multiple_choice`."""

import pytest

from lm_eval_causal import CausalError
from lm_eval_causal.data.own_items import own_items

EXPECTED = [("Sky?", ["red", "blue", "green"], 1), ("Two?", ["yes", "no"], 0)]


def read(tmp_path, text, name="items.csv"):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return [(doc["question"], doc["options"], doc["answer"]) for doc in own_items(str(tmp_path / name))["test"]]


@pytest.mark.parametrize(
    "text",
    [
        "question,A,B,C,answer\nSky?,red,blue,green,B\nTwo?,yes,no,,A\n",
        "Question;Option A;Option B;Option C;Key\nSky?;red;blue;green;(b)\nTwo?;yes;no;;(a)\n",
        "question,B,A,C,answer\nSky?,blue,red,green,blue\nTwo?,no,yes,,yes\n",
        "question,choice1,choice2,choice3,correct\nSky?,red,blue,green,choice2\nTwo?,yes,no,,choice1\n",
        "question,A,B,C,answer\nSky?,red,blue,green,1.0\nTwo?,yes,no,,0.0\n",
        "question,options,label\nSky?,\"['red', 'blue', 'green']\",B\nTwo?,\"['yes', 'no']\",A\n",
    ],
)
def test_layouts(text, tmp_path):
    assert read(tmp_path, text) == EXPECTED


def test_ten_numbered_columns_keep_their_order(tmp_path):
    names = [f"option{number}" for number in range(1, 11)]
    assert read(tmp_path, f"question,{','.join(names)},answer\nWhich?,{','.join('klmnopqrst')},t\n") == [
        ("Which?", list("klmnopqrst"), 9)
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("Sky?,red,blue,green,2\nTwo?,yes,no,,1", "line 2.*could name"),
        ("Sky?,red,blue,green,B\nTwo?,yes,no,,C", "line 3.*names none"),
        ("Sky?,red,,green,C\nTwo?,yes,no,,A", "line 2.*'B' is empty"),
        ("Sky?,red,blue,green,B\nTwo?,yes,no,,", "line 3.*label is empty"),
    ],
)
def test_a_problem_is_named_by_its_row(rows, message, tmp_path):
    with pytest.raises(CausalError, match=message):
        read(tmp_path, f"question,A,B,C,answer\n{rows}\n")


def test_the_file_has_to_be_named():
    with pytest.raises(CausalError, match="data_file"):
        own_items()
