"""Findings about a multiple-choice run: whether its accuracy needs the question, and whether it beats guessing."""

import math
from collections.abc import Collection
from dataclasses import replace

from lm_eval_causal.analysis.estimates import BLIND_CHANCE, BLIND_SKEW, Counts, MeanOf
from lm_eval_causal.analysis.findings.claims import answer_of, finding, nearly_always
from lm_eval_causal.core.findings import Finding
from lm_eval_causal.metrics.blind_audit import is_audit_key
from lm_eval_causal.metrics.flags import CHOSE, NOT_BLIND, WITHOUT_KEY
from lm_eval_causal.metrics.registry import is_accuracy

MARGIN = 0.05  # a gain in accuracy that is shown to be smaller than this counts as none


def accuracies(keys: Collection[str], sort: str | None = None) -> list[str]:
    """List the task's own accuracies among `keys`. The one that `sort` names, or that it audits, comes first."""
    own = [key for key in keys if (is_accuracy(key) or f"{key}_blind" in keys) and not is_audit_key(key)]
    return sorted(own, key=lambda key: sort not in (key, f"{key}_blind", f"{key}_gain"))


def has_right_options(key: str, mean_of: MeanOf, counts: Counts) -> Finding:
    """Decide whether the accuracy `key` can be above 0. It cannot in a test split whose labels are withheld."""
    accuracy = mean_of(key)
    if accuracy.value:  # a task that marks answers by a function of its own need name no option
        without_key = counts.get(WITHOUT_KEY, 0) if mean_of("acc_chance").value else 0
    else:
        without_key = accuracy.n if mean_of("acc_chance").value == 0 else counts.get(WITHOUT_KEY, 0)
    answer = "no" if without_key >= accuracy.n > 0 else "yes"
    return Finding("has_right_options", answer, details={"items": accuracy.n, "without_right_option": without_key})


def needs_question(key: str, mean_of: MeanOf, counts: Counts, tests: int = 1) -> Finding:
    """Decide whether the question adds to the accuracy `key`. The answer is no only if it adds less than `MARGIN`.

    Every number is of the items that have a blind prompt. `tests` is the number of tasks that this is asked of.
    """
    gain = mean_of(f"{key}_gain")
    blind = mean_of(f"{key}_blind").value
    details = {
        "metric": key,
        "items": gain.n,
        "with_question": None if blind is None or gain.value is None else blind + gain.value,
        "without_question": blind,
        "chance": mean_of(BLIND_CHANCE).value,
        "lowers": gain.is_below(0, tests),
        "left_out": {name.removeprefix(NOT_BLIND): n for name, n in counts.items() if name.startswith(NOT_BLIND)},
    }
    return finding("needs_question", answer_of(gain.is_above(0, tests), gain.is_below(MARGIN, tests)), gain, details)


def beats_guessing_blind(key: str, mean_of: MeanOf) -> Finding:
    """Decide whether the blind accuracy beats both chance and always giving the label that is most often right."""
    blind = mean_of(f"{key}_blind")
    chance = mean_of(BLIND_CHANCE).value
    skew = mean_of(BLIND_SKEW).value
    if chance is None or skew is None:
        return finding("beats_guessing_blind", "unclear", blind, {"metric": key})
    details = {
        "metric": key,
        "chance": chance,
        "commonest": skew,
        "beats_chance": blind.is_above(chance),
        # Otherwise the real accuracy has no part, beyond guessing, that the options alone could explain.
        "also_with_question": mean_of(key).is_above(skew),
    }
    answer = answer_of(blind.is_above(skew), blind.is_below(skew + MARGIN))
    return finding("beats_guessing_blind", answer, blind, details)


def beats_baselines(key: str, mean_of: MeanOf) -> Finding:
    """Decide whether the accuracy `key` beats chance, the commonest right answer and the longest option."""
    accuracy = mean_of(key)
    baselines = {}
    is_shown = True
    for name in ("acc_chance", "acc_majority", "acc_longest"):
        baseline = mean_of(name)
        if baseline.value is None:
            continue
        # The baselines leave out items with one option, which the accuracy counts, and which no guess gets wrong.
        single = max(accuracy.n - baseline.n, 0)
        level = (baseline.value * baseline.n + single) / (baseline.n + single) if single else baseline.value
        if name != "acc_chance" and level <= baselines.get("acc_chance", 0):
            continue
        baselines[name] = level
        tested = accuracy
        if name == "acc_longest" and accuracy.stderr is not None:  # that baseline has a sampling error of its own
            tested = replace(accuracy, stderr=math.hypot(accuracy.stderr, baseline.stderr or 0))
        is_shown &= tested.is_above(level)
    # The test is a little stricter than the interval, so name only the baselines that the interval does not clear.
    lowest = accuracy.estimate().lo
    unbeaten = [name for name, level in baselines.items() if lowest is None or lowest <= level]
    answer = answer_of(bool(baselines) and is_shown, accuracy.is_below(max(baselines.values(), default=0)))
    return finding("beats_baselines", answer, accuracy, {"metric": key, "baselines": baselines, "unbeaten": unbeaten})


def leaks_answers(mean_of: MeanOf) -> Finding:
    """Decide whether any real prompt shows its item's answer, by having the item among its few-shot examples."""
    leaked = mean_of("own_example")
    items = round((leaked.value or 0) * leaked.n)
    remedy = "Take the examples from another split, with fewshot_split." if items else None
    details = {"items": items, "out_of": leaked.n}
    return Finding("leaks_answers", answer_of(items > 0, leaked.value == 0), remedy=remedy, details=details)


def favours_one_label(counts: Counts, clusters: int) -> Finding:
    """Decide whether the model nearly always chooses one letter or other label, on items in so many clusters."""
    chosen = {name.removeprefix(CHOSE): times for name, times in counts.items() if name.startswith(CHOSE)}
    if not chosen:
        return Finding("favours_one_label", "unclear")
    label = max(chosen, key=chosen.__getitem__)
    found = nearly_always("favours_one_label", chosen[label], counts["answers"], clusters)
    return replace(found, details={**found.details, "label": label})
