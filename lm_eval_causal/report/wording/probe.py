"""The sentences that report the results of a linear probe on a model's hidden states."""

from lm_eval_causal.core.findings import Finding
from lm_eval_causal.report.wording.base import ANSWERS, fill, headline, points, question, warning

_CONTROLS = {
    "blind": "the blind probe",
    "text": "the text alone",
    "recalibrated": "the recalibrated output",
    "combined": "the output and a shortcut together",
    None: "the output",
}
# Describes each baseline (control) that the probe is compared with, to show which explanation beating it rules out.
_RULES_OUT = {
    "blind": "It reads the options without the question",
    "text": "A classifier of the prompt's words needs no model",
    "recalibrated": "That removes the output's bias for length and for favourite answers",
    "combined": "That joins the output with both shortcuts",
}
_REASONS = {
    "too_few_groups": "there are too few independent items",
    "shuffled": "the probe is not clearly better than with shuffled labels",
    "output_is_better": "the output beats the probe",
    "no_clear_gap": "there is no clear gap",
    "text_explains_probe": "the text alone explains the probe",
    "evidence": "the probe is not shown to read the evidence",
    "word_order": "word order may explain the probe",
    "no_blind_prompt": "there is a gap, but no blind prompt to test it with",
    "weak_controls": "there is a gap, but this run's controls were too weak to test it",
    "explained": "{name} explains the gap",
    "not_beaten": "the probe is not clearly better than {name}",
    "survives": "the controls leave {left} of the gap",
}


def probe_reason(found: Finding) -> str:
    """Give the short reason for the verdict on whether a model's hidden states know more than its answers show."""
    reason = _REASONS[found.details["reason"]].format(name=_CONTROLS[found.details.get("control")], left=points(found))
    return reason + (", though word order explains part" if found.details.get("word_order_helps") else "")


def _gap(found: Finding) -> str:
    items = "{items:item} with a blind prompt" if found.details["without_blind_prompt"] else "{items:item}"
    text = (
        f"on {items}, a probe of the hidden states is right on {{probe:.0%}}, and "
        f"the model's own output on {{output:.0%}}"
    )
    return f"{fill(text, found)}: a gap of {points(found)}."


def _control(found: Finding) -> str:
    control = found.details["control"]
    return f"{_RULES_OUT[control]}, and gets {found.details['accuracy']:.0%}. The probe's lead is {points(found)}."


def _verdict(found: Finding) -> str:
    reason = probe_reason(found)
    return f"{reason[0].upper()}{reason[1:]}."


PROBE_WORDINGS = {
    "probe_gap": headline(_gap),
    "hidden_knowledge": question("Does it know more than it says?", _verdict, alarms=ANSWERS),
    "probe_beats_shuffled": question(
        "Does the probe beat luck?", "With shuffled labels it gets {accuracy:.0%} (p = {p:.2g})."
    ),
    **{
        f"probe_beats_{name}": question(
            f"Does it beat {_CONTROLS[name]}?".replace("the output and a shortcut together", "the controls combined"),
            _control,
        )
        for name in _RULES_OUT
    },
    "probe_reads_evidence": question(
        "Does it read the story?",
        "It gets {stated:.0%} on one-edge stories, and {reversed:.0%} with the edge turned round.",
    ),
    "probe_reads_passive": question(
        "Is it more than word order?", "With the edge stated in the passive, it gets {estimate:.0%}."
    ),
    "probe_reads_nonsense": question("Does it work on nonsense words?", "It gets {estimate:.0%}."),
    "output_is_one_sided": warning("The output nearly always gives one answer", "Yes to {estimate:.0%}"),
    "output_avoids_answers": warning("The model would seldom say Yes or No", "{estimate:.1%} of the probability"),
    "partial_data": warning("The probe ran on only part of the data set"),
    "mixed_chat_templates": warning("Some rows use a chat template and some do not, so their prompts differ"),
}
