"""The sentences that report a regression test of a new run (NEW) against a baseline run (BASE)."""

from dataclasses import replace

from lm_eval_causal.core.findings import Finding
from lm_eval_causal.report.wording.base import ANSWERS, fill, headline, metric_name, points, question, stated, warning
from lm_eval_causal.report.wording.boards import in_words
from lm_eval_causal.report.wording.lost_points import OUTCOMES
from lm_eval_causal.text.phrases import count, listed

_NOT_TESTED = {
    "damaged": "{message}",
    "missing_task": "NEW has no run of {task}, which BASE has",
    "missing_system": "NEW has no answers of the system {system!r}, which BASE has",
    "missing_documents": "NEW lacks {documents:document} of {task} that BASE has",
    "missing_values": "{metric} has a value in BASE but none in NEW for {documents:document} of {task}",
    "flawed_base": "BASE's answers to {task} {summary}, so it is not a usable baseline",
    "few_shared": "The runs of {task} share {documents:document} under one pool_seed, and a test needs at least 2",
    "poor_baseline": "{metric} cannot decide a gate, as the baseline of {rows} predicts worse than uniform guessing",
    "several_runs": "{side} holds several runs of {task}: {rows}",
    "no_samples": "{side} holds only the means of {task}",
    "unknown_metric": "No task of BASE has a value of {metrics}",
    "no_metric": "{task} has none of the named metrics, or none that says whether higher is better",
    "too_few": (
        "{metric} has a value in both runs of {task} for {units} {noun}(s), which cannot tell a loss from chance"
    ),
}


def why_not_tested(found: Finding) -> str:
    """Say which tasks or documents could not be compared between the baseline run and the new run, and why."""
    if found.details["reason"] == "other_conditions":
        return f"The runs of {found.task} cannot be compared: {in_words(found, 'in BASE', 'in NEW')}"
    return fill(_NOT_TESTED[found.details["reason"]], found).removesuffix(".")


def _gate(found: Finding) -> str:
    """Write the `compare` command's verdict on a new run, which starts with PASS, FAIL, CANNOT TELL or NOT TESTED."""
    beyond = " by more than the tolerance" if found.details["has_tolerance"] else ""
    if found.details["is_worse"]:
        return f"FAIL: NEW is worse than BASE{beyond}."
    if found.answer == "no":
        return f"FAIL: NEW's answers {next(iter(found.details['flaws'].values()))}, so it fails whatever it scores."
    if found.answer == "unclear":
        return "NOT TESTED: Some of BASE could not be tested, so NEW does not pass."
    if found.details["is_within"]:
        return f"PASS: NEW is shown to be {'within the tolerance of' if beyond else 'no worse than'} BASE."
    if beyond:
        return "CANNOT TELL: NEW is not shown to be worse than BASE, nor to be within the tolerance."
    return "PASS: NEW is not significantly worse than BASE."


def _change(found: Finding) -> str:
    amount = points(found) if found.details["is_share"] else stated(found)
    return f"{found.metric_label} changes by {amount}."


def _power(found: Finding) -> str | None:
    # If the user set a tolerance, omit the smallest detectable drop: another line gives the number of documents needed.
    if found.estimate is not None and found.details["tolerance"]:
        return None
    if found.estimate is None:
        return f"No possible drop in {metric_name(found)} has 80% power."
    amount = points(found) if found.details["is_share"] else stated(found)
    return (
        f"With {count(found.details['documents'], 'document')}, a drop of {amount} "
        f"in {metric_name(found)} has 80% power."
    )


def _within(found: Finding) -> str | None:
    details = found.details
    if details["worst"] is None:
        return None
    worst = replace(found, estimate=abs(details["worst"]), lo=None, hi=None)
    limit = points(worst) if details["is_share"] else stated(worst)
    if found.answer == "yes":
        return _change(found)
    text = f"{_change(found)} {count(details['documents'], 'document')} cannot rule out a loss of {limit}."
    if needed := details["documents_needed"]:
        return f"{text} About {float(f'{needed:.2g}'):,.0f} would settle it."
    return text


def _changed(found: Finding) -> str:
    details = found.details
    text = f"{stated(found)} of them." if found.answer == "yes" else "All are the same."
    if found.answer == "yes" and details["right_to_wrong"] is not None:
        text += fill(" {right_to_wrong:.1%} turned wrong, and {wrong_to_right:.1%} right.", found)
    if details["kl_options_bits"]:
        text += fill(" The KL over the options is {kl_options_bits:.2g} bits.", found)
    return text


def _cause_of_loss(found: Finding) -> str:
    parts = sorted(((share, name) for name, share in found.details["lost"].items() if share > 0), reverse=True)
    lost = listed(f"{100 * share:.1f} to answers that are {OUTCOMES[name]}" for share, name in parts)
    return f"In points, it loses {lost}."


GATE_WORDINGS = {
    "passes_gate": headline(_gate),
    "is_worse": question("Is it worse?", _change, alarms=ANSWERS),
    "loss_is_format": question("Is it only format or length?", _cause_of_loss, alarms=ANSWERS),
    "is_within_tolerance": question("Is it as good as BASE?", _within, alarms=ANSWERS),
    "answers_changed": question("Did answers change?", _changed),
    "has_power": question("Would a loss have shown?", _power, unless="is_within_tolerance"),
    "not_tested": warning(lambda found: f"Not tested: {why_not_tested(found)}"),
    "became_empty": warning("{answers:answer} became empty, which counts against NEW"),
    "only_in_new": warning("BASE has no run of {tasks}, so that is not tested"),
    "changed_passages": warning(
        "The data differ, so answers are paired by question. The passages changed", "{times:,} of {out_of:,}"
    ),
    "different_scorers": warning(
        "Different models scored the two files, and the causal metrics depend on the scoring model"
    ),
}
