"""Tests of a metric's mean change between two runs on shared documents.
Each test derives its p-value, confidence interval and power from a single statistic, so the three agree.

A negative change is a loss. `level` is always the one-sided significance level.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr, betainc, rel_entr, stdtr, stdtrit

from lm_eval_causal.stats.basics import t_interval

POWER = 0.8

_LARGEST_FACTOR = 10_000  # needing more than this many times the documents counts as impossible
_FACTORS = 600  # how many multiples of the sample size are tried, about 3% apart
_GRID = 33
_REFINEMENTS = 6


@dataclass(frozen=True)
class TTest:
    """Student's paired t test of a metric's change between two runs, for use when most documents' scores changed."""

    value: float
    stderr: float
    df: int

    def p_loss(self, tolerance: float) -> float:
        """Compute the one-sided p-value for the null hypothesis that the true loss is at most `tolerance`."""
        if self.stderr == 0:
            return float(self.value >= -tolerance)
        return float(stdtr(self.df, (self.value + tolerance) / self.stderr))

    def interval(self, level: float) -> tuple[float, float]:
        """Return the confidence interval: the changes that neither one-sided test rejects."""
        return t_interval(self.value, self.stderr, self.df, level)

    def smallest_loss(self, tolerance: float, level: float) -> float | None:
        """Compute the smallest true drop detected with 80% power. None if the observed standard error is 0."""
        margin = self.stderr * float(stdtrit(self.df, 1 - level) + stdtrit(self.df, POWER))
        return tolerance + margin if margin else None

    def factor_needed(self, margin: float, level: float) -> float | None:
        """Compute how many times more documents give 80% power to reject a mean change `margin` off the true one."""
        factor = (
            (self.stderr * float(stdtrit(self.df, 1 - level) + stdtrit(self.df, POWER)) / margin) ** 2
            if margin
            else math.inf
        )
        return factor if factor < _LARGEST_FACTOR else None

    def can_reject(self, level: float) -> bool:
        """Whether a drop in the metric can be significant. Always True: a t test detects a large, consistent drop."""
        return True


@dataclass(frozen=True)
class FlipTest:
    """A McNemar-style test that counts the documents that improved or worsened (flipped) between two runs.
    It suits right-or-wrong scores, and metrics that changed in only a few documents.

    A t test is overconfident here. This is the likelihood-ratio test of a difference between paired proportions,
    with a continuity correction. Its p-value is never below that of McNemar's exact test.

    Attributes:
        gains: How many documents gain. This and the next two are effective counts, which need not be whole.
        losses: How many lose.
        total: How many there are.
        size: What one document gains or loses.
        df: The degrees of freedom, where the documents form clusters.
    """

    gains: float
    losses: float
    total: float
    size: float = 1.0
    df: float = math.inf

    @classmethod
    def of(cls, differences: np.ndarray, design_effect: float = 1.0, df: float = math.inf, size: float = 1.0) -> Self:
        """Build the test from per-document score changes, approximated as counts of equal-sized gains and losses.
        The approximation keeps the changes' sum and sum of squares.

        Args:
            differences: Each document's change.
            design_effect: The factor by which clusters raise the variance. It divides the counts.
            df: The degrees of freedom.
            size: The size of a flip, where nothing has changed.
        """
        size = typical_size(differences) or size
        flips = differences / size / design_effect
        return cls(float(flips.clip(0).sum()), float(-flips.clip(max=0).sum()), len(flips) / design_effect, size, df)

    def p_loss(self, tolerance: float) -> float:
        """Compute the one-sided p-value for the null hypothesis that the true loss is at most `tolerance`."""
        return float(self._p_below(self.gains, self.losses, -tolerance / self.size))

    def interval(self, level: float) -> tuple[float, float]:
        """Return the confidence interval: the changes that neither one-sided test rejects."""

        def upper_end(gains: float, losses: float) -> float:
            start = (gains - losses) / self.total
            return self.size * _first_where(lambda nulls: self._p_below(gains, losses, nulls) < level, start, 1.0)

        return -upper_end(self.losses, self.gains), upper_end(self.gains, self.losses)

    def smallest_loss(self, tolerance: float, level: float) -> float | None:
        """Compute the smallest true drop in the metric detected with 80% power. None if no drop is large enough.

        This assumes that documents flip at the observed rate, equally in both directions, and the loss comes on top.
        """
        total = round(self.total)
        rate = (self.gains + self.losses) / self.total / 2
        if total < 1 or rate >= 0.5:
            return None
        reach = 5 * math.sqrt(total * rate)
        gains = np.arange(max(0, int(total * rate - reach)), min(total, int(total * rate + reach) + 2) + 1)
        chances = np.diff(bdtr(gains, total, rate), prepend=0)
        needed = replace(self, total=total)._losses_needed(gains, tolerance, level)
        possible = needed <= total - gains
        chances, needed, others = chances[possible], needed[possible], (total - gains)[possible]

        def is_detected(drops: np.ndarray) -> np.ndarray:
            loss_rates = ((rate + drops[:, None]) / (1 - rate)).clip(0, 1)
            return betainc(needed, others - needed + 1, loss_rates) @ chances >= POWER

        largest = 1 - 2 * rate
        return self.size * _first_where(is_detected, 0.0, largest) if is_detected(np.array([largest]))[0] else None

    def factor_needed(self, margin: float, level: float) -> float | None:
        """Compute how many times more documents give 80% power to reject a mean change `margin` off the true one.

        This assumes the observed flip rate, equal in both directions. One extra flip allows for rare changes.
        """
        rate = min((self.gains + self.losses + 1) / self.total, 1.0)
        for factor in np.geomspace(1 / _LARGEST_FACTOR, _LARGEST_FACTOR, _FACTORS).tolist():
            flips = rate * self.total * factor
            net_losses = min(float(stdtrit(1e9, POWER)) * math.sqrt(flips), flips)  # a result that 80% of samples beat
            larger = replace(self, total=self.total * factor, df=max(self.df * factor, 1))
            if (
                larger.total >= 2
                and larger._p_below((flips + net_losses) / 2, (flips - net_losses) / 2, margin / self.size) < level
            ):
                return factor
        return None

    def can_reject(self, level: float) -> bool:
        """Whether the sample is large enough that the result would be significant if every document got worse."""
        return bool(self._p_below(0.0, self.total, 0.0) < level)

    def with_size(self, size: float) -> Self:
        """Return this test with each document's gain or loss set to `size`, keeping the change's mean and variance."""
        net = (self.gains - self.losses) * self.size / size
        both = (self.gains + self.losses) * (self.size / size) ** 2
        return replace(self, gains=(both + net) / 2, losses=(both - net) / 2, size=size)

    def _losses_needed(self, gains: np.ndarray, tolerance: float, level: float) -> np.ndarray:
        """For each count of improved documents in `gains`, find the fewest worsened documents for a significant drop.
        If no count is enough, the result is one more than the largest possible count.
        """
        low, high = np.zeros_like(gains), int(self.total) - gains + 1
        while (high - low > 1).any():
            middle = (low + high) // 2
            rejects = self._p_below(gains, middle, -tolerance / self.size) < level
            low, high = np.where(rejects, low, middle), np.where(rejects, middle, high)
        return high

    def _p_below(self, gains: ArrayLike, losses: ArrayLike, null: ArrayLike) -> np.ndarray:
        """Compute the one-sided p-value for the null hypothesis that (gain rate - loss rate) is at least `null`."""
        gains, losses, null = np.asarray(gains), np.asarray(losses), np.clip(null, -1 + 1e-12, 1 - 1e-12)
        exact = np.where(losses > 0, betainc(np.maximum(losses, 1e-12), gains + 1, 0.5), 1.0)
        gains, losses = gains + 0.5, np.maximum(losses - 0.5, 0)
        ties = np.maximum(self.total - gains - losses, 0)
        total = gains + losses + ties
        # Under the null hypothesis, the maximum-likelihood rate of worsened documents is the root of a quadratic.
        linear = (2 * total - gains + losses) * null - gains - losses
        root = np.sqrt(np.maximum(linear**2 + 8 * total * losses * null * (1 - null), 0))
        loss_rate = (root - linear) / (4 * total)
        rates = (loss_rate + null, loss_rate, 1 - 2 * loss_rate - null)
        expected = (np.maximum(total * rate, 1e-300) for rate in rates)
        deviance = 2 * sum(rel_entr(seen, one) for seen, one in zip((gains, losses, ties), expected, strict=True))
        statistic = np.sign((gains - losses) / total - null) * np.sqrt(np.maximum(deviance, 0))
        return np.maximum(stdtr(min(self.df, 1e9), statistic), np.where(null <= 0, exact, 0))


def typical_size(differences: np.ndarray) -> float:
    """Compute the typical size of the per-document changes, as sum(d²) / sum(|d|). It is 0 if nothing changed."""
    total = float(np.abs(differences).sum())
    return float(differences @ differences) / total if total else 0.0


def _first_where(holds: Callable[[np.ndarray], np.ndarray], low: float, high: float) -> float:
    """Grid-search the first value from `low` to `high` at which `holds` is true. Returns `high` if there is none."""
    for _ in range(_REFINEMENTS):
        grid = np.linspace(low, high, _GRID)
        found = np.flatnonzero(holds(grid[1:]))
        if not len(found):
            return high
        low, high = float(grid[found[0]]), float(grid[found[0] + 1])
    return high
