"""Builds the prompt for a row of the user's data, from a template or from the prompt that the harness logged."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rapidfuzz.distance import Prefix

from lm_eval_causal.core.questions import EARLIER_TURNS, Fields, Messages, Question, as_text
from lm_eval_causal.data.rows import Logged, Row

DEFAULT_TEMPLATE = "{context}\n\n{question}"

_SLOT = re.compile(r"\{\{\s*(question|context)\s*\}\}|\{(question|context)\}")
_SEARCHED_CHARS = 80  # a field is found in a logged prompt by this many of its first characters


def slots(template: str) -> set[str]:
    """Return the placeholders that a template uses: "question", "context" or both."""
    return {in_double_braces or in_single for in_double_braces, in_single in _SLOT.findall(template)}


def templated_question(row: Row, template: str | None, chat: bool) -> Question:
    """Build a row's `Question` from a template. If nothing was retrieved, its context is an empty list."""
    fields: dict[str, Any] = {}
    if row.context is not None:
        fields["context"] = row.context or []
    fields["question"] = row.question
    if row.turns:
        fields[EARLIER_TURNS] = [content for _, content in row.turns]
    roles = None if row.turns is None else [role for role, _ in row.turns]
    # A system prompt stays in the system turn, unless the template has a {context} placeholder.
    context_is_turn = bool(row.context_is_system) and "context" not in slots(template or "")
    return Question(
        fields,
        _Renderer(template, chat, roles, context_is_turn),
        body="context" if row.context else "question",
        context=None if row.context is None else "context",
        turn_roles=tuple(roles or ()),
    )


@dataclass(frozen=True)
class _Renderer:
    template: str | None
    chat: bool
    roles: Sequence[str] | None  # the speakers of a conversation's earlier turns. None if the row is not a conversation
    context_is_turn: bool  # whether the context is the conversation's system turn

    def __call__(self, fields: Fields) -> str | Messages:
        context = as_text(fields.get("context") or "")
        shows_context = fields.get("context") not in (None, []) and not self.context_is_turn
        template = self.template or (DEFAULT_TEMPLATE if shows_context else "{question}")
        text = _SLOT.sub(lambda slot: context if "context" in slot.groups() else fields["question"], template)
        if not self.chat and self.roles is None:
            return text

        messages = []
        if self.context_is_turn and context:
            messages.append({"role": "system", "content": context})
        for role, content in zip(self.roles or (), fields.get(EARLIER_TURNS, ()), strict=True):
            if content is not None:  # None is a turn that was left out to make the prompt fit
                messages.append({"role": role, "content": content})
        messages.append({"role": "user", "content": text})
        if self.chat:
            return messages
        return "".join(f"{message['role'].title()}: {message['content']}\n\n" for message in messages) + "Assistant:"


class _Slot(NamedTuple):
    """A placeholder for a field, such as the question, in a logged prompt."""

    field: str


def logged_question(row: Row, logged: Logged) -> Question:
    """Build a `Question` from a logged prompt. Any question or context text found in it becomes an editable field."""
    whole_prompt = Question({"question": logged.prompt}, lambda fields: fields["question"], logged=True)
    if row.question == logged.prompt or logged.stock:
        return whole_prompt

    pieces: list[str | _Slot] = [logged.prompt]
    fields = {}
    for name, value in (("context", row.context), ("question", row.question)):
        if not value:
            continue
        shown = _replace_with_slot(pieces, name, value)
        if shown is None:
            return whole_prompt
        fields[name] = shown

    def render(values: Fields) -> str:
        return "".join(as_text(values[piece.field] or "") if isinstance(piece, _Slot) else piece for piece in pieces)

    return Question(fields, render, next(iter(fields)), "context" if row.context else None, foreign_template=True)


def _replace_with_slot(pieces: list[str | _Slot], name: str, value: str) -> str | None:
    """Replace the last occurrence of `value` in a prompt's `pieces` by a placeholder. Returns the matched text, which
    may be only the start of `value`, or None.
    """
    for index in reversed(range(len(pieces))):
        piece = pieces[index]
        if isinstance(piece, _Slot):
            continue
        start = piece.rfind(value[:_SEARCHED_CHARS])
        if start >= 0:
            length = Prefix.similarity(piece[start:], value)
            pieces[index : index + 1] = [piece[:start], _Slot(name), piece[start + length :]]
            return value[:length]
    return None
