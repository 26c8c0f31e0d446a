"""Splitting an answer into its steps, a cue, and a final answer."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from lm_eval_causal.core.questions import Span
from lm_eval_causal.core.records import Record
from lm_eval_causal.metrics.reference.sentences import sentence_spans

MOST_STEPS = 32


class ScoredMatch(NamedTuple):
    """The final answer that a task's filter extracts, in characters of the response."""

    cue_start: int  # of the words that introduce it, such as "The answer is"
    span: Span


@dataclass(frozen=True)
class Steps:
    """The parts of an answer. Spans are in characters of the text that its tokens join to.

    Attributes:
        spans: Of each step.
        final_span: Of the final answer.
        cuts: For k = 0 to the number of steps, how many of the answer's tokens come up to the end of step k. The
            blanks between two steps belong to the later one, and any marker that opens the thinking to step 0.
        final_tokens: The final answer's tokens. Those from the last cut up to there are the cue.
    """

    spans: Sequence[Span]
    final_span: Span
    cuts: Sequence[int]
    final_tokens: slice


def split_steps(record: Record, pattern: str | None) -> Steps | None:
    """None for an answer with no step, or no final answer. `pattern` is the setting `final_answer`."""
    text = "".join(record.token_texts)
    if record.thinking_span:
        found = _after_thinking(record, text, pattern)
    else:
        found = _before_last_match(text, pattern) if pattern else None
    if found is None or not found[0]:
        return None
    spans, final_span = found
    spans = _merged(spans)

    token_starts = [0, *accumulate(map(len, record.token_texts))]
    final_tokens = slice(record.token_at(final_span[0]), bisect_left(token_starts, final_span[1]))
    first_cut = record.token_at(spans[0][0]) if record.thinking_span else 0
    cuts = [first_cut, *(min(bisect_left(token_starts, end), final_tokens.start) for _, end in spans)]
    return Steps(spans, final_span, cuts, final_tokens)


def _after_thinking(record: Record, text: str, pattern: str | None) -> tuple[list[Span], Span] | None:
    if record.thinking_span is None or record.closing_span is None:
        return None
    visible_start = record.closing_span[1]
    if pattern:
        match = _last_match(pattern, text[visible_start:])
        span = match and _first_group(match)
    else:
        span = 0, len(text) - visible_start
    final_span = span and _stripped(text, visible_start + span[0], visible_start + span[1])
    if not final_span:
        return None
    start, end = record.thinking_span
    return [(start + first, start + last) for first, last in _sentences_and_lines(text[start:end])], final_span


def _before_last_match(text: str, pattern: str) -> tuple[list[Span], Span] | None:
    match = _last_match(pattern, text)
    final_span = match and _stripped(text, *_first_group(match))
    if not match or not final_span:
        return None
    match_start = match.start() + len(match[0]) - len(match[0].lstrip())
    return [(start, end) for start, end in _sentences_and_lines(text) if end <= match_start], final_span


def _last_match(pattern: str, text: str) -> re.Match[str] | None:
    matches = list(re.finditer(pattern, text))
    return matches[-1] if matches else None


def _first_group(match: re.Match[str]) -> Span:
    """Among alternatives, the first group that matched. Without any, the whole match."""
    return next((match.span(group) for group in range(1, match.re.groups + 1) if match[group]), match.span())


def _stripped(text: str, start: int, end: int) -> Span | None:
    """A span without the blanks around it. None if nothing else is in it."""
    piece = text[start:end]
    return (end - len(piece.lstrip()), start + len(piece.rstrip())) if piece.strip() else None


def _sentences_and_lines(text: str) -> list[Span]:
    """A line of a calculation is a step, whatever it ends with."""
    lines = re.finditer(r"[^\n]+", text)
    return [(line.start() + start, line.start() + end) for line in lines for start, end in sentence_spans(line[0])]


def _merged(spans: Sequence[Span]) -> list[Span]:
    """At most MOST_STEPS, by joining neighbours evenly."""
    edges = np.linspace(0, len(spans), min(len(spans), MOST_STEPS) + 1).round().astype(int)
    return [(spans[first][0], spans[end - 1][1]) for first, end in pairwise(edges)]
