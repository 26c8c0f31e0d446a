"""Bytes to text: a named encoding, else a byte-order mark, else strict UTF-8, and only then a guess."""

from __future__ import annotations

import codecs
import logging
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data.formats.data_file import listed

logger = logging.getLogger(__name__)

CHUNK = 1 << 20
_REMEDY = "Save it as UTF-8, or name its encoding with --encoding (cp1252 or gb18030, say)."
_MARKS = {  # UTF-32's little-endian mark starts with UTF-16's, so it comes first
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
    "\ufeff".encode("gb18030"): "gb18030",
}


def choose_encoding(path: Path, named: str | None) -> str:
    if named is not None:
        try:
            "a".encode(named)
        except (LookupError, ValueError):
            raise InputError(f"--encoding {named!r} is no known encoding. Try utf-8, cp1252 or gb18030.") from None
        return named
    with path.open("rb") as file:
        head = file.read(4096)
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    guess = _unmarked_utf16(head)
    if guess is None:
        sample = _first_stretch_not_utf8(path)
        if sample is None:
            return "utf-8"
        guess, head = _guess(path, sample), sample
    example = re.search(r".{0,15}[^\x00-\x7f].{0,20}|\Z", head.decode(guess, "ignore"))
    logger.warning(
        "%s is not UTF-8; guessed %s%s. If that is wrong, name the encoding with --encoding.",
        path.name,
        guess,
        f", which gives {listed([example[0]])}" if example and example[0] else "",
    )
    return guess


def read_text(path: Path, encoding: str, inspect: Callable[[str], None]) -> str:
    """The file with `\\n` for every line break. `inspect` sees each chunk, and can refuse the file early."""
    chunks = []
    try:
        for chunk in _chunks(path, encoding):
            inspect(chunk)
            chunks.append(chunk)
    except UnicodeError:
        raise _undecodable(path, encoding) from None
    text = "".join(chunks).lstrip("\ufeff").rstrip("\x00\x1a")  # padding, and DOS's end-of-file mark
    if (at := text.find("\x00")) >= 0:
        line = text.count("\n", 0, at) + 1
        raise InputError(
            f"{path.name}, line {line}: a NUL character. Remove it, or name the encoding with --encoding if the "
            f"file is not {encoding}."
        )
    return _unfenced(text.replace("\n\ufeff", "\n"))  # joining files leaves their marks inside


def _unfenced(text: str) -> str:
    """Without the Markdown fence that comes along with data copied from a chat. Lines keep their numbers."""
    opening = re.match(r"\s*```\w*(?=\n)", text)
    if opening and text.count("\n```", opening.end()) == 1 and text.rstrip().endswith("\n```"):
        return "\n" * opening[0].count("\n") + text[opening.end() :].rstrip().removesuffix("```")
    return text


def _chunks(path: Path, encoding: str, errors: str = "strict") -> Iterator[str]:
    with path.open(encoding=encoding, errors=errors) as file:
        while chunk := file.read(CHUNK):
            yield chunk


def _undecodable(path: Path, encoding: str) -> InputError:
    where, line = path.name, 1
    try:
        for chunk in _chunks(path, encoding, "replace"):
            before, bad, _ = chunk.partition("\ufffd")
            line += before.count("\n")
            if bad:
                where = f"{path.name}, line {line}"
                break
    except UnicodeError:  # utf-16 without its mark fails even so
        pass
    return InputError(f"{where}: not valid {encoding}. {_REMEDY}")


def _unmarked_utf16(head: bytes) -> str | None:
    """ASCII in UTF-16 is also valid UTF-8, with a NUL beside every letter."""
    head = head.rstrip(b"\x00")
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) < max(2, len(head) // 100) or min(even, odd) * 2 > max(even, odd):
        return None
    return "utf-16-le" if odd > even else "utf-16-be"


def _first_stretch_not_utf8(path: Path) -> bytes | None:
    """Whole lines around the first fault: a long ASCII start would tell a guesser nothing."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    with path.open("rb") as file:
        while True:
            chunk = file.read(CHUNK)
            try:
                decoder.decode(chunk, final=not chunk)
            except UnicodeDecodeError as error:
                if not chunk:
                    raise _undecodable(path, "utf-8") from None
                sample = error.object + file.readline(CHUNK)
                return sample[sample.rfind(b"\n", 0, max(0, error.start - 4096)) + 1 :]
            if not chunk:
                return None


def _guess(path: Path, sample: bytes) -> str:
    as_utf8 = sample.decode("utf-8", "replace")
    bad = as_utf8.count("\ufffd")
    if len(re.findall("[^\x00-\x7f]", as_utf8)) > 2 * bad:  # damaged UTF-8: any guess would garble the sound part
        raise _undecodable(path, "utf-8")
    if _looks_western(sample):
        return "cp1252"

    from charset_normalizer import from_bytes

    best = from_bytes(sample).best()
    sure_of_neighbour = best is not None and best.language in ("Korean", "Japanese") and best.coherence > 0.1
    if _looks_chinese(sample) and not sure_of_neighbour:
        return "gb18030"
    if best is None:
        raise InputError(f"{path.name} is not UTF-8, and its encoding cannot be guessed. {_REMEDY}")
    return best.encoding


def _looks_western(sample: bytes) -> bool:
    """Accents and typographic marks come in ones and twos among ASCII letters; other scripts come in runs.

    General guessers often take a small cp1252 file for Baltic or Central European.
    """
    try:
        sample.decode("cp1252")
    except UnicodeDecodeError:
        return False
    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", sample)]
    if 1 not in runs and not re.search(rb"[a-z][\x80-\xff]{2}[a-z]", sample):
        return False
    return sum(run for run in runs if run > 3) * 5 < sum(runs)


def _looks_chinese(sample: bytes) -> bool:
    """Most bytes decode as GB18030, but only Chinese lands mostly on its punctuation and common characters."""
    try:
        wide = re.findall("[^\x00-\x7f]", sample.decode("gb18030"))[:2000]
    except UnicodeDecodeError:
        return False
    codes = [char.encode("gb18030") for char in wide]
    common = sum(code[1] >= 0xA1 and (0xA1 <= code[0] <= 0xA3 or 0xB0 <= code[0] <= 0xD7) for code in codes)
    return common >= 0.7 * len(codes)
