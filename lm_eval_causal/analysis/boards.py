"""`Board`, the leaderboard of one task. `gathering.py` builds them from runs."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Literal

from lm_eval_causal.analysis.entries import Entry
from lm_eval_causal.analysis.grouping import model_label, short_name
from lm_eval_causal.analysis.identity.items import item_keys
from lm_eval_causal.analysis.identity.tasks import Differences, task_differences
from lm_eval_causal.analysis.standing import BASELINE_KEYS
from lm_eval_causal.core.description import Signature
from lm_eval_causal.core.findings import Finding, notice
from lm_eval_causal.core.keys import Key, Role
from lm_eval_causal.metrics.reference.keys import CMRC_KEYS, OVERLAP_KEYS
from lm_eval_causal.metrics.registry import CAUSAL_KEYS
from lm_eval_causal.metrics.summary import Layout, summarize
from lm_eval_causal.store.runs import Run
from lm_eval_causal.text.phrases import listed

POOL_SHARE = "qaci_pool_share"
# The kind of evaluation, which decides a leaderboard's default metrics, its findings and how it is shown:
Kind = Literal[
    "choice",  # multiple choice, or log-likelihood
    "graded",  # generated answers that the task grades with its own metrics
    "written",  # generated or user-supplied answers, scored for the causal metrics (QACI and CCI)
    "retrieval",  # user-supplied answers with their retrieved passages, as in a RAG log
    "probe",
]
_FEWEST_SHARED = 2  # the fewest shared documents that a ranking may be based on


@dataclass(frozen=True, eq=False)
class Board:
    """The leaderboard of one task, with a row for each model, system or checkpoint."""

    rows: Sequence[Entry]  # in rank order
    variant: str = ""  # a title suffix, such as " (5-shot)", that tells it from the task's other leaderboards
    named_sort: str | None = None  # the metric that the user asked to rank by
    notices: Sequence[Finding] = ()  # warnings about how the runs were gathered
    replaced: Sequence[Run] = ()  # older runs that were superseded by a rerun

    @property
    def runs(self) -> list[Run]:
        """The runs of all the leaderboard's rows."""
        return [run for row in self.rows for run in row.runs]

    @property
    def name(self) -> str:
        """The task's base name: "arc_easy" for runs of both `arc_easy` and `arc_easy_causal`."""
        return self.rows[0].run.task_name

    @cached_property
    def task(self) -> str:
        """The task name to display: the harness's, such as `arc_easy`, if any run used it, else `arc_easy_causal`."""
        return next((run for run in self.runs if run.kind == "plain"), self.runs[0]).task

    @cached_property
    def title(self) -> str:
        """The leaderboard's title: the task's name or the scored files' names, plus any suffix such as " (5-shot)"."""
        if self.task != "score" or self.runs[0].training:
            return self.task + self.variant
        files = listed(dict.fromkeys(short_name(run.data.source) for run in self.runs), most=3)
        scorers = listed(dict.fromkeys(map(model_label, self.runs)), most=3)
        return (f"{files}, scored by {scorers}" if self.given else files) + self.variant

    @cached_property
    def signature(self) -> Signature:
        """The one-line summary of the newest run's evaluation settings, with the `pool_seed` values of all runs listed.
        Runs of this package's tasks are preferred to runs of unmodified harness tasks.
        """
        signature = max(self.runs, key=lambda run: (run.kind != "plain", run.date)).signature
        seeds = ",".join(map(str, sorted({run.pool_seed for run in self.runs if run.kind != "plain"})))
        return Signature.of(signature.parts | {"pool_seed": seeds}) if "pool_seed" in signature.parts else signature

    @cached_property
    def kind(self) -> Kind:
        """The kind of evaluation on this leaderboard, such as multiple choice or retrieval."""
        run = self.rows[0].run
        if run.probe or run.answers == "chosen":
            return "probe" if run.probe else "choice"
        if self.given and any(row.value("unsupported") is not None for row in self.rows):
            return "retrieval"
        return "graded" if run.as_stock else "written"

    @cached_property
    def keys(self) -> dict[str, Key]:
        """The metrics that any row has a value for, by name. The task's own metrics come first."""
        found = {name: key for row in self.rows for name, key in row.keys.items() if row.value(name) is not None}
        return dict(sorted(found.items(), key=lambda item: item[1].role != "task"))

    def key(self, name: str) -> Key:
        """Look up a metric's definition by name, even if no row has a value for it."""
        return (
            self.keys.get(name)
            or self.rows[0].keys.get(name)
            or CAUSAL_KEYS.get(name)
            or Key(name, "Level" if name == "level" else "")
        )

    def names(self, *roles: Role) -> list[str]:
        """List the names of the metrics that have one of these roles, such as "task" or "reference"."""
        return [name for name, key in self.keys.items() if key.role in roles]

    @property
    def scores(self) -> list[str]:
        """The names of all metrics except user ratings and causal metrics, such as the question's influence (QACI)."""
        return self.names("task", "reference", "control", "diagnostic")

    @cached_property
    def quality(self) -> list[str]:
        """The names of the answer-quality metrics: the task's own, and reference-based ones such as ROUGE-L.
        In the tasks that this package defines, the reference-based metrics come first.
        """
        return (
            self.names("task", "reference") if self.runs[0].as_stock else self.names("reference") + self.names("task")
        )

    @property
    def main_quality(self) -> list[str]:
        """The few quality metrics that the task is usually reported by: exact match and F1, if the task has both."""
        return [name for name in CMRC_KEYS if name in self.quality] or self.quality[: len(OVERLAP_KEYS)]

    @cached_property
    def sort(self) -> str:
        """The name of the metric that the leaderboard is ranked by."""
        if self.named_sort in self.keys:
            return self.named_sort
        if self.kind in ("probe", "retrieval"):
            return "gap" if self.kind == "probe" else "unsupported"
        if self.kind == "written" and self.share == POOL_SHARE:
            return POOL_SHARE
        return next(iter(self.quality), self.share)

    @cached_property
    def share(self) -> str:
        """The name of the metric to show for how much answers depend on their question (normalised QACI).
        It is `qaci_pool_share`, unless some run lacks that metric.
        """
        is_missing = POOL_SHARE not in self.keys and "qaci" in self.keys
        is_missing |= any(POOL_SHARE not in run.metrics for run in self.runs)
        return "qaci_share" if is_missing or self.signature.parts.get("pool_size") == "1" else POOL_SHARE

    @property
    def shows_causal_metrics(self) -> bool:
        """Whether to show causal metrics such as the question's influence on the answer (QACI). Every row needs them,
        and multiple-choice answers must also have been scored under other questions (`pool_size` > 1).
        """
        is_ours = all(run.kind == "causal" for run in self.runs)
        return is_ours and (self.kind != "choice" or self.signature.parts["pool_size"] != "1")

    @property
    def given(self) -> bool:
        """Whether the answers came from the user's file, and the models scored them without generating anything."""
        return self.rows[0].run.answers == "given"

    @property
    def noun(self) -> str:
        """The noun that reports use for a row of this leaderboard: "model", "checkpoint", "system" or "file"."""
        if all(row.run.system is not None for row in self.rows):
            return "system"
        if all(row.run.training for row in self.rows):
            return "checkpoint"
        return "file" if self.given else "model"

    @property
    def logged(self) -> list[Entry]:
        """The leaderboard rows whose per-document samples were logged, as with --log_samples."""
        return [row for row in self.rows if row.documents]

    @property
    def about(self) -> dict[str, str]:
        """The task's name and a summary of its settings, which label each of the leaderboard's tables in an export."""
        return {"task": self.task, "signature": str(self.signature)}

    def is_ranked(self, row: Entry) -> bool:
        """Whether a leaderboard row gets a rank: its answers are not broken, and it has a value of the ranking metric.
        A metric measured against a no-question prompt does not count if that prompt predicts worse than chance.
        """
        if row.flaw or (row.poor_baseline and self.sort in BASELINE_KEYS):
            return False
        return row.value(self.sort) is not None

    def differences(self, other: "Board") -> Differences:
        """Find the settings that keep two leaderboards' runs from being compared. Empty if there are none."""
        found = (task_differences(ours.run, theirs.run) for ours, theirs in product(self.rows, other.rows))
        return next(filter(None, found), {})

    def ranked(self) -> "Board":
        """Sort the rows by the ranking metric, best first. Rows without a rank come last."""
        sign = 1 if self.key(self.sort).higher_is_better is False else -1

        def place(row: Entry) -> tuple[bool, float, str]:
            return (
                (False, sign * (row.value(self.sort) or 0), row.label) if self.is_ranked(row) else (True, 0, row.label)
            )

        return replace(self, rows=sorted(self.rows, key=place))

    def with_current_keys(self) -> "Board":
        """Drop a row's value of a metric if another row was scored with a newer version of that metric."""
        rows, notices = [], list(self.notices)
        latest = {name: max(row.keys.get(name, key).version for row in self.rows) for name, key in self.keys.items()}
        for row in self.rows:
            stale = {name for name, key in row.keys.items() if key.version < latest.get(name, 0)}
            rows.append(Entry(row.label, [_without(run, stale) for run in row.runs]) if stale else row)
            if stale:
                found = notice("outdated_keys", "Run it again.", keys=[row.keys[name].label for name in sorted(stale)])
                notices.append(replace(found, model=row.label))
        return replace(self, rows=rows, notices=notices)

    def on_shared_documents(self) -> "Board":
        """Restrict the ranked leaderboard rows to the documents that all of them were evaluated on.
        Nothing changes if the rows already have identical documents, or if a row has no logged samples.
        """
        rows = [row for row in self.rows if self.is_ranked(row)]
        if len(rows) < 2 or not all(run.records for row in rows for run in row.runs):
            return self
        keys = dict(zip(rows, item_keys([row.items for row in rows]), strict=True))
        items = [{key.item for key in own} for own in keys.values()]
        shared = set.intersection(*items)
        if len(shared) < _FEWEST_SHARED or all(own == shared for own in items):
            return self
        if not all(any(self.sort in one.values for one in row.documents) for row in rows):
            return self
        narrowed = [
            _narrowed(row, (key.item in shared for key in keys[row])) if row in rows else row for row in self.rows
        ]
        remedy = "For one row's whole run, name its folder alone."
        found = notice("ranked_on_shared", remedy, most=max(map(len, items)), shared=len(shared))
        return replace(self, rows=narrowed, notices=[*self.notices, found]).ranked()


def _without(run: Run, names: Collection[str]) -> Run:
    """Return a copy of a run without the named metrics."""

    def kept(values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name.removesuffix("_stderr") not in names}

    blind: dict[str, Any] = {"blind_option": None, "blind_logprobs_bits": None} if "same_choice" in names else {}
    records = run.records and [replace(record, scores=kept(record.scores), **blind) for record in run.records]
    return replace(run, records=records, metrics=kept(run.metrics), keys=kept(run.keys))


def _narrowed(row: Entry, is_shared: Iterator[bool]) -> Entry:
    """Restrict a leaderboard row to the documents that all rows have. `is_shared` yields a flag for each document."""
    runs = []
    for run in row.runs:
        documents = [repeats for repeats in run.documents if next(is_shared)]
        records = [record for repeats in documents for record in repeats]
        if len(documents) == len(run.documents):
            runs.append(run)
        elif documents:
            table = summarize(documents, Layout.for_records(records))
            runs.append(replace(run, records=records, metrics={key: table[key] for key in table if key in run.metrics}))
    return Entry(row.label, runs)
