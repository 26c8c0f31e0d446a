"""The wording of the findings about reordered options, other prompt formats, and flaws in the benchmark itself."""

from lm_eval_causal.analysis.findings.claims import MARGIN
from lm_eval_causal.core.findings import Finding
from lm_eval_causal.report.wording.base import fill, left_out, points, question, stated
from lm_eval_causal.text.phrases import count, listed

VARIANT_TITLES = {
    ("bos", "added"): "With the BOS token",
    ("bos", "removed"): "Without the BOS token",
    ("chat", "added"): "With the chat template",
    ("chat", "removed"): "Without the chat template",
    ("delimiter", "added"): "With a space before each option",
    ("delimiter", "removed"): "Without the space before each option",
    ("letters", "rewritten"): "With the options behind letters",
    ("texts", "rewritten"): "With the options' texts scored",
}
_CHANGES = {
    "regraded": "regrading",
    "reordered": "reordered options",
    "bos": "the BOS token changed",
    "chat": "the chat template changed",
    "delimiter": "the space before options changed",
    "letters": "letters scored",
    "texts": "texts scored",
}
_FLAWS = {
    "has_duplicates": "duplicates",
    "has_skewed_key": "skewed key",
    "longest_is_right": "give-away lengths",
    "has_suspect_keys": "disputed keys",
}


def _reordering(found: Finding) -> str:
    text = fill("On {items:item} it scores {published:.0%} as published and {reordered:.0%} reordered", found)
    text += f": a drop of {points(found)}." if found.answer == "no" else "."
    return text + fill(" {every_order:.0%} are right in every order.", found) + left_out(found)


def _setup(found: Finding) -> str:
    details = found.details
    variant = VARIANT_TITLES.get((details["variant"], details["change"]), "In another format")
    if found.answer == "yes":
        return f"{variant} it gains {points(found)}."
    tried = count(len(details["gains"]), "other format")
    if found.answer == "no":
        return f"It gains under {100 * MARGIN:.0f} points in {'each of ' if len(details['gains']) > 1 else ''}{tried}."
    best = f" {variant} it changes by {points(found)}." if (found.estimate or 0) >= MARGIN else ""
    return f"No clear gain in {tried}.{best}"


def _ranking(found: Finding) -> str:
    details = found.details
    changes = [f"With {_CHANGES[name]}, the order is {listed(order, 6)}." for name, order in details["changes"].items()]
    holds, unclear = (listed(_CHANGES[name] for name in details[result]) for result in ("holds", "unclear"))
    parts = [
        *changes,
        holds and f"The models keep their order with {holds}.",
        unclear and f"With {unclear}, it differs within the noise.",
    ]
    return " ".join(filter(None, parts))


def _sound(found: Finding) -> str:
    flaws = listed((_FLAWS[kind] for kind in found.details["ruled_out"]), last="or")
    return f"It has no {flaws}."


def _duplicates(found: Finding) -> str:
    example = "".join(f", as {later} repeats {earlier}" for later, earlier in found.details["pairs"][:1])
    verb = "repeats" if found.details["items"] == 1 else "repeat"
    return fill(f"{{items:item}} {verb} an earlier one", found) + f"{example}."


CHECK_WORDINGS = {
    "survives_reordering": question("Does it survive reordering?", _reordering, alarms=["no"]),
    "favours_position": question(
        "Does it favour a position?",
        lambda found: f"{found.details['label']} gets an extra {stated(found)} of its picks, whatever stands there.",
        ["yes"],
    ),
    "remembers_order": question(
        "Does it remember the order?",
        lambda found: f"The published order gains {points(found)}, wherever the key stands.",
        ["yes"],
    ),
    "setup_costs_points": question("Does the set-up cost points?", _setup, alarms=["yes"]),
    "suits_prompt": question(
        "Does the prompt suit it?", "It puts only {estimate:.1%} of its probability on the labels.", ["no"]
    ),
    "ranking_holds": question("Does the ranking hold?", _ranking, alarms=["no"]),
    "is_sound": question("Is the benchmark sound?", _sound, ["yes"], alarms=["no"]),
    "has_duplicates": question("Are any items duplicates?", _duplicates, ["yes"]),
    "has_skewed_key": question(
        "Is the key skewed?",
        lambda found: (
            f'"{found.details["label"]}" is right in {stated(found)} of the items, '
            f"against {found.details['expected']:.0%} at random."
        ),
        ["yes"],
    ),
    "longest_is_right": question(
        "Does length give it away?",
        lambda found: (
            f"The longest option is right in {stated(found)} of the items. Chance is {found.details['chance']:.0%}."
        ),
        ["yes"],
    ),
    "has_suspect_keys": question(
        "Do the models dispute keys?", "Nearly all agree on another option in {items:,} of {out_of:item}.", ["yes"]
    ),
}
