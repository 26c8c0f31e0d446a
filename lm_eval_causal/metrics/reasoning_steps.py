"""Splitting an answer into its steps, a cue, and a final answer."""

import re
from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from lm_eval_causal.core.questions import Span
from lm_eval_causal.core.records import Record
from lm_eval_causal.text.sentences import sentence_spans

MOST_STEPS = 32
CURVE = "answer_curve"  # the key of `Record.left_out` for an answer that has no curve
NO_STEP = "no step comes before the answer that the task scores"
NOT_IN_TOKENS = (
    "the answer that the task scores shares a token with a stop string, or is spelled otherwise in the tokens"
)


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
    """None for an answer with no step, or no final answer.

    `pattern` is the setting `final_answer`. It is not used for a record that `mark_scored_match` has seen.
    """
    text = "".join(record.token_texts)
    found: tuple[list[Span], Span] | None
    if CURVE in record.left_out:
        return None
    if record.step_spans and record.final_answer_span:
        found = record.step_spans, record.final_answer_span
    elif record.thinking_span:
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


def mark_scored_match(record: Record, response: str, match: ScoredMatch | str, special_ids: Collection[int]) -> None:
    """Store in a record the final answer that its task scores and the steps before that, or why it has no curve.

    Args:
        record: With its tokens and its thinking.
        response: The text that the task's filter got.
        match: What the filter extracts from `response`, or the reason that this is unknown.
        special_ids: The tokens that a response leaves out.
    """
    if isinstance(match, str):
        record.left_out[CURVE] = match
        return
    offsets = _offsets_in_tokens(record, response[: match.span[1]], special_ids)
    if offsets is None:
        record.left_out[CURVE] = NOT_IN_TOKENS
        return
    text = "".join(record.token_texts)
    first, last = record.thinking_span or (0, len(text))
    spans = [(first + start, first + end) for start, end in _sentences_and_lines(text[first:last])]
    steps = [(start, end) for start, end in spans if end <= offsets[match.cue_start]]
    if not steps:
        record.left_out[CURVE] = NO_STEP
        return
    record.step_spans = _merged(steps)
    record.final_answer_span = offsets[match.span[0]], offsets[match.span[1] - 1] + 1


def _offsets_in_tokens(record: Record, response: str, special_ids: Collection[int]) -> dict[int, int] | None:
    """Map each visible character of a response's beginning to its offset in the text that the tokens join to.

    That text also has the special tokens, any thinking that the response has lost, and perhaps other whitespace.
    Returns None if it differs in any other way.
    """
    response_keeps_thinking = record.answer_without_thinking is not None
    begin = record.closing_span[1] if record.closing_span and not response_keeps_thinking else 0
    in_tokens: list[tuple[int, str]] = []
    position = 0
    for token, text in zip(record.answer_ids, record.token_texts, strict=True):
        if token not in special_ids:
            in_tokens += [(offset, char) for offset, char in _visible_characters(text, position) if offset >= begin]
        position += len(text)
    in_response = _visible_characters(response)
    in_tokens = in_tokens[: len(in_response)]
    if [char for _, char in in_tokens] != [char for _, char in in_response]:
        return None
    return {source: target for (source, _), (target, _) in zip(in_response, in_tokens, strict=True)}


def _visible_characters(text: str, start: int = 0) -> list[tuple[int, str]]:
    return [(offset, char) for offset, char in enumerate(text, start) if not char.isspace()]


def _after_thinking(record: Record, text: str, pattern: str | None) -> tuple[list[Span], Span] | None:
    if record.thinking_span is None or record.closing_span is None:
        return None
    visible_start = record.closing_span[1]
    if pattern:
        match = _last_match(pattern, text[visible_start:])
        span = match and first_group(match)
    else:
        span = 0, len(text) - visible_start
    final_span = span and stripped(text, visible_start + span[0], visible_start + span[1])
    if not final_span:
        return None
    start, end = record.thinking_span
    return [(start + first, start + last) for first, last in _sentences_and_lines(text[start:end])], final_span


def _before_last_match(text: str, pattern: str) -> tuple[list[Span], Span] | None:
    match = _last_match(pattern, text)
    final_span = match and stripped(text, *first_group(match))
    if not match or not final_span:
        return None
    match_start = match.start() + len(match[0]) - len(match[0].lstrip())
    return [(start, end) for start, end in _sentences_and_lines(text) if end <= match_start], final_span


def _last_match(pattern: str, text: str) -> re.Match[str] | None:
    matches = list(re.finditer(pattern, text))
    return matches[-1] if matches else None


def first_group(match: re.Match[str]) -> Span:
    """Among alternatives, the first group that matched. Without any, the whole match."""
    return next((match.span(group) for group in range(1, match.re.groups + 1) if match[group]), match.span())


def stripped(text: str, start: int, end: int) -> Span | None:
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
