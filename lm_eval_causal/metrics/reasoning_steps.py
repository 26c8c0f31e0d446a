"""Splitting an answer into reasoning steps, a cue such as "The answer is", and a final answer."""

import re
from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from lm_eval_causal.core.questions import Span
from lm_eval_causal.core.records import Record
from lm_eval_causal.text.sentences import sentences_within, stripped

MOST_STEPS = 32
_LINE = re.compile(r"[^\n]+")
CURVE = "answer_curve"  # the entry in `Record.left_out` that says why an answer has no per-step scores
NO_STEP = "no step comes before the answer that the task scores"
NOT_IN_TOKENS = (
    "the answer that the task scores shares a token with a stop string, or is spelled otherwise in the tokens"
)


class ScoredMatch(NamedTuple):
    """The character positions, within a response, of the final answer that the task's filter extracts."""

    cue_start: int  # the start of the words that introduce it, such as "The answer is"
    span: Span


@dataclass(frozen=True)
class Steps:
    """An answer's reasoning steps and final answer. Spans are character offsets in its decoded tokens.

    Attributes:
        spans: The span of each step.
        final_span: The span of the final answer.
        cuts: For k = 0 to the number of steps, how many of the answer's tokens come up to the end of step k. The
            whitespace between steps belongs to the later one, and any marker that opens the thinking to step 0.
        final_tokens: The final answer's tokens. Those from the last cut up to there are the cue.
    """

    spans: Sequence[Span]
    final_span: Span
    cuts: Sequence[int]
    final_tokens: slice


def split_steps(record: Record, pattern: str | None) -> Steps | None:
    """Split an answer into reasoning steps and a final answer. Returns None if it lacks either.

    `pattern` is the setting `final_answer`. It is not used for a record that `mark_scored_match` has seen.
    """
    if CURVE in record.left_out:
        return None
    spans, final_span = record.step_spans, record.final_answer_span
    if not (spans and final_span):
        spans, final_span = _find_steps(record, pattern)
    if not (spans and final_span):
        return None
    spans = _merged(spans)

    token_starts = [0, *accumulate(map(len, record.token_texts))]
    final_tokens = slice(record.token_at(final_span[0]), bisect_left(token_starts, final_span[1]))
    first_cut = record.token_at(spans[0][0]) if record.thinking_span else 0
    cuts = [first_cut, *(min(bisect_left(token_starts, end), final_tokens.start) for _, end in spans)]
    return Steps(spans, final_span, cuts, final_tokens)


def mark_scored_match(record: Record, response: str, match: ScoredMatch | str, special_ids: Collection[int]) -> None:
    """Store on a record the final answer that the task's filter extracts and the steps before it, or why that fails.

    Args:
        record: The record, which already has its tokens and its thinking.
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
    steps = [(start, end) for start, end in _candidate_steps(record) if end <= offsets[match.cue_start]]
    if not steps:
        record.left_out[CURVE] = NO_STEP
        return
    record.step_spans = _merged(steps)
    record.final_answer_span = offsets[match.span[0]], offsets[match.span[1] - 1] + 1


def _offsets_in_tokens(record: Record, response: str, special_ids: Collection[int]) -> dict[int, int] | None:
    """Map the offset of each non-whitespace character in `response` to its offset in the record's decoded tokens.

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


def _find_steps(record: Record, pattern: str | None) -> tuple[list[Span], Span | None]:
    """Find the reasoning steps and the final answer: the last match of `pattern`, or else the text after thinking."""
    text = "".join(record.token_texts)
    if not (record.closing_span if record.thinking_span else pattern):
        return [], None
    offset = record.closing_span[1] if record.thinking_span and record.closing_span else 0
    if not pattern:
        return _candidate_steps(record), stripped(text, offset, len(text))
    matches = list(re.finditer(pattern, text[offset:]))
    if not matches:
        return [], None
    match = matches[-1]
    cue_start = offset + match.end() - len(match[0].lstrip())
    steps = [(start, end) for start, end in _candidate_steps(record) if end <= cue_start]
    first, last = first_group(match)
    return steps, stripped(text, offset + first, offset + last)


def _candidate_steps(record: Record) -> list[Span]:
    """Split the thinking, or else the whole answer, into sentences. A line break always ends a step."""
    text = "".join(record.token_texts)
    lines = _LINE.finditer(text, *(record.thinking_span or (0, len(text))))
    return sentences_within(text, (line.span() for line in lines))


def first_group(match: re.Match[str]) -> Span:
    """Return the span of the first group that matched, or of the whole match if none did."""
    return next((match.span(group) for group in range(1, match.re.groups + 1) if match[group]), match.span())


def _merged(spans: Sequence[Span]) -> list[Span]:
    """Merge adjacent reasoning steps evenly, so that there are at most `MOST_STEPS`."""
    edges = np.linspace(0, len(spans), min(len(spans), MOST_STEPS) + 1).round().astype(int)
    return [(spans[first][0], spans[end - 1][1]) for first, end in pairwise(edges)]
