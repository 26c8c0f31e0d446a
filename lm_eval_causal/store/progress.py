"""The folder of a `score` run while it is under way: whose it is, and the work finished so far."""

import json
import logging
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.records import FORMAT_VERSION
from lm_eval_causal.store.database import CacheTable, explained
from lm_eval_causal.store.files import dumps, read_json, read_jsonl, require_writable
from lm_eval_causal.store.folders import PROGRESS_FILE, ROW_FILES, SUMMARY_FILE
from lm_eval_causal.store.migrations import require_known_format
from lm_eval_causal.store.search import is_whole

log = logging.getLogger(__name__)

_IDENTITY = "identity"
_OUR_OPENINGS = (b'{\n  "format_version"', b'{\n  "kind": "causal"')


class Progress(CacheTable):
    """`questions` holds each row's id and question, by which a damaged run is known to be this one."""

    def __init__(self, path: Path, connection: sqlite3.Connection, overwrite: bool, questions: Collection[Any]) -> None:
        super().__init__(path, connection, "work", dumps, json.loads)
        self._folder, self._overwrite, self._questions = path.parent, overwrite, questions

    def has_work(self) -> bool:
        return bool(self.connection.execute("SELECT 1 FROM work WHERE key != ?", (_IDENTITY,)).fetchone())

    def earlier(self, identity: Mapping[str, Any]) -> Mapping[str, Any]:
        """The identity of the run that the folder holds, finished or not."""
        return self.get(_IDENTITY) if self.has_work() else self._stored_identity(identity)

    def holds_finished(self, identity: Mapping[str, Any]) -> bool:
        """Whether the folder holds this very run, whole. Refuses one that holds another.

        `identity` may be partial, so that most conflicts are found before the model loads.
        """
        if self._overwrite:
            return False
        stored = self.earlier(identity)
        # Format 1 did not record the tokenizer.
        differs = [key for key, value in identity.items() if stored.get(key, value * (key == "tokenizer")) != value]
        if differs:
            raise InputError(
                f"{self._folder} holds another run, which differs in its {', '.join(differs)}. "
                "Choose another --output, or pass --overwrite to replace it."
            )
        return not self.has_work() and is_whole(self._folder / SUMMARY_FILE)

    def begin(self, identity: Mapping[str, Any]) -> None:
        """Keep earlier work only if it is this run's."""
        if not (self.get(_IDENTITY) or {"none": None}).items() <= identity.items():
            with self.connection:
                self.connection.execute("DELETE FROM work")
        self.update({_IDENTITY: identity})

    def _stored_identity(self, identity: Mapping[str, Any]) -> Mapping[str, Any]:
        summary, records = self._folder / SUMMARY_FILE, self._folder / ROW_FILES["causal"]
        with suppress(InputError):
            content = read_json(summary)
            return content.get(_IDENTITY, {}) if isinstance(content, dict) else {}
        # The summary is absent or cut short, so the folder is this run's unless something in it says otherwise.
        opening = summary.read_bytes()[:40] if summary.exists() else b""
        ours = any(start.startswith(opening) or opening.startswith(start) for start in _OUR_OPENINGS)
        with suppress(InputError):  # which is where the records are cut
            for row in read_jsonl(records):
                ours = ours and isinstance(row, dict) and (row.get("id"), row.get("question")) in self._questions
        return identity if ours else {}


@contextmanager
def progress_in(folder: Path, overwrite: bool, questions: Collection[Any] = ()) -> Iterator[Progress]:
    """The file keeps a second process out. It goes once the run is stored, or if that fails with nothing to keep."""
    path, keep = folder / PROGRESS_FILE, True
    require_writable(folder)
    try:
        with explained(path), closing(sqlite3.connect(path, timeout=0)) as connection:
            connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;")
            require_known_format(connection.execute("PRAGMA user_version").fetchone()[0] or FORMAT_VERSION, path)
            keep = connection.execute("SELECT 1 FROM sqlite_master").fetchone() is not None
            connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            progress = Progress(path, connection, overwrite, questions)
            try:
                yield progress
            except BaseException:
                keep = progress.has_work()
                raise
            keep = False
    finally:
        if not keep:
            path.unlink(missing_ok=True)
