import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from metrics_by_hand import record_of

from lm_eval_causal.core.records import FIELD_NAMES, SCALAR_KEYS
from lm_eval_causal.metrics import cci
from lm_eval_causal.metrics.registry import METRICS

GOLDEN = json.loads((Path(__file__).parents[1] / "golden/scores.json").read_text())
pools = arrays(np.float64, array_shapes(min_dims=2, max_dims=2, max_side=7), elements=st.floats(-60, 0))


@pytest.mark.parametrize("case", GOLDEN, ids=lambda case: case["model"])
def test_golden_metrics_follow_from_golden_logprobs(case):
    for own, answer in enumerate(case["answers"]):
        bits = (np.array(answer[key]) / math.log(2) for key in ("pool_logprobs", "baseline_logprobs"))
        found = record_of(next(bits), own, next(bits))
        for key in ("cci_trace", "pmi_trace", "cci", "qaci"):
            assert getattr(found, key) == pytest.approx(answer[key], abs=1e-4)


def test_every_key_by_hand():
    pool, baseline = np.log2([[0.5, 0.25], [0.25, 0.5]]), np.log2([0.125, 0.125])
    assert record_of(pool, 0, baseline).values() == pytest.approx(
        {
            "cci": math.log2(0.375 / 0.125),
            "pmi": 1,
            "cci_minus_pmi": math.log2(3) - 1,
            "qaci": 3,
            "qaci_per_token": 1.5,
            "qaci_share": 0.5,
            "logp_with_question_bits": -3,
            "logp_without_question_bits": -6,
            "qaci_pool": 0,
            "qaci_pool_share": 0,
            "copied_share": None,
            "qaci_context": None,
            "qaci_context_share": None,
            "unsupported": None,
            **dict.fromkeys(("reasoning_dependence", "reasoning_gain", "settled_step", "stated_step")),
            "answer_tokens": 2,
        }
    )


@given(pools)
def test_cci_starts_at_zero_is_never_negative_and_ignores_the_pools_order(pool):
    trace = cci.cci_trace(pool)
    assert trace[0] == 0
    assert (trace >= 0).all()
    np.testing.assert_allclose(cci.cci_trace(pool[::-1]), trace, atol=1e-9)


@given(pools)
def test_cci_is_pmi_in_a_pool_of_one(pool):
    np.testing.assert_allclose(cci.cci_trace(pool[:1]), cci.pmi_trace(pool[0]), atol=1e-9)


def test_probabilities_that_underflow_stay_finite():
    assert cci.cci_trace(np.full((3, 500), -40.0))[-1] == pytest.approx(499 * 40)


def test_bands_and_slope_leave_out_the_first_token():
    assert cci.position_bands(np.arange(11.0)) == [1, 2.5, 4.5, 6.5, 9]
    assert cci.position_bands(np.array([0.0, 3.0])) == [None, None, None, None, 3]
    assert [cci.rises(np.array(trace)) for trace in ([0, 9, 8], [0, 1, 2], [0, 1])] == [False, True, None]


def test_every_field_of_a_record_is_declared_by_one_metric():
    assert sorted(key.name for metric in METRICS for key in metric.KEYS if key.name in FIELD_NAMES) == sorted(
        SCALAR_KEYS
    )
