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

from filelock import FileLock, Timeout

from lm_eval_causal.core.errors import CausalError, InputError
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.harness.evaluation import check_tasks, evaluate_into
from lm_eval_causal.harness.model import CausalHFLM
from lm_eval_causal.store.files import require_writable
from lm_eval_causal.store.search import is_whole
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
        require_writable(self.output)
        results = []
        try:
            with FileLock(self.output / ".lock", blocking=False):
                for checkpoint in checkpoints:
                    results += self._run_one(checkpoint)
                    gc.collect()  # a model holds cycles, and two may not fit in memory
        except Timeout:
            raise InputError(f"Another sweep is running in {self.output}. Wait, or choose another --output.") from None
        return results

    def _run_one(self, checkpoint: Checkpoint) -> list[SweepResult]:
        model = cache(partial(self._load, checkpoint))
        flags = {"use_cache": str(self.output / "cache"), **self.flags}
        results = []
        for task, seed in product(self.tasks, self.seeds):
            label, folder = f"{checkpoint.label}, {task}, seed {seed}", self._folder(checkpoint, task, seed)
            finished = is_whole(folder)
            log.info("%s: %s", label, "finished already" if finished else "running")
            try:
                if not finished:
                    metadata = {**self.metadata, "pool_seed": seed}
                    evaluate_into(folder, model(), task, metadata, self.include_path, checkpoint.training, **flags)
                results.append(SweepResult(label, folder))
            except Exception as error:  # whatever one model does, the others are still wanted
                reason = str(error) if isinstance(error, CausalError) else f"{type(error).__name__}: {error}"
                log.warning("%s failed: %s", label, reason)
                results.append(SweepResult(label, folder, reason.strip().partition("\n")[0]))
        return results

    def _load(self, checkpoint: Checkpoint) -> Any:
        arguments = {"pretrained": checkpoint.name}
        arguments |= {"revision": checkpoint.revision} if checkpoint.revision else {}
        return CausalHFLM(**{**self.model_args, **arguments})

    def _folder(self, checkpoint: Checkpoint, task: str, seed: int) -> Path:
        """Named after all that shapes the run, so that a changed option or file is never taken for finished."""
        stamps = [self._stamps(Path(checkpoint.name)), self._stamps(Path(task))]
        if Path(task).is_file():  # it may include other files, and name functions in them
            stamps[-1] = self._stamps(Path(task).parent, "*.py", "*.yaml", "*.yml", "_*") or stamps[-1]
        stamps += [
            self._stamps(Path(path), "**/*") for path in (self.metadata.get("data_file"), self.include_path) if path
        ]
        flags = {key: value for key, value in self.flags.items() if value}
        settings = fingerprint(checkpoint.label, task, self.metadata, self.model_args, flags, stamps, digits=8)
        return self.output / _slug(checkpoint.label) / f"{_slug(Path(task).stem)}-seed{seed}-{settings}"

    def _stamps(self, path: Path, *patterns: str) -> list[tuple[str, int, int]]:
        """The name, size and time of a file, or of each in a folder that matches. Ours and Python's do not count."""
        top = path if path.is_dir() else path.parent
        files = {file for pattern in patterns or ["*"] for file in path.glob(pattern)} if path.is_dir() else {path}
        own = (file for file in sorted(files) if file.is_file() and self.output.resolve() not in file.resolve().parents)
        named = ((file.relative_to(top), file.stat()) for file in own)
        kept = (
            one for one in named if not any(part == "__pycache__" or part[0] == "." for part in one[0].parent.parts)
        )
        return [(name.as_posix(), status.st_size, status.st_mtime_ns) for name, status in kept]


def _slug(name: str) -> str:
    return re.sub(r"[^\w.@-]+", "__", name)[-100:].lstrip("._") or "model"
