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

from lm_eval_causal.backends.base import Backend
from lm_eval_causal.core.errors import CausalError, InputError
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.harness.evaluation import check_tasks, evaluate_into
from lm_eval_causal.harness.model import CausalHFLM
from lm_eval_causal.harness.server_model import CONNECTION_ARGUMENTS, ServerCausalLM
from lm_eval_causal.store.files import require_writable, write_atomically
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
        results, served = [], None
        if checkpoint.server:  # an address does not say which model it holds today
            try:
                served = self._fingerprint(model().causal_backend)
            except CausalError as error:
                return [SweepResult(checkpoint.label, self.output, str(error).partition("\n")[0])]
            checkpoint = Checkpoint(model().causal_backend.info.description.name)
        for task, seed in product(self.tasks, self.seeds):
            label, folder = f"{checkpoint.label}, {task}, seed {seed}", self._folder(checkpoint, task, seed, served)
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
        if checkpoint.server:
            named = {"model": checkpoint.name} if checkpoint.name else {}
            return ServerCausalLM(**{**self.model_args, "base_url": checkpoint.server, **named})
        arguments = {"pretrained": checkpoint.name}
        arguments |= {"revision": checkpoint.revision} if checkpoint.revision else {}
        return CausalHFLM(**{**self.model_args, **arguments})

    def _fingerprint(self, backend: Backend) -> str:
        """A served model's, as it was first written down here."""
        path = self.output / ".served"
        earlier = path.read_text().split() if path.exists() else []
        if (found := backend.fingerprint(earlier)) not in earlier:
            write_atomically(path, [f"{line}\n" for line in (*earlier, found)])
        return found

    def _folder(self, checkpoint: Checkpoint, task: str, seed: int, served: str | None) -> Path:
        """Named after all that shapes the run, so that a changed option or file is never taken for finished."""
        stamps = [served or self._stamps(Path(checkpoint.name)), self._stamps(Path(task))]
        if Path(task).is_file():  # it may include other files, and name functions in them
            stamps[-1] = self._stamps(Path(task).parent, "*.py", "*.yaml", "*.yml", "_*") or stamps[-1]
        stamps += [
            self._stamps(Path(path), "**/*") for path in (self.metadata.get("data_file"), self.include_path) if path
        ]
        flags = {key: value for key, value in self.flags.items() if value}
        arguments = {key: value for key, value in self.model_args.items() if key not in CONNECTION_ARGUMENTS}
        settings = fingerprint(checkpoint.label, task, self.metadata, arguments, flags, stamps, digits=8)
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
