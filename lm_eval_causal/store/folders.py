"""Finding stored runs of any kind, whether the harness wrote them or one of our commands did, and writing ours."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

from lm_eval_causal.core.description import RunDescription
from lm_eval_causal.core.errors import CausalError, InputError
from lm_eval_causal.store.files import read_json, write_json, write_jsonl
from lm_eval_causal.store.migrations import require_known_format

T = TypeVar("T")

SUMMARY_FILE = "summary.json"
# For each kind of run: the key that describes it in a harness task's metadata, and our file of its rows.
HARNESS_KEYS = {"causal": "causal_run", "probe": "probe_run"}
ROW_FILES = {"causal": "records.jsonl", "probe": "items.jsonl"}


@dataclass(frozen=True)
class Stored:
    """One run, as its files have it."""

    path: Path
    about: Mapping[str, Any]  # a `RunDescription`; in our summaries, the results stand beside it
    rows: Path
    harness: Mapping[str, Any] | None = None  # the harness's whole results file

    def table(self) -> dict[str, float | None]:
        """The harness's metrics. A task with several filters is read under its first."""
        assert self.harness
        task, suffix = self.about["task"], f",{self.about.get('filter', 'none')}"
        table = {
            key.removesuffix(suffix): value
            for key, value in self.harness["results"][task].items()
            if key.endswith(suffix)
        }
        table["documents"] = self.harness["n-samples"][task]["effective"]
        return {key: value if isinstance(value, int | float) else None for key, value in table.items()}


def save(folder: Path, kind: str, about: RunDescription, results: Mapping[str, Any], rows: Iterable[Any]) -> None:
    """The summary marks a finished run, so it goes last, and an older one goes before its rows are replaced."""
    (folder / SUMMARY_FILE).unlink(missing_ok=True)
    write_jsonl(folder / ROW_FILES[kind], rows)
    write_json(folder / SUMMARY_FILE, {"kind": kind, **asdict(about), **results})


def load(paths: str | Path | Iterable[str | Path], kind: str, read: Callable[[Stored], Iterable[T]]) -> list[T]:
    """What `read` makes of each run of that kind at or under `paths`. Other files are passed over."""
    found: list[T] = []
    for path in _summaries([paths] if isinstance(paths, str | Path) else paths):
        content = read_json(path)
        try:
            for stored in _runs_in(path, content, kind) if isinstance(content, dict) else ():
                require_known_format(stored.about["format_version"], path)
                found += read(stored)
        except CausalError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"The run in {path} is damaged ({error!r}). Restore it, or repeat the run.") from error
    return found


def _runs_in(path: Path, content: Mapping[str, Any], kind: str) -> Iterator[Stored]:
    for task, config in content.get("configs", {}).items():
        if about := (config.get("metadata") or {}).get(HARNESS_KEYS[kind]):
            yield Stored(path, about, path.with_name(f"samples_{task}_{path.stem.rpartition('_')[2]}.jsonl"), content)
    if content.keys() >= {"format_version", "signature"} and content.get("kind", "causal") == kind:
        yield Stored(path, content, path.with_name(ROW_FILES[kind]))


def _summaries(paths: Iterable[str | Path]) -> list[Path]:
    found: dict[Path, Path] = {}
    for path in map(Path, paths):
        if not path.exists():
            raise InputError(f"{path} does not exist. Name the folder given to --output_path or --output.")
        if path.is_dir():
            # The harness ends the name of its results with the time, whatever --output_path makes it begin with.
            files = [
                f for f in sorted(_visible_files(path)) if f.name == SUMMARY_FILE or f.match("*_????-??-??T*.json")
            ]
        else:
            files = [path.with_name(SUMMARY_FILE) if path.name in ROW_FILES.values() else path]
        found.update({file.resolve(): file for file in files})
    return list(found.values())


def _visible_files(top: Path) -> Iterator[Path]:
    """A sweep writes a run into a hidden folder until it is whole."""
    for folder, below, names in os.walk(top, followlinks=True):
        below[:] = [name for name in below if not name.startswith(".")]
        yield from (Path(folder, name) for name in names)
