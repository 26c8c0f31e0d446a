"""The probe's findings in plain words. `analysis/findings/probe.py` decides them."""

from collections.abc import Iterator, Mapping

from lm_eval_causal.analysis.findings.probe import FEWEST_GROUPS, probe_findings
from lm_eval_causal.core.findings import Finding
from lm_eval_causal.report.render.text import count, fixed
from lm_eval_causal.store.probe_results import ProbeResults

_REASONS = {
    "shuffled": "not clearly better than shuffled labels",
    "output_is_better": "the output beats the probe",
    "no_clear_gap": "no clear gap",
    "text_explains_probe": "the text alone explains it",
    "evidence": "not shown to read the evidence",
    "no_blind_prompt": "a gap, but no blind prompt to test it with",
    "weak_controls": "a gap, but this older run's controls were too weak to test it",
}
_NAMES = {
    "blind": "the blind probe",
    "text": "the text alone",
    "recalibrated": "the recalibrated output",
    "combined": "the output and a shortcut together",
    None: "the output",
}
_DESCRIPTIONS = {
    "blind": "The same probe without the question",
    "text": "A classifier of the text alone",
    "recalibrated": "The output, recalibrated for length and favourite answers,",
    "combined": "A classifier of the output and those shortcuts together",
}
_YES_OR_NO_DESCRIPTIONS = _DESCRIPTIONS | {
    "recalibrated": "The output, with its bias towards one answer removed,",
    "combined": "A classifier of the output and the text together",
}
_EXPLANATIONS = {
    "blind": "the gap needs no question",
    "text": "the text alone explains the gap",
    "recalibrated": "recalibrating the output explains the gap",
    "combined": "the output and a shortcut together explain the gap",
}
_STANDINGS = {"yes": "is clearly better", "no": "is clearly worse", "unclear": "is not clearly better"}

ByKind = Mapping[str, Finding]


def verdict(results: ProbeResults) -> str:
    """The finding, or the reason why there is none, in a few words."""
    found = probe_findings(results)[0]
    details = found.details
    match details["reason"]:
        case "too_few_groups":
            return "too few items for a finding" if results.has_options else "too few groups to say"
        case "explained" if details["control"] == "recalibrated" and not results.has_options:
            return "answer bias explains the gap"
        case "explained":
            return _EXPLANATIONS[details["control"]]
        case "not_beaten":
            return f"not clearly better than {_NAMES[details['control']]}"
        case "word_order":
            return "word order explains it" if found.answer == "no" else "word order may explain it"
        case "survives":
            return _surviving(found, results.has_options)
    return _REASONS[details["reason"]]


def _surviving(found: Finding, has_options: bool) -> str:
    but = ", but word order explains part" if found.details.get("word_order_helps") else ""
    if found.details["is_small_part"]:
        return f"the controls leave {_points(found)} of a gap of {_whole(found.details['gap'])}{but}"
    if has_options:
        return "it knows more than it says"
    return f"the gap survives{but}" if but else "the gap survives the controls"


def findings(results: ProbeResults) -> list[str]:
    """The gap and each control, in sentences. What is left of the gap comes first if the controls get most of it."""
    by_kind = {finding.kind: finding for finding in probe_findings(results)}
    found, gap = by_kind["hidden_knowledge"], by_kind["probe_gap"]
    lines = [_opening(gap)]
    if found.details["reason"] == "too_few_groups":
        if not results.has_options:
            return [*lines, "The test items come from one group, which allows no interval and no conclusion."]
        return [
            *lines,
            f"A finding needs at least {FEWEST_GROUPS} independent items, and mostly some hundreds. There are "
            f"{found.details['groups']}, counting each group of related or near-duplicate items once.",
        ]

    lines += _option_lines(by_kind) if results.has_options else _yes_or_no_lines(by_kind)
    if found.answer == "yes":
        left = f"The part of the gap that no control explains is {_points(found)}"
        if found.details["is_small_part"]:
            lines.insert(0, f"{left}: that is the probe's lead over {_NAMES[found.details['control']]}.")
        else:
            lines.append(f"{left}.")
    if found.details["reason"] == "weak_controls":
        lines.append(f"Its folds could split near-duplicates, and its text-only control was weaker. {found.remedy}")
    return lines


def _opening(gap: Finding) -> str:
    details = gap.details
    items = count(details["items"], "item")
    if details["without_blind_prompt"]:
        items = f"the {items} with a blind prompt (leaving out {details['without_blind_prompt']:,})"
    return (
        f"On {items}, a probe of the hidden states is right on {details['probe']:.0%}, "
        f"and the model's own output on {details['output']:.0%}: a gap of {_points(gap)}."
    )


def _option_lines(by_kind: ByKind) -> Iterator[str]:
    gap = by_kind["probe_gap"]
    if gap.answer == "no":
        yield "The probe is less accurate than the output, so it shows no hidden knowledge."
    elif gap.answer == "unclear":
        yield f"These items cannot rule out a gap of up to {_whole(gap.hi)} points."
    else:
        yield from _control_lines(by_kind, _DESCRIPTIONS, *_DESCRIPTIONS)
        reason = by_kind["hidden_knowledge"].details["reason"]
        if reason == "shuffled":
            yield _shuffled_line(by_kind["probe_beats_shuffled"])
        if reason == "no_blind_prompt":
            yield "Most of these items have no blind prompt, so the probe cannot be run without their question."


def _yes_or_no_lines(by_kind: ByKind) -> Iterator[str]:
    if "probe_beats_shuffled" in by_kind:
        yield _shuffled_line(by_kind["probe_beats_shuffled"])
    if by_kind["hidden_knowledge"].details["reason"] != "shuffled":
        yield from _control_lines(by_kind, _YES_OR_NO_DESCRIPTIONS, "text")
        if "probe_reads_evidence" in by_kind:
            yield from _evidence_lines(by_kind["probe_reads_evidence"], by_kind["probe_reads_passive"])
        if nonsense := by_kind.get("probe_reads_nonsense"):
            carries = "carries over" if nonsense.answer == "yes" else "is not shown to carry over"
            yield f"It {carries} to stories of nonsense words ({nonsense.estimate:.0%})."
    if (one_sided := by_kind["output_is_one_sided"]).answer == "yes":
        yield f"The output nearly always gives one answer: it says Yes to {one_sided.estimate:.0%} of the items."
    if by_kind["probe_gap"].answer == "yes":
        yield from _control_lines(by_kind, _YES_OR_NO_DESCRIPTIONS, "recalibrated", "combined")
    if (mass := by_kind["output_avoids_answers"]).answer == "yes":
        yield (
            f"Yes and No take only {mass.estimate:.1%} of the next token's probability, "
            "so the model would seldom have said either."
        )


def _shuffled_line(found: Finding) -> str:
    accuracy, p = found.details["accuracy"], found.details["p"]
    return f"The probe {_STANDINGS[found.answer]} than with shuffled labels ({accuracy:.0%}, p = {p:.2g})."


def _control_lines(by_kind: ByKind, descriptions: Mapping[str, str], *controls: str) -> Iterator[str]:
    for control in controls:
        if found := by_kind.get(f"probe_beats_{control}"):
            accuracy = found.details["accuracy"]
            yield f"{descriptions[control]} gets {accuracy:.0%}, and the probe {_STANDINGS[found.answer]}."


def _evidence_lines(evidence: Finding, passive: Finding) -> Iterator[str]:
    details = evidence.details
    arms = f"{details['stated']:.0%} on one-edge stories, and {details['reversed']:.0%} with the edge turned round"
    if evidence.answer != "yes":
        yield f"The probe is not shown to read the story: it gets {arms}. Going by the names alone averages 50%."
        return
    yield f"It follows the stated evidence{'' if details['follows_reversal'] else ' at least in part'}: {arms}."
    reworded = f"where the same edge is stated in the passive, effect first, it gets {passive.estimate:.0%}"
    if passive.answer == "no":
        yield f"But word order explains that better than causal direction does: {reworded}, which is worse than chance."
    elif passive.answer == "unclear":
        yield f"But word order may explain that: {reworded}, which is not clearly better than chance."
    elif passive.details["is_below_stated"]:
        yield f"Word order explains part of that: {reworded}, which is still better than chance."
    else:
        yield f"Word order alone does not explain that: {reworded}."


def _whole(share: float | None) -> str:
    return fixed(100 * (share or 0), 0)


def _points(found: Finding) -> str:
    number = _whole(found.estimate)
    points = f"{number} point" if number in ("1", "-1") else f"{number} points"
    return points if found.lo is None else f"{points} (95% interval {_whole(found.lo)} to {_whole(found.hi)})"
