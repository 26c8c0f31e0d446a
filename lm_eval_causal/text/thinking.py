"""Separates a reasoning model's thinking from its visible answer.

`split_thinking` is the only place where that is decided, for generated and given answers alike. It works on text, so
it does not matter whether a marker is a special token, an added token, or several ordinary tokens.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from lm_eval_causal.core.answer_forms import Ending
from lm_eval_causal.core.questions import Span
from lm_eval_causal.core.records import Record


@dataclass(frozen=True)
class Markers:
    """How one family of models marks its thinking.

    Attributes:
        openings: The ways in which thinking begins. The first is the usual one.
        closings: The ways in which it ends. The first is the usual one.
        direct: In a format with channels, what begins an answer that skips the thinking. It is among `closings`.
        separators: What divides the thinking into several messages.
        turn_start: The header of the assistant's turn, which a log may have kept.
        turn_ends: What ends the assistant's turn, which a log may have kept.
        named: The user named the closing marker (`think_end_token`). As in the harness, its last occurrence counts.
    """

    openings: tuple[str, ...]
    closings: tuple[str, ...]
    direct: str | None = None
    separators: tuple[str, ...] = ()
    turn_start: str = ""
    turn_ends: tuple[str, ...] = ()
    named: bool = False

    @property
    def spellings(self) -> tuple[str, ...]:
        """List all of this model family's thinking markers: openings such as <think>, closings and separators."""
        return (*self.openings, *self.closings, *self.separators)


KNOWN_MARKERS = (
    Markers(("<think>",), ("</think>",)),  # DeepSeek, Qwen, GLM, Nemotron, OLMo and most others
    Markers(("[THINK]",), ("[/THINK]",)),  # Mistral
    Markers(("<seed:think>",), ("</seed:think>",)),  # Seed-OSS
    Markers(("◁think▷",), ("◁/think▷",)),  # Kimi-VL
    Markers(("<|START_THINKING|>",), ("<|END_THINKING|>",)),  # Command A
    Markers(("<|channel>thought", "<|channel>"), ("<channel|>",), turn_ends=("<turn|>",)),  # Gemma 4
    Markers(  # gpt-oss
        openings=("<|channel|>analysis<|message|>", "<|channel|>commentary<|message|>", "<|channel|>"),
        closings=("<|end|><|start|>assistant<|channel|>final<|message|>", "<|channel|>final<|message|>"),
        direct="<|channel|>final<|message|>",
        separators=(
            "<|end|><|start|>assistant<|channel|>analysis<|message|>",
            "<|end|><|start|>assistant<|channel|>commentary<|message|>",
        ),
        turn_start="<|start|>assistant",
        turn_ends=("<|return|>", "<|end|>"),
    ),
    Markers(  # Muse
        openings=("to=self<|message|>",),
        closings=("<|eom|><|start|>assistant to=user<|message|>", "to=user<|message|>"),
        direct="to=user<|message|>",
        turn_start="<|start|>assistant",
        turn_ends=("<|eot|>",),
    ),
    Markers(  # Inkling
        openings=("<|content_thinking|>",),
        closings=("<|end_message|><|message_model|><|content_text|>", "<|content_text|>"),
        direct="<|content_text|>",
        turn_start="<|message_model|>",
        turn_ends=("<|end_message|><|content_model_end_sampling|>", "<|end_message|>"),
    ),
)

# Text around a thinking marker that is merely quoted mid-sentence, as in "It ends at </think>, as a rule".
_BEFORE_A_MENTION = re.compile(r"(?:[\w,:] |[`'\"“‘(])\Z")
_AFTER_A_MENTION = re.compile(r" [a-z(]|[`'\"”’).,;:!?]|\Z")


@dataclass(frozen=True)
class Split:
    """The character spans of an answer's thinking, markers and visible text. Only whitespace lies between them.

    Attributes:
        markers: The family of markers that the answer uses.
        opening: The opening marker. None where the prompt holds it, or a log has lost it.
        thinking: The thinking itself. It may be empty.
        closing: The closing marker. None where the thinking is unfinished.
        visible_start: Where the visible answer starts. With no visible answer, this is the end of the text.
    """

    markers: Markers
    opening: Span | None
    thinking: Span
    closing: Span | None
    visible_start: int

    def moved(self, new_offset: Callable[[int], int]) -> Self:
        """Map these spans to another form of the same text, such as its decoded tokens, by applying `new_offset`."""

        def move(span: Span) -> Span:
            return new_offset(span[0]), new_offset(span[1])

        return replace(
            self,
            opening=move(self.opening) if self.opening else None,
            thinking=move(self.thinking),
            closing=move(self.closing) if self.closing else None,
            visible_start=new_offset(self.visible_start),
        )


class Answer(NamedTuple):
    """A generated or given answer, ready to be scored.

    Attributes:
        ids: The tokens to score, thinking included.
        text: The response, which a task's filters get. It is the visible answer, unless `without_thinking` is set.
        split: Where the thinking lies in the text that `ids` decode to. None for an answer without thinking.
        without_thinking: The visible answer, where the response keeps its thinking.
        ending: How a generated answer ended.
    """

    ids: tuple[int, ...]
    text: str
    split: Split | None = None
    without_thinking: str | None = None
    ending: Ending = "unknown"

    @property
    def unfinished_thinking(self) -> bool:
        """Whether the answer ended before its thinking did."""
        return self.split is not None and self.split.closing is None

    def mark_thinking_in(self, record: Record) -> None:
        """Store in `record` the positions of this answer's thinking, closing marker (</think>) and visible text."""
        if self.split is None:
            return
        record.thinking_span = self.split.thinking
        record.closing_span = self.split.closing
        record.unfinished_thinking = self.unfinished_thinking
        visible = self.text if self.without_thinking is None else self.without_thinking
        if visible.strip():
            record.visible_start = record.token_at(self.split.visible_start)
        else:
            record.visible_start = len(self.ids)
        if record.answer.strip() != visible.strip():
            record.answer_without_thinking = visible


def split_thinking(
    text: str, opened: Markers | None = None, families: Sequence[Markers] = KNOWN_MARKERS
) -> Split | None:
    """Find the thinking of an answer, or return None if it has none.

    An answer has thinking if its prompt opened some, if it begins with an opening marker, or if it holds a closing
    marker that it does not merely mention. The first closing marker ends the thinking, unless another block follows
    at once. Any later marker is part of the visible answer.

    Args:
        text: The whole answer.
        opened: The markers of the thinking that the prompt has opened, if it has.
        families: The markers to look for.
    """
    if opened:
        return _split_at(text, opened, _find_closing(text, opened))
    for markers in families:
        if _opening_at(text, 0, markers):
            return _split_at(text, markers, _find_closing(text, markers))
    for markers in families:
        closing = _find_closing(text, markers)
        if closing and (markers.named or not _is_mention(text, closing, markers)):
            return _split_at(text, markers, closing)
    return None


def unfinished(text: str, markers: Markers) -> Split:
    """Return the spans of an answer that is known to be all thinking, with no closing marker."""
    return _split_at(text, markers, closing=None)


def with_named_end(think_end: str) -> tuple[Markers, ...]:
    """List the known thinking markers, with the user's `think_end` first. Its opening is inferred: </x> gives <x>."""
    if not think_end:
        return KNOWN_MARKERS
    for markers in KNOWN_MARKERS:
        if think_end in markers.closings:
            return (replace(markers, named=True), *KNOWN_MARKERS)
    openings = (think_end.replace("/", "", 1),) if "/" in think_end else ()
    return (Markers(openings, (think_end,), named=True), *KNOWN_MARKERS)


def markers_in(text: str) -> Markers | None:
    """Return the first known family of thinking markers that occurs in `text`, such as a chat template."""
    for markers in KNOWN_MARKERS:
        if any(spelling in text for spelling in markers.spellings):
            return markers
    return None


def opened_at_end(prompt: str, families: Sequence[Markers] = KNOWN_MARKERS) -> Markers | None:
    """Return the thinking markers whose opening, such as <think>, ends `prompt`, ignoring whitespace. Else None."""
    stripped = prompt.rstrip()
    for markers in families:
        if stripped.endswith(markers.openings):
            return markers
    return None


def empty_block_at_end(prompt: str) -> str:
    """Return the empty thinking block, or lone closing marker, that ends a prompt to turn thinking off. "" if none."""
    stripped = prompt.rstrip()
    for markers in KNOWN_MARKERS:
        for closing in markers.closings:
            if not stripped.endswith(closing):
                continue
            before = stripped.removesuffix(closing)
            for opening in markers.openings:
                if before.rstrip().endswith(opening):
                    return prompt[before.rindex(opening) :]
            return prompt[len(before) :]
    return ""


def without_turn_tokens(text: str) -> str:
    """Strip the assistant header and end-of-turn token from a logged answer that starts with a thinking marker."""
    for markers in KNOWN_MARKERS:
        inner = text.removeprefix(markers.turn_start)
        if not inner.lstrip().startswith((*markers.openings, *markers.closings)):
            continue
        for turn_end in markers.turn_ends:
            if inner.rstrip().endswith(turn_end):
                return inner.rstrip().removesuffix(turn_end)
        return inner
    return text


def protect_all_but_markers(text: str, split: Split, protect: Callable[[str], str]) -> str:
    """Escape control tokens in the thinking and the visible answer, so that only the thinking markers become tokens."""
    start, end = split.thinking
    markers = split.markers
    reopening = rf"{_any_of(markers.closings)}\s*{_any_of(markers.openings)}"
    # The pattern has a capture group, so `re.split` puts the markers at odd indices and the text between at even ones.
    pieces = re.split(f"({reopening}|{_any_of(markers.separators)})", text[start:end])
    pieces[::2] = [protect(piece) for piece in pieces[::2]]
    return text[:start] + "".join(pieces) + text[end : split.visible_start] + protect(text[split.visible_start :])


def _split_at(text: str, markers: Markers, closing: Span | None) -> Split:
    """Locate the thinking and the visible answer in `text`, given the span of its closing marker."""
    end = closing[0] if closing else len(text)
    opening = _opening_at(text[:end], 0, markers)
    start = _skip_blanks(text[:end], opening[1] if opening else 0)
    thinking = (start, start + len(text[start:end].rstrip()))
    visible_start = _skip_blanks(text, closing[1]) if closing else len(text)
    return Split(markers, opening, thinking, closing, visible_start)


def _find_closing(text: str, markers: Markers) -> Span | None:
    """Find the character span of the closing marker, such as </think>, that ends the thinking, or None."""
    closings = [match.span() for match in re.finditer(_any_of(markers.closings), text)]
    if markers.named:
        closings = closings[-1:]
    for start, end in closings:
        if not _opening_at(text, end, markers):
            return start, end
    # The last thinking block was never closed, so end the thinking at the previous block's closing marker, if any.
    return closings[-1] if closings else None


def _opening_at(text: str, offset: int, markers: Markers) -> Span | None:
    """Find the span of an opening marker, such as <think>, at `offset`, ignoring whitespace. None if there is none."""
    start = _skip_blanks(text, offset)
    for opening in markers.openings:
        if text.startswith(opening, start):
            return start, start + len(opening)
    return None


def _is_mention(text: str, closing: Span, markers: Markers) -> bool:
    """Whether a marker such as </think> is merely quoted in an answer's text, rather than ending a thinking block."""
    before = text[: closing[0]]
    if any(opening in before for opening in markers.openings):
        return True
    return bool(_BEFORE_A_MENTION.search(before[-2:]) and _AFTER_A_MENTION.match(text, closing[1]))


def _skip_blanks(text: str, offset: int) -> int:
    return len(text) - len(text[offset:].lstrip())


def _any_of(spellings: Iterable[str]) -> str:
    """Build a regular expression for any of `spellings`. With none, it matches nothing."""
    return f"(?:{'|'.join(map(re.escape, spellings)) or '(?!)'})"
