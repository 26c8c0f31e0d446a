"""Reading and writing our own files: strict JSON, written atomically."""

import errno
import glob
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from lm_eval_causal.core.errors import InputError

_ABANDONED_SECONDS = 600  # a temporary file counts as abandoned this long after its last write
_REMEDIES = {
    errno.ENOSPC: "Free some space, and run the same command again.",
    errno.EDQUOT: "Free some space, and run the same command again.",
    errno.ENAMETOOLONG: "Choose a shorter name.",
    errno.EACCES: "Choose a place that you may use, or change its permissions.",
    errno.EROFS: "Choose a place that can be written.",
}


def explain(error: OSError, what: str) -> InputError:
    """Turn an `OSError` into an `InputError` that starts with `what`, and names the cause and the remedy."""
    return InputError(f"{what}: {error.strerror or error}. {_REMEDIES.get(error.errno or 0, 'Choose another place.')}")


def require_writable(folder: Path) -> None:
    """Create `folder`, and raise `InputError` if it is not writable, so that a run fails before doing any work."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise explain(error, f"Cannot write to the folder {folder}") from error


def dumps(value: Any, indent: int | None = None) -> str:
    """Serialise to strict JSON, without NaN and without escaping non-ASCII characters."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False, indent=indent)


def write_atomically(path: Path, chunks: Iterable[str | bytes]) -> None:
    """Write a file via a temporary one, so that readers never see half of it. Removes stale temporary files."""
    scratch = path.with_name(f".{path.name[:200]}.{os.getpid()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_scratch_files(path)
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


def _remove_abandoned_scratch_files(path: Path) -> None:
    for scratch in path.parent.glob(f".{glob.escape(path.name[:200])}.*.tmp"):
        with suppress(FileNotFoundError):  # its writer may just have finished
            if time.time() - scratch.stat().st_mtime > _ABANDONED_SECONDS:
                scratch.unlink()


def write_json(path: Path, value: Any) -> None:
    """Write indented JSON, atomically."""
    write_atomically(path, [dumps(value, indent=2), "\n"])


def write_jsonl(path: Path, rows: Iterable[Any]) -> None:
    """Write JSON Lines, atomically."""
    write_atomically(path, (dumps(row) + "\n" for row in rows))


def read_json(path: Path) -> Any:
    """Read a JSON file. Raises `InputError` if it cannot be read or is damaged."""
    return _parse(b"".join(_lines(path)), str(path))


def read_jsonl(path: Path, advance: Callable[[int], Any] = int) -> Iterator[Any]:
    """Yield the value on each line of a JSON Lines file. `advance` gets each line's size, for a progress bar."""
    for number, line in enumerate(_lines(path), 1):
        advance(len(line))
        if line.strip():
            yield _parse(line, f"{path}, line {number}")


def _lines(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            yield from file
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _parse(data: bytes, where: str) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is incomplete or damaged: it is not valid JSON ({error}).") from error
