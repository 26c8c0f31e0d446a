"""Reading findings, in tests."""

from lm_eval_causal.analysis.findings.probe import probe_findings
from lm_eval_causal.metrics.registry import keys_of, task_key


def findings_in(*sources):
    """The findings of tables or runs, or lists of those."""
    found = []
    for source in sources:
        found += findings_in(*source) if isinstance(source, list | tuple) else getattr(source, "findings", [source])
    return found


def of_kind(source, kind, **fields):
    return [
        one
        for one in findings_in(source)
        if one.kind == kind and all(getattr(one, name) == value for name, value in fields.items())
    ]


def answers(source, kind, **fields):
    return [one.answer for one in of_kind(source, kind, **fields)]


def kinds(source):
    """The kinds of finding whose answer is yes."""
    return {one.kind for one in findings_in(source) if one.answer == "yes"}


def models(source, kind):
    """The models for which the answer is yes."""
    return [one.model for one in of_kind(source, kind, answer="yes")]


def declared(name):
    """The key of one of our metrics, or of the accuracy `acc`."""
    return keys_of({name: 0, "acc": 0}, {"acc": task_key("acc", True)})[name]


def probe_verdict(results):
    """The answer to whether the model knows more than it says, its reason, and the control that decided it."""
    found = probe_findings(results)[0]
    return found.answer, found.details["reason"], found.details.get("control")
