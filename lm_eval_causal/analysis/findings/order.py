"""Findings on whether accuracy survives reordering the options or changing the prompt format, and if not, why."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from lm_eval_causal.analysis.findings.claims import MARGIN, Scores, answer_of, finding, left_out_reasons
from lm_eval_causal.core.findings import Answer, Finding
from lm_eval_causal.core.keys import GAIN
from lm_eval_causal.metrics import formats, order
from lm_eval_causal.metrics.check_counts import CHANGED, KEY_DROP, PARTS, PLACE_EXCESS, counts_of
from lm_eval_causal.stats.intervals import SampleMean, combined, sample_mean

_LITTLE_MASS = 0.05  # the prompt does not suit a model that puts less probability than this on all the labels together
_REMEDIES = {
    ("bos", "added"): "Add add_bos_token=True to --model_args.",
    ("bos", "removed"): "Add add_bos_token=False to --model_args.",
    ("chat", "added"): "Add --apply_chat_template.",
    ("chat", "removed"): "Leave out --apply_chat_template.",
    ("delimiter", "added"): "Put a space before each option, as target_delimiter does without a chat template.",
    ("delimiter", "removed"): 'Set target_delimiter: "" in the task.',
    ("letters", "rewritten"): "Use a form of the task that lists the options behind letters, for every model.",
    ("texts", "rewritten"): "Use a form of the task that scores the options' texts, for every model.",
}


def check_findings(scores: Scores, key: str, tasks: int = 1) -> Iterator[Finding]:
    """Yield findings on whether the accuracy `key` changes with the option order or the prompt format.
    The significance tests are corrected for multiple comparisons over `tasks` tasks.
    """
    gains = {name: scores.mean(gain.of(key)) for name, (_, gain) in formats.VARIANTS.items()}
    gains = {name: gain for name, gain in gains.items() if gain.value is not None}
    drop = scores.mean(order.ORDER_DROP.of(key))
    tests = tasks * (len(gains) + 3 * (drop.value is not None))
    if drop.value is not None:
        yield survives_reordering(scores, key, tests)
        yield favours_position(scores.counts, tests)
        yield remembers_order(scores.counts, tests)
    if gains:
        yield setup_costs_points(gains, scores.counts, tests)
    if (mass := scores.mean(formats.LABEL_MASS.name)).value is not None:
        found = finding("suits_prompt", answer_of(mass.is_above(_LITTLE_MASS), mass.is_below(_LITTLE_MASS)), mass)
        yield replace(found, remedy="Try few-shot examples, or another format." if found.answer == "no" else None)


def survives_reordering(scores: Scores, key: str, tests: int) -> Finding:
    """Decide whether accuracy holds when the options are reordered. "Yes" needs a drop significantly below `MARGIN`."""
    drop = scores.mean(order.ORDER_DROP.of(key))
    reordered = scores.mean(order.REORDERED.of(key)).value or 0
    details = {
        "items": drop.n,
        "published": reordered + (drop.value or 0),
        "reordered": reordered,
        "every_order": scores.mean(order.EVERY_ORDER.of(key)).value,
        "left_out": left_out_reasons(scores, order.CHECK),
    }
    is_lost = drop.is_above(0, tests)
    found = finding(
        "survives_reordering", answer_of(not is_lost and drop.is_below(MARGIN, tests), is_lost), drop, details
    )
    return replace(found, remedy=f"Report {order.REORDERED.of(key)} beside the score." if is_lost else None)


def favours_position(counts: Mapping[str, int], tests: int) -> Finding:
    """Decide whether the model has a position bias: it favours one position, such as A, whichever option is there."""
    by_label = _samples(counts_of(counts, PLACE_EXCESS))
    if not by_label:
        return Finding("favours_position", "unclear")
    most = max(mean.n for mean in by_label.values())
    by_label = {
        label: mean for label, mean in by_label.items() if 2 * mean.n >= most
    }  # a position that few items have, such as a fifth option, is too noisy
    (label,), excess = max(by_label.items(), key=lambda item: item[1].value or 0)
    tests *= len(by_label)
    is_shown = (excess.value or 0) >= MARGIN and excess.is_above(0, tests)
    answer = answer_of(is_shown, all(mean.is_below(MARGIN) for mean in by_label.values()))
    found = finding("favours_position", answer, excess, {"label": label, "is_share": True})
    return replace(found, remedy="Few-shot examples may reduce that." if is_shown else None)


def remembers_order(counts: Mapping[str, int], tests: int) -> Finding:
    """Decide whether the published option order scores higher than other orders, beyond any position bias.

    Items are stratified by the position of the right answer, and each position gets the same weight. What a position
    bias gains in one stratum it loses in the others, so only a preference for the published order is left.
    """
    strata = _samples(counts_of(counts, KEY_DROP))
    means, weights = [], []
    for size in {size for size, _ in strata}:
        own = [strata.get((size, str(place)), SampleMean(None)) for place in range(int(size))]
        if all(mean.stderr is not None for mean in own):
            means += own
            weights += [sum(mean.n for mean in own) / len(own)] * len(own)
    if not means:
        return Finding("remembers_order", "unclear")
    drop = combined(means, weights)
    answer: Answer = answer_of(drop.is_above(0, tests), drop.is_below(MARGIN, tests))
    remedy = "It may have been trained on these items: test it on new ones." if answer == "yes" else None
    return replace(finding("remembers_order", answer, drop), remedy=remedy)


def setup_costs_points(gains: Mapping[str, SampleMean], counts: Mapping[str, int], tests: int) -> Finding:
    """Decide whether another prompt format scores significantly higher, and report the best such format."""
    better = [name for name, gain in gains.items() if gain.is_above(0, tests)]
    best = max(better or gains, key=lambda name: gains[name].value or 0)
    changes = {values: n for values, n in counts_of(counts, CHANGED).items() if values[0] == best}
    _, change = max(changes, key=changes.__getitem__, default=(best, ""))
    answer = answer_of(bool(better), all(gain.is_below(MARGIN, tests) for gain in gains.values()))
    details = {
        "variant": best,
        "change": change,
        "items": gains[best].n,
        "gains": {name: gain.value for name, gain in gains.items()},
    }
    found = finding("setup_costs_points", answer, gains[best], details)
    return replace(found, remedy=_REMEDIES.get((best, change)) if better else None)


def _samples(histogram: Mapping[tuple[str, ...], int]) -> dict[tuple[str, ...], SampleMean]:
    """Compute each group's mean from a histogram that maps (*group, value) to a number of items.
    The values are stored as integers, and are divided by `PARTS` here.
    """
    values: dict[tuple[str, ...], list[float]] = defaultdict(list)
    for (*name, parts), items in histogram.items():
        values[tuple(name)] += [int(parts) / PARTS] * items
    return {name: sample_mean(own, None, GAIN, is_outcome=True) for name, own in values.items()}
