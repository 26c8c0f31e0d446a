"""The file of sample requests and scores, saved with a run, by which a later command recognises a served model."""

from pathlib import Path
from typing import Any

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.store.files import dumps, read_json, write_atomically

SAMPLE_FILE = "model_sample.json"


def read_samples(folder: Path) -> dict[str, Any]:
    """Read the scored requests that identify a run's served model, by model name. Empty if absent or damaged."""
    try:
        samples = read_json(folder / SAMPLE_FILE)
    except InputError:
        return {}
    return samples if isinstance(samples, dict) else {}


def write_sample(folder: Path, name: str, sample: dict[str, Any] | None) -> None:
    """Store the scored requests that identify the served model `name`. None deletes the file of an earlier run."""
    if sample is None:
        (folder / SAMPLE_FILE).unlink(missing_ok=True)
    else:
        write_atomically(folder / SAMPLE_FILE, [dumps({name: sample}), "\n"])
