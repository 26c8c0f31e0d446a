"""Checks that the harness saved a run completely, since the harness only logs a failed save and exits with 0."""

import glob
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from lm_eval import utils

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.harness.registration import runs_as_command
from lm_eval_causal.store.files import require_writable


def require_saved_results(tracker: Any, results: Mapping[str, Any]) -> None:
    """Raise `InputError` unless the results file that `tracker` has just written exists and is valid JSON."""
    folder = _folder(tracker)
    time_stamp = glob.escape(getattr(tracker, "date_id", "none"))
    try:
        (path,) = folder.glob(f"*_{time_stamp}.json")
        json.loads(path.read_bytes())
    except (OSError, ValueError):
        _fail(folder, "The results", results)


def require_saved_samples(tracker: Any, task: str, count: int) -> None:
    """Raise `InputError` unless the file that `tracker` has just written for a task holds its `count` samples."""
    path = _folder(tracker) / f"samples_{task}_{tracker.date_id}.jsonl"
    saved = 0
    if path.is_file():
        with path.open("rb") as file:
            saved = sum(line.endswith(b"\n") for line in file)
    if saved < count:
        _fail(path.parent, f"The scores are stored, but {count - saved:,} of the {count:,} samples of {task}")


def _folder(tracker: Any) -> Path:
    path = Path(tracker.output_path)
    return path.parent if path.suffix == ".json" else path / str(tracker.general_config_tracker.model_name_sanitized)


def _fail(folder: Path, what: str, unsaved_results: Mapping[str, Any] | None = None) -> NoReturn:
    if unsaved_results and runs_as_command():  # the command would print its table only after saving
        print(utils.make_table(unsaved_results))
    require_writable(folder)
    raise InputError(
        f"{what} could not be written to {folder}. Free some space on its disk, or give another --output_path, and "
        "run the command again. With --use_cache, finished work is not done twice."
    )
