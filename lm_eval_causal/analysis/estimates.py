"""The one way from a run's table and counts to a key's interval, which tables, plots and verdicts all use."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from lm_eval_causal.metrics import flags
from lm_eval_causal.metrics.reference.keys import CMRC_KEYS
from lm_eval_causal.metrics.registry import KEYS, bounds_of, is_outcome
from lm_eval_causal.stats.intervals import SHARE, UNBOUNDED, SampleMean, combined
from lm_eval_causal.stats.means import average
from lm_eval_causal.store.runs import Metrics, Run

Counts = Mapping[str, int]
MeanOf = Callable[[str], SampleMean]  # gives the mean of any key, with no value for a key that the run lacks

# Two further keys of `stored_mean`: what guessing scores on the items that have a blind prompt.
BLIND_CHANCE = "blind chance"  # by a random option
BLIND_SKEW = "blind skew"  # by always giving the label that is most often right, or by chance if that is more


def stored_mean(key: str, table: Metrics, counts: Counts) -> SampleMean:
    """Read a key's mean from a run's table and counts, so that it is the same with and without the samples."""
    if key in (BLIND_CHANCE, BLIND_SKEW):
        chance, skew = _blind_baselines(table, counts)
        return SampleMean(chance if key == BLIND_CHANCE else skew)
    value = table.get(key)
    if value is None or not math.isfinite(value):
        return SampleMean(None)
    n = counts.get(key) or int(table.get("documents") or 0)
    clusters = counts.get(f"{key}_clusters") or n
    stderr = table.get(f"{key}_stderr")
    if stderr is not None and key + flags.CLUSTERED_STDERR in counts:
        stderr = counts[key + flags.CLUSTERED_STDERR] / flags.STDERR_UNITS
    elif stderr is not None and clusters < n and key not in KEYS and _is_binomial(value, stderr, n):
        stderr *= math.sqrt(n / clusters)  # the harness's error ignores clusters, so assume that each is unanimous
    clusters = min(clusters, counts.get(flags.EFFECTIVE_CLUSTERS, clusters))
    found = SampleMean(value, stderr, n, clusters, bounds_of(key), is_outcome(key))

    # A task may give any name to a share, even one that we use on a scale of 100.
    may_be_a_share = (found.bounds == UNBOUNDED and key not in KEYS) or (key in CMRC_KEYS and value > 0)
    is_binomial = stderr is not None and _is_binomial(value, stderr, n)
    if may_be_a_share and (is_binomial or counts.get(key + flags.RIGHT_OR_WRONG)):
        return replace(found, bounds=SHARE, is_outcome=True)
    if may_be_a_share and counts.get(key + flags.UNIT_RANGE):
        return replace(found, bounds=SHARE)
    return found


def _blind_baselines(table: Metrics, counts: Counts) -> tuple[float | None, float | None]:
    """Compute `BLIND_CHANCE` and `BLIND_SKEW`. A run that lacks the counts for them has the baselines of its table."""
    odds = {name.removeprefix(flags.BLIND_ODDS): n for name, n in counts.items() if name.startswith(flags.BLIND_ODDS)}
    items = sum(odds.values())
    chance = float(sum(Fraction(odd) * n for odd, n in odds.items()) / items) if items else table.get("acc_chance")
    if chance is None or table.get("same_choice") is None:
        return None, None
    skew = table.get("acc_majority") or 0
    if shared := counts.get(flags.SHARED_LABELS):
        skew = (counts[flags.COMMONEST_RIGHT] + (items - shared) * chance) / items
    return chance, max(chance, skew)


def _is_binomial(value: float, stderr: float, n: int) -> bool:
    """Check whether this is the standard error of `n` independent zeros and ones with the mean `value`."""
    return math.isclose(stderr**2 * (n - 1), value * (1 - value), rel_tol=1e-6, abs_tol=1e-15)


def mean_over_seeds(key: str, runs: Sequence[Run]) -> SampleMean:
    """Average a key over one model's runs. The seeds may share documents, so they do not narrow the interval."""
    means = [found for run in runs if (found := stored_mean(key, run.metrics, run.counts)).value is not None]
    if not means:
        return SampleMean(None)
    smallest = min(means, key=lambda one: one.clusters)
    return replace(smallest, value=average(one.value for one in means), stderr=average(one.stderr for one in means))


def group_means(table: Metrics, tasks: Sequence[tuple[Metrics, Counts]]) -> MeanOf:
    """Give the means of a harness group, from its own table and from the table and counts of each of its tasks.

    A value is the group's own. Its interval comes from the tasks, since the harness's standard error ignores clusters.
    A key that the group lacks is averaged over the tasks that have it.
    """

    def averaged(key: str, by_size: bool) -> SampleMean:
        means = [(stored_mean(key, own, counts), own.get("documents") or 1) for own, counts in tasks]
        means = [(found, size if by_size else 1) for found, size in means if found.value is not None]
        return combined(*zip(*means, strict=True)) if means else SampleMean(None)

    def miss(by_size: bool) -> float:
        """Measure how far a weighting is from the group's values. The results do not say which one the group uses."""
        values = [(averaged(key, by_size).value, table[key]) for key in table if is_outcome(key)]
        return sum(abs(ours - own) for ours, own in values if ours is not None and own is not None)

    weighted_by_size = min((True, False), key=miss)

    def mean_of(key: str) -> SampleMean:
        found = averaged(key, weighted_by_size)
        return replace(found, value=table.get(key, found.value))

    return mean_of
