"""The wording of the findings about free-text answers."""

from collections.abc import Sequence

from lm_eval_causal.analysis.findings.written import HARDLY_ANY
from lm_eval_causal.core.findings import Finding
from lm_eval_causal.report.wording.base import fill, left_out, metric_name, question, stated, warning
from lm_eval_causal.text.phrases import count, listed

UNDERLINE_LIMITS = (
    'This check can miss an error that is made of the passages\' own words, such as a dropped "not", and it can mark '
    "a mere paraphrase."
)
_MOST_IDS = 10


def _ids(ids: Sequence[str]) -> str:
    return f"{'id' if len(ids) == 1 else 'ids'} {listed(ids, _MOST_IDS)}"


def _depends_on_input(found: Finding) -> str:
    return f"The pool share is {stated(found)}. 0 would suit any input, and 1 only its own."


def _needs_reasoning(found: Finding) -> str:
    details = found.details
    text = (
        "No answer could be measured." if found.estimate is None else f"The dependence is {stated(found)}, from 0 to 1."
    )
    if settled := details["settled_at_once"]:
        text += (
            f" Of {count(details['measured'], 'answer')}, {len(settled)} were settled "
            f"before any reasoning ({_ids(settled)})."
        )
    if details["unlikely"]:
        text += fill(" The model is unlikely to give {unlikely:answer} even after all the steps.", found)
    return text + left_out(found, "answer")


def _answers_to_check(found: Finding) -> str:
    ids = found.details["ids"]
    text = fill("In none of {checked:answer} does much look unsupported.", found)
    if ids:
        text = (
            f"In {len(ids)} of {count(found.details['checked'], 'answer')}, the passages do not "
            f"seem to support some words: {_ids(ids)}."
        )
    if found.details["not_checked"]:
        text += fill(" {not_checked} more had no answer, or no passages that fit.", found)
    return f"{text} {UNDERLINE_LIMITS}"


def _unspecific(found: Finding) -> str:
    ids = found.details["ids"]
    return f"{count(len(ids), 'answer')} with a {metric_name(found)} under {HARDLY_ANY}: {_ids(ids)}."


def _tracks_quality(found: Finding) -> str | None:
    if found.estimate is None:
        return None
    return f"Over the documents, its Spearman correlation with {found.details['against']} is {stated(found)}."


def _with_level(found: Finding) -> str | None:
    details = found.details
    if found.estimate is None:
        return None
    trend = {
        "yes": "rises" if found.estimate > 0 else "falls",
        "no": "hardly changes",
        "unclear": "shows no clear trend",
    }
    text = f"It {trend[found.answer]} with the level: Spearman {stated(found)}."
    if found.answer == "yes" and not details["beyond_length"]:
        text += " The answers' length may explain that."
    return text


WRITTEN_WORDINGS = {
    "depends_on_input": question("Do answers need their input?", _depends_on_input, alarms=["no"]),
    "needs_reasoning": question("Do they need the reasoning?", _needs_reasoning, alarms=["no"]),
    "has_answers_to_check": question("Are there answers to check?", _answers_to_check, alarms=["yes"]),
    "tracks_quality": question("Does QACI track quality?", _tracks_quality),
    "changes_with_level": question("Does {metric} follow the level?", _with_level),
    "has_unspecific_answers": question("Do any suit other inputs?", _unspecific, ["yes"]),
    "copies_input": question(
        "Do they copy their input?", "{estimate:.0%} of the text is copied, which raises the pool share.", ["yes"]
    ),
    "gives_one_answer": question(
        "Does it keep to one answer?", "{times:,} of {out_of:question} get the same.", ["yes"]
    ),
    "tracks_length": warning("{metric} mostly tracks the answer's length", "Spearman {estimate:.2f}"),
}
