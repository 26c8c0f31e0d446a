"""A board: the entries of one task, which may be ranked together. `analysis/identity` says which those are."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Literal

from lm_eval_causal.analysis.entries import RATING, Entry
from lm_eval_causal.analysis.grouping import entries_of, grouped, model_label, short_name
from lm_eval_causal.analysis.identity.items import item_keys
from lm_eval_causal.analysis.identity.models import by_model, may_be_several_checkpoints
from lm_eval_causal.analysis.identity.tasks import IN_SAMPLES, Differences, by_task, task_differences
from lm_eval_causal.analysis.standing import BASELINE_KEYS
from lm_eval_causal.core.checks import nearest
from lm_eval_causal.core.description import Signature
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.findings import Finding, notice
from lm_eval_causal.core.keys import Key, Role
from lm_eval_causal.metrics.reference.keys import CMRC_KEYS, OVERLAP_KEYS
from lm_eval_causal.metrics.registry import CAUSAL_KEYS
from lm_eval_causal.metrics.summary import Layout, summarize
from lm_eval_causal.store.runs import Run
from lm_eval_causal.text.phrases import is_quotable, listed

POOL_SHARE = "qaci_pool_share"
# What the runs are for, which decides their default metrics, their findings and their view:
Kind = Literal[
    "choice",  # multiple choice, or log-likelihood
    "graded",  # generated answers that the task marks by its own metrics
    "written",  # generated or given answers, for the causal metrics
    "retrieval",  # given answers with their passages
    "probe",
]
_FEWEST_SHARED = 2  # documents, to rank on
_LONGEST_VALUE = 20  # characters of a setting that a title quotes
_HASHED_CONDITIONS = {
    "final_answer": "pattern",
    "data": "data set",
    "items": "item set",
    "prompt": "prompt",
    "system": "system prompt",
}


@dataclass(frozen=True, eq=False)
class Board:
    """One task's column of the table of results."""

    rows: Sequence[Entry]  # in rank order
    variant: str = ""  # what sets it apart from other boards of its task
    named_sort: str | None = None  # the key that the user ranks by
    notices: Sequence[Finding] = ()  # about how the runs were gathered
    replaced: Sequence[Run] = ()  # runs that a rerun has taken the place of

    @property
    def runs(self) -> list[Run]:
        """The runs of all its rows."""
        return [run for row in self.rows for run in row.runs]

    @property
    def name(self) -> str:
        """The task's name, which is NAME for the runs of NAME and of NAME_causal alike."""
        return self.rows[0].run.task_name

    @cached_property
    def task(self) -> str:
        """The name to show: NAME_causal only where no run is of NAME."""
        return next((run for run in self.runs if run.kind == "plain"), self.runs[0]).task

    @cached_property
    def title(self) -> str:
        """Its task's name, or the files that `score` read, with its variant."""
        if self.task != "score" or self.runs[0].training:
            return self.task + self.variant
        files = listed(dict.fromkeys(short_name(run.data.source) for run in self.runs), most=3)
        scorers = listed(dict.fromkeys(map(model_label, self.runs)), most=3)
        return (f"{files}, scored by {scorers}" if self.given else files) + self.variant

    @cached_property
    def signature(self) -> Signature:
        """That of our newest run, or else of the newest plain one. Its `pool_seed` lists all the seeds."""
        signature = max(self.runs, key=lambda run: (run.kind != "plain", run.date)).signature
        seeds = ",".join(map(str, sorted({run.pool_seed for run in self.runs if run.kind != "plain"})))
        return Signature.of(signature.parts | {"pool_seed": seeds}) if "pool_seed" in signature.parts else signature

    @cached_property
    def kind(self) -> Kind:
        """What its runs are for."""
        run = self.rows[0].run
        if run.probe or run.answers == "chosen":
            return "probe" if run.probe else "choice"
        if self.given and any(row.value("unsupported") is not None for row in self.rows):
            return "retrieval"
        return "graded" if run.as_stock else "written"

    @cached_property
    def keys(self) -> dict[str, Key]:
        """The keys that any row has a value for. The task's own come first."""
        found = {name: key for row in self.rows for name, key in row.keys.items() if row.value(name) is not None}
        return dict(sorted(found.items(), key=lambda item: item[1].role != "task"))

    def key(self, name: str) -> Key:
        """Look up a key, even one that no row has a value for."""
        return (
            self.keys.get(name)
            or self.rows[0].keys.get(name)
            or CAUSAL_KEYS.get(name)
            or Key(name, "Level" if name == "level" else "")
        )

    def names(self, *roles: Role) -> list[str]:
        """List the keys of these roles."""
        return [name for name, key in self.keys.items() if key.role in roles]

    @property
    def scores(self) -> list[str]:
        """The keys apart from the causal metrics and the ratings."""
        return self.names("task", "reference", "control", "diagnostic")

    @cached_property
    def quality(self) -> list[str]:
        """The task's own metrics and the reference metrics. Those that a task adds to ours come after them."""
        return (
            self.names("task", "reference") if self.runs[0].as_stock else self.names("reference") + self.names("task")
        )

    @property
    def main_quality(self) -> list[str]:
        """The few of those that a task is known by: EM and F1 where it has them."""
        return [name for name in CMRC_KEYS if name in self.quality] or self.quality[: len(OVERLAP_KEYS)]

    @cached_property
    def sort(self) -> str:
        """The key that it is ranked by."""
        if self.named_sort in self.keys:
            return self.named_sort
        if self.kind in ("probe", "retrieval"):
            return "gap" if self.kind == "probe" else "unsupported"
        if self.kind == "written" and self.share == POOL_SHARE:
            return POOL_SHARE
        return next(iter(self.quality), self.share)

    @cached_property
    def share(self) -> str:
        """The form of QACI to show first: the pool share, unless some run could not measure it."""
        is_missing = POOL_SHARE not in self.keys and "qaci" in self.keys
        is_missing |= any(POOL_SHARE not in run.metrics for run in self.runs)
        return "qaci_share" if is_missing or self.signature.parts.get("pool_size") == "1" else POOL_SHARE

    @property
    def shows_causal_metrics(self) -> bool:
        """Whether to show QACI and CCI. Every row must have them, and multiple choice needs `pool_size` > 1."""
        is_ours = all(run.kind == "causal" for run in self.runs)
        return is_ours and (self.kind != "choice" or self.signature.parts["pool_size"] != "1")

    @property
    def given(self) -> bool:
        """Whether the models only scored the answers."""
        return self.rows[0].run.answers == "given"

    @property
    def noun(self) -> str:
        """What the rows are."""
        if all(row.run.system is not None for row in self.rows):
            return "system"
        if all(row.run.training for row in self.rows):
            return "checkpoint"
        return "file" if self.given else "model"

    @property
    def logged(self) -> list[Entry]:
        """The rows that have their samples."""
        return [row for row in self.rows if row.documents]

    @property
    def about(self) -> dict[str, str]:
        """What every table of it says of itself in an export."""
        return {"task": self.task, "signature": str(self.signature)}

    def is_ranked(self, row: Entry) -> bool:
        """Whether the row competes: its answers are sound, and it has a value that a poor baseline does not inflate."""
        if row.flaw or (row.poor_baseline and self.sort in BASELINE_KEYS):
            return False
        return row.value(self.sort) is not None

    def differences(self, other: "Board") -> Differences:
        """Find what keeps its runs from being compared with those of another board. It is empty if nothing does."""
        found = (task_differences(ours.run, theirs.run) for ours, theirs in product(self.rows, other.rows))
        return next(filter(None, found), {})

    def ranked(self) -> "Board":
        """Put the rows in the order of `sort`. Rows without a rank come last."""
        sign = 1 if self.key(self.sort).higher_is_better is False else -1

        def place(row: Entry) -> tuple[bool, float, str]:
            return (
                (False, sign * (row.value(self.sort) or 0), row.label) if self.is_ranked(row) else (True, 0, row.label)
            )

        return replace(self, rows=sorted(self.rows, key=place))

    def with_current_keys(self) -> "Board":
        """Remove each value whose key has a later definition in another row."""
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
        """Keep the documents that all its ranked rows have. Unchanged where that is all, or cannot be known."""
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
    """Remove some keys from a run."""

    def kept(values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name.removesuffix("_stderr") not in names}

    blind: dict[str, Any] = {"blind_option": None, "blind_logprobs_bits": None} if "same_choice" in names else {}
    records = run.records and [replace(record, scores=kept(record.scores), **blind) for record in run.records]
    return replace(run, records=records, metrics=kept(run.metrics), keys=kept(run.keys))


def _narrowed(row: Entry, is_shared: Iterator[bool]) -> Entry:
    """Keep a row's shared documents. `is_shared` yields a value for each of them in turn."""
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


def boards_of(runs: Sequence[Run], sort: str | None = None) -> list[Board]:
    """Build a board for each set of runs that may be ranked together. `sort` is a user's name for a key."""
    boards = [_board(same_task) for same_task in sorted(by_task(runs), key=lambda runs: _place_among_boards(runs[0]))]
    by_name = grouped(boards, lambda board: (board.kind == "probe", board.name))
    boards = [board for variants in by_name for board in _told_apart(variants)]
    sort = known_metric(sort, boards, "sort by") if sort and boards else None
    return [replace(board, named_sort=sort).ranked() for board in boards]


def _place_among_boards(run: Run) -> tuple[Any, ...]:
    """Order by task, shots and signature, the probe last. In the signature, a number with more digits comes later."""
    parts = [value for name, value in run.signature.parts.items() if name != "pool_seed"]
    values = [(len(value) if value.isdigit() else 0, value) for value in parts]
    return run.kind == "probe", run.task_name, run.shots or 0, values, run.date


def known_metrics(names: Iterable[str], boards: Sequence[Board], purpose: str) -> list[str]:
    """Find the keys that a user's lists of metrics stand for. A filter's name belongs to the metric before it."""
    filters = {name for board in boards for run in board.runs for name in run.filters}
    joined: list[str] = []
    for name in filter(None, (part.strip() for names_text in names for part in names_text.split(","))):
        if joined and name in filters and "," not in joined[-1]:
            joined[-1] += f",{name}"
        else:
            joined.append(name)
    return list(dict.fromkeys(known_metric(name, boards, purpose) for name in joined))


def known_metric(name: str, boards: Sequence[Board], purpose: str) -> str:
    """Find the key that a user's name for a metric stands for."""
    known = list(dict.fromkeys(key for board in boards for row in board.rows for key in row.keys))
    metric, _, filter_name = name.partition(",")
    is_first_filter = any(filter_name in run.filters[:1] for board in boards for run in board.runs)
    if found := next((key for key in (name, RATING + name, metric if is_first_filter else name) if key in known), None):
        return found
    hint = f"Did you mean {guess}? " if (guess := nearest(name, known)) else ""
    raise InputError(f"These runs have no metric {name!r} to {purpose}. {hint}They have: {', '.join(known)}.")


def _board(runs: Sequence[Run]) -> Board:
    rows, replaced = entries_of(runs)
    notices = []
    if replaced:
        is_fullest_first = bool(replaced[0].probe) or any(run.kind == "plain" for run in replaced)
        paths = list(dict.fromkeys(str(run.path) for run in replaced))
        notices.append(notice("replaced_runs", paths=paths, fullest_first=is_fullest_first))
        for of_one_model in by_model(runs):
            if any(run is older for run in of_one_model for older in replaced):
                notices += unverified_checkpoint(of_one_model)
    return Board(rows, notices=notices, replaced=replaced).with_current_keys()


def unverified_checkpoint(runs: Sequence[Run]) -> list[Finding]:
    """Warn if one model's runs are joined by their path alone."""
    remedy = "If it did not, name the folders of one. A NAME_causal task records the weights."
    return (
        [notice("unverified_checkpoint", remedy, path=runs[0].model.name)] if may_be_several_checkpoints(runs) else []
    )


def _told_apart(variants: Sequence[Board]) -> Iterator[Board]:
    """Say in the title and the notices of each board of a task what sets it apart from the others."""
    table = [[{} if other is board else board.differences(other) for other in variants] for board in variants]
    for place, board in enumerate(variants):
        differing = {name: values for found in table[place] for name, values in found.items()}
        if differing:
            words = dict.fromkeys(_distinction(name, value, place, table) for name, (value, _) in differing.items())
            found = notice("ranked_apart", differences=differing)
            board = replace(board, variant=f" ({', '.join(words)})", notices=[*board.notices, found])
        yield board


def _distinction(name: str, value: str, place: int, table: Sequence[Sequence[Differences]]) -> str:
    """Name what sets the board at `place` apart in one setting. Hashes and templates are numbered, not quoted."""
    if name == "num_fewshot":
        return f"{value}-shot"
    if is_quotable(value, _LONGEST_VALUE) and name not in (*_HASHED_CONDITIONS, *IN_SAMPLES):
        return f"{name} {value}"
    first_alike = [next(other for other, found in enumerate(row) if name not in found) for row in table]
    return f"{_HASHED_CONDITIONS.get(name, name)} {sorted(set(first_alike)).index(first_alike[place]) + 1}"
