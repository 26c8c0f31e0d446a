from hypothesis import given
from hypothesis import strategies as st

from lm_eval_causal.backends.hf.batching import Feed, batches, neighbours, queues


@given(st.lists(st.integers(1, 300), max_size=40), st.integers(1, 2000))
def test_batches_hold_everything_once_within_the_budget(lengths, budget):
    found = list(batches(lengths, budget, 20))
    assert sorted(index for batch in found for index in batch) == list(range(len(lengths)))
    assert all(len(batch) == 1 or len(batch) * max(lengths[i] for i in batch) <= budget for batch in found)


def test_short_answers_are_not_padded_to_a_long_one():
    assert list(batches([10, 128, 11, 127, 9], 4096, 20)) == [[1, 3], [2, 0, 4]]


@given(st.lists(st.integers(1, 300), max_size=40), st.integers(1, 2000))
def test_queues_hold_everything_once_and_begin_with_their_longest(lengths, budget):
    found = list(queues(lengths, budget))
    assert sorted(index for queue in found for index in queue) == list(range(len(lengths)))
    assert all(lengths[queue[0]] == max(lengths[index] for index in queue) for queue in found)


def test_short_prompts_do_not_wait_for_the_few_slots_of_a_long_one():
    assert list(map(len, queues([1000] * 3 + [10] * 50, 2000))) == [3, 50]


def test_attention_pads_like_rows_together_and_leaves_a_long_draft_alone():
    feeds = [Feed(slot, 900, count, 0) for slot, count in ((0, 1), (1, 1), (2, 25), (3, 1), (9, 1))]
    assert [[feed.slot for feed in run] for run in neighbours(feeds, 300)] == [[0, 1], [2], [3], [9]]
