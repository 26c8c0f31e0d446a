import numpy as np
import pytest
from report.synthetic import record, records
from scipy.special import logsumexp

from lm_eval_causal.analysis.entries import Document
from lm_eval_causal.report.render.tokens import colourings, whole_characters
from lm_eval_causal.report.sections import curves


def documents(scored):
    return [Document("0", [row], row.values()) for row in scored]


def cci(row):
    return np.asarray(row.cci_trace)


def test_an_answer_that_ends_puts_no_step_into_the_speed():
    slopes = [
        record(n, length=length, cci_trace=[start + 2.0 * t for t in range(length)])
        for n, (start, length) in enumerate([(100, 3), (0, 5), (0, 5), (0, 0)])
    ]
    table = curves.by_position(documents(slopes), cci)
    level, speed, acceleration = (
        [point.value for point in curves.mean_intervals(documents(slopes), curves.differences(table, order))]
        for order in range(3)
    )
    assert level == pytest.approx([100 / 3, 106 / 3, 112 / 3, 6, 8])
    assert speed == [None, 2, 2, 2, 2]
    assert acceleration == [None, None, 0, 0, 0]


def test_a_document_counts_once_however_many_of_its_repeats_reach_a_position():
    first, again, other = (record(0, length=len(one), cci_trace=one) for one in ([1, 1, 1], [3, 3], [8, 8, 8]))
    both = [Document("0", [first, again], {}), Document("0", [other], {})]
    assert [point.value for point in curves.mean_intervals(both, curves.by_position(both, cci))] == [5, 5, 4.5]


def test_curves_stop_where_few_answers_are_left():
    assert curves.last_position(documents([*records(30, length=9), record(30, length=100)])) == 9


def test_relative_positions_average_answers_not_tokens():
    short, long = record(0, length=11, cci_trace=[1.0] * 11), record(1, length=101, cci_trace=[3.0] * 101)
    assert [point.value for point in curves.by_relative_position(documents([short, long]), 5)] == [2] * 5


@pytest.mark.parametrize("number", range(5))
def test_sub_pools_hold_the_own_question_and_end_at_the_stored_value(number):
    row = record(number)
    nats = row.pool_logprobs_bits[[number, (number + 1) % 5]] * np.log(2)
    expected = (logsumexp(nats, axis=0) - logsumexp(nats.cumsum(axis=1), axis=0))[1:].mean() / np.log(2)
    assert curves.sub_pool_cci(row, [1, 2, 5]) == pytest.approx([row.pmi, expected, row.cci])


def test_byte_tokens_become_whole_characters_with_their_scores_added():
    row = record(0, texts=["a", "", "", "龘", ""], qaci_trace=[1, 2, 3, 4, 5], cci_trace=[0, 1, 1, 1, 7])
    texts, starts = whole_characters(row)
    assert texts == ["a", "龘", "\ufffd"]
    row.qaci_pool_trace, row.unsupported_trace = None, [0, 1, 2, 3, 4]
    assert [one.values(row, starts) for one in colourings([row])] == [[0, 2, 4], [1, 9, 5], [0, 3, 7]]
