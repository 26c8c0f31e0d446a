"""The models of a sweep: names, the checkpoints in a folder, revisions on the hub, or servers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lm_eval_causal.core.description import TrainingPoint
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.secrets import Address
from lm_eval_causal.store.files import read_json

_CONFIGS = ("config.json", "adapter_config.json")
_STEP = re.compile(r"(?:step|checkpoint)[-_]?(\d+)")


@dataclass(frozen=True)
class Checkpoint:
    name: str
    revision: str | None = None
    training: TrainingPoint | None = None
    server: Address | None = None  # where `name` may be empty, for the one model that it has

    @property
    def label(self) -> str:
        if self.server:
            return self.name or self.server
        return f"{self.name}@{self.revision}" if self.revision else self.name


def on_the_hub(names: Sequence[str], revisions: Sequence[str]) -> list[Checkpoint]:
    """Each model at each revision. One named like Pythia's `step1000` is a point of that model's training."""
    if not revisions:
        return [Checkpoint(name) for name in names]
    return [Checkpoint(name, revision, _named_step(name, revision)) for name in names for revision in revisions]


def on_servers(addresses: Sequence[str], names: Sequence[str]) -> list[Checkpoint]:
    """Each named model, such as an adapter, on each server."""
    return [Checkpoint(name, server=Address(address)) for address in addresses for name in names or [""]]


def in_folder(folder: Path) -> list[Checkpoint]:
    """The folders in `folder` that hold a model or an adapter, by step; or `folder` itself, where none does."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give --checkpoints the Trainer's output_dir.")
    found = [path for path in sorted(folder.iterdir()) if _holds_model(path)] or list(filter(_holds_model, [folder]))
    if not found:
        raise InputError(f"Nothing in {folder} has a config.json. Give --checkpoints the Trainer's output_dir.")
    checkpoints = [Checkpoint(str(path), training=_training(folder.resolve().name, path)) for path in found]
    return sorted(checkpoints, key=lambda point: point.training.step if point.training else float("inf"))


def _holds_model(path: Path) -> bool:
    return any((path / name).is_file() for name in _CONFIGS)


def _training(run: str, path: Path) -> TrainingPoint | None:
    try:
        state = read_json(path / "trainer_state.json")
        return TrainingPoint(run, state["global_step"], state["epoch"])
    except (InputError, KeyError, TypeError):  # not the Trainer's, so its name is all there is
        return _named_step(run, path.name)


def _named_step(run: str, name: str) -> TrainingPoint | None:
    step = _STEP.search(name)
    return TrainingPoint(run, int(step[1])) if step else None
