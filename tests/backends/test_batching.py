from hypothesis import given
from hypothesis import strategies as st

from lm_eval_causal.backends.hf.batching import generation_batches, scoring_batches


@given(st.lists(st.integers(1, 300), max_size=40), st.integers(1, 2000))
def test_batches_hold_everything_once_within_the_budget(lengths, budget):
    for batches, extra in ((scoring_batches(lengths, budget), 0), (generation_batches(lengths, 7, budget), 7)):
        assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
        assert all(len(b) == 1 or len(b) * (max(lengths[i] for i in b) + extra) <= budget for b in batches)


def test_short_answers_are_not_padded_to_a_long_one():
    assert scoring_batches([10, 128, 11, 127, 9], 4096) == [[1, 3], [2, 0, 4]]
