"""Bytes to text."""

import logging
import re

from bs4 import UnicodeDammit

from lm_eval_causal.core.errors import InputError

log = logging.getLogger(__name__)

_REMEDY = "Save it as UTF-8, or name its encoding with --encoding (cp1252, gb18030 or utf-16-le, say)."


def decode(name: str, data: bytes, encoding: str | None) -> str:
    """The text of the file `name`, with `\\n` for every line break. Without `encoding`, a guess is announced."""
    if encoding is None:
        found = UnicodeDammit(data, user_encodings=["utf-8"])
        text, encoding = found.unicode_markup or "", found.original_encoding or "text"
        if not encoding.startswith("utf") and (sample := re.search(r".{0,15}[^\x00-\x7f].{0,20}", text)):
            log.warning(
                "%s is not UTF-8; guessed %s, which gives %r. If that is wrong: %s", name, encoding, sample[0], _REMEDY
            )
    else:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError as error:
            line = data[: error.start].decode(encoding, "ignore").count("\n") + 1
            raise InputError(f"{name}, line {line}: not valid {encoding}. {_REMEDY}") from None
        except (LookupError, ValueError):
            raise InputError(f"--encoding {encoding!r} is no known encoding. Try utf-8, cp1252 or gb18030.") from None
    text = re.sub(r"\r\n?", "\n", text).rstrip("\x00\x1a")  # padding, and DOS's end-of-file mark
    if (at := text.find("\x00")) >= 0:
        line = text.count("\n", 0, at) + 1
        raise InputError(
            f"{name}, line {line}: a NUL character. Remove it, if the file is {encoding}. Or else: {_REMEDY}"
        )
    return re.sub("(?m)^\ufeff+", "", text)  # joining files leaves their byte-order marks inside
