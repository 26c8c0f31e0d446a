"""Runs tasks over many models and seeds (`pool_seed`). Finished runs are skipped, and a failure stops only its run."""

import gc
import glob
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lm_eval_causal.backends.model_files import files_version, read_model_json
from lm_eval_causal.core.errors import CausalError, InputError
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.core.secrets import is_secret_name, without_secrets
from lm_eval_causal.harness.causal_lm import CausalLM
from lm_eval_causal.harness.evaluation import check_tasks, evaluate_into
from lm_eval_causal.harness.model import CausalHFLM
from lm_eval_causal.harness.server_model import CONNECTION_ARGUMENTS, ServerCausalLM
from lm_eval_causal.scoring.job import METRIC_VERSION
from lm_eval_causal.scoring.reuse import sample_of, storage_name
from lm_eval_causal.store.files import require_writable
from lm_eval_causal.store.model_samples import read_samples, write_sample
from lm_eval_causal.store.reading import is_whole
from lm_eval_causal.training.checkpoints import Checkpoint

log = logging.getLogger(__name__)

_ARGUMENTS_THAT_NAME_FILES = ("tokenizer", "peft", "delta")
_FILES_BESIDE_A_TASK = ("*.py", "*.yaml", "*.yml", "_*")  # which its YAML may include or import

FileStamp = tuple[str, int, int]  # a file's name, size and time of change


@dataclass(frozen=True)
class SweepResult:
    """One run of a sweep. `error` is the first line of the reason why it failed, if it did."""

    label: str
    folder: Path
    error: str | None = None


@dataclass(frozen=True)
class Sweep:
    """What to run on each model, and where to store it."""

    tasks: Sequence[str]  # names, or paths of YAML files
    output: Path
    seeds: Sequence[int] = (0,)  # values of pool_seed
    metadata: Mapping[str, Any] = field(default_factory=dict)  # task options
    model_args: Mapping[str, Any] = field(default_factory=dict, repr=False)  # may hold an access token
    flags: Mapping[str, Any] = field(default_factory=dict)  # of the harness's `simple_evaluate`
    include_path: Path | None = None

    def run(self, checkpoints: Sequence[Checkpoint]) -> list[SweepResult]:
        """Run every task with every seed on each of `checkpoints`, unless that run is stored already."""
        if "pool_seed" in self.metadata:
            raise InputError("A sweep sets pool_seed itself. Give it with --seeds.")
        check_tasks(self.tasks, self.include_path, self.metadata)
        require_writable(self.output)
        results = []
        try:
            with FileLock(self.output / ".lock", blocking=False):
                for checkpoint in checkpoints:
                    results += self._run_checkpoint(checkpoint)
                    gc.collect()  # a model holds reference cycles, and two models may not fit in memory
        except Timeout:
            raise InputError(f"Another sweep is running in {self.output}. Wait, or choose another --output.") from None
        return results

    def _run_checkpoint(self, checkpoint: Checkpoint) -> list[SweepResult]:
        """Run every task and seed on one model. A local model is loaded only if it has work left."""
        load_model = cache(partial(self._load, checkpoint))
        name = checkpoint.label
        try:
            model_version = self._model_version(checkpoint)
            if checkpoint.server:  # the model at an address can change, so ask the server
                name = load_model().causal_backend.info.description.name
        except CausalError as error:
            return [SweepResult(name, self.output, _reason(error).partition("\n")[0])]

        results = []
        for task, seed in product(self.tasks, self.seeds):
            label = f"{name}, {task}, seed {seed}"
            folder = self._folder(name, model_version, task, seed)
            try:
                folder = self._run_task(checkpoint, load_model, task, seed, folder, label)
                results.append(SweepResult(label, folder))
            except Exception as error:  # one model's failure must not stop the others
                log.warning("%s failed: %s", label, _reason(error))
                results.append(SweepResult(label, folder, _reason(error).partition("\n")[0]))
        return results

    def _run_task(
        self, checkpoint: Checkpoint, load_model: Callable[[], CausalLM], task: str, seed: int, folder: Path, label: str
    ) -> Path:
        """Run one task unless its results are stored. Returns their folder: `folder`, suffixed for a served model."""
        if checkpoint.server:
            folder = _folder_of_served_model(folder, load_model())
        if is_whole(folder):
            log.info("%s: finished already", label)
            return folder
        log.info("%s: running", label)
        lm = load_model()
        metadata = {**self.metadata, "pool_seed": seed}
        flags = {"use_cache": str(self.output / "cache"), "model_args": self._arguments(checkpoint), **self.flags}
        evaluate_into(folder, lm, task, metadata, self.include_path, checkpoint.training, **flags)
        write_sample(folder, folder.name, sample_of(lm.causal_backend))
        return folder

    def _load(self, checkpoint: Checkpoint) -> CausalLM:
        model_class = ServerCausalLM if checkpoint.server else CausalHFLM
        return model_class(**self._arguments(checkpoint))

    def _arguments(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """Build the model's arguments. Each run records them, since one checkpoint can be loaded in several ways."""
        arguments = dict(self.model_args)
        if checkpoint.server:
            arguments["base_url"] = checkpoint.server
            if checkpoint.name:
                arguments["model"] = checkpoint.name
            return arguments
        arguments["pretrained"] = checkpoint.name
        if checkpoint.revision:
            arguments["revision"] = checkpoint.revision
        return arguments

    def _model_version(self, checkpoint: Checkpoint) -> list[str | None]:
        """Identify the versions of a model's files: its own, its base model's, and any tokenizer, adapter or delta."""
        revision = checkpoint.revision or self.model_args.get("revision")
        versions = [
            files_version(str(self.model_args[name]), revision)
            for name in _ARGUMENTS_THAT_NAME_FILES
            if self.model_args.get(name)
        ]
        if checkpoint.server:
            return versions
        versions.append(files_version(checkpoint.name, revision))
        if subfolder := self.model_args.get("subfolder"):
            versions.append(files_version(str(Path(checkpoint.name, subfolder))))
        if adapter_config := read_model_json(checkpoint.name, "adapter_config.json", revision):
            versions.append(files_version(str(adapter_config.get("base_model_name_or_path"))))
        return versions

    def _folder(self, model_name: str, model_version: Sequence[str | None], task: str, seed: int) -> Path:
        """Name a run's folder by a hash of all its inputs, so that a changed option or file starts a new run."""
        model_args = {
            name: value
            for name, value in self.model_args.items()
            if name not in CONNECTION_ARGUMENTS and not is_secret_name(name)
        }
        flags = {name: value for name, value in self.flags.items() if value is not None}
        files = self._task_files(task)
        settings = fingerprint(
            METRIC_VERSION, model_name, model_version, model_args, task, files, self.metadata, flags, digits=8
        )
        return self.output / _slug(model_name) / f"{_slug(Path(task).stem)}-seed{seed}-{settings}"

    def _task_files(self, task: str) -> list[FileStamp]:
        """List the name, size and modification time of the user's files that a task may read, to detect changes."""
        stamps = []
        if Path(task).is_file():
            stamps += self._stamps(Path(task))
            stamps += self._stamps(Path(task).parent, _FILES_BESIDE_A_TASK)
        for path in (self.metadata.get("data_file"), self.include_path):
            if path:
                stamps += self._stamps(Path(path).expanduser())
        return stamps

    def _stamps(self, path: Path, patterns: Sequence[str] = ("**/*",)) -> list[FileStamp]:
        """Return the name, size and time of a file, or of each file in a folder that matches one of `patterns`.

        The sweep's own output does not count, and nor do hidden folders or Python's caches.
        """
        if path.is_file():
            return [(path.name, path.stat().st_size, path.stat().st_mtime_ns)]
        stamps = []
        for file in sorted({file for pattern in patterns for file in path.glob(pattern)}):
            name = file.relative_to(path)
            is_hidden = any(part == "__pycache__" or part.startswith(".") for part in name.parent.parts)
            is_output = self.output.resolve() in file.resolve().parents
            if file.is_file() and not is_hidden and not is_output:
                stamps.append((name.as_posix(), file.stat().st_size, file.stat().st_mtime_ns))
        return stamps


def _folder_of_served_model(stem: Path, lm: CausalLM) -> Path:
    """Find the results folder whose saved log-probabilities the served model still reproduces, or name a new one."""
    codec = lm.language_model.codec()
    # Hash the tokenizer and chat template into the folder name: the server picks them, so they can change between runs.
    prefix = f"{stem.name}-{fingerprint(codec.vocabulary.fingerprint, codec.chat.fingerprint, lm.max_length, digits=4)}"
    samples = {}
    for folder in sorted(stem.parent.glob(f"{glob.escape(prefix)}-*")):
        samples[folder.name.removeprefix(f"{prefix}-")] = read_samples(folder).get(folder.name)
    backend = lm.causal_backend
    return stem.with_name(f"{prefix}-{storage_name(backend, backend.fingerprint(), samples)}")


def _reason(error: Exception) -> str:
    text = str(error) if isinstance(error, CausalError) else f"{type(error).__name__}: {error}"
    return without_secrets(text).strip()


def _slug(name: str) -> str:
    """Turn a model's or a task's name into a safe folder name."""
    return re.sub(r"[^\w.@-]+", "__", name)[-100:].lstrip("._") or "model"
