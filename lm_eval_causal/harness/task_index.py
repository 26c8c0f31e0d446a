"""Caches the harness's index of its built-in tasks on disk, since parsing their YAML files takes seconds.

It is built again when any of those files, or one that they include, is added, removed or changed.
"""

import logging
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import pooch

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.harness import internals
from lm_eval_causal.store.database import load_plain_pickle
from lm_eval_causal.store.files import write_atomically

log = logging.getLogger(__name__)


def stock_folder() -> Path:
    """Where the harness keeps its own tasks."""
    import lm_eval.tasks

    return Path(lm_eval.tasks.__file__).parent


@cache
def stock_tasks() -> dict[str, Any]:
    """Return the harness's built-in tasks, groups and tags by name. The index is loaded once per process."""
    return stored_index(stock_folder())


def build_index(build: Callable[..., Any], paths: Iterable[Path], **options: Any) -> dict[str, Any]:
    """Index task folders like `TaskIndex.build`, using a cache for the built-in tasks. Other folders are re-read."""
    paths = list(paths)
    if options or paths[:1] != [stock_folder()]:
        return build(paths, **options)
    stock = stored_index(paths[0])
    others = build(paths[1:])
    for name in sorted(others.keys() & stock.keys()):
        log.warning(
            "Task '%s' from %s overrides existing task from %s", name, others[name].yaml_path, stock[name].yaml_path
        )
    return stock | others


def stored_index(folder: Path) -> dict[str, Any]:
    """Index a folder of tasks, or load its cached index. A cache that cannot be read or written is ignored."""
    path = pooch.os_cache("lm-eval-causal") / "task_index" / f"{fingerprint(folder)}.pickle"
    # The cache depends on the tasks' Python files as well as their YAML, so upgrading the harness invalidates it.
    files = _stamps(_source_files(folder))
    with suppress(OSError, InputError, TypeError, ValueError):
        stored_files, includes, entries = load_plain_pickle(path, path.read_bytes())
        if stored_files == files and includes == _stamps(includes):
            return internals.index_from_plain(entries)

    index, included = internals.index_tasks(folder)
    entries = [internals.plain_entry(entry) for entry in index.values()]
    with suppress(InputError):
        write_atomically(path, [pickle.dumps((files, _stamps(included), entries))])
    return index


def _source_files(folder: Path | str) -> Iterator[str]:
    """The YAML and Python files below a folder. `Path.rglob` would take several times as long."""
    for entry in os.scandir(folder):
        if entry.is_dir(follow_symlinks=False):
            yield from _source_files(entry.path)
        elif entry.name.endswith((".yaml", ".py")):
            yield entry.path


def _stamps(paths: Iterable[str]) -> dict[str, tuple[int, ...]]:
    """Return each file's size, mtime and ctime, or an empty tuple if the file is missing."""
    stamps: dict[str, tuple[int, ...]] = {}
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116, as building 15,000 paths takes longer than this
            stamps[path] = status.st_size, status.st_mtime_ns, status.st_ctime_ns
        except OSError:
            stamps[path] = ()
    return stamps
