"""Significance tests of whether a new run is worse than a baseline run, corrected for multiple comparisons."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lm_eval_causal.analysis.gate.paired import ROUNDING, Paired
from lm_eval_causal.analysis.ranking import ALPHA
from lm_eval_causal.stats.basics import clustered_stderr
from lm_eval_causal.stats.change import FlipTest, TTest, typical_size
from lm_eval_causal.stats.means import Estimate
from lm_eval_causal.stats.multiple_tests import holm


@dataclass(frozen=True)
class Comparison:
    """A test of whether one metric is worse in a new run (NEW) than in a baseline run (BASE) by over a tolerance.

    It works on the "score": the metric, or a perplexity's logarithm, signed so that a loss is negative.

    Attributes:
        paired: The metric in both runs.
        sign: 1 where higher is better, and -1 where lower is.
        tolerance: The loss to allow, in the metric's own units.
    """

    paired: Paired
    sign: int
    tolerance: float

    @cached_property
    def base(self) -> float:
        """The baseline run's value of the metric, in the metric's own units (a perplexity, not its logarithm)."""
        return self.paired.aggregation.in_own_units(self.paired.score(self.paired.base))

    @cached_property
    def new(self) -> float:
        """The new run's value of the metric, in the metric's own units (a perplexity, not its logarithm)."""
        return self.paired.aggregation.in_own_units(self.paired.score(self.paired.new))

    @cached_property
    def allowed(self) -> float:
        """The drop that the test allows, on a log scale for a perplexity. It is never less than the rounding error."""
        paired = self.paired
        allowed = self.tolerance
        if paired.aggregation.is_exponential:
            limit = 1 - self.sign * self.tolerance / self.base
            allowed = abs(math.log(limit)) if limit > 0 else math.inf
        return allowed if paired.is_right_or_wrong else max(allowed, ROUNDING * float(np.abs(paired.base).mean()))

    @property
    def gain(self) -> float:
        """The new run's improvement over the baseline run, negative if worse. For a perplexity it is on a log scale."""
        return self.paired.score(self._gains)

    @property
    def shows_a_loss(self) -> bool:
        """Whether the observed drop from the baseline run exceeds the allowed tolerance, significantly or not."""
        return self.gain < -self.allowed

    @cached_property
    def test(self) -> TTest | FlipTest | None:
        """The significance test: a t test, or a McNemar-style test if scores are right/wrong or few documents changed.
        None if there are fewer than two independent documents.
        """
        paired = self.paired
        if paired.cluster_count < 2:
            return None
        if not paired.is_right_or_wrong and (paired.changed.mean() > 0.5 or not self._flip_size):
            return TTest(self.gain, self.stderr, paired.cluster_count - 1)
        independent = self._stderr(self._gains, np.arange(len(paired)))
        design_effect = max(1.0, (self.stderr / independent) ** 2) if independent > 1e-12 else 1.0
        df = paired.cluster_count - 1 if paired.cluster_count < len(paired) else math.inf
        return FlipTest.of(paired.weights * self._gains, design_effect, df, self._flip_size)

    @cached_property
    def stderr(self) -> float:
        """The cluster-robust standard error of the metric's change from the baseline run to the new run."""
        return self._stderr(self._gains, self.paired.clusters)

    def smallest_loss(self, level: float) -> float | None:
        """Compute the smallest true drop in the metric detected with 80% power, at one-sided significance `level`."""
        paired, test = self.paired, self.test
        assert test
        if isinstance(test, TTest):
            return test.smallest_loss(self.allowed, level)
        by_flips = test.with_size(self._flip_size).smallest_loss(self.allowed, level)
        if paired.is_right_or_wrong:
            return by_flips
        # A metric can also drop by a small shift in every document, so compute the power of a t test for that case too.
        # If the two runs are identical, their paired standard error is 0, so use that of two independent runs instead.
        noise = self.stderr if paired.changed.any() else math.sqrt(2) * self._stderr(paired.base, paired.clusters)
        by_shift = TTest(0.0, noise, paired.cluster_count - 1).smallest_loss(self.allowed, level)
        return max(filter(None, (by_flips, by_shift)), default=None)

    def change_in_own_units(self, gain: float) -> float:
        """Convert an improvement (in logs for a perplexity) to new run minus baseline, in the metric's own units."""
        if not self.paired.aggregation.is_exponential:
            return self.sign * gain
        return self.paired.aggregation.in_own_units(math.log(self.base) + self.sign * gain) - self.base

    @cached_property
    def _gains(self) -> np.ndarray:
        return self.sign * (self.paired.new - self.paired.base)

    @cached_property
    def _flip_size(self) -> float:
        """The drop that one worsening document is assumed to have, for the test that counts gains and losses.
        This is the typical per-document change or, if no document changed, a fall to the worst value.
        """
        paired = self.paired
        if paired.is_right_or_wrong:
            size = 1.0
        elif paired.changed.any():
            size = typical_size(self._gains)
        else:
            size = self.sign * paired.score(paired.base) - float((self.sign * paired.base).min())
        return size * typical_size(paired.weights) if size > 1e-12 else 0.0

    def _stderr(self, values: np.ndarray, clusters: np.ndarray) -> float:
        paired = self.paired
        stderr = clustered_stderr(paired.weights * (values - paired.score(values)), clusters) / len(paired)
        return stderr if stderr > 1e-12 else 0.0


@dataclass(frozen=True)
class Outcome:
    """The result of one regression test. Its p-value, interval and power are corrected for multiple comparisons.

    Attributes:
        comparison: What was tested.
        p: The two-sided p-value against a loss of at most the tolerance, corrected for the other tests.
        level: The one-sided significance level that the correction left for this test.
    """

    comparison: Comparison
    p: float
    level: float

    @property
    def worse(self) -> bool:
        """Whether the new run is significantly worse than the baseline run by more than the allowed tolerance."""
        return self.p < ALPHA

    @cached_property
    def is_within(self) -> bool:
        """Whether the confidence interval of the metric's change rules out any drop as large as the tolerance."""
        assert self.comparison.test
        return self.comparison.test.interval(self.level)[0] > -self.comparison.allowed

    @cached_property
    def documents_needed(self) -> int | None:
        """Estimate the documents needed to show, with 80% power, that an equally good run is within the allowed drop.

        If the present number would be enough, the observed loss is taken as real. None if no number would do.
        """
        comparison = self.comparison
        assert comparison.test
        documents = len(comparison.paired)
        factor = comparison.test.factor_needed(comparison.allowed, self.level) if comparison.tolerance else None
        if factor is not None and factor <= 1:
            factor = comparison.test.factor_needed(abs(comparison.allowed + comparison.gain), self.level)
        return None if factor is None else math.ceil(max(factor, 1) * documents)

    @property
    def can_fail(self) -> bool:
        """Whether there are enough documents for a drop in the metric, however large, to be significant."""
        assert self.comparison.test
        return self.comparison.test.can_reject(self.level)

    @property
    def confidence(self) -> float:
        """The confidence level, such as 0.95, of the interval around the metric's change between the two runs."""
        return 1 - 2 * self.level

    @cached_property
    def change(self) -> Estimate:
        """The metric in the new run minus that in the baseline run, with a confidence interval that matches the test.
        The interval lies wholly beyond the allowed drop exactly when the new run is significantly worse.
        """
        comparison = self.comparison
        assert comparison.test
        lo, hi = sorted(map(comparison.change_in_own_units, comparison.test.interval(self.level)))
        stderr = comparison.stderr * (comparison.new if comparison.paired.aggregation.is_exponential else 1)
        return Estimate(comparison.new - comparison.base, stderr, lo, hi, len(comparison.paired))

    @cached_property
    def smallest_loss(self) -> float | None:
        """The smallest true drop in the metric that the test detects with 80% power, in the metric's own units."""
        loss = self.comparison.smallest_loss(self.level)
        return None if loss is None else abs(self.comparison.change_in_own_units(-loss))


def decide(families: Sequence[Sequence[Comparison | None]]) -> list[list[Outcome | None]]:
    """Run several families of significance tests, with Holm's correction within each family.
    The false positive rate `ALPHA` is split equally between the non-empty families.

    Returns:
        For each family, the outcome of each comparison. It is None where there is no comparison, or no test.
    """
    p_values = [[_p_value(comparison) for comparison in family] for family in families]
    shares = sum(any(p is not None for p in family) for family in p_values)
    return [_corrected(family, own, shares) for family, own in zip(families, p_values, strict=True)]


def is_accounted_for(comparison: Comparison, own: Outcome | None, pooled: Sequence[Outcome]) -> bool:
    """Whether a task was tested well enough to pass: it shows no drop, or a test of it had the power to detect one.

    Args:
        comparison: The task's metric in both runs.
        own: The outcome of its own test.
        pooled: The outcomes of the pooled tests that include it. They cannot see a loss in a few large clusters.
    """
    has_small_clusters = comparison.paired.cluster_count >= len(comparison.paired) / 2
    tests = [outcome for outcome in (own, *(pooled if has_small_clusters else ())) if outcome]
    return any(outcome.can_fail or not comparison.shows_a_loss for outcome in tests)


def _p_value(comparison: Comparison | None) -> float | None:
    if comparison is None or comparison.test is None:
        return None
    return min(1.0, 2 * comparison.test.p_loss(comparison.allowed))


def _corrected(
    family: Sequence[Comparison | None], p_values: Sequence[float | None], shares: int
) -> list[Outcome | None]:
    """Apply Holm's step-down correction to a family of tests, and record the significance level that each test gets.
    The level rises after each rejected null hypothesis, and is constant from the first one that is not rejected.
    """
    adjusted = [None if p is None else min(1.0, shares * p) for p in holm(p_values)]
    outcomes: list[Outcome | None] = [None] * len(family)
    remaining = sum(p is not None for p in p_values)
    for index in sorted(range(len(family)), key=lambda index: p_values[index] or 0):
        comparison, p = family[index], adjusted[index]
        if comparison and p is not None:
            outcomes[index] = Outcome(comparison, p, ALPHA / 2 / shares / remaining)
            remaining -= p < ALPHA
    return outcomes
