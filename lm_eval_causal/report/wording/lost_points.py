"""The wording of the findings on why a generative task's answers lost points."""

from lm_eval_causal.core.findings import Finding
from lm_eval_causal.report.wording.base import fill, open_question, question, stated
from lm_eval_causal.text.phrases import count, listed, shortened

OUTCOMES = {
    "right": "right",
    "wrong": "wrong",
    "misread": "right but misread",
    "cut_off": "cut off",
    "no_answer": "without an answer",
    "miscredited": "credited but wrong",
}
_LONGEST_TARGET = 30  # the most characters that are quoted of a target or an extracted answer


def _percent(share: float) -> str:
    return f"{share:.1%}" if share < 0.01 else f"{share:.0%}"


def _where(found: Finding) -> str | None:
    details = found.details
    shares = sorted(
        ((share, name) for name, share in details["shares"].items() if share and name != "miscredited"), reverse=True
    )
    if not shares:
        return None
    text = f"{listed(f'{_percent(share)} {OUTCOMES[name]}' for share, name in shares)}."
    if details["not_regraded"]:
        text += f" It is not regraded, because {details['not_regraded']}."
    elif details["shares"].get("misread") or details["shares"].get("miscredited"):
        text += f" Regraded, it scores {stated(found)}."
    if details["is_judged_from_text"] and (details["shares"]["cut_off"] or details["shares"]["no_answer"]):
        text += " The log does not say why answers ended, so being cut off is judged from their text."
    return text


def _example(found: Finding) -> str:
    example = found.details["example"]
    if not example:
        return f"{_percent(found.estimate or 0)} of the answers."
    if not example["stated"]:
        return (
            f'Item {example["id"]} ends "{example["text"]}".' if example["text"] else f"Item {example['id']} is empty."
        )
    target, taken = (shortened(example[name] or "", _LONGEST_TARGET) for name in ("target", "extracted"))
    return f'Item {example["id"]} says "{example["text"]}" for "{target}", and the filter took "{taken}".'


def _forced(found: Finding) -> str:
    return f"Made to answer {count(found.details['items'], 'more item')}, it scores {stated(found)}. " + fill(
        "Guessing would give {guessed:.0%}.", found
    )


LOST_POINT_WORDINGS = {
    "loses_points": open_question("Where did the points go?", _where),
    "misreads_answers": question("Are right answers misread?", _example, ["yes"]),
    "cuts_off_answers": question("Are answers cut off?", _example, ["yes"]),
    "gives_no_answer": question("Do some give no answer?", _example, ["yes"]),
    "credits_wrong_answers": question("Are wrong answers credited?", _example, ["yes"]),
    "forcing_beats_guessing": question("Would they have been right?", _forced),
}
