"""Decodes a file's bytes to text."""

import json
import re

from lm_eval_causal.core.errors import InputError

_REMEDY = "save it as UTF-8, or name its encoding with --encoding (cp1252, gb18030 or utf-16-le, say)."
_LINE_BREAK = re.compile(r"\r\n?")


def decode(name: str, data: bytes, encoding: str | None) -> str:
    """Decode a file's bytes, with `\\n` for every line break.

    Args:
        name: The file's name, for messages.
        data: Its content.
        encoding: The encoding that the user named. Without one it is UTF-8, or what a byte-order mark says.
    """
    encoding = encoding or json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding, "ignore")
        line = _LINE_BREAK.sub("\n", before).count("\n") + 1
        raise InputError(
            f"{name}, line {line}: not valid {encoding}. Fix the line if it is damaged or cut off. Otherwise {_REMEDY}"
        ) from None
    except (LookupError, ValueError):
        raise InputError(f"--encoding {encoding!r} is not a known encoding. Try utf-8, cp1252 or gb18030.") from None

    text = _LINE_BREAK.sub("\n", text)
    text = text.rstrip("\x00\x1a")  # padding, and DOS's end-of-file mark
    if "\x00" in text:
        line = text.count("\n", 0, text.index("\x00")) + 1
        raise InputError(
            f"{name}, line {line}: a NUL character. Remove it if the file is {encoding}. Otherwise {_REMEDY}"
        )
    return re.sub("(?m)^\ufeff+", "", text)  # joining files leaves their byte-order marks inside
