"""Which option a label in a user's file names."""

import pytest

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data.formats import read_file
from lm_eval_causal.data.item_files import read_item_rows


@pytest.fixture
def rights(write_rows):
    def rights(*items):
        rows = [{"prompt": "Which?", "options": options, "label": label} for options, label in items]
        return [row.right for row in read_item_rows(read_file(write_rows(rows)))]

    return rights


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ([(["US", "us", "them"], "us"), (["US", "us", "them"], "US"), (["US", "us", "them"], "THEM")], [1, 0, 2]),
        ([(["Straße", "STRASSE"], "STRASSE"), (["Straße", "Weg"], "STRASSE")], [1, 0]),
        ([(["B", "A"], "A"), (["red", "blue"], "b")], [0, 1]),  # only letters fit every row
        ([(["B", "A"], "A"), (["red", "blue"], "blue")], [1, 1]),
        ([(["2", "1"], "1"), (["7", "9"], "7")], [1, 0]),
        ([(["A", "B"], "B"), (["A", "B"], "a")], [1, 0]),  # letters and texts agree
        ([(["same", "same"], "B"), (["red", "blue"], "A")], [1, 0]),
    ],
)
def test_an_exact_match_wins_and_all_labels_are_read_in_one_way(rights, items, expected):
    assert rights(*items) == expected


@pytest.mark.parametrize(
    "items",
    [
        [(["red", "blue"], "red"), (["US", "us", "them"], "Us")],
        [(["red", "blue"], "red"), (["same", "same", "other"], "same")],
        [(["A", "B"], "A"), (["B", "A"], "A")],
        [(["1", "2"], "2"), (["2", "1"], "2")],
    ],
)
def test_an_ambiguous_label_is_an_error_that_names_its_row(rights, items):
    with pytest.raises(InputError, match=r"line 2: .* could name any of"):
        rights(*items)
