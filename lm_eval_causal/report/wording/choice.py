"""The wording of the findings about multiple choice."""

from lm_eval_causal.core.findings import Finding
from lm_eval_causal.report.wording.base import fill, left_out, points, question, stated
from lm_eval_causal.text.phrases import listed

_BASELINES = {
    "acc_chance": "chance",
    "acc_majority": "always giving the commonest right answer",
    "acc_longest": "always giving the longest option",
}


def _needs_question(found: Finding) -> str:
    if found.estimate is None:
        return f"There is no accuracy without it.{left_out(found)}"
    text = fill("It scores {with_question:.0%} with it and {without_question:.0%} without", found)
    text += f": {'a gain' if found.answer == 'yes' else 'a difference'} of {points(found)}."
    by_field = [
        f'{value:.0%} without "{field}"' for field, value in found.details["by_field"].items() if value is not None
    ]
    return text + (f" It scores {listed(by_field)}." if by_field else "") + left_out(found)


def _beats_guessing_blind(found: Finding) -> str | None:
    if found.answer == "yes":
        return f"Without the question it scores {stated(found)}, and guessing {found.details['commonest']:.0%}."
    return None


def _beats_baselines(found: Finding) -> str | None:
    levels = found.details["baselines"]
    unbeaten = [f"{_BASELINES[name]} ({levels[name]:.0%})" for name in found.details["unbeaten"]]
    return f"{found.estimate:.0%} is not clearly above {listed(unbeaten, last='or')}." if unbeaten else None


def _has_right_options(found: Finding) -> str | None:
    if found.answer == "no":
        return "No item has a right option, so no model can score."
    return fill("All but {without_right_option:item}.", found) if found.details["without_right_option"] else None


CHOICE_WORDINGS = {
    "has_right_options": question("Do the items have a key?", _has_right_options, alarms=["no"]),
    "beats_baselines": question("Does it beat guessing?", _beats_baselines, alarms=["no", "unclear"]),
    "needs_question": question("Does it need the question?", _needs_question, alarms=["no"]),
    "beats_guessing_blind": question("Do the options give it away?", _beats_guessing_blind, alarms=["yes"]),
    "favours_one_label": question(
        "Does it keep to one answer?",
        'It answers "{label}" on {times:,} of {out_of:item}.',
        ["yes"],
        unless="favours_position",
    ),
    "leaks_answers": question(
        "Do prompts show the answer?", "{items:,} of {out_of:item} are among their own few-shot examples.", ["yes"]
    ),
}
