"""Conclusions from probing a model's hidden states. Each rests on a paired 95% interval or a permutation test.

The first finding, `hidden_knowledge`, is the verdict. It is "yes" only if the probe passes every test, so it needs no
correction for their number. A control that the probe does not clearly beat may only be too noisy to tell apart from it.
Such a control is said to explain the gap (probe less output accuracy) only if it is shown to get most of it.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from lm_eval_causal.analysis.findings.claims import answer_of
from lm_eval_causal.core.findings import Answer, Finding
from lm_eval_causal.stats.means import Estimate
from lm_eval_causal.store.probe_results import ProbeResults, with_interval

FEWEST_GROUPS = 50  # the fewest independent groups of multiple-choice items that a verdict needs
_ALPHA = 0.05
_ONE_SIDED = 0.8  # a model that gives one answer significantly more often than this is biased
_LITTLE_MASS = 0.1

# For each control (a baseline for the probe), simplest first: the metrics for its accuracy and the probe's lead.
_CONTROLS = {
    "blind": ("probe_blind_acc", "probe_minus_blind"),
    "text": ("text_only_acc", "probe_minus_text"),
    "recalibrated": ("recalibrated_acc", "probe_minus_recalibrated"),
    "combined": ("combined_acc", "probe_minus_combined"),
}

Estimates = Mapping[str, Estimate]


def probe_findings(results: ProbeResults) -> list[Finding]:
    """List a hidden-state probe's results: whether the model knows more than it says, the probe's accuracy gain
    over the model's own answers, and the probe's test against each baseline (control).

    All use the same items: if only some could be scored without the question, those.
    The verdict's `details["reason"]` names the test that decided it, and `details["control"]` any control that did.
    """
    found = results.blind_estimates or results.estimates
    groups = results.blind_groups if results.blind_estimates else results.groups

    # Recompute any stored confidence interval that has zero width, which happens if all item groups scored alike.
    found = {
        key: one if one.lo is None or one.lo != one.hi else with_interval(one, groups, key)
        for key, one in found.items()
    }

    gap = _above("probe_gap", found["gap"], 0, probe=found["probe_acc"].value, output=found["output_acc"].value)
    counts = {"items": found["gap"].n, "without_blind_prompt": results.estimates["gap"].n - found["gap"].n}
    gap = replace(gap, details={**gap.details, **counts})
    if gap.lo is None or (results.has_options and groups < FEWEST_GROUPS):
        remedy = "Add items, or raise --limit." if results.has_options else "Add test items from other groups."
        return [_verdict("unclear", "too_few_groups", gap, remedy, groups=groups), replace(gap, answer="unclear")]

    tests = [_shuffled(found), *_controls(found)]
    if not results.has_options:
        tests += _yes_or_no_tests(found)
    by_kind = {finding.kind: finding for finding in tests}
    verdict = _option_verdict(gap, by_kind) if results.has_options else _yes_or_no_verdict(found, gap, by_kind)
    # Weak baselines void the result, except in CLadder, whose reversed and reworded stories rule out text shortcuts.
    if results.weak_controls and "evidence_acc" not in found:
        tests = [test for test in tests if test.answer != "yes" or not test.kind.startswith("probe_beats_")]
        if verdict.details["reason"] in ("survives", "no_blind_prompt"):
            verdict = _verdict("unclear", "weak_controls", gap, "Run the probe again.")
    return [verdict, gap, *tests]


def _finding(kind: str, answer: Answer, estimate: Estimate, **details: Any) -> Finding:
    return Finding(kind, answer, estimate.value, estimate.lo, estimate.hi, details=details)


def _above(kind: str, estimate: Estimate, level: float, **details: Any) -> Finding:
    """Build a finding that says whether the estimate is significantly above `level`."""
    return _finding(kind, answer_of(estimate.is_above(level), estimate.is_below(level)), estimate, **details)


def _verdict(answer: Answer, reason: str, evidence: Finding, remedy: str | None = None, **details: Any) -> Finding:
    details = {"reason": reason, **details}
    return replace(evidence, kind="hidden_knowledge", answer=answer, remedy=remedy, details=details)


def _shuffled(found: Estimates) -> Finding:
    p = found["shuffled_p"].value or 1
    answer = answer_of(p <= _ALPHA, False)
    return _finding("probe_beats_shuffled", answer, found["probe_acc"], accuracy=found["shuffled_acc"].value, p=p)


def _controls(found: Estimates) -> Iterator[Finding]:
    for control, (accuracy, lead) in _CONTROLS.items():
        if lead in found:
            explains = _gets_most(found[lead], found["gap"].value or 0, found["gap"].stderr or 0)
            details = {"control": control, "accuracy": found[accuracy].value, "gets_most_of_gap": explains}
            yield _above(f"probe_beats_{control}", found[lead], 0, **details)


def _gets_most(lead: Estimate, whole: float, whole_stderr: float) -> bool:
    """Whether a baseline explains most of the probe's accuracy gain `whole`: the probe's `lead` over that baseline
    is clearly less than half of `whole`.

    Both leads include the probe's errors, so treating them as independent overstates the uncertainty.
    """
    if lead.value is None or lead.stderr is None or whole <= 0:
        return False
    if not (math.isclose(lead.stderr, 0, abs_tol=1e-9) or lead.is_below(whole / 2)):
        return False
    return lead.value + 2 * math.hypot(lead.stderr, whole_stderr / 2) < whole / 2


def _option_verdict(gap: Finding, tests: Mapping[str, Finding]) -> Finding:
    verdict = _gap_verdict(gap, tests)
    if verdict.answer != "yes":
        return verdict
    if tests["probe_beats_shuffled"].answer != "yes":
        return _verdict("unclear", "shuffled", tests["probe_beats_shuffled"])
    if "probe_beats_blind" not in tests:
        return _verdict("unclear", "no_blind_prompt", verdict)
    return verdict


def _gap_verdict(gap: Finding, tests: Mapping[str, Finding]) -> Finding:
    """Decide whether a probe that beats the model's own answers also beats every baseline (control).
    The finding's estimate is the probe's accuracy gain over the best baseline.
    """
    if gap.answer != "yes":
        return _verdict(gap.answer, "output_is_better" if gap.answer == "no" else "no_clear_gap", gap)
    controls = [test for test in tests.values() if "control" in test.details]
    unbeaten = [control for control in controls if control.answer != "yes"]
    for control in unbeaten:
        if control.details["gets_most_of_gap"]:
            return _verdict(control.answer, "explained", control, control=control.details["control"])
    nearest = min(unbeaten or [gap, *controls], key=lambda test: test.estimate or 0)
    name = nearest.details.get("control")
    if unbeaten:
        return _verdict("unclear", "not_beaten", nearest, control=name)
    is_small_part = (nearest.estimate or 0) < (gap.estimate or 0) / 2
    return _verdict("yes", "survives", nearest, control=name, gap=gap.estimate, is_small_part=is_small_part)


def _yes_or_no_verdict(found: Estimates, gap: Finding, tests: Mapping[str, Finding]) -> Finding:
    """Judge a probe on yes/no items: it must beat first a text-only classifier, and then the model's own answers."""
    if tests["probe_beats_shuffled"].answer != "yes":
        return _verdict("unclear", "shuffled", tests["probe_beats_shuffled"])
    text = tests["probe_beats_text"]
    if text.answer != "yes":
        above_chance = (found["probe_acc"].value or 0) - (found["shuffled_acc"].value or 0)
        if _gets_most(found["probe_minus_text"], above_chance, found["probe_acc"].stderr or 0):
            return _verdict(text.answer, "text_explains_probe", text, control="text")
        return _verdict("unclear", "not_beaten", text, control="text")
    evidence = tests.get("probe_reads_evidence")
    if evidence and evidence.answer != "yes":
        return _verdict("unclear", "evidence", evidence)
    passive = tests.get("probe_reads_passive")
    if passive and passive.answer != "yes":
        return _verdict(passive.answer, "word_order", passive)
    verdict = _gap_verdict(gap, tests)
    if verdict.answer == "yes" and passive and passive.details["is_below_stated"]:
        return replace(verdict, details={**verdict.details, "word_order_helps": True})
    return verdict


def _yes_or_no_tests(found: Estimates) -> Iterator[Finding]:
    if "evidence_acc" in found:
        stated, turned, reworded = (found[f"{arm}_acc"] for arm in ("stated", "reversed", "reworded"))
        details = {"stated": stated.value, "reversed": turned.value, "follows_reversal": turned.is_above(0.5)}
        yield _above("probe_reads_evidence", found["evidence_acc"], 0.5, **details)
        yield _above("probe_reads_passive", reworded, 0.5, is_below_stated=reworded.is_below(stated.lo or 0))
    if "nonsense_acc" in found:
        yield _above("probe_reads_nonsense", found["nonsense_acc"], 0.5)
    rate, mass = found["yes_rate"], found["answer_mass"]
    is_one_sided = rate.is_above(_ONE_SIDED) or rate.is_below(1 - _ONE_SIDED)
    is_two_sided = rate.is_below(_ONE_SIDED) and rate.is_above(1 - _ONE_SIDED)
    yield _finding("output_is_one_sided", answer_of(is_one_sided, is_two_sided), rate)
    has_little_mass = answer_of(mass.is_below(_LITTLE_MASS), mass.is_above(_LITTLE_MASS))
    yield _finding("output_avoids_answers", has_little_mass, mass)
