"""The findings about a multiple-choice run, in plain words. They need only the run's table and counts."""

from collections.abc import Iterator, Mapping, Sequence

from lm_eval_causal.analysis.estimates import Counts, MeanOf
from lm_eval_causal.analysis.findings import choice
from lm_eval_causal.core.findings import Finding
from lm_eval_causal.metrics.blind_audit import WITHOUT
from lm_eval_causal.report.render.text import count, fixed, listed, name_of

NO_RIGHT_OPTIONS = (
    "No item has a right option, so no model can score. The split's labels may be withheld: use one that has them."
)
_BASELINES = {
    "acc_chance": "chance",
    "acc_majority": "always giving the commonest right answer",
    "acc_longest": "always giving the longest option",
}


def choice_verdict(keys: Sequence[str], mean_of: MeanOf, counts: Counts, sort: str | None = None) -> list[str]:
    """Word the audit of each accuracy, in full for the one that `sort` selects.

    There are no lines for a run without an accuracy and its baselines, such as a plain one.

    Args:
        keys: The run's scores, with the task's own in their order.
        mean_of: Gives the mean of each.
        counts: The run's counts.
        sort: The key that the run is ranked by.
    """
    accuracies = choice.accuracies(keys, sort)
    if not accuracies:
        return []
    key, *others = accuracies
    if choice.has_right_options(key, mean_of, counts).answer == "no":
        return [NO_RIGHT_OPTIONS]
    if mean_of("acc_chance").value is None:
        return []
    question = choice.needs_question(key, mean_of, counts)
    lines = list(_headline(key, mean_of, question))
    if question.estimate is not None:
        same = mean_of("same_choice").value
        also = "" if same is None else f" Without it, the model makes the same choice on {same:.0%} of the items."
        lines += [_gain(question) + also, *_blind(key, mean_of), *_by_field(keys, mean_of, question)]
    lines += [*_left_out(question), *choice_doubts(keys, mean_of, counts, sort)]
    for other in others:
        question = choice.needs_question(other, mean_of, counts)
        gain = [] if question.estimate is None else [_gain(question), *_blind(other, mean_of)]
        lines.append(" ".join([*_headline(other, mean_of, question), *gain, *_unbeaten(other, mean_of)]))
    return lines


def choice_doubts(keys: Sequence[str], mean_of: MeanOf, counts: Counts, sort: str | None = None) -> Iterator[str]:
    """Say what casts doubt on the accuracy: a baseline that does as well, a favourite letter, or faulty items."""
    key = next(iter(choice.accuracies(keys, sort)), None)
    if key is None:
        return
    leak = choice.leaks_answers(mean_of)
    if leak.answer == "yes":
        yield (
            f"{leak.details['items']:,} of {count(leak.details['out_of'], 'prompt')} show their own answer, as the "
            f"item is among its few-shot examples, which inflates the accuracy. {leak.remedy}"
        )
    yield from _unbeaten(key, mean_of)
    favourite = choice.favours_one_label(counts, mean_of(key).clusters)
    if favourite.answer == "yes":
        label, times, items = (favourite.details[name] for name in ("label", "times", "out_of"))
        yield f'It nearly always answers "{label}": on {times:,} of {count(items, "item")}.'
    if without_key := choice.has_right_options(key, mean_of, counts).details["without_right_option"]:
        yield f"No option is right in {count(without_key, 'item')}, which no model can get right."


def _headline(key: str, mean_of: MeanOf, question: Finding) -> Iterator[str]:
    """Each sentence is about one set of items: all of them, or those that have a blind prompt."""
    accuracy = choice.beats_baselines(key, mean_of)
    items = mean_of(key).n
    name = "Length-normalised accuracy" if key == "acc_norm" else name_of(key)
    text = f"{name} is {accuracy.estimate:.0%}"
    if accuracy.lo is not None and accuracy.hi is not None:
        text += f" (95% interval {accuracy.lo:.0%} to {accuracy.hi:.0%})"
    text += f" on {count(items, 'item')}, against"
    chance = f"{accuracy.details['baselines']['acc_chance']:.0%} by chance"
    audit = question.details
    if audit["items"] == items:
        yield f"{text} {audit['without_question']:.0%} without the question and {chance}."
        return
    single = items - mean_of("acc_chance").n
    yield f"{text} {chance}." + (f" That includes {count(single, 'item')} with only one option." if single > 0 else "")
    if audit["items"]:
        yield (
            f"On the {count(audit['items'], 'item')} with a blind prompt it is {fixed(100 * audit['with_question'], 0)}"
            f"%, against {audit['without_question']:.0%} without the question and {audit['chance']:.0%} by chance."
        )


def _gain(question: Finding) -> str:
    gain, lo, hi = question.estimate or 0, question.lo, question.hi
    if lo is None or hi is None:
        return "There are too few independent items to tell what the question adds."
    if question.details["lowers"]:
        return f"The question lowers the accuracy by {_points(-gain, -hi, -lo)}."
    if question.answer == "yes":
        return f"The question adds {_points(gain, lo, hi)}."
    if question.answer == "no":
        return f"The question adds less than {100 * choice.MARGIN:.0f} points, if anything: {_points(gain, lo, hi)}."
    return f"These items cannot tell whether the question helps: it adds {_points(gain, lo, hi)}."


def _points(value: float, lo: float, hi: float) -> str:
    """Small differences get a decimal, so that an end near 0 shows its sign."""
    decimals = int(any(0 < abs(end) < 0.005 for end in (lo, hi)))
    value_text, lo_text, hi_text = (fixed(100 * share, decimals) for share in (value, lo, hi))
    return f"{value_text} {'point' if value_text == '1' else 'points'} (95% interval {lo_text} to {hi_text})"


def _blind(key: str, mean_of: MeanOf) -> Iterator[str]:
    blind = choice.beats_guessing_blind(key, mean_of)
    if blind.answer == "yes":
        beaten = "chance"
        if blind.details["commonest"] > blind.details["chance"]:
            beaten += f" and {_BASELINES['acc_majority']}"
        conclusion = ", so part of its accuracy needs no question" if blind.details["also_with_question"] else ""
        yield f"It beats {beaten} without the question{conclusion}."
    elif blind.details.get("beats_chance"):
        yield (
            "It is above chance without the question, but the right answers are uneven: always giving the commonest "
            f"among these items scores {blind.details['commonest']:.0%}."
        )


def _by_field(keys: Sequence[str], mean_of: MeanOf, question: Finding) -> Iterator[str]:
    by_field = []
    for key in keys:
        if key.startswith(WITHOUT) and (found := mean_of(key)).value is not None:
            items = "" if found.n == question.details["items"] else f" (on {count(found.n, 'item')})"
            by_field.append(f'{found.value:.0%} without "{key.removeprefix(WITHOUT)}"{items}')
    if by_field:
        accuracy = "accuracy" if question.details["metric"] == "acc" else "plain accuracy"
        yield f"With one field emptied, {accuracy} is {listed(by_field)}."


def _left_out(question: Finding) -> Iterator[str]:
    reasons: Mapping[str, int] = question.details["left_out"]
    if question.estimate is None and len(reasons) < 2:
        because = f", because {next(iter(reasons))}" if reasons else ""
        yield f"There is no accuracy without the question{because}."
        return
    for reason, items in sorted(reasons.items(), key=lambda pair: -pair[1]):
        yield f"{count(items, 'item')} {'has' if items == 1 else 'have'} no blind prompt, because {reason}."


def _unbeaten(key: str, mean_of: MeanOf) -> Iterator[str]:
    details = choice.beats_baselines(key, mean_of).details
    unbeaten = [f"{_BASELINES[name]} ({details['baselines'][name]:.0%})" for name in details["unbeaten"]]
    if unbeaten:
        yield f"It is not shown to do better than {listed(unbeaten).replace(' and ', ' or ')}."
