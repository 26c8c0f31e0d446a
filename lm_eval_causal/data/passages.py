"""Extracts a retrieved passage's text, from a string or from a retriever's object."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from lm_eval_causal.core.errors import MAX_JSON_DEPTH, InputError
from lm_eval_causal.data.formats.data_file import quoted
from lm_eval_causal.data.formats.limits import too_deep
from lm_eval_causal.data.layouts import PASSAGE_TEXT_KEYS, PRINTED_DOCUMENT, PRINTED_NODE, PRINTED_SOURCE


def find_text(passage: Any, where: str, levels_left: int = MAX_JSON_DEPTH) -> str | None:
    """Return a retrieved passage's text, or None if the passage has no text under any known key or attribute.

    Args:
        passage: A text, a mapping, an object such as a LangChain Document, or a pair of one of those and its score.
        where: Its location, for error messages.
        levels_left: How many more levels of nesting are allowed.
    """
    if levels_left == 0:
        raise too_deep(where)
    if isinstance(passage, str):
        return _without_wrapper(passage, where)
    if isinstance(passage, list | tuple):
        is_scored = len(passage) == 2 and isinstance(passage[1], Real)
        parts = passage[:1] if is_scored else passage
        texts = [find_text(part, where, levels_left - 1) for part in parts]
        if not texts or None in texts:
            return None
        return "\n".join(map(str, texts))
    for key in PASSAGE_TEXT_KEYS:
        inner = passage.get(key) if isinstance(passage, Mapping) else getattr(passage, key, None)
        text = None if inner is None else find_text(inner, where, levels_left - 1)
        if text is not None:
            return text
    return None


def passage_text(passage: Any, where: str) -> str:
    """Extract a passage's text with `find_text`, and raise `InputError` if it has none."""
    text = find_text(passage, where)
    if text is not None:
        return text
    if isinstance(passage, Mapping):
        raise InputError(
            f"{where}: a passage has the keys {quoted(map(str, passage))}, and none is known to hold its text. "
            "Call that key 'text', or in a file name it as --context-column COLUMN.KEY."
        )
    raise InputError(f"{where}: a passage must be a string or an object with a text, not {type(passage).__name__}.")


def _without_wrapper(passage: str, where: str) -> str:
    """Extract the text from a passage object that was saved by `str()`. Any other text is returned unchanged."""
    node = PRINTED_NODE.fullmatch(passage)
    if node and node["text"].endswith("..."):
        raise InputError(
            f"{where}: a passage is a printed LlamaIndex node, which shows only the start of its text. "
            "Log each node's get_content() instead."
        )
    if node:
        return node["text"].replace("\n", " ")  # printing wrapped its lines
    wrapper = PRINTED_DOCUMENT.fullmatch(passage) or PRINTED_SOURCE.fullmatch(passage)
    return wrapper["text"] if wrapper else passage
