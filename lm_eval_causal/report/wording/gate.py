"""The wording of a comparison of NEW with BASE."""

from lm_eval_causal.core.findings import Finding
from lm_eval_causal.report.wording.base import fill, headline, metric_name, points, question, stated, warning
from lm_eval_causal.report.wording.boards import in_words
from lm_eval_causal.text.phrases import count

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
    """Say what could not be tested, and why."""
    if found.details["reason"] == "other_conditions":
        return f"The runs of {found.task} cannot be compared: {in_words(found, 'in BASE', 'in NEW')}"
    return fill(_NOT_TESTED[found.details["reason"]], found).removesuffix(".")


def _gate(found: Finding) -> str:
    """The line starts with PASS, FAIL or NOT TESTED."""
    beyond = " by more than the tolerance" if found.details["has_tolerance"] else ""
    if found.details["is_worse"]:
        return f"FAIL: NEW is worse than BASE{beyond}."
    if found.answer == "no":
        return f"FAIL: NEW's answers {next(iter(found.details['flaws'].values()))}, so it fails whatever it scores."
    if found.answer == "unclear":
        return "NOT TESTED: Some of BASE could not be tested, so NEW does not pass."
    return f"PASS: NEW is not significantly worse than BASE{beyond}."


def _change(found: Finding) -> str:
    amount = points(found) if found.details["is_share"] else stated(found)
    return f"{found.metric_label} changes by {amount}."


def _power(found: Finding) -> str:
    if found.estimate is None:
        return f"No possible drop in {metric_name(found)} has 80% power."
    amount = points(found) if found.details["is_share"] else stated(found)
    return (
        f"With {count(found.details['documents'], 'document')}, a drop of {amount} "
        f"in {metric_name(found)} has 80% power."
    )


GATE_WORDINGS = {
    "passes_gate": headline(_gate),
    "is_worse": question("Is it worse?", _change),
    "has_power": question("Would a loss have shown?", _power),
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
