"""Tasks over many models and pool seeds: what is finished is skipped, and a failure stops only its own run."""

import gc
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

from lm_eval_causal.backends.hf.loading import adapter_base
from lm_eval_causal.core.errors import CausalError, InputError
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.harness.evaluation import check_tasks, evaluate_into
from lm_eval_causal.harness.model import CausalHFLM
from lm_eval_causal.training.checkpoints import Checkpoint

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SweepResult:
    label: str
    folder: Path
    error: str | None = None


@dataclass(frozen=True)
class Sweep:
    tasks: Sequence[str]
    output: Path
    seeds: Sequence[int] = (0,)
    metadata: Mapping[str, Any] = field(default_factory=dict)
    model_args: Mapping[str, Any] = field(default_factory=dict)
    flags: Mapping[str, Any] = field(default_factory=dict)  # of the harness's `simple_evaluate`
    include_path: Path | None = None

    def run(self, checkpoints: Sequence[Checkpoint]) -> list[SweepResult]:
        if "pool_seed" in self.metadata:
            raise InputError("A sweep sets pool_seed itself. Give it with --seeds.")
        check_tasks(self.tasks, self.include_path, self.metadata)
        outcomes = []
        for checkpoint in checkpoints:
            outcomes += self._run_one(checkpoint)
            gc.collect()  # a model holds cycles, and two may not fit in memory
        return outcomes

    def _run_one(self, checkpoint: Checkpoint) -> list[SweepResult]:
        model = cache(partial(self._load, checkpoint))
        flags = {"use_cache": str(self.output / "cache"), **self.flags}
        outcomes = []
        for task, seed in product(self.tasks, self.seeds):
            label, folder = f"{checkpoint.label}, {task}, seed {seed}", self._folder(checkpoint, task, seed)
            log.info("%s: %s", label, "finished already" if folder.exists() else "running")
            try:
                if not folder.exists():
                    metadata = {**self.metadata, "pool_seed": seed}
                    evaluate_into(folder, model(), task, metadata, self.include_path, checkpoint.training, **flags)
                outcomes.append(SweepResult(label, folder))
            except Exception as error:  # whatever one model does, the others are still wanted
                reason = str(error) if isinstance(error, CausalError) else f"{type(error).__name__}: {error}"
                log.warning("%s failed: %s", label, reason)
                outcomes.append(SweepResult(label, folder, reason.strip().partition("\n")[0]))
        return outcomes

    def _load(self, checkpoint: Checkpoint) -> Any:
        base = adapter_base(checkpoint.name)
        arguments = {"pretrained": base, "peft": checkpoint.name} if base else {"pretrained": checkpoint.name}
        arguments |= {"revision": checkpoint.revision} if checkpoint.revision else {}
        return CausalHFLM(**{**self.model_args, **arguments})

    def _folder(self, checkpoint: Checkpoint, task: str, seed: int) -> Path:
        """Named after all that shapes the run, so that a changed option or file is never taken for finished."""
        local = [checkpoint.name, task, self.metadata.get("data_file"), self.include_path]
        stamps = [_stamps(Path(path)) for path in local if path]
        flags = {key: value for key, value in self.flags.items() if value}
        settings = fingerprint(checkpoint.label, task, self.metadata, self.model_args, flags, stamps, digits=8)
        return self.output / _slug(checkpoint.label) / f"{_slug(Path(task).stem)}-seed{seed}-{settings}"


def _stamps(path: Path) -> list[tuple[str, int, int]]:
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]


def _slug(name: str) -> str:
    return re.sub(r"[^\w.@-]+", "__", name)[-100:].lstrip("._") or "model"
