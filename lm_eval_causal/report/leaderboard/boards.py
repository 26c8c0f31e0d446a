"""A board: the runs of one task, which may be ranked together. `analysis/identity` says which those are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from lm_eval_causal.analysis.identity.models import by_model, may_be_several_checkpoints
from lm_eval_causal.analysis.identity.tasks import (
    IN_SAMPLES,
    Differences,
    by_task,
    has_outdated_audit,
    task_differences,
    without_audit,
)
from lm_eval_causal.core.checks import nearest
from lm_eval_causal.core.description import Signature
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.records import SCALAR_KEYS
from lm_eval_causal.metrics.blind_audit import is_audit_key
from lm_eval_causal.metrics.reference.keys import COHERENCE_KEYS
from lm_eval_causal.metrics.registry import KEYS
from lm_eval_causal.report.leaderboard.entries import Entry
from lm_eval_causal.report.leaderboard.grouping import entries_of, grouped, model_label, short_name
from lm_eval_causal.report.leaderboard.standing import BASELINE_KEYS
from lm_eval_causal.report.render.text import RATING, count, listed, name_of
from lm_eval_causal.store.groups import GroupDefinition
from lm_eval_causal.store.runs import Run

POOL_SHARE = "qaci_pool_share"
_HASHED_CONDITIONS = {
    "final_answer": "pattern",
    "data": "data set",
    "items": "item set",
    "prompt": "prompt",
    "system": "system prompt",
}
_LONGEST_VALUE = 60  # characters of a setting that a notice quotes
CHANGED_DEFINITIONS = (
    "Different releases of lm-eval-causal made these runs, and the metrics' definitions changed between them. "
    "CHANGELOG.md says how. Run the older ones again."
)


@dataclass(frozen=True)
class Board:
    """One leaderboard, of any kind of run."""

    task: str  # the name to show: NAME_causal only where no run is of NAME
    title: str
    signature: Signature  # its pool_seed lists all the seeds
    rows: Sequence[Entry]  # in rank order
    sort: str  # the key that it is ranked by
    notices: Sequence[str]  # about how the runs were gathered and ranked
    replaced: Sequence[Run] = ()  # runs that a rerun has taken the place of
    is_sort_named: bool = False  # whether the user chose `sort`

    @property
    def name(self) -> str:
        """The task's name, which is NAME for the runs of NAME and of NAME_causal alike."""
        return self.rows[0].run.task_name

    @property
    def runs(self) -> list[Run]:
        """The runs of all its rows."""
        return [run for row in self.rows for run in row.runs]

    def differences(self, other: "Board") -> Differences:
        """What keeps its runs from being compared with those of another board. It is empty if nothing does."""
        found: Differences = {}
        for ours, theirs in product(self.rows, other.rows):
            found = task_differences(ours.run, theirs.run)
            if found:
                break
        return found

    def with_rows(self, rows: Sequence[Entry]) -> "Board":
        """The board of other rows of the same task, in the order given. Their blind keys are made comparable."""
        runs = [run for row in rows for run in row.runs]
        outdated = [row for row in rows if has_outdated_audit(row.run, runs)]
        notices = list(self.notices)
        if outdated:
            notices.append(
                f"An earlier release built the blind prompts of {listed(row.label for row in outdated)} by another "
                "rule, so those blind scores are left out. The task's own scores are comparable. Run them again."
            )
        rows = [Entry(row.label, list(map(without_audit, row.runs))) if row in outdated else row for row in rows]
        plain = next((run for run in runs if run.kind == "plain"), None)
        task = plain.task if plain else runs[0].task
        title = task + self.title.removeprefix(self.task) if self.title.startswith(self.task) else self.title
        board = replace(self, task=task, title=title, signature=_signature(runs), rows=rows, notices=notices)
        return board if self.is_sort_named else replace(board, sort=board.default_sort)

    @property
    def is_probe(self) -> bool:
        """Whether its runs are the probe's."""
        return self.rows[0].run.kind == "probe"

    @property
    def has_options(self) -> bool:
        """Whether its answers are a task's options or targets, as in multiple choice."""
        return self.rows[0].run.answers_chosen

    @property
    def is_plain(self) -> bool:
        """Whether any of its runs is the harness's own, so that the rows share only the task's metrics."""
        return any(row.run.kind == "plain" for row in self.rows)

    @property
    def ranks_by_own_metric(self) -> bool:
        """Whether the task's first metric leads: in a plain run, in multiple choice, and in any NAME_causal."""
        return self.signature.follows_the_harness

    @property
    def is_retrieval_log(self) -> bool:
        """Whether its answers were given with their passages."""
        return any(row.run.is_retrieval_log for row in self.rows)

    @property
    def has_reasoning(self) -> bool:
        """Whether any of its answers has a curve over the steps of its reasoning."""
        return any(row.value("reasoning_gain") is not None for row in self.rows)

    @property
    def groups(self) -> Sequence[str]:
        """The harness's groups that its task was run in, the outermost first."""
        return max((row.run.groups for row in self.rows), key=len)

    @property
    def group_definitions(self) -> Sequence[GroupDefinition]:
        """Those groups as the first row that has any defines them."""
        return next((row.run.group_definitions for row in self.rows if row.run.group_definitions), ())

    @property
    def about(self) -> dict[str, str]:
        """What every table of it says of itself in an export."""
        return {"task": self.task, "signature": str(self.signature)}

    def higher_is_better(self, key: str) -> bool | None:
        """None where neither direction is worse, or the task does not say."""
        if key in SCALAR_KEYS:
            return KEYS[key].higher_is_better
        declared = (row.run.higher_is_better[key] for row in self.rows if key in row.run.higher_is_better)
        return next(declared, True)  # of a rating

    @property
    def lowest_first(self) -> bool:
        """Whether the lowest value ranks first."""
        return self.higher_is_better(self.sort) is False

    def is_ranked(self, row: Entry) -> bool:
        """Whether the row competes: its answers are sound, and it has a value that a poor baseline does not inflate."""
        if row.flaw or (row.poor_baseline and self.sort in BASELINE_KEYS):
            return False
        return row.value(self.sort) is not None

    @property
    def given(self) -> bool:
        """Whether the models only scored the answers."""
        return self.rows[0].run.answers_given

    @property
    def noun(self) -> str:
        """What the rows are."""
        if all(row.run.system is not None for row in self.rows):
            return "system"
        if all(row.run.training for row in self.rows):
            return "checkpoint"
        return "file" if self.given else "model"

    @property
    def without_pool_share(self) -> str | None:
        """Why the rows cannot be ranked by it, if they cannot."""
        if self.signature.parts.get("pool_size") == "1":
            return "a pool of 1 has no other questions"
        older = [row.label for row in self.rows if any(POOL_SHARE not in run.metrics for run in row.runs)]
        if older:
            return f"release 0.1 stored {listed(older)} without --log_samples"
        has_answers = any(row.value("qaci") is not None for row in self.rows)
        if has_answers and all(row.value(POOL_SHARE) is None for row in self.rows):
            return "all the questions of each pool share their text or a passage"
        return None

    @property
    def share(self) -> str:
        """The form of QACI that plots and colours show first."""
        return "qaci_share" if self.without_pool_share else POOL_SHARE

    @property
    def quality(self) -> list[str]:
        """The reference metrics, a task's own among them."""
        return [key for key in self.scores if key not in COHERENCE_KEYS and not is_audit_key(key)]

    @property
    def default_sort(self) -> str:
        """The key to rank by where the user names none."""
        if self.is_probe:
            return "gap"
        if self.is_plain:
            return next(iter(self.quality or self.scores), "documents")
        if self.is_retrieval_log:
            return "unsupported"
        if self.ranks_by_own_metric or self.without_pool_share:
            return next(iter(self.quality), self.share)
        return POOL_SHARE

    @property
    def scores(self) -> list[str]:
        """The keys that any row has a value for, apart from the causal metrics and the ratings."""
        keys = dict.fromkeys(key for row in self.rows for key in row.scores if row.value(key) is not None)
        if self.ranks_by_own_metric:  # the task's own metrics come first, in its order
            return list(keys)
        return [key for key in KEYS if key in keys] + [key for key in keys if key not in KEYS]

    @property
    def shows_causal_metrics(self) -> bool:
        """Whether to show QACI and CCI. In multiple choice, only if `pool_size` > 1."""
        if self.is_plain or self.is_probe:
            return False
        return not self.has_options or self.signature.parts["pool_size"] != "1"

    @property
    def ratings(self) -> list[str]:
        """The keys of the user's own numbers."""
        return list(dict.fromkeys(key for row in self.rows for key in row.ratings))

    @property
    def logged(self) -> list[Entry]:
        """The rows that have their samples."""
        return [row for row in self.rows if row.documents]

    def pairs(self) -> list[tuple[str, str]]:
        """What is worth correlating: QACI with the answer's quality, and CCI with its coherence."""
        if not self.shows_causal_metrics or self.has_options:  # a chosen option's QACI mostly says which label it is
            return []
        pairs = list(product(dict.fromkeys((self.share, "qaci", "qaci_share")), self.quality))
        return pairs + [("cci", key) for key in self.scores if key in COHERENCE_KEYS]


def in_words(differences: Differences, here: str, there: str) -> str:
    """Say how two runs differ. `here` and `there` say where each value holds, as "in BASE" does."""
    clauses = []
    for name, (ours, theirs) in differences.items():
        if name in IN_SAMPLES:
            clauses.append(f"the configs agree, but the {name} differ ({ours})")
        elif _can_be_quoted(ours) and _can_be_quoted(theirs):
            clauses.append(f"{name} is {ours} {here} and {theirs} {there}")
        else:
            clauses.append(f"{name} differs")
    return "; ".join(clauses)


def _can_be_quoted(value: str) -> bool:
    return 0 < len(value) <= _LONGEST_VALUE and value.isprintable() and value == value.strip()


def boards_of(runs: Sequence[Run], sort: str | None = None) -> list[Board]:
    """A board for each set of runs that may be ranked together, the probe's last. `sort` is a user's name for a key."""
    boards = [_board(same_task) for same_task in sorted(by_task(runs), key=lambda runs: _place_among_boards(runs[0]))]
    by_name = grouped(boards, lambda board: (board.is_probe, board.name))
    boards = [board for variants in by_name for board in _told_apart(variants)]
    sort = known_metric(sort, boards, "sort by") if sort and boards else None
    return [ranked(replace(board, is_sort_named=sort is not None), sort) for board in boards]


def _place_among_boards(run: Run) -> tuple[Any, ...]:
    """By task, shots and signature. In the signature, a number with more digits comes later."""
    parts = [value for name, value in run.signature.parts.items() if name != "pool_seed"]
    values = [(len(value) if value.isdigit() else 0, value) for value in parts]
    return run.kind == "probe", run.task_name, run.shots or 0, values, run.date


def known_metric(name: str, boards: Sequence[Board], purpose: str) -> str:
    """The key that a user's name for a metric stands for."""
    known = [*SCALAR_KEYS, *dict.fromkeys(key for board in boards for key in (*board.scores, *board.ratings))]
    if found := next((key for key in (name, RATING + name) if key in known), None):
        return found
    hint = f"Did you mean {guess}? " if (guess := nearest(name, known)) else ""
    raise InputError(f"These runs have no metric {name!r} to {purpose}. {hint}They have: {', '.join(known)}.")


def _board(runs: Sequence[Run]) -> Board:
    rows, replaced = entries_of(runs)
    notices = about_replaced(replaced)
    if replaced:
        for of_one_model in by_model(runs):
            is_rerun = any(run is older for run in of_one_model for older in replaced)
            if is_rerun and may_be_several_checkpoints(of_one_model):
                notices.append(about_one_path([of_one_model[0].model.name]))
    first = rows[0].run
    return Board(first.task, _subject(rows), first.signature, rows, "", notices, replaced).with_rows(rows)


def about_one_path(names: Sequence[str]) -> str:
    """A notice about models whose runs are joined by their path alone."""
    return (
        f"The logs cannot tell whether {listed(names)} held the same checkpoint in each run, and the runs are taken "
        "for one model's. If it did not, name the folders of one. A NAME_causal task records the weights."
    )


def _signature(runs: Sequence[Run]) -> Signature:
    """That of our newest run, or else of the newest plain one. Its `pool_seed` lists all the seeds."""
    signature = max(runs, key=lambda run: (run.kind != "plain", not has_outdated_audit(run, runs), run.date)).signature
    if "pool_seed" not in signature.parts:
        return signature
    seeds = ",".join(map(str, sorted({run.pool_seed for run in runs if run.kind != "plain"})))
    return Signature.of(signature.parts | {"pool_seed": seeds})


def _told_apart(variants: Sequence[Board]) -> Iterator[Board]:
    """Say in the title and the notices of each board of a task what sets it apart from the others."""
    table = [[{} if other is board else board.differences(other) for other in variants] for board in variants]
    for place, board in enumerate(variants):
        differing: Differences = {}
        for name in dict.fromkeys(name for found in table[place] for name in found):
            values = [found[name] for found in table[place] if name in found]
            others = sorted({theirs for _, theirs in values})
            differing[name] = values[0][0], listed(others) if all(map(_can_be_quoted, others)) else ""
        if not differing:
            yield board
            continue
        notice = f"Not ranked with the other runs of this task: {in_words(differing, 'here', 'elsewhere')}."
        if "version" in differing:
            notice += f" {CHANGED_DEFINITIONS}"
        words = dict.fromkeys(_distinction(name, value, place, table) for name, (value, _) in differing.items())
        yield replace(board, title=f"{board.title} ({', '.join(words)})", notices=[*board.notices, notice])


def _distinction(name: str, value: str, place: int, table: Sequence[Sequence[Differences]]) -> str:
    """What sets the board at `place` apart in one setting. Hashes and templates mean nothing, so they are numbered."""
    if name == "num_fewshot":
        return f"{value}-shot"
    is_short = len(value) <= _LONGEST_VALUE // 3 and _can_be_quoted(value)
    if is_short and name not in (*_HASHED_CONDITIONS, *IN_SAMPLES):
        return f"{name} {value}"
    first_alike = [next(other for other, found in enumerate(row) if name not in found) for row in table]
    return f"{_HASHED_CONDITIONS.get(name, name)} {sorted(set(first_alike)).index(first_alike[place]) + 1}"


def about_replaced(replaced: Sequence[Run]) -> list[str]:
    """A notice about runs that reruns have replaced, if there are any."""
    paths = list(dict.fromkeys(str(run.path) for run in replaced))
    if not paths:
        return []
    is_fullest_first = replaced[0].probe or any(run.kind == "plain" for run in replaced)
    rule = "the fullest counts, and then the newest" if is_fullest_first else "the newest counts"
    return [
        f"Left out {count(len(paths), 'older run')} of the same model, signature and documents; "
        f"{rule}. Not used: {listed(paths, most=3)}."
    ]


def _subject(rows: Sequence[Entry]) -> str:
    """A task's name, or the files that `score` read."""
    first = rows[0].run
    if first.task != "score" or first.training:
        return first.task
    files = listed(dict.fromkeys(short_name(row.run.data.source) for row in rows), most=3)
    scorers = listed(dict.fromkeys(model_label(row.run) for row in rows), most=3)
    return f"{files}, scored by {scorers}" if first.answers_given else files


def _would_use_pool_share(board: Board) -> bool:
    return not (board.ranks_by_own_metric or board.is_retrieval_log)


def ranked(board: Board, sort: str | None = None) -> Board:
    """The board with its rows in the order of the key `sort`, or of its default. Rows without a rank come last."""
    default = board.default_sort
    notices = list(board.notices)
    if sort and all(row.value(sort) is None for row in board.rows):
        notices.append(f"These runs have no {name_of(sort)}, so they are sorted by {name_of(default)}.")
        sort = None
        board = replace(board, is_sort_named=False)
    elif sort is None and board.shows_causal_metrics and _would_use_pool_share(board) and board.without_pool_share:
        notices.append(f"There is no pool share, as {board.without_pool_share}, so the order is by {name_of(default)}.")
    board = replace(board, sort=sort or default, notices=notices)

    def place(row: Entry) -> tuple[bool, float, str]:
        if not board.is_ranked(row):
            return True, 0, row.label
        value = row.value(board.sort) or 0
        return False, value if board.lowest_first else -value, row.label

    return replace(board, rows=sorted(board.rows, key=place))
