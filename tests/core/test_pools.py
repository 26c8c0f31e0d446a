from hypothesis import given
from hypothesis import strategies as st

from lm_eval_causal.core.pools import Pools
from lm_eval_causal.core.questions import Question


@given(st.lists(st.text(max_size=3), min_size=1, max_size=30), st.integers(1, 12), st.integers(), st.randoms())
def test_each_question_is_in_a_full_pool_whatever_the_row_order(questions, size, seed, random):
    pools, shuffled = Pools(questions, size, seed), Pools(random.sample(questions, len(questions)), size, seed)
    for question in questions:
        members = pools.members(pools.block_of(question))
        assert question in members
        assert len(set(members)) == len(members) == min(size, len(set(questions)))
        assert members == shuffled.members(shuffled.block_of(question))


def test_a_short_last_block_is_filled_from_the_start():
    pools = Pools("abcdefg", 3, 0)
    assert pools.members(2) == [pools.order[6], *pools.order[:2]]


def test_the_seed_changes_the_order():
    assert Pools("abcdefg", 3, 0).order != Pools("abcdefg", 3, 1).order


def test_fields_do_not_run_together():
    assert Question({"x": "ab", "y": "c"}, str).id != Question({"x": "a", "y": "bc"}, str).id
