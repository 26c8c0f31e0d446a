"""Locates the text that a task's first filter extracts from a response, to use as the reasoning's final answer."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from lm_eval.filters.extraction import RegexFilter

from lm_eval_causal.core.examples import Reply
from lm_eval_causal.metrics.reasoning_steps import ScoredMatch, first_group
from lm_eval_causal.text.sentences import stripped

Step = Mapping[str, Any]  # one function of a filter, as a task's YAML gives it

NO_MATCH = "the pattern of the task's filter finds no answer in the response"
NOT_CONFIRMED = "the task's filter extracts something other than its pattern's match"

_REGEX_FILTERS = ("regex", "multi_choice_regex")
_DEFAULT_REGEX = RegexFilter().regex_pattern
_CASES = {"lowercase": str.lower, "uppercase": str.upper}


def pattern_of(step: Step) -> str | None:
    """Return a filter step's regular expression, or None if it is not one of the harness's regex filters."""
    return step.get("regex_pattern", _DEFAULT_REGEX) if step["function"] in _REGEX_FILTERS else None


def first_filter_steps(task: Any) -> Sequence[Step]:
    """Return the steps of the task's first filter, whose scores leaderboards use."""
    return task.config.filter_list[0]["filter"] if task.config.filter_list else ()


def scored_matches(task: Any, replies: Sequence[Reply]) -> list[ScoredMatch | str]:
    """Locate the answer that the task's first filter extracts in each reply, and confirm it by running that filter."""
    steps = first_filter_steps(task)
    traces = {index: trace for index, reply in enumerate(replies) if (trace := _trace(steps, reply.text))}
    docs = [task.doc_at(replies[index].example.doc_id) for index in traces]
    extracted = task.filtered(docs, [replies[index].text for index in traces], task.first_filter)
    found: list[ScoredMatch | str] = [NO_MATCH] * len(replies)
    for (index, (match, value)), filtered in zip(traces.items(), extracted, strict=True):
        while isinstance(filtered, list) and filtered:
            filtered = filtered[0]
        found[index] = match if filtered == value else NOT_CONFIRMED
    return found


def _trace(steps: Sequence[Step], response: str) -> tuple[ScoredMatch, Any] | None:
    """Re-run a filter's steps on a response, tracking offsets. Returns (match position, extracted value), or None."""
    value = response
    start = 0  # the offset of `value` in the response
    cue_start = None
    found = None
    for step in steps:
        function = step["function"]
        if function == "map" and found:
            return found, (step.get("mapping_dict") or {}).get(value, step.get("default_value"))
        if function in _CASES and len(_CASES[function](value)) == len(value):
            value = _CASES[function](value)
        elif function == "remove_whitespace":
            start += len(value) - len(value.lstrip())
            value = value.strip()
        elif (pattern := pattern_of(step)) is not None:
            match = _selected_match(pattern, value, step.get("group_select", 0))
            span = match and stripped(value, *first_group(match))
            if not match or not span:
                return None
            introduction = stripped(value, match.start(), span[0])
            if cue_start is None and introduction:
                cue_start = start + introduction[0]
            value = value[span[0] : span[1]]
            start += span[0]
            found = ScoredMatch(start if cue_start is None else cue_start, (start, start + len(value)))
    return (found, value) if found else None


def _selected_match(pattern: str, text: str, index: int) -> re.Match[str] | None:
    matches = list(re.finditer(pattern, text))
    return matches[index] if -len(matches) <= index < len(matches) else None
