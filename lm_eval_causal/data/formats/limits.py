"""Size limits that keep an input file, or one of its rows, from exhausting memory. docs/files.md lists them."""

import re
from pathlib import Path

from lm_eval_causal.core.errors import MAX_FIELD_CHARS, MAX_JSON_DEPTH, InputError

MAX_ROW_CHARS = 2 * MAX_FIELD_CHARS  # a row's texts are tokenized together, which takes hundreds of bytes a token
MAX_UNPACKED_BYTES = 256_000_000
MAX_COMPRESSION_RATIO = 100  # prose and sheet markup shrink 3 to 30 times, and one repeated byte 1,000 times
ALWAYS_UNPACKED_BYTES = 32_000_000  # up to this size, the ratio does not matter

_SURROGATE = re.compile("[\ud800-\udfff]")


def unpacked_limit(path: Path) -> int:
    """Return the most bytes that this compressed file, workbook or Parquet file may unpack to."""
    by_ratio = max(ALWAYS_UNPACKED_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size)
    return min(by_ratio, MAX_UNPACKED_BYTES)


def check_unpacked_size(path: Path, size: int) -> None:
    """Raise `InputError` if a file's uncompressed `size`, in bytes, is over the limit that guards against zip bombs."""
    limit = unpacked_limit(path)
    if size > limit:
        raise InputError(
            f"{path.name} unpacks to more than {limit / 1e6:,.0f} MB, the limit for a file of its size. "
            "If the data is sound, split it, or save it as plain JSON Lines or CSV."
        )


def too_long(where: str) -> InputError:
    """Build the error for a text that is over the length limit."""
    return InputError(f"{where}: a field is over the limit of {MAX_FIELD_CHARS:,} characters. Shorten it.")


def too_deep(where: str) -> InputError:
    """Build the error for lists or objects that are nested too deeply."""
    return InputError(f"{where}: lists or objects are nested deeper than the limit of {MAX_JSON_DEPTH}. Flatten them.")


def check_text(value: object, where: str) -> None:
    """Refuse a row, or a part of one, that is too long, is nested too deeply, or holds text that cannot be encoded.

    Args:
        value: A text, or lists and objects that hold texts.
        where: The value's location in the file, for the message.
    """
    length = _checked_length(value, where, MAX_JSON_DEPTH)
    if length > MAX_ROW_CHARS:
        raise InputError(
            f"{where}: its texts have {length:,} characters in all, over the limit of {MAX_ROW_CHARS:,} for a row. "
            "Shorten them, or leave some out."
        )


def _checked_length(value: object, where: str, levels_left: int) -> int:
    """Check that each string nested in `value` is valid Unicode and not too long, and return their total length."""
    if isinstance(value, str):
        _check_string(value, where)
        return len(value)
    if not isinstance(value, dict | list | tuple):
        return 0
    if levels_left == 0:
        raise too_deep(where)
    if isinstance(value, dict):
        for key in value:
            _check_string(str(key), where)
        return sum(_checked_length(item, where, levels_left - 1) for item in value.values())
    # Count each list item as one extra character, so that millions of empty strings also exceed the length limit.
    return len(value) + sum(_checked_length(item, where, levels_left - 1) for item in value)


def _check_string(text: str, where: str) -> None:
    if len(text) > MAX_FIELD_CHARS:
        raise too_long(where)
    surrogate = None if text.isascii() else _SURROGATE.search(text)
    if surrogate:
        raise InputError(
            f"{where}: the text holds half of a character (the lone surrogate \\u{ord(surrogate[0]):04x}), "
            "as when an emoji is cut in two. Remove it."
        )
