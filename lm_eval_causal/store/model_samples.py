"""Saves a few scored requests with a run, so that a later command can check that a server has the same model."""

from pathlib import Path
from typing import Any

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.store.files import dumps, read_json, write_atomically

SAMPLE_FILE = "model_sample.json"


def read_samples(folder: Path) -> dict[str, Any]:
    """Read the scored requests saved for recognising a server's model, by model name. Empty if absent or damaged."""
    try:
        samples = read_json(folder / SAMPLE_FILE)
    except InputError:
        return {}
    return samples if isinstance(samples, dict) else {}


def write_sample(folder: Path, name: str, sample: dict[str, Any] | None) -> None:
    """Save a few scored requests for recognising the server's model `name`. If `sample` is None, delete the file."""
    if sample is None:
        (folder / SAMPLE_FILE).unlink(missing_ok=True)
    else:
        write_atomically(folder / SAMPLE_FILE, [dumps({name: sample}), "\n"])
