import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from metrics_by_hand import record_of

pools = arrays(np.float64, array_shapes(min_dims=2, max_dims=2, min_side=2, max_side=7), elements=st.floats(-30, 0))


@given(pools)
def test_it_follows_the_definition_in_plain_probabilities(pool):
    record = record_of(pool, 1, pool[0])
    others = [row for place, row in enumerate(pool) if place != 1]
    mixture = [math.log2(sum(2 ** sum(row[:t]) for row in others) / len(others)) for t in range(pool.shape[1] + 1)]
    assert record.qaci_pool_trace == pytest.approx(pool[1] - np.diff(mixture), abs=1e-9)
    assert record.qaci_pool == pytest.approx(sum(record.qaci_pool_trace), abs=1e-9)
    assert record.qaci_pool_share == pytest.approx(record.qaci_pool / max(1, -mixture[-1]), abs=1e-9)


def test_a_reply_that_is_certain_anyway_gets_nothing():
    record = record_of([[-0.0001] * 5, [-0.002] * 5], 0, [-9.0] * 5)
    assert record.qaci_share > 0.99
    assert record.qaci_pool_share == pytest.approx(0.0095)


def test_a_long_answer_does_not_underflow():
    assert record_of([[-1.0] * 900, [-41.0] * 900], 0, [-2.0] * 900).qaci_pool == pytest.approx(40 * 900)


def test_it_is_null_in_a_pool_of_one_and_for_an_empty_answer():
    alone, empty = record_of([[-1.0]], 0, [-2.0]), record_of(np.empty((3, 0)), 0, [])
    assert (alone.qaci_pool, alone.qaci_pool_share, alone.qaci_pool_trace) == (None, None, None)
    assert (empty.qaci_pool, empty.qaci_pool_share, empty.qaci_pool_trace) == (None, None, [])


@pytest.mark.parametrize(
    ("answer", "question", "context", "expected"),
    [
        ("The cat sat down.", "Where the Cat sat, nobody knows", None, 0.5),
        ("a b c d e", "a b c", "c d e", 2 / 3),
        ("b c d", "a b", "c d", 0),  # no run spans the question and the context
        ("北京是首都", "首都是哪里？", "北京是城市。", 1 / 3),
        ("two words", "two words", None, None),
    ],
)
def test_copied_share(answer, question, context, expected):
    record = record_of([[-1.0]], 0, [-1.0], answer=answer, question=question, context=context)
    assert record.copied_share == pytest.approx(expected)
