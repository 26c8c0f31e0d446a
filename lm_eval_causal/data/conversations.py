"""A list of chat messages as a row's parts."""

from itertools import takewhile
from typing import Any, NamedTuple

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.questions import SEPARATOR
from lm_eval_causal.data.cells import text
from lm_eval_causal.data.rows import Turns

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}


class Conversation(NamedTuple):
    system_prompt: str | None
    turns: Turns  # before the question
    question: str
    answer: str | None  # None where the conversation ends with the question


def read_conversation(messages: Any, where: str) -> Conversation:
    """The last assistant turn is the answer, and the user's turn before it the question."""
    turns = _turns(messages, where)
    answers = [place for place, (role, _) in enumerate(turns) if role == "assistant"]
    end = answers[-1] if answers else len(turns)
    return _split(turns[:end], turns[end][1] if answers else None, where)


def read_prompt(messages: Any, where: str) -> Conversation:
    """Messages that were sent to a model, and so end with the question."""
    return _split(_turns(messages, where), None, where)


def _turns(messages: Any, where: str) -> list[tuple[str, str]]:
    if not isinstance(messages, list) or not all(isinstance(one, dict) and "role" in one for one in messages):
        raise InputError(f'{where}: expected a list of messages, such as [{{"role": "user", "content": "..."}}].')
    return [_turn(message, where) for message in messages]


def _split(turns: list[tuple[str, str]], answer: str | None, where: str) -> Conversation:
    if not turns or turns[-1][0] != "user" or not turns[-1][1].strip():
        raise InputError(f"{where}: no user's turn stands right before the answer, so there is no question. Add one.")
    opening = [content for _, content in takewhile(lambda turn: turn[0] == "system", turns)]
    return Conversation(SEPARATOR.join(opening) or None, tuple(turns[len(opening) : -1]), turns[-1][1], answer)


def _turn(message: dict[str, Any], where: str) -> tuple[str, str]:
    role, content = _ROLES.get(str(message["role"]).lower()), message.get("content")
    parts = content if isinstance(content, list) else [{"text": content}]
    if role is None or message.get("tool_calls") or not all(isinstance(one, dict) and "text" in one for one in parts):
        raise InputError(
            f"{where}: a message of the role {message['role']!r} is a tool's, calls one, or holds more than text. "
            "Give the question, the passages that the tools returned and the answer as columns."
        )
    return role, "".join(text(part["text"], where) for part in parts)
