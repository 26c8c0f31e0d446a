"""Reading and writing our own files: strict JSON, with a format version, written atomically."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from lm_eval_causal.core.errors import InputError


def dumps(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, indent=indent)


def write_atomically(path: Path, chunks: Iterable[str | bytes]) -> None:
    """A reader sees the old file or the whole new one, whenever the process dies."""
    scratch = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with scratch.open("wb") as file:
                file.writelines(chunk.encode() if isinstance(chunk, str) else chunk for chunk in chunks)
                file.flush()
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place, or make room.") from error


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, [dumps(value, indent=2), "\n"])


def write_jsonl(path: Path, rows: Iterable[Any]) -> None:
    write_atomically(path, (dumps(row) + "\n" for row in rows))


def _parse(data: bytes, where: str) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is not valid JSON ({error}). Restore the file, or repeat the run.") from error


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def read_json(path: Path) -> Any:
    return _parse(_read(path), str(path))


def read_jsonl(path: Path) -> Iterator[Any]:
    return (_parse(line, f"{path}, line {n}") for n, line in enumerate(_read(path).splitlines(), 1) if line.strip())
