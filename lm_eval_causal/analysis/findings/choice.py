"""Findings about a multiple-choice run: whether its accuracy needs the question, and whether it beats guessing."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction

from lm_eval_causal.analysis.findings.claims import MARGIN, Scores, answer_of, finding, left_out_reasons, nearly_always
from lm_eval_causal.analysis.findings.order import check_findings
from lm_eval_causal.core.findings import Answer, Finding
from lm_eval_causal.metrics.blind_audit import BLIND, CHECK, QUESTION_GAIN, WITHOUT
from lm_eval_causal.metrics.check_counts import KEY_LABEL, OFFERED, counts_of
from lm_eval_causal.metrics.flags import BLIND_ODDS, CHOSE, COMMONEST_RIGHT, SHARED_LABELS, WITHOUT_KEY


def choice_findings(scores: Scores, sort: str, tests: int = 1) -> Iterator[Finding]:
    """Test whether each of a task's accuracy metrics beats guessing and needs the question.
    The accuracy that the ranking metric `sort` is based on comes first.

    `tests` is the number of tasks that are audited together, for the multiple-comparison correction.
    """
    leading = scores.keys[sort].source or sort if sort in scores.keys else sort
    accuracies = sorted((key for key in scores.keys.values() if key.is_accuracy), key=lambda key: key.name != leading)
    accuracies = [key for key in accuracies if key.name.partition(",")[2] == accuracies[0].name.partition(",")[2]]
    if not accuracies:
        return
    first = accuracies[0].name
    yield (has_key := has_right_options(first, scores))
    if has_key.answer == "no":
        return
    for key in accuracies if scores.mean("acc_chance").value is not None else ():
        yield beats_baselines(key.name, scores).about(key)
        if QUESTION_GAIN.of(key.name) in scores.keys or left_out_reasons(scores, CHECK):
            yield needs_question(key.name, scores, tests).about(key)
            yield beats_guessing_blind(key.name, scores).about(key)
    yield from (one.about(accuracies[0]) for one in check_findings(scores, first, tests))
    yield favours_one_label(scores.counts, scores.mean(first).clusters)
    yield leaks_answers(scores)


def _guessing_blind(scores: Scores) -> tuple[float | None, float | None]:
    """Compute two guessing baselines: the accuracy of a random option, and of always giving the most common answer.
    Both cover only the items that were also scored with the question removed.
    """
    counts = scores.counts
    odds = {name.removeprefix(BLIND_ODDS): n for name, n in counts.items() if name.startswith(BLIND_ODDS)}
    items = sum(odds.values())
    chance = (
        float(sum(Fraction(odd) * n for odd, n in odds.items()) / items) if items else scores.mean("acc_chance").value
    )
    if chance is None or scores.mean("same_choice").value is None:
        return None, None
    skew = scores.mean("acc_majority").value or 0
    if shared := counts[SHARED_LABELS]:
        skew = (counts[COMMONEST_RIGHT] + (items - shared) * chance) / items
    return chance, max(chance, skew)


def has_right_options(key: str, scores: Scores) -> Finding:
    """Decide whether the task has an answer key, so that the accuracy `key` can exceed 0. Test splits may lack one."""
    accuracy = scores.mean(key)
    if accuracy.value:  # a task that grades with its own function need not name a right option
        without_key = scores.counts[WITHOUT_KEY] if scores.mean("acc_chance").value else 0
    else:
        without_key = accuracy.n if scores.mean("acc_chance").value == 0 else scores.counts[WITHOUT_KEY]
    answer: Answer = "no" if without_key >= accuracy.n > 0 else "yes"
    remedy = "The split's labels may be withheld: use one that has them." if answer == "no" else None
    details = {"items": accuracy.n, "without_right_option": without_key}
    return Finding("has_right_options", answer, remedy=remedy, details=details)


def needs_question(key: str, scores: Scores, tests: int = 1) -> Finding:
    """Decide whether showing the question raises the accuracy `key`. "No" needs a gain significantly below `MARGIN`.

    Only items that were also scored without the question count. `tests` is the number of tasks to correct for.
    """
    gain = scores.mean(QUESTION_GAIN.of(key))
    blind = scores.mean(BLIND.of(key)).value
    fields = [one for one in scores.keys.values() if one.template == WITHOUT.name]
    details = {
        "items": gain.n,
        "with_question": None if blind is None or gain.value is None else blind + gain.value,
        "without_question": blind,
        "chance": _guessing_blind(scores)[0],
        "lowers": gain.is_below(0, tests),
        "left_out": left_out_reasons(scores, CHECK),
        "by_field": {one.source: scores.mean(one.name).value for one in fields} if key == "acc" else {},
    }
    return finding("needs_question", answer_of(gain.is_above(0, tests), gain.is_below(MARGIN, tests)), gain, details)


def beats_guessing_blind(key: str, scores: Scores) -> Finding:
    """Decide whether accuracy with the question removed beats both chance and always giving the most common answer."""
    blind = scores.mean(BLIND.of(key))
    chance, skew = _guessing_blind(scores)
    if chance is None or skew is None:
        return finding("beats_guessing_blind", "unclear", blind)
    details = {
        "chance": chance,
        "commonest": skew,
        "beats_chance": blind.is_above(chance),
        # Options that give the answer away matter only if the accuracy with the question also beats guessing.
        "also_with_question": scores.mean(key).is_above(skew),
    }
    answer = answer_of(blind.is_above(skew), blind.is_below(skew + MARGIN))
    return finding("beats_guessing_blind", answer, blind, details)


def baseline_level(name: str, key: str, scores: Scores) -> float | None:
    """Compute a baseline accuracy, such as chance, over all items that the metric `key` covers.
    An item with only one option counts as answered correctly.
    """
    baseline = scores.mean(name)
    if name == "acc_majority" and baseline.value is not None:
        baseline = replace(baseline, value=_commonest_key(scores.counts) or baseline.value)
    single = max(scores.mean(key).n - baseline.n, 0)
    if baseline.value is None or not single:
        return baseline.value
    return (baseline.value * baseline.n + single) / (baseline.n + single)


def _commonest_key(counts: Mapping[str, int]) -> float | None:
    """Compute the accuracy of always giving the most often correct label, such as "C". None if some item lacks it.

    In a task group, averaging each task's majority baseline would overstate this, as each could use another label.
    """
    right = counts_of(counts, KEY_LABEL)
    label = max(right, key=right.__getitem__, default=None)
    offered = sum(items for values, items in counts_of(counts, OFFERED).items() if values[:1] == label)
    return right[label] / offered if label and offered == counts.get("acc_majority") else None


def beats_baselines(key: str, scores: Scores) -> Finding:
    """Decide whether the accuracy `key` beats chance, the majority-class baseline and picking the longest option."""
    accuracy = scores.mean(key)
    if accuracy.value is None:
        return Finding("beats_baselines", "unclear", details={"baselines": {}, "unbeaten": []})
    baselines: dict[str, float] = {}
    is_shown = True
    for name in ("acc_chance", "acc_majority", "acc_longest"):
        baseline = scores.mean(name)
        level = baseline_level(name, key, scores)
        if level is None:
            continue
        if name != "acc_chance" and level <= baselines.get("acc_chance", 0):
            continue
        baselines[name] = level
        tested = accuracy
        if name == "acc_longest" and accuracy.stderr is not None:  # that baseline has a sampling error of its own
            tested = replace(accuracy, stderr=math.hypot(accuracy.stderr, baseline.stderr or 0))
        is_shown &= tested.is_above(level)
    # Name only baselines that the accuracy's 95% interval fails to clear. The significance test is a little stricter.
    lowest = accuracy.estimate().lo
    unbeaten = [name for name, level in baselines.items() if lowest is None or lowest <= level]
    answer = answer_of(bool(baselines) and is_shown, accuracy.is_below(max(baselines.values(), default=0)))
    return finding("beats_baselines", answer, accuracy, {"baselines": baselines, "unbeaten": unbeaten})


def leaks_answers(scores: Scores) -> Finding:
    """Decide whether any prompt gives its item's answer away, by having that item among its few-shot examples."""
    leaked = scores.mean("own_example")
    items = round((leaked.value or 0) * leaked.n)
    remedy = "Take the examples from another split, with fewshot_split." if items else None
    details = {"items": items, "out_of": leaked.n}
    return Finding("leaks_answers", answer_of(items > 0, leaked.value == 0), remedy=remedy, details=details)


def favours_one_label(counts: Mapping[str, int], clusters: int) -> Finding:
    """Decide whether the model nearly always picks one label, such as "A". `clusters` is the effective sample size."""
    chosen = {name.removeprefix(CHOSE): times for name, times in counts.items() if name.startswith(CHOSE)}
    if not chosen:
        return Finding("favours_one_label", "unclear")
    label = max(chosen, key=chosen.__getitem__)
    found = nearly_always("favours_one_label", chosen[label], counts["answers"], clusters)
    return replace(found, details={**found.details, "label": label})
