"""Reading the document and the prompts from a sample that the harness logged, for any model type."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import xxhash

from lm_eval_causal.store.config_values import normalized_json

Sample = Mapping[str, Any]

_as_json = json.JSONEncoder(sort_keys=True).encode


class LoggedSample(NamedTuple):
    """Hashes of a logged sample's document, target and prompts, for checking that two runs saw identical inputs."""

    doc_id: int
    fields: Mapping[str, int]  # a hash of each of the document's fields
    target: int
    requests: int  # a hash of all the requests' prompts and continuations
    style: Literal["text", "messages"]  # whether the prompts are plain text or chat messages


def logged_sample(sample: Sample) -> LoggedSample:
    """Hash a sample's document, target and requests."""
    doc = sample["doc"] if isinstance(sample["doc"], dict) else {"": sample["doc"]}
    arguments = requests_of(sample)
    texts = [f"{prompt_text(request[0])}\0{continuation_of(request) or ''}" for request in arguments]
    return LoggedSample(
        sample["doc_id"],
        {name: _digest(value) for name, value in doc.items()},
        _digest(sample.get("target")),
        _digest("\0".join(texts)),
        "messages" if arguments and _messages(arguments[0][0]) is not None else "text",
    )


def requests_of(sample: Sample) -> list[list[Any]]:
    """Return the argument list, such as [context, continuation], of each request in a logged sample."""
    logged = sample.get("arguments") or {}
    requests = logged.values() if isinstance(logged, dict) else logged
    return [list(request.values() if isinstance(request, dict) else request) for request in requests]


def continuation_of(request: list[Any]) -> str | None:
    """The text that a log-likelihood request scores. None for any other request."""
    return request[1] if len(request) > 1 and isinstance(request[1], str) else None


def prompt_text(prompt: Any) -> str:
    """The text of a prompt, which for an API model may be a list of chat messages or its JSON."""
    if isinstance(prompt, str) and not prompt.startswith("[{"):
        return prompt
    messages = _messages(prompt)
    return str(prompt) if messages is None else "\n".join(_content(message.get("content")) for message in messages)


def _messages(prompt: Any) -> list[Mapping[str, Any]] | None:
    if isinstance(prompt, list) and len(prompt) == 1 and isinstance(prompt[0], str):  # the harness's `JsonChatStr`
        prompt = prompt[0]
    if isinstance(prompt, str) and prompt.startswith("[{"):
        with suppress(ValueError):
            prompt = json.loads(prompt)
    is_chat = isinstance(prompt, list) and prompt and all(isinstance(one, Mapping) and "role" in one for one in prompt)
    return prompt if is_chat else None


def _content(content: Any) -> str:
    if isinstance(content, list):
        return "".join(str(part.get("text", "") if isinstance(part, Mapping) else part) for part in content)
    return str(content or "")


def _digest(value: Any) -> int:
    text = value if isinstance(value, str) else _as_json(value)
    if text is not value and ("null" in text or ".0" in text):  # few values need this, and it is slow
        text = _as_json(normalized_json(value))
    return xxhash.xxh3_64_intdigest(text.encode(errors="surrogatepass"))
