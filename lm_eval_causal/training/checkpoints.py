"""Lists the models that a sweep evaluates: hub names and revisions, checkpoints in a folder, or served models."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lm_eval_causal.backends.served.location import printable_address, split_addresses
from lm_eval_causal.core.description import TrainingPoint
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.store.files import read_json

_CONFIG_FILES = ("config.json", "adapter_config.json")
_STEP_IN_NAME = re.compile(r"(?:step|checkpoint)[-_]?(\d+)")


@dataclass(frozen=True)
class Checkpoint:
    """One model of a sweep."""

    name: str  # on the hub, a folder, or on `server`; empty for a server's only model
    revision: str | None = None
    training: TrainingPoint | None = None
    server: str | None = field(default=None, repr=False)  # its address, which may hold a password

    @property
    def label(self) -> str:
        """The model's name in messages and folder names."""
        if self.server:
            return self.name or " ".join(map(printable_address, split_addresses(self.server)))
        return f"{self.name}@{self.revision}" if self.revision else self.name


def on_the_hub(names: Sequence[str], revisions: Sequence[str]) -> list[Checkpoint]:
    """List each model at each revision. A revision named like Pythia's `step1000` gives its training step."""
    if not revisions:
        return [Checkpoint(name) for name in names]
    return [Checkpoint(name, revision, _step_from_name(name, revision)) for name in names for revision in revisions]


def on_servers(addresses: Sequence[str], names: Sequence[str]) -> list[Checkpoint]:
    """List each named model, such as an adapter, on each server. Without names, take each server's only model."""
    return [Checkpoint(name, server=address) for address in addresses for name in names or [""]]


def in_folder(folder: Path) -> list[Checkpoint]:
    """List the checkpoints in `folder`, by step. If it has none, `folder` itself may be the model."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give --checkpoints the Trainer's output_dir.")
    paths = [path for path in sorted(folder.iterdir()) if _holds_model(path)]
    if not paths and _holds_model(folder):
        paths = [folder]
    if not paths:
        raise InputError(f"Nothing in {folder} has a config.json. Give --checkpoints the Trainer's output_dir.")
    run = folder.resolve().name
    checkpoints = [Checkpoint(str(path), training=_training_point(run, path)) for path in paths]
    return sorted(checkpoints, key=lambda checkpoint: checkpoint.training.step if checkpoint.training else math.inf)


def _holds_model(path: Path) -> bool:
    return any((path / name).is_file() for name in _CONFIG_FILES)


def _training_point(run: str, path: Path) -> TrainingPoint | None:
    """Read a checkpoint's step from the Trainer's state, or else from the folder's name."""
    try:
        state = read_json(path / "trainer_state.json")
        return TrainingPoint(run, state["global_step"], state["epoch"])
    except (InputError, KeyError, TypeError):
        return _step_from_name(run, path.name)


def _step_from_name(run: str, name: str) -> TrainingPoint | None:
    match = _STEP_IN_NAME.search(name)
    return TrainingPoint(run, int(match[1])) if match else None
