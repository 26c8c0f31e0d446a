"""Reading and writing our own files: strict JSON, written atomically."""

import errno
import glob
import json
import os
import tempfile
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import jiter
import psutil

from lm_eval_causal.core.errors import InputError

_REMEDIES = {
    errno.ENOSPC: "Free some space, and run the same command again.",
    errno.EDQUOT: "Free some space, and run the same command again.",
    errno.ENAMETOOLONG: "Choose a shorter name.",
    errno.EACCES: "Choose a place that you may use, or change its permissions.",
    errno.EROFS: "Choose a place that can be written.",
}


def explain(error: OSError, what: str) -> InputError:
    return InputError(f"{what}: {error.strerror or error}. {_REMEDIES.get(error.errno or 0, 'Choose another place.')}")


def require_writable(folder: Path) -> None:
    """Make the folder, and find out now, before any work, whether files can be written in it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise explain(error, f"Cannot write to the folder {folder}") from error


def dumps(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, indent=indent)


def write_atomically(path: Path, chunks: Iterable[str | bytes]) -> None:
    """A reader sees the old file or the whole new one. What a killed writer left behind is removed."""
    scratch = path.with_name(f".{path.name[:200]}.{os.getpid()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        for stale in path.parent.glob(f".{glob.escape(path.name[:200])}.*.tmp"):
            if (writer := stale.suffixes[-2][1:]).isdigit() and not psutil.pid_exists(int(writer)):
                stale.unlink(missing_ok=True)
        try:
            with scratch.open("wb") as file:
                file.writelines(chunk.encode() if isinstance(chunk, str) else chunk for chunk in chunks)
                file.flush()
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise explain(error, f"Cannot write {path}") from error


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, [dumps(value, indent=2), "\n"])


def write_jsonl(path: Path, rows: Iterable[Any]) -> None:
    write_atomically(path, (dumps(row) + "\n" for row in rows))


def read_json(path: Path) -> Any:
    return _parse(json.loads, b"".join(_lines(path)), str(path))


def read_jsonl(path: Path, advance: Callable[[int], Any] = int) -> Iterator[Any]:
    """`advance` is told the size of each line."""
    for number, line in enumerate(_lines(path), 1):
        advance(len(line))
        if line.strip():
            yield _parse(jiter.from_json, line.removeprefix(BOM_UTF8), f"{path}, line {number}")  # twice as fast


def _lines(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            yield from file
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _parse(loads: Callable[[bytes], Any], data: bytes, where: str) -> Any:
    try:
        return loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is incomplete or damaged: it is not valid JSON ({error}).") from error
