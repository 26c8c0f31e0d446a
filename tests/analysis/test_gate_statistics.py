"""The gate's tests, their intervals and their power, against SciPy and in seeded simulations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from lm_eval_causal.analysis.gate.outcomes import Comparison, decide
from lm_eval_causal.analysis.gate.paired import Paired
from lm_eval_causal.metrics.aggregations import AGGREGATIONS


def outcome(base, new, tolerance=0.0, clusters=None):
    paired = Paired.of_values(np.asarray(base, float), np.asarray(new, float), clusters or range(len(base)))
    return decide([[Comparison(paired, 1, tolerance)]])[0][0]


def outcome_of_parts(name, base, new, sign=1, tolerance=0.0):
    aggregation = AGGREGATIONS[name]
    paired = Paired.of_statistics(aggregation, *np.split(aggregation.statistics([*base, *new]), 2), range(len(base)))
    return decide([[Comparison(paired, sign, tolerance)]])[0][0]


def flips(gains, losses, size):
    """BASE and NEW. The documents that do not flip are right in both."""
    same = [1] * (size - gains - losses)
    return [0] * gains + [1] * losses + same, [1] * gains + [0] * losses + same


def drawn_flips(rng, gain_rate, loss_rate, size):
    gains, losses, _ = rng.multinomial(size, [gain_rate, loss_rate, 1 - gain_rate - loss_rate])
    return flips(gains, losses, size)


@given(gains=st.integers(0, 30), excess=st.integers(1, 30), ties=st.integers(1, 500))
def test_without_a_tolerance_right_or_wrong_scores_get_mcnemars_exact_p(gains, excess, ties):
    losses = gains + excess
    found = outcome(*flips(gains, losses, gains + losses + ties))
    assert found.p == pytest.approx(stats.binomtest(gains, gains + losses).pvalue, rel=0.05)


@given(
    tasks=st.lists(st.tuples(st.integers(0, 15), st.integers(0, 40), st.integers(2, 200)), min_size=1, max_size=4),
    tolerance=st.sampled_from([0, 0.01, 0.05, 0.1]),
    is_graded=st.booleans(),
    cluster_size=st.sampled_from([1, 3]),
)
def test_a_task_fails_exactly_where_its_interval_lies_beyond_the_tolerance(tasks, tolerance, is_graded, cluster_size):
    comparisons = []
    for gains, losses, ties in tasks:
        base, new = np.array(flips(gains, losses, gains + losses + ties), dtype=float)
        scale = np.random.default_rng(ties).uniform(0.5, 1, len(base)) if is_graded else 1
        paired = Paired.of_values(base * scale, new * scale, np.arange(len(base)) // cluster_size)
        comparisons.append(Comparison(paired, 1, tolerance))
    for found in filter(None, decide([comparisons])[0]):
        assert found.change.lo <= found.change.value <= found.change.hi
        assert found.worse == (found.change.hi < -found.comparison.allowed - 1e-8)


def test_an_unchanged_accuracy_has_an_interval_as_wide_as_an_exact_one():
    found = outcome(*flips(0, 0, 200))
    assert -found.change.lo == found.change.hi == pytest.approx(stats.binomtest(0, 200).proportion_ci().high, rel=0.15)


@pytest.mark.parametrize(
    ("size", "gains", "losses", "tolerance"), [(200, 0, 0, 0), (200, 1, 1, 0), (200, 15, 17, 0), (1000, 20, 20, 0.02)]
)
def test_the_smallest_detectable_drop_in_accuracy_fails_four_times_in_five(size, gains, losses, tolerance):
    drop = outcome(*flips(gains, losses, size), tolerance).smallest_loss
    rng, rate = np.random.default_rng(0), (gains + losses) / size / 2
    failures = [outcome(*drawn_flips(rng, rate, rate + drop, size), tolerance).worse for _ in range(500)]
    assert 0.75 < np.mean(failures) < 0.85
    assert drop > 0.035 or size > 200


@pytest.mark.parametrize(("gain_rate", "tolerance"), [(0.01, 0), (0.15, 0), (0, 0.01), (0, 0.05), (0.1, 0.05)])
def test_a_true_loss_equal_to_the_tolerance_seldom_fails(gain_rate, tolerance):
    rng = np.random.default_rng(0)
    failures = [outcome(*drawn_flips(rng, gain_rate, gain_rate + tolerance, 200), tolerance).worse for _ in range(500)]
    assert np.mean(failures) <= 0.04


def test_passages_whose_questions_flip_together_raise_no_more_false_alarms():
    rng, passages = np.random.default_rng(0), [number // 10 for number in range(200)]
    runs = [np.repeat(rng.random((2, 20)) < 0.7, 10, axis=1) for _ in range(300)]
    assert np.mean([outcome(*pair, clusters=passages).worse for pair in runs]) <= 0.04
    assert np.mean([outcome(*pair).worse for pair in runs]) > 0.15


@pytest.mark.parametrize("name", ["matthews_corrcoef", "f1"])
@pytest.mark.parametrize("churn", [0.005, 0.08])
def test_false_alarms_and_power_of_metrics_of_labels(name, churn):
    rng, right = np.random.default_rng(0), np.arange(300) % 2

    def trial(loss_rate):
        hard = rng.random(300) < 0.1
        wrong = [hard ^ (rng.random(300) < churn) for _ in range(2)]
        wrong[1] |= rng.random(300) < loss_rate
        return outcome_of_parts(name, *(np.column_stack([right, right ^ one]).tolist() for one in wrong))

    unchanged = [trial(0) for _ in range(150)]
    assert np.mean([found.worse for found in unchanged]) <= 0.05
    stated = np.mean([found.smallest_loss for found in unchanged[:20]])
    loss_rate = 0.1 * stated / -np.mean([trial(0.1).change.value for _ in range(40)])
    assert 0.7 < np.mean([trial(loss_rate).worse for _ in range(150)]) < 0.92


def test_false_alarms_and_power_of_a_perplexity_with_a_tolerance():
    rng = np.random.default_rng(0)

    def trial(rise):
        """BASE's perplexity is about 20, and NEW's is higher by `rise`."""
        words = rng.integers(20, 200, 100)
        base = -words * (np.log(20) + rng.normal(0, 0.1, 100))
        new = base - words * (np.log1p(rise / 20) + rng.normal(0, 0.2, 100))
        parts = (np.column_stack([one, words]).tolist() for one in (base, new))
        return outcome_of_parts("weighted_perplexity", *parts, sign=-1, tolerance=1)

    at_the_tolerance = [trial(1) for _ in range(200)]
    assert np.mean([found.worse for found in at_the_tolerance]) <= 0.05
    assert all(found.worse == (found.change.lo > 1) for found in at_the_tolerance)
    stated = np.mean([found.smallest_loss for found in at_the_tolerance])
    assert 0.72 < np.mean([trial(stated).worse for _ in range(200)]) < 0.88
    assert trial(1e80).worse


def test_a_group_of_equally_weighted_tasks_has_its_false_alarms_and_power():
    rng = np.random.default_rng(0)

    def trial(drop):
        tasks = [np.array(drawn_flips(rng, 0.05, 0.05 + drop, size), dtype=float) for size in (40, 100, 600)]
        paired = Paired.pooled([Paired.of_values(*task, range(task.shape[1])) for task in tasks], [1, 1, 1])
        found = decide([[Comparison(paired, 1, 0.0)]])[0][0]
        assert found.comparison.new == pytest.approx(np.mean([task[1].mean() for task in tasks]))
        return found

    unchanged = [trial(0) for _ in range(200)]
    assert np.mean([found.worse for found in unchanged]) <= 0.05
    stated = np.mean([found.smallest_loss for found in unchanged[:30]])
    assert 0.72 < np.mean([trial(stated).worse for _ in range(200)]) < 0.92


def suite_failure_rate(change, trials, tolerance=0.0):
    """Of pairs of runs on 57 tasks of 100 documents. `change` gives each task's accuracy in NEW from that in BASE."""
    rng = np.random.default_rng(0)
    failures = 0
    for _ in range(trials):
        accuracies, hardness = rng.uniform(0.5, 0.9, (57, 1)), rng.random((57, 100))
        base, new = (
            (np.where(rng.random((57, 100)) < 0.7, hardness, rng.random((57, 100))) < accuracy).astype(float)
            for accuracy in (accuracies, change(accuracies))
        )
        tasks = [Paired.of_values(*pair, np.arange(100)) for pair in zip(base, new, strict=True)]
        pooled = [Paired.pooled(group, [1] * len(group)) for group in (tasks, *(tasks[n::4] for n in range(4)))]
        families = decide([[Comparison(paired, 1, tolerance) for paired in family] for family in (tasks, pooled)])
        failures += any(found.worse for family in families for found in family)
    return failures / trials


def test_a_suite_seldom_fails_without_a_change_and_catches_a_small_fall_everywhere_or_one_collapse():
    assert suite_failure_rate(lambda base: base, 60) <= 0.05
    assert suite_failure_rate(lambda base: base - 0.05, 10) >= 0.95
    assert suite_failure_rate(lambda base: np.where(np.arange(57)[:, None] == 7, 0.25, base), 20) >= 0.9
