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


pieces = st.lists(st.sampled_from([(1,), (2,) * 20, (3,) * 50]), min_size=1, max_size=5)


@given(st.lists(pieces.map(lambda parts: sum(parts, ())), min_size=1, max_size=40), st.integers(1, 2000))
def test_queues_hold_everything_once_and_begin_with_their_longest(prompts, budget):
    found = list(queues(prompts, 5, budget, shares=True))
    assert sorted(index for queue, _ in found for index in queue) == list(range(len(prompts)))
    for queue, shared in found:
        assert len(prompts[queue[0]]) == max(len(prompts[index]) for index in queue)
        assert len({prompts[index][:shared] for index in queue}) == 1
        assert shared < len(prompts[queue[-1]])


def test_short_prompts_do_not_wait_for_the_few_slots_of_a_long_one():
    prompts = [(1,) * 995] * 3 + [(2,) * 5] * 50
    assert [len(queue) for queue, _ in queues(prompts, 5, 2000, shares=False)] == [3, 50]


def test_each_subject_with_enough_prompts_shares_its_own_examples():
    prompts = [
        (0,) * 40 + (subject,) * 200 + (item, 9)
        for subject, count in enumerate([9, 9, 2, 2], 1)
        for item in range(count)
    ]
    assert [(len(queue), shared) for queue, shared in queues(prompts, 5, 2000, True)] == [(9, 240), (9, 240), (4, 40)]


def test_attention_pads_like_rows_together_and_leaves_a_long_draft_alone():
    feeds = [Feed(slot, 900, count, 0) for slot, count in ((0, 1), (1, 1), (2, 25), (3, 1), (9, 1))]
    assert [[feed.slot for feed in run] for run in neighbours(feeds, 300)] == [[0, 1], [2], [3], [9]]
