"""The state of an unfinished `score` run: which run owns the folder, and the work finished so far."""

import json
import logging
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from lm_eval_causal.core.description import Signature
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.records import FORMAT_VERSION
from lm_eval_causal.store.database import SAMPLE_KEY, CacheTable, explained
from lm_eval_causal.store.files import dumps, read_json, read_jsonl, require_writable
from lm_eval_causal.store.folders import PROGRESS_FILE, ROW_FILES, SUMMARY_FILE
from lm_eval_causal.store.model_samples import read_samples
from lm_eval_causal.store.reading import is_whole
from lm_eval_causal.store.validation import require_known_format

log = logging.getLogger(__name__)

# What tells one run from another: its "rows", "options", "model", "model settings" and "tokenizer".
Identity = Mapping[str, str]

_SIGNATURE_PARTS = ("options", "model settings")  # the entries of a run's identity that are `Signature` strings
_LATER_PARTS = ("tokenizer", "model settings")  # the entries of a run's identity that older runs lack
_IDENTITY_KEY = "identity"
_SUMMARY_OPENINGS = (b'{\n  "format_version"', b'{\n  "kind": "causal"')  # how our summaries begin


class Progress(CacheTable):
    """The cache of one `score` command's results, which also stops a different run from reusing its output folder.

    Args:
        path: The SQLite file in the run's folder.
        connection: An open connection to it.
        overwrite: Whether to replace another run that the folder holds.
        questions: Each row's id and question, by which a run with a damaged summary is recognised.
    """

    def __init__(self, path: Path, connection: sqlite3.Connection, overwrite: bool, questions: Collection[Any]) -> None:
        super().__init__(path, connection, "work", dumps, json.loads)
        self._folder = path.parent
        self._overwrite = overwrite
        self._questions = questions

    def has_work(self) -> bool:
        """Whether the cache holds any model result, besides its bookkeeping entries."""
        query = "SELECT 1 FROM work WHERE key NOT IN (?, ?)"
        return self.connection.execute(query, (_IDENTITY_KEY, SAMPLE_KEY)).fetchone() is not None

    def samples(self) -> dict[str, Any]:
        """Return the scored requests saved in this folder to recognise a server's model, by the model's cache name."""
        if self._overwrite:
            return {}
        if self._has_reusable_work():
            return {self._unfinished_identity().get("model", ""): self.get(SAMPLE_KEY)}
        return read_samples(self._folder)

    def holds_finished(self, identity: Identity) -> bool:
        """Whether the folder holds the finished run that `identity` describes. Raises `InputError` for a different run.

        `identity` may be partial, so that some conflicts are found before the model loads.
        """
        if self._overwrite:
            return False
        unfinished = self._has_reusable_work()
        stored = self._unfinished_identity() if unfinished else self._finished_identity(identity)
        differences = _differences(stored, identity, unfinished)
        if differences:
            raise InputError(
                f"{self._folder} holds another run, which differs in its {', '.join(differences)}. "
                "Choose another --output, or pass --overwrite to replace it."
            )
        return not self.has_work() and is_whole(self._folder / SUMMARY_FILE)

    def begin(self, identity: Identity) -> None:
        """Mark the output folder as belonging to the run `identity`. Call `holds_finished` first, to detect conflicts.

        Overwriting starts empty, unless the folder holds unfinished work of this very run on a local model.
        """
        is_own = self._unfinished_identity() == identity and not _is_served(identity)
        if (self._overwrite and not is_own) or not self._has_reusable_work():
            if self.has_work() and not self._overwrite:
                log.info("The work in %s cannot be shown to be this server's, so it is done again.", self._folder)
            with self.connection:
                self.connection.execute("DELETE FROM work")
        self.update({_IDENTITY_KEY: identity})

    def _has_reusable_work(self) -> bool:
        """Whether cached results can be reused. A server's model also needs saved requests, to verify its identity."""
        if _is_served(self._unfinished_identity()) and self.get(SAMPLE_KEY) is None:
            return False
        return self.has_work()

    def _unfinished_identity(self) -> Identity:
        return self.get(_IDENTITY_KEY) or {}

    def _finished_identity(self, identity: Identity) -> Identity:
        """Read the data, options and model of the folder's finished run. If its summary is damaged but the files appear
        to belong to the current run, return `identity`.
        """
        try:
            summary = read_json(self._folder / SUMMARY_FILE)
        except InputError:
            return identity if self._summary_may_be_ours() and self._records_may_be_ours() else {}
        return summary.get(_IDENTITY_KEY, {}) if isinstance(summary, dict) else {}

    def _summary_may_be_ours(self) -> bool:
        """Whether the folder's summary.json is absent, or starts like a summary that this package writes."""
        path = self._folder / SUMMARY_FILE
        found = path.read_bytes()[:40] if path.exists() else b""
        return any(ours.startswith(found) or found.startswith(ours) for ours in _SUMMARY_OPENINGS)

    def _records_may_be_ours(self) -> bool:
        """Whether every readable line of the folder's records file matches an input row of the current run."""
        with suppress(InputError):  # raised where the file is absent or cut short
            for row in read_jsonl(self._folder / ROW_FILES["causal"]):
                if not isinstance(row, dict) or (row.get("id"), row.get("question")) not in self._questions:
                    return False
        return True


def _is_served(identity: Identity) -> bool:
    return identity.get("model", "").startswith("served-")


def _differences(stored: Identity, wanted: Identity, unfinished: bool) -> list[str]:
    """Describe what differs (rows, options, model or tokenizer) between the requested run and the stored run."""
    differences = []
    for key, value in wanted.items():
        if key in _LATER_PARTS and key not in stored:
            continue
        if key == "model settings" and unfinished:  # the model settings are already part of each cache key
            continue
        if key in _SIGNATURE_PARTS and key in stored:
            changes = _changed_options(stored[key], value, unfinished)
            if changes:
                differences.append(f"{key} ({'; '.join(changes)})")
        elif stored.get(key) != value:
            differences.append(key)
    return differences


def _changed_options(stored: str, wanted: str, unfinished: bool) -> list[str]:
    """Describe each option that differs between two runs, such as "baseline none against template"."""
    old = Signature(stored).parts
    new = Signature(wanted).parts
    names = list(old | new)
    if unfinished:  # saved work is only log-probabilities, which a new version of the metrics does not change
        names = [name for name in names if name != "version"]
    return [
        f"{name} {old.get(name, 'unset')} against {new.get(name, 'unset')}"
        for name in names
        if old.get(name) != new.get(name)
    ]


@contextmanager
def progress_in(folder: Path, overwrite: bool, questions: Collection[Any] = ()) -> Iterator[Progress]:
    """Open the cache of a run's partial results in `folder`, locking out other processes while it is open.

    The file is removed once the run is stored, and also after a failure that leaves no work in it.
    """
    path = folder / PROGRESS_FILE
    require_writable(folder)
    keep_file = True  # until we know that no other process or later release owns it
    try:
        with explained(path), closing(sqlite3.connect(path, timeout=0)) as connection:
            connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;")
            stored_version = connection.execute("PRAGMA user_version").fetchone()[0]  # 0 in a new file
            require_known_format(stored_version or FORMAT_VERSION, path)
            keep_file = connection.execute("SELECT 1 FROM sqlite_master").fetchone() is not None
            connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            progress = Progress(path, connection, overwrite, questions)
            try:
                yield progress
            except BaseException:
                keep_file = progress.has_work()
                raise
            keep_file = False
    finally:
        if not keep_file:
            path.unlink(missing_ok=True)
