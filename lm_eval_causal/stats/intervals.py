"""`SampleMean`: a mean with its sample size and standard error, for confidence intervals and significance tests."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betainc, ndtri, stdtrit

from lm_eval_causal.core.keys import SHARE, UNBOUNDED, Bounds
from lm_eval_causal.stats.basics import Labels, Numbers, complete_rows, t_test
from lm_eval_causal.stats.means import Estimate, clustered_mean

_TAIL = 0.025  # on each side of a 95% interval
_FEW_CLUSTERS = 10  # with fewer, the variance is unreliable, so tests count each cluster as one document
_ROUNDING = 1e-9  # a standard error below this share of the mean is only rounding error


@dataclass(frozen=True)
class SampleMean:
    """A metric's mean over documents, with the standard error and sample size needed for intervals and tests.

    Attributes:
        value: The mean. None where there is no data.
        stderr: Its cluster-robust standard error.
        n: The number of documents.
        clusters: The number of independent units among them. See `effective_clusters`.
        bounds: The range of a document's value.
        is_outcome: Whether a document's value says that it is right or wrong, or is the difference of two such values.
    """

    value: float | None
    stderr: float | None = None
    n: int = 0
    clusters: int = 0
    bounds: Bounds = UNBOUNDED
    is_outcome: bool = False

    def estimate(self) -> Estimate:
        """Return the mean with its 95% interval, clipped to `bounds`. An interval of zero width is given as None."""
        lo, hi = self._interval(_TAIL) or (None, None)
        return Estimate(self.value, self.stderr, lo, hi, self.n)

    def is_above(self, level: float, tests: int = 1) -> bool:
        """Test whether the true mean is above `level`, at one-sided 2.5%, Bonferroni-corrected for `tests` tests.

        The interval must lie above it. A share must also pass the exact binomial test, since Wilson's interval is too
        narrow for a few successes.
        """
        interval = self._interval(_TAIL / tests)
        if self.value is not None and interval is None and self.is_constant:  # the sign test
            return self.value > level and 0.5**self.clusters < _TAIL / tests
        if self.value is None or interval is None or interval[0] <= level:
            return False
        has_few_clusters = self.clusters < _FEW_CLUSTERS
        if self.bounds != SHARE or not (self.is_outcome or has_few_clusters) or level <= 0:
            return True
        n = self.clusters if has_few_clusters else self._effective_n()
        return float(betainc(self.value * n, (1 - self.value) * n + 1, level)) < _TAIL / tests

    def is_below(self, level: float, tests: int = 1) -> bool:
        """Test whether the true mean is below `level`. This mirrors `is_above`."""
        if self.value is None:
            return False
        if self.bounds == SHARE:
            return replace(self, value=1 - self.value).is_above(1 - level, tests)
        return replace(self, value=-self.value, bounds=(-self.bounds[1], -self.bounds[0])).is_above(-level, tests)

    def score_p(self) -> float:
        """Compute a two-sided p-value against no difference in accuracy, matching its Wilson-style score interval."""
        if not self.value or self.stderr is None:
            return 1.0
        distance = abs(self.value) + 1  # the distance to the far end of the range [-1, 1]
        moved = abs(self.value) / distance
        variance = (1 - moved) * ((self.stderr / distance) ** 2 + moved / self._effective_n())
        return t_test(moved, math.sqrt(variance), self.clusters - 1)

    @property
    def is_constant(self) -> bool:
        """Whether the standard error is 0, up to rounding, because all clusters of documents have equal means."""
        return self.stderr is not None and self.stderr <= _ROUNDING * abs(self.value or 0)

    def _interval(self, tail: float) -> Bounds | None:
        if self.value is None or self.stderr is None or self.clusters < 2:
            return None
        lowest, highest = self.bounds
        if not lowest <= self.value <= highest:  # a task's metric may share a name with ours, but not its range
            return replace(self, bounds=UNBOUNDED, is_outcome=False)._interval(tail)
        quantile = float(stdtrit(self.clusters - 1, 1 - tail))
        is_at_an_end = self.value in self.bounds and math.isfinite(highest - lowest)
        if self.is_outcome or is_at_an_end:
            variance = self.stderr**2
            if self.bounds == SHARE and self.clusters == self.n:  # Wilson's interval as it is published
                quantile = float(ndtri(1 - tail))
                variance *= (self.n - 1) / self.n
            lo, hi = (_score_limit(self.value, end, variance, self._effective_n(), quantile) for end in self.bounds)
            return max(lo, lowest), min(hi, highest)
        lo, hi = self.value - quantile * self.stderr, self.value + quantile * self.stderr
        # Drop an interval that covers all of 0 to 1 for a normalised metric with no lower bound, such as `qaci_share`.
        says_nothing = math.isinf(lowest) and lo < 0 < highest < hi
        return None if self.is_constant or says_nothing else (max(lo, lowest), min(hi, highest))

    def _effective_n(self) -> float:
        """Compute the binomial sample size that gives this mean's standard error, or else the number of clusters."""
        if self.bounds != SHARE or self.is_constant or not (self.value and self.stderr):
            return self.clusters
        return min(max(self.value * (1 - self.value) / self.stderr**2, self.clusters), self.n)


def _score_limit(value: float, end: float, variance: float, n: float, quantile: float) -> float:
    """Find the limit of a Wilson-style score interval for the mean `value`, on the side of the metric's bound `end`.

    A mean on that side is tested with the variance that the sample would have if a share w of it were moved to `end`.
    For zeros and ones this gives Wilson's limit. It allows for rare values that the sample happens to lack.
    """
    if value == end:
        return end
    seen = quantile**2 * variance / (end - value) ** 2
    unseen = quantile**2 / n
    # `moved` is the positive root w of the quadratic w² = seen * (1 - w) + unseen * w * (1 - w).
    moved = (unseen - seen + math.sqrt((seen - unseen) ** 2 + 4 * seen * (1 + unseen))) / (2 * (1 + unseen))
    return value + moved * (end - value)


def effective_clusters(sizes: Sequence[int] | np.ndarray) -> int:
    """Count clusters of documents, given their sizes. If a few hold most documents, return Kish's effective number."""
    if len(sizes) < 2:
        return len(sizes)
    kish = int(np.sum(sizes) ** 2 / np.sum(np.square(sizes)))
    return len(sizes) if 2 * kish >= len(sizes) else max(kish, 2)


def sample_mean(
    values: Numbers, clusters: Labels | None = None, bounds: Bounds = UNBOUNDED, is_outcome: bool = False
) -> SampleMean:
    """Compute the `SampleMean` of one value for each document. Missing values are dropped."""
    table, cluster_ids = complete_rows([values], clusters)
    found = clustered_mean(table[0], cluster_ids)
    units = effective_clusters(np.bincount(cluster_ids))
    return SampleMean(found.value, found.stderr, found.n, units, bounds, is_outcome)


def combined(means: Sequence[SampleMean], weights: Sequence[float]) -> SampleMean:
    """Take the weighted average of independent means, such as of tasks. Its value is None if any mean is None."""
    if len(means) == 1:
        return means[0]
    shares = np.array(weights, dtype=float) / sum(weights)
    value = stderr = None
    if all(one.value is not None for one in means):
        value = float(shares @ np.array([one.value for one in means]))
        if all(one.stderr is not None for one in means):
            stderr = float(np.linalg.norm(shares * np.array([one.stderr for one in means])))
    # 1 / `spread` is the effective sample size, which is below the total if a small sample has a large weight.
    spread = sum(share**2 / max(one.clusters, 1) for one, share in zip(means, shares.tolist(), strict=True))
    bounds = min(one.bounds[0] for one in means), max(one.bounds[1] for one in means)
    is_outcome = all(one.is_outcome for one in means)
    if all(one.value == means[0].value for one in means):
        value = means[0].value  # rounding must not take a mean of ones past 1
    return SampleMean(value, stderr, sum(one.n for one in means), round(1 / spread), bounds, is_outcome)


def pooled(means: Sequence[SampleMean]) -> SampleMean:
    """Merge several samples' means into the mean over all their documents. This suits many tiny samples."""
    known = [(one.n, one.value, one.stderr or 0) for one in means if one.value is not None]
    total = sum(n for n, _, _ in known)
    if not total:
        return SampleMean(None)
    value = math.fsum(n * mean for n, mean, _ in known) / total
    squares = sum(n * ((n - 1) * stderr**2 + (mean - value) ** 2) for n, mean, stderr in known)
    first = next(one for one in means if one.value is not None)
    stderr = math.sqrt(squares / (total - 1) / total) if total > 1 else None
    return replace(first, value=value, stderr=stderr, n=total, clusters=sum(one.clusters for one in means))
