"""Splits a conversation into the parts of a row: question, answer, passages and earlier turns."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.questions import SEPARATOR
from lm_eval_causal.data.layouts import ASSISTANT, REASONING, SYSTEM, TOOL_CALL, TOOL_RESULT, USER
from lm_eval_causal.data.messages import Message
from lm_eval_causal.data.rows import Turns


class Conversation(NamedTuple):
    """A conversation, split at the user's last question.

    Attributes:
        system_prompt: The system messages that it opens with.
        turns: The turns between those and the question.
        question: The user's last turn.
        passages: What tools returned after the question. None where no tool was used.
        answer: What the assistant then said, after any thinking in `<think>` tags. None where it said nothing.
    """

    system_prompt: str | None
    turns: Turns
    question: str
    passages: list[str] | None
    answer: str | None


def split_conversation(messages: Sequence[Message], where: str) -> Conversation:
    """Split messages at the user's last turn. `where` is their location in the file, for errors."""
    opening = list(takewhile(lambda message: message.kind == SYSTEM, messages))
    system_prompt = SEPARATOR.join(message.text for message in opening if message.text.strip())
    *earlier, last = _exchanges(messages[len(opening) :])
    if not last:
        raise InputError(f"{where}: the conversation has no user's turn, so there is no question. Add one.")
    if not last[0].text.strip():
        raise InputError(f"{where}: the question is empty. Fill it in, or remove the row.")
    if last[-1].kind == TOOL_CALL:
        raise InputError(
            f"{where}: the conversation ends in a tool call, so it has no written answer. "
            "Add the tool's result, or remove the row."
        )

    turns = [turn for exchange in earlier for turn in _as_turns(exchange)]
    before_answer = takewhile(lambda message: message.kind != ASSISTANT, last)
    turns += [(SYSTEM, message.text) for message in before_answer if message.kind == SYSTEM]
    answer_parts = [message.text for message in _after_tools(last) if message.kind == ASSISTANT]
    answer = "\n".join(answer_parts) if answer_parts else None
    thinking = "\n".join(message.text for message in _after_tools(last) if message.kind == REASONING)
    if thinking and answer is not None and not answer.lstrip().startswith("<think>"):
        answer = f"<think>\n{thinking}\n</think>\n\n{answer}" if answer.strip() else f"<think>\n{thinking}"
    return Conversation(system_prompt or None, tuple(turns), last[0].text, _tool_results(last), answer)


def with_reply(messages: list[Message], reply: list[Message], where: str) -> list[Message]:
    """Append the assistant's reply, read from the file's answer column, to a conversation's messages."""
    if any(message.kind == USER for message in reply):  # an agent's output repeats the whole conversation
        return reply
    if not messages or messages[-1].kind != ASSISTANT:
        return messages + reply
    if reply[-1].text.strip() not in ("", messages[-1].text.strip()):
        raise InputError(f"{where}: its last turn and the answer's column differ, so the answer is unclear. Keep one.")
    return messages


def with_tool_results(messages: list[Message], results: list[Message]) -> list[Message]:
    """Insert tool-call results from a separate column into a conversation, before any final assistant message."""
    if messages and messages[-1].kind == ASSISTANT:
        return [*messages[:-1], *results, messages[-1]]
    return messages + results


def _exchanges(messages: Sequence[Message]) -> list[list[Message]]:
    """Group messages so that each group starts with a user turn. The first group holds whatever comes earlier."""
    exchanges: list[list[Message]] = [[]]
    for message in messages:
        if message.kind == USER:
            exchanges.append([])
        exchanges[-1].append(message)
    if len(exchanges) == 1:
        exchanges.append([])
    return exchanges


def _tool_results(exchange: Sequence[Message]) -> list[str] | None:
    results = [message for message in exchange if message.kind == TOOL_RESULT]
    if not results:
        return None
    return [passage for result in results for passage in result.passages]


def _after_tools(exchange: Sequence[Message]) -> Sequence[Message]:
    """Return the messages after the last tool call or result, since assistant text before that is not the answer."""
    for index in reversed(range(len(exchange))):
        if exchange[index].kind in (TOOL_CALL, TOOL_RESULT):
            return exchange[index + 1 :]
    return exchange


def _as_turns(exchange: Sequence[Message]) -> list[tuple[str, str]]:
    """Convert a past user message and its replies to plain (role, text) turns that any chat template accepts.
    Passages that tools returned are put into the user's turn, before the question.
    """
    turns = []
    if exchange and exchange[0].kind == USER:
        passages = [passage for passage in _tool_results(exchange) or () if passage.strip()]
        turns.append((USER, SEPARATOR.join([*passages, exchange[0].text])))
    turns += [
        (message.kind, message.text) for message in _after_tools(exchange) if message.kind not in (USER, REASONING)
    ]
    return turns
