"""Tracks the passages or sentences that may have caused an answer, and builds prompts with only some of them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from lm_eval_causal.core.questions import Question, Span, as_text, passages


@dataclass(frozen=True)
class Sources:
    """The passages or sentences ("sources") in one field of a question. Each is identified by its index in `spans`."""

    field: str
    spans: Sequence[Span]  # character offsets in that field's whole text
    offset: int = 0  # where that text starts within the record's `source_text`

    def present(self, question: Question) -> list[int]:
        """List the indices of the passages or sentences that remain, at least in part, in the truncated `question`."""
        length = len(as_text(question.fields[self.field]))
        return [source for source, (start, end) in enumerate(self.spans) if start < length or end <= length]

    def only(self, question: Question, kept: Collection[int]) -> Question:
        """Return a copy of `question` with only the passages or sentences whose indices are in `kept`."""
        value = question.fields[self.field]
        if not kept:
            return without(question, self.field)
        if not isinstance(value, list):
            return question.with_fields({self.field: _keep(as_text(value), self.spans, kept)})
        items = [self._keep_in_item(item, start, end, kept) for item, start, end in passages(value)]
        return question.with_fields({self.field: items})

    def _keep_in_item(self, item: Any, item_start: int, item_end: int, kept: Collection[int]) -> Any:
        """Remove from one list element the passages or sentences not in `kept`. Returns None if none of it remains."""
        spans: list[Span] = []
        kept_spans = []
        for source, (start, end) in enumerate(self.spans):
            if start <= item_end and item_start <= end:
                if source in kept:
                    kept_spans.append(len(spans))
                spans.append((max(start - item_start, 0), end - item_start))
        if item is None or (spans and not kept_spans):
            return None
        return _keep(item, spans, kept_spans) if kept_spans and isinstance(item, str) else item


def without(question: Question, field: str) -> Question:
    """Remove a field from a question: a context is dropped with its separator, and any other text is emptied."""
    value = question.fields[field]
    if isinstance(value, list):
        return question.with_fields({field: [None] * len(value)})
    return question.with_fields({field: None if field == question.context else ""})


def _keep(text: str, spans: Sequence[Span], kept: Collection[int]) -> str:
    """Keep only the `kept` spans of `text`, joined by the widest separator that lay between them, like a blank line."""
    gaps = [text[end:start] for (_, end), (start, _) in pairwise(spans)]
    pieces = [text[: spans[0][0]]]
    previous = None
    for source in sorted(kept):
        if previous is not None:
            pieces.append(max(gaps[previous:source], key=lambda gap: (gap.count("\n"), len(gap))))
        start, end = spans[source]
        pieces.append(text[start:end])
        previous = source
    pieces.append(text[spans[-1][1] :])
    return "".join(pieces)
