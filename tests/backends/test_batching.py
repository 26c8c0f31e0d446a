from hypothesis import given
from hypothesis import strategies as st

from lm_eval_causal.backends.hf.batching import batches


@given(st.lists(st.integers(1, 300), max_size=40), st.integers(1, 2000))
def test_batches_hold_everything_once_within_the_budget(lengths, budget):
    found = list(batches(lengths, budget, 20))
    assert sorted(index for batch in found for index in batch) == list(range(len(lengths)))
    assert all(len(batch) == 1 or len(batch) * max(lengths[i] for i in batch) <= budget for batch in found)


def test_short_answers_are_not_padded_to_a_long_one():
    assert list(batches([10, 128, 11, 127, 9], 4096, 20)) == [[1, 3], [2, 0, 4]]
