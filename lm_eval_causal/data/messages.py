"""Converts chat messages and model replies from log formats such as OpenAI's and LangChain's to `Message` tuples."""

import json
from typing import Any, NamedTuple

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data import layouts
from lm_eval_causal.data.cells import text
from lm_eval_causal.data.formats.data_file import quoted
from lm_eval_causal.data.layouts import ASSISTANT, REASONING, TOOL_CALL, TOOL_RESULT, USER, is_message, message_kind
from lm_eval_causal.data.passages import find_text
from lm_eval_causal.data.printed import parse_printed, unprinted


class Message(NamedTuple):
    """One step of a conversation.

    Attributes:
        kind: One of `layouts.MESSAGE_KINDS`.
        text: What the system prompt, the user or the assistant says, or what the assistant thinks.
        passages: What a tool returned.
    """

    kind: str
    text: str = ""
    passages: tuple[str, ...] = ()


def holds_messages(value: Any) -> bool:
    """Whether a value is a list of chat messages."""
    value = _without_batch(value)
    return isinstance(value, list) and any(is_message(item) for item in value)


def read_messages(value: Any, where: str) -> list[Message]:
    """Parse a logged conversation into `Message`s. Reasoning logged in its own field goes before its answer."""
    value = _without_batch(value)
    if isinstance(value, list):
        # A list may mix dicts with API message objects that were saved as their repr, so parse those strings first.
        value = [unprinted(item, where) for item in value]
    if not isinstance(value, list) or not all(is_message(item) or message_kind(item) for item in value):
        raise InputError(f'{where}: expected a list of messages, such as [{{"role": "user", "content": "..."}}].')
    return [message for item in value for message in _read_message(item, where)]


def read_history(value: Any, where: str) -> list[Message]:
    """Parse the earlier turns of a conversation, given as messages or as (question, answer) pairs."""
    if not isinstance(value, list):
        written_out = text(value, where)
        return [Message(USER, written_out)] if written_out.strip() else []
    if holds_messages(value) or not all(isinstance(pair, list) and len(pair) == 2 for pair in value):
        return read_messages(value, where)
    messages = []
    for question, answer in value:
        messages.append(Message(USER, text(question, where)))
        messages.append(Message(ASSISTANT, text(answer, where)))
    return messages


def read_reply(cell: Any, where: str) -> list[Message]:
    """Parse a cell of the answer column into messages. The cell may hold plain text, messages or a whole API response.

    Text that parses as an object is the answer itself, unless it is clearly an API response: models write JSON too.
    """
    printed_message = layouts.PRINTED_MESSAGE.fullmatch(cell) if isinstance(cell, str) else None
    content = parse_printed(f"[{printed_message['literal']}]", where) if printed_message else None
    if content is not None:
        return [Message(ASSISTANT, text(content, where))]
    printed = parse_printed(cell, where)
    if printed is not None:
        messages = _find_reply(printed, where, accepts_text=False)
    else:
        messages = _find_reply(cell, where, accepts_text=True)
    return messages or [Message(ASSISTANT, text(cell, where))]


def read_tool_results(calls: Any, where: str) -> list[Message]:
    """Extract the tool results from a list of finished calls, each an object or an (action, result) pair."""
    if not isinstance(calls, list):
        return []
    results = []
    for call in calls:
        if isinstance(call, dict):
            results += [call[key] for key in layouts.TOOL_OUTPUT_KEYS if call.get(key) is not None]
        elif isinstance(call, list) and len(call) == 2:
            results.append(call[1])
    return [Message(TOOL_RESULT, passages=_result_passages(result, where)) for result in results]


def _find_reply(value: Any, where: str, accepts_text: bool) -> list[Message] | None:
    """Find the reply messages nested in an API response, under `layouts.REPLY_KEYS`. `accepts_text` allows a string."""
    if isinstance(value, str):
        return [Message(ASSISTANT, text(value, where))] if accepts_text else None
    if isinstance(value, dict) and is_message(value):
        value = [value]
    if isinstance(value, list):
        if any(isinstance(item, dict) and message_kind(item) == ASSISTANT for item in value):
            return read_messages(value, where)
        if accepts_text and holds_messages(value):
            return read_messages(value, where)
        is_wrapper = len(value) == 1 and isinstance(value[0], dict | list)
        are_alternatives = bool(value) and _is_marked_as_reply(value[0])
        return _find_reply(value[0], where, accepts_text) if is_wrapper or are_alternatives else None
    if not isinstance(value, dict):
        return None

    accepts_text = accepts_text or _is_marked_as_reply(value)
    for key in layouts.REPLY_KEYS:
        inner = value.get(key)
        while key in layouts.REPLY_ALTERNATIVES_KEYS and isinstance(inner, list) and inner:
            inner = inner[0]
        messages = _find_reply(inner, where, accepts_text)
        if messages:
            return messages
    return None


def _is_marked_as_reply(value: Any) -> bool:
    return isinstance(value, dict) and any(key in value for key in layouts.REPLY_MARKS)


def _without_batch(value: Any) -> Any:
    """Unwrap a batch that holds a single conversation, which is how LangChain logs a model's input."""
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], list) and not is_message(value[0]):
        return value[0]
    return value


def _read_message(item: Any, where: str) -> list[Message]:
    """Parse one logged message into `Message`s. It may hold tool calls or results as well as text."""
    fields = _fields(item)
    kind = message_kind(item) or message_kind(fields)
    if kind is None:
        role = str(fields.get("role", fields.get("from")))
        raise InputError(f"{where}: the role {quoted([role])} is unknown. Use system, user, assistant or tool.")
    content = _content(fields)
    if kind == REASONING:
        return _reasoning([fields], where)
    if kind == TOOL_CALL:
        return [Message(TOOL_CALL)]
    if kind == TOOL_RESULT:
        return [Message(TOOL_RESULT, passages=_result_passages(content, where))]

    parts = content if isinstance(content, list) else [content]
    part_kinds = [message_kind(part) for part in parts]
    results = [part for part, part_kind in zip(parts, part_kinds, strict=True) if part_kind == TOOL_RESULT]
    if kind == ASSISTANT and "retrieval_context" in fields:  # DeepEval keeps an answer's passages in its turn
        results.append({"content": fields["retrieval_context"]})
    messages = [Message(TOOL_RESULT, passages=_result_passages(_content(result), where)) for result in results]
    if kind == ASSISTANT:
        messages += read_tool_results(fields.get("tools_called"), where)
        thoughts = [part for part, part_kind in zip(parts, part_kinds, strict=True) if part_kind == REASONING]
        beside_content = [fields.get("additional_kwargs") or {}, fields]  # LangChain keeps reasoning in the first
        named = [holder[key] for holder in beside_content for key in layouts.REASONING_KEYS if holder.get(key)]
        messages += _reasoning(thoughts or named[:1], where)

    texts = [_part_text(part, where) for part, part_kind in zip(parts, part_kinds, strict=True) if part_kind is None]
    if TOOL_CALL in part_kinds or any(fields.get(key) for key in layouts.TOOL_CALL_KEYS):
        messages.append(Message(TOOL_CALL))
    elif texts or not results:
        messages.append(Message(kind, "\n".join(texts)))
    return messages


def _reasoning(values: list[Any], where: str) -> list[Message]:
    """Extract a model's reasoning from logged strings or objects, ignoring reasoning summaries and encrypted blocks."""
    messages = []
    for value in values:
        if isinstance(value, dict):
            inner = [value[key] for key in (*layouts.REASONING_KEYS, "text", "content") if value.get(key)]
            messages += _reasoning(inner[:1], where)
        elif isinstance(value, list):
            messages += _reasoning(value, where)
        elif text(value, where).strip():
            messages.append(Message(REASONING, text(value, where).strip()))
    return messages


def _fields(item: Any) -> dict[str, Any]:
    """Flatten a message's fields to one level, and drop the null ones."""
    if isinstance(item, list):
        return {"content": item[1]}
    fields = {key: value for key, value in item.items() if value is not None}
    for key in layouts.MESSAGE_ENVELOPE_KEYS:
        if isinstance(fields.get(key), dict):
            fields = {name: value for name, value in fields[key].items() if value is not None} | fields
    return fields


def _content(fields: dict[str, Any]) -> Any:
    """Return a message's first non-empty content field, such as `content`, or `refusal` if the model refused."""
    for key in layouts.MESSAGE_CONTENT_KEYS:
        if fields.get(key) not in (None, "", []):
            return fields[key]
    return None


def _part_text(part: Any, where: str) -> str:
    if not isinstance(part, dict):
        return text(part, where)
    for key in ("text", "refusal", "value"):
        if part.get(key) is not None:
            return _part_text(part[key], where)
    kind = str(part.get("type") or part.get("block_type") or "object")
    raise InputError(
        f"{where}: a message has a part that is not text ({quoted([kind])}), so what the model saw cannot be scored. "
        "Remove the row, or replace the part with text."
    )


def _result_passages(result: Any, where: str) -> tuple[str, ...]:
    """Convert a tool call's result to context passages: one per item if it is a list of texts, and otherwise one."""
    if result is None:
        return ()
    if isinstance(result, list) and result and all(_is_text_part(part) for part in result):
        return tuple(passage for part in result for passage in _result_passages(part["text"], where))
    items = unprinted(result, where)
    if isinstance(items, list) and all(_is_only_text(item, where) for item in items):
        return tuple(text(find_text(item, where), where) for item in items)
    if isinstance(result, list | dict):
        return (json.dumps(result, ensure_ascii=False, default=str),)
    return (text(result, where),)


def _is_text_part(part: Any) -> bool:
    """Whether a value is one text part of a message's content, such as `{"type": "text", "text": "..."}`."""
    if not isinstance(part, dict) or not isinstance(part.get("text"), str):
        return False
    return part.get("type", part.get("block_type")) in ("text", "input_text")


def _is_only_text(item: Any, where: str) -> bool:
    """Whether an item of a tool call's result is just a passage's text plus metadata, with no other content fields."""
    if not isinstance(item, dict):
        return isinstance(item, str)
    known_keys = (*layouts.PASSAGE_TEXT_KEYS, *layouts.PASSAGE_BOOKKEEPING_KEYS)
    has_other_facts = any(value and key not in known_keys for key, value in item.items())
    return not has_other_facts and find_text(item, where) is not None
