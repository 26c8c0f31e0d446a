"""The file beside a served model's finished run, by which a later command can tell whether it has the same model."""

from pathlib import Path
from typing import Any

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.store.files import dumps, read_json, write_atomically

SAMPLE_FILE = "model_sample.json"


def read_samples(folder: Path) -> dict[str, Any]:
    """Read a run's model sample, keyed by the model's storage name. Empty if the file is absent or damaged."""
    try:
        samples = read_json(folder / SAMPLE_FILE)
    except InputError:
        return {}
    return samples if isinstance(samples, dict) else {}


def write_sample(folder: Path, name: str, sample: dict[str, Any] | None) -> None:
    """Store the sample of the model called `name`. None removes the file of an earlier run."""
    if sample is None:
        (folder / SAMPLE_FILE).unlink(missing_ok=True)
    else:
        write_atomically(folder / SAMPLE_FILE, [dumps({name: sample}), "\n"])
