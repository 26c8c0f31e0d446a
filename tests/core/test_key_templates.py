"""Finding a metric's definition from a key's name template."""

import re

from hypothesis import given
from hypothesis import strategies as st

from lm_eval_causal.core.keys import Key

NAMES = st.lists(st.sampled_from(["a", "_", "_a", "a_", "acc", "_blind", "acc_without_"]), max_size=4).map("".join)


@given(template=st.sampled_from(["{metric}_blind", "acc_without_{field}", "a_{metric}_a"]), name=NAMES)
def test_a_template_matches_what_its_regular_expression_does(template, name):
    expected, found = re.fullmatch(re.sub(r"\{\w+\}", "(.+)", template), name), Key(template).match(name)
    assert (found and found.source) == (expected and expected[1])


def test_a_template_without_a_label_is_labelled_by_its_name():
    assert Key("{metric}_blind").match("acc_blind").label == "acc_blind"
