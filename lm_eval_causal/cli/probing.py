"""Runs `lm-eval-causal probe` on CLadder, a user's file or a harness task. Most input checks precede model loading."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer
from rich.console import Console

from lm_eval_causal.cli.models import load_local
from lm_eval_causal.core.description import PROBE_SUFFIX, DataDescription, RunDescription
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data import item_files, sources
from lm_eval_causal.data.formats import read_file
from lm_eval_causal.probe.cladder import items
from lm_eval_causal.probe.cladder.reader import Reader
from lm_eval_causal.probe.option_items import as_items
from lm_eval_causal.probe.settings import ProbeSettings
from lm_eval_causal.report.probe.tables import probe_run_tables
from lm_eval_causal.report.render.terminal import print_tables
from lm_eval_causal.report.render.text import printable
from lm_eval_causal.scoring.cache import Cache
from lm_eval_causal.scoring.model import LanguageModel
from lm_eval_causal.store.probe_results import DEFAULT_RANK, require_free
from lm_eval_causal.store.progress import progress_in
from lm_eval_causal.store.runs import Run


@dataclass(frozen=True)
class ProbeCommand:
    """The `probe` command's flags that apply to every data set. `loading` goes to `backends.hf.loading.load`."""

    model: str
    loading: Mapping[str, Any]
    chat: bool | None
    settings: ProbeSettings
    output: Path
    overwrite: bool
    layer: int | None
    rank: int | None
    quick: bool

    def on_stories(self, demo: bool, data_file: Path | None, label: str, encoding: str | None) -> Run:
        """Run the hidden-state probe on causal-reasoning stories: CLadder's, the bundled demo's, or a user's file."""
        loaded = sources.load("tongue_tie_demo" if demo else "cladder", data_file, encoding=encoding)
        task = "tongue_tie_demo" if demo else "cladder_tongue_tie"
        if data_file:
            task = data_file.stem
        if label == "answer":
            return self._audit(items.answers(loaded.rows), f"{task}_answers", loaded.describe())
        return self._audit(items.directions(loaded.rows), task, loaded.describe())

    def on_file(self, path: Path, encoding: str | None) -> Run:
        """Run the hidden-state probe on multiple-choice or yes/no items from a user's file."""
        from lm_eval_causal.probe.options import probe_options

        table = read_file(path, encoding=encoding, expected=item_files.COLUMN_NAMES)
        data = DataDescription(str(path), len(table.rows))
        rows = item_files.read_item_rows(table)
        if all(row.split and row.options is item_files.YES_OR_NO for row in rows):
            return self._audit(items.own_study(rows), path.stem, data)
        self._check(has_interventions=False)
        model = LanguageModel(*load_local(self.model, **self.loading))
        reader = self._reader(model)
        codec = model.codec(None, thinking_off_by_default=False)
        signature = self.settings.signature("options", item_files.items_fingerprint(rows))
        description = RunDescription(task=path.stem, signature=signature, model=reader.describe(), data=data)
        option_items = as_items(rows, path.stem, reader.frame, codec)
        with self._resuming(model) as cache:
            results = probe_options(option_items, model, self.settings, cache, path.name)
            return Run.of_probe(description, results).save(self.output)

    def on_task(self, name: str, include_path: Path | None, **flags: Any) -> Run:
        """Run the hidden-state probe on a harness task, group or tag. `flags` go to lm_eval's `simple_evaluate`."""
        from lm_eval_causal.harness.evaluation import check_tasks, probe_task
        from lm_eval_causal.harness.model import CausalHFLM

        self._check(has_interventions=False)
        name = name.removesuffix(PROBE_SUFFIX) + PROBE_SUFFIX
        options = {"probe_seed": self.settings.seed, "permutations": self.settings.permutations}
        check_tasks([name], include_path, options)
        arguments = {key: value for key, value in self.loading.items() if value is not None}
        if arguments.get("device") == "auto":
            arguments["parallelize"] = bool(arguments.pop("device"))
        lm = CausalHFLM(self.model, **arguments)
        with self._resuming(lm.language_model) as lm.causal_cache:
            run = probe_task(lm, name, include_path, options, apply_chat_template=bool(self.chat), **flags)
            return run.save(self.output)

    def _audit(self, study: items.Study, task: str, data: DataDescription) -> Run:
        from lm_eval_causal.probe.cladder.audit import run_audit

        self._check(has_interventions=study.paired and not self.quick)
        model = LanguageModel(*load_local(self.model, **self.loading))
        signature = self.settings.signature(study.label, study.fingerprint)
        options: dict[str, Any] = {"rank": self.rank or DEFAULT_RANK, "layer": self.layer, "quick": self.quick}
        with self._resuming(model) as cache:
            reader = self._reader(model, cache)
            description = RunDescription(task=task, signature=signature, model=reader.describe(), data=data)
            return run_audit(reader, study, self.settings, self.output, description, **options)

    def _check(self, has_interventions: bool) -> None:
        given = [flag for flag, value in (("--layer", self.layer), ("--rank", self.rank)) if value is not None]
        if given and not has_interventions:
            raise InputError(f"This run has no lesion or patching to apply {' and '.join(given)} to. Leave that out.")
        require_free(self.output, self.overwrite)

    def _reader(self, model: LanguageModel, cache: Cache | None = None) -> Reader:
        return Reader(model, model.codec().chat.exists if self.chat is None else self.chat, cache=cache)

    @contextmanager
    def _resuming(self, model: LanguageModel) -> Iterator[Cache]:
        """Cache hidden states in the output folder so a stopped run can resume. Another model's cache is refused."""
        identity = {"model": model.backend.fingerprint()}
        with progress_in(self.output, self.overwrite) as progress:
            progress.holds_finished(identity)
            progress.begin(identity)
            yield progress


def show(run: Run, output: Path) -> None:
    """Print the probe's results, and the folder that they are stored in."""
    print_tables(probe_run_tables(run), Console())
    typer.echo(printable(f"Stored in {output}. Next: lm-eval-causal report {output}"))
