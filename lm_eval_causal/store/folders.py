"""Finds evaluation runs on disk, whether the harness or one of our commands saved them, and saves our own runs."""

import gc
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, Generic, TypedDict, TypeVar

from lm_eval_causal.core.description import RunDescription
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.progress import passing_bar
from lm_eval_causal.core.records import FORMAT_VERSION
from lm_eval_causal.store.files import read_json, read_jsonl, write_json, write_jsonl
from lm_eval_causal.store.groups import GroupDefinition, read_groups
from lm_eval_causal.store.validation import LaterFormat, require_known_format, require_type

log = logging.getLogger(__name__)

T = TypeVar("T")
Paths = str | Path | Iterable[str | Path]

SUMMARY_FILE = "summary.json"
PROGRESS_FILE = "progress.sqlite"
# By kind of run: the key in a harness task's metadata that describes the run, and the file of per-item results.
HARNESS_KEYS = {"causal": "causal_run", "probe": "probe_run"}
PROBE_MEMBER = "probe_member"  # marks a task whose probe results are stored with another task of its group
ROW_FILES = {"causal": "records.jsonl", "probe": "items.jsonl"}
_MOST_WARNINGS = 5
_REMEDY = "Restore its files, or run it again."


class _TaskConfig(TypedDict, total=False):
    """The part of a harness task's saved config (its metadata) that tells causal, probe and standard runs apart."""

    metadata: dict[str, Any] | None


@dataclass(frozen=True)
class Stored:
    """One run as found on disk: its description and file paths, before it is loaded into a `Run`."""

    kind: str  # "causal", "probe", or "plain" for a task of the harness's own
    path: Path  # our summary, or the harness's results file
    about: dict[str, Any]  # a `RunDescription` as a dict; from our summary.json it also holds the results
    rows: Path  # the file of its records, items or samples, which may not exist
    harness: Mapping[str, Any] | None = None  # the harness's whole results file
    advance: Callable[[int], Any] = int  # progress callback, called with the size in bytes of each row read
    read_groups: Callable[[], list[GroupDefinition]] = list  # returns the results file's task groups, parsed only once

    def read_rows(self) -> Iterator[Any]:
        """Yield each line of the run's per-item file (scored answers, probe predictions or samples) as parsed JSON."""
        return read_jsonl(self.rows, self.advance)

    def of_task(self, task: str) -> "Stored":
        """Return the stored run of another task in the same harness results file."""
        return replace(self, about={**self.about, "task": task}, rows=_samples_file(self.path, task))

    def table(self) -> dict[str, float | None]:
        """Return the task's metrics from the results file. Names end in ",FILTER" for filters after the first, or in
        ",FILTER_stderr" for their standard errors.
        """
        assert self.harness
        task = self.about["task"]
        table = {}
        for name, value in self.harness["results"][task].items():
            metric, comma, filter_name = name.partition(",")
            if comma and filter_name == self.filters[0]:
                table[metric] = value
            elif comma:
                table[
                    f"{metric.removesuffix('_stderr')},{filter_name}"
                    + ("_stderr" if metric.endswith("_stderr") else "")
                ] = value
        table["documents"] = self.harness["n-samples"][task]["effective"]
        return {key: value if isinstance(value, int | float) else None for key, value in table.items()}

    @cached_property
    def filters(self) -> list[str]:
        """The names of the task's filters, in order. The harness logs each document once per filter."""
        assert self.harness
        names = [key.partition(",")[2] for key in self.harness["results"][self.about["task"]] if "," in key]
        return list(dict.fromkeys([self.about.get("filter", "none"), *names]))

    def samples(self) -> list[dict[str, Any]] | None:
        """Return the logged samples of the task's first filter, in document order. None if no samples were logged.

        Each also gets its metrics and its `filtered_resps` under every other filter, by names that end in ",FILTER".
        """
        assert self.harness
        if not self.rows.exists():
            return None
        rows = list(self.read_rows())
        documents = self.harness["n-samples"][self.about["task"]]["effective"]
        self.require_rows(len(rows), len(self.filters) * documents)
        by_doc_id: dict[int, dict[str, dict[str, Any]]] = defaultdict(dict)
        for row in rows:
            own = by_doc_id[row["doc_id"]]  # lm-eval 0.4.3 to 0.4.5 name no filter, but log them in their order
            own[row.get("filter") or self.filters[len(own)]] = row
        self.require_rows(sum(own.keys() == {*self.filters} for own in by_doc_id.values()), documents)
        further = [name.partition(",") for name in self.table() if "," in name and not name.endswith("_stderr")]
        further += [("filtered_resps", ",", name) for name in self.filters[1:]]
        return [
            own[self.filters[0]] | {f"{key},{name}": own[name].get(key) for key, _, name in further}
            for _, own in sorted(by_doc_id.items())
        ]

    def shots(self) -> int | None:
        """Return the number of few-shot examples, if the harness recorded it."""
        return (self.harness or {}).get("n-shot", {}).get(self.about.get("members", [self.about["task"]])[0])

    def require_rows(self, found: int, expected: Any) -> None:
        """Raise `InputError` unless the run's records or samples file has the expected number of rows."""
        if found != expected:
            raise InputError(
                f"The run in {self.path} is incomplete: {self.rows.name} has {found:,} of {expected:,} rows."
            )


@dataclass
class Found(Generic[T]):
    """The runs that a search of folders found, and a message for each incomplete or damaged run."""

    runs: list[T] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # a message for each incomplete or damaged run

    def announced(self) -> list[T]:
        """Return the runs found, and log a warning about each broken one. Raises if all of them are broken."""
        if self.problems and not self.runs:
            raise InputError("\n".join(self.problems))
        for problem in self.problems[:_MOST_WARNINGS]:
            log.warning("%s", problem)
        if len(self.problems) > _MOST_WARNINGS:
            log.warning("%d more runs are not whole.", len(self.problems) - _MOST_WARNINGS)
        return self.runs


def save(folder: Path, about: RunDescription, results: Mapping[str, Any], rows: Iterable[Any]) -> None:
    """Write a run's per-item file and then summary.json. That file marks a finished run, so is deleted beforehand."""
    (folder / SUMMARY_FILE).unlink(missing_ok=True)
    write_jsonl(folder / ROW_FILES[about.kind], rows)
    write_json(folder / SUMMARY_FILE, {**asdict(about), **results})


def find(paths: Paths, read: Callable[[Stored], Iterable[T]]) -> Found[T]:
    """Apply `read` to each stored run at or under `paths`. Incomplete or damaged runs are skipped and reported."""
    found: Found[T] = Found()
    runs: list[Stored] = []
    for path in _summaries([paths] if isinstance(paths, str | Path) else paths):
        try:
            runs += _runs_in(path)
        except InputError as error:
            found.problems.append(str(error))
    total_bytes = sum(stored.rows.stat().st_size for stored in runs if stored.rows.exists())
    with passing_bar("Reading", total_bytes // 10**6 + 1, "MB") as bar, _without_garbage_collection():
        for stored in runs:
            try:
                require_known_format(stored.about["format_version"], stored.path)
                found.runs += read(replace(stored, advance=lambda size: bar.update(size / 10**6)))
                found.problems += _gaps(stored)
            except LaterFormat as error:
                found.problems.append(f"{error} It is left out.")
            except InputError as error:
                found.problems.append(f"{error} It is left out. {_REMEDY}")
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                found.problems.append(f"The run in {stored.path} is damaged ({error!r}), and is left out. {_REMEDY}")
    return found


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Pause garbage collection, which only wastes time while loading runs creates millions of acyclic objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _gaps(stored: Stored) -> Iterator[str]:
    """Yield a warning if a run has its metrics but no samples file, or stopped before its last analyses."""
    if stored.harness and stored.about["task"] in stored.harness.get("task_hashes", ()) and not stored.rows.exists():
        yield f"The run in {stored.path} is incomplete: {stored.rows.name} is missing, so only its means are used."
    if stored.about.get("unfinished"):
        yield f"{stored.path} is incomplete: it stopped before its last parts. Redo it with --overwrite."


def _runs_in(path: Path) -> list[Stored]:
    if not path.exists():
        raise InputError(f"The run in {path.parent} is incomplete: it has no {path.name}. Run its command again.")
    try:
        content = read_json(path)
    except InputError as error:
        raise InputError(f"{error} It is left out. {_REMEDY}") from error
    content = content if isinstance(content, dict) else {}
    if content.keys() >= {"format_version", "signature"} and (kind := str(content.get("kind", "causal"))) in ROW_FILES:
        return [Stored(kind, path, content, path.with_name(ROW_FILES[kind]))]
    return runs_in_results(content, path)


def runs_in_results(content: Mapping[str, Any], path: Path) -> list[Stored]:
    """List the runs in the harness's results, which are stored at `path`."""
    if not isinstance(content.get("configs"), dict):
        raise InputError(f"{path} is not a run of lm-eval-causal, and is left out.")
    try:
        require_type(content.get("results"), dict[str, dict[str, Any]], "results")
        require_type(content["configs"], dict[str, _TaskConfig], "configs")
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}), and is left out. {_REMEDY}") from error
    runs = []
    groups = cache(partial(read_groups, content))
    for task, config in content["configs"].items():
        metadata = config.get("metadata") or {}
        if PROBE_MEMBER in metadata:
            continue
        ours = [(kind, metadata[key]) for kind, key in HARNESS_KEYS.items() if key in metadata]
        for kind, about in ours or [("plain", _about_plain_task(content, task))]:
            runs.append(Stored(kind, path, about, _samples_file(path, task), content, read_groups=groups))
    return runs


def _samples_file(results: Path, task: str) -> Path:
    time_stamp = results.stem.rpartition("_")[2]
    return results.with_name(f"samples_{task}_{time_stamp}.jsonl")


def _about_plain_task(results: Mapping[str, Any], task: str) -> dict[str, Any]:
    """Describe a standard harness task by just its name and first filter. `plain_runs.describe` adds the details."""
    filters = [key.partition(",")[2] for key in results["results"].get(task, ()) if "," in key]
    return {"format_version": FORMAT_VERSION, "task": task, "filter": filters[0] if filters else "none"}


def _summaries(paths: Iterable[str | Path]) -> list[Path]:
    """List the path of each run's summary or results file under `paths`, even if an unfinished run lacks the file."""
    found: dict[Path, Path] = {}
    for path in map(Path, paths):
        if not path.exists():
            raise InputError(f"{path} does not exist. Name the folder given to --output_path or --output.")
        for file in sorted(_visible_files(path)) if path.is_dir() else [path]:
            if file.name in (SUMMARY_FILE, PROGRESS_FILE, *ROW_FILES.values()):
                found.setdefault(file.with_name(SUMMARY_FILE).resolve(), file.with_name(SUMMARY_FILE))
            # The harness's results file always ends in a timestamp, whatever prefix --output_path gives it.
            elif file == path or file.match("*_????-??-??T*.json"):
                found.setdefault(file.resolve(), file)
    return list(found.values())


def _visible_files(top: Path) -> Iterator[Path]:
    """Yield the files under `top`, skipping hidden folders, which hold evaluations that are still being written."""
    for folder, below, names in os.walk(top, followlinks=True):
        below[:] = [name for name in below if not name.startswith(".")]
        yield from (Path(folder, name) for name in names)
