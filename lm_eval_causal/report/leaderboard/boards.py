"""Runs that may be ranked together: those of one task whose signatures differ at most in the pool seed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from lm_eval_causal.core.description import Signature
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.options import nearest
from lm_eval_causal.core.records import SCALAR_KEYS
from lm_eval_causal.metrics.reference.keys import COHERENCE_KEYS
from lm_eval_causal.metrics.registry import KEYS
from lm_eval_causal.report.leaderboard.entries import Entry
from lm_eval_causal.report.leaderboard.grouping import entries_of, grouped
from lm_eval_causal.report.render.text import RATING, count, listed, name_of
from lm_eval_causal.store.runs import Run

DEFAULT_SORT = "qaci_share"


@dataclass(frozen=True)
class Board:
    task: str
    title: str
    signature: Signature  # its pool_seed lists all the seeds
    rows: Sequence[Entry]  # in rank order
    sort: str
    notices: Sequence[str]  # about how the runs were gathered

    @property
    def about(self) -> dict[str, str]:
        return {"task": self.task, "signature": str(self.signature)}

    @property
    def lowest_first(self) -> bool:
        return any(row.run.higher_is_better.get(self.sort) is False for row in self.rows)

    @property
    def noun(self) -> str:
        """What the rows are."""
        if all(row.run.system is not None for row in self.rows):
            return "system"
        return "checkpoint" if all(row.run.training for row in self.rows) else "model"

    @property
    def scores(self) -> list[str]:
        keys = dict.fromkeys(key for row in self.rows for key in row.scores if row.value(key) is not None)
        return [key for key in KEYS if key in keys] + [key for key in keys if key not in KEYS]

    @property
    def ratings(self) -> list[str]:
        return list(dict.fromkeys(key for row in self.rows for key in row.ratings))

    @property
    def logged(self) -> list[Entry]:
        """The rows that have their samples."""
        return [row for row in self.rows if row.documents]

    def pairs(self) -> list[tuple[str, str]]:
        """What is worth correlating: QACI with the answer's quality, and CCI with its coherence."""
        quality = [key for key in self.scores if key not in COHERENCE_KEYS]
        pairs = [(ours, key) for ours in ("qaci", "qaci_share") for key in quality]
        return pairs + [("cci", key) for key in self.scores if key in COHERENCE_KEYS]


def _conditions(run: Run) -> dict[str, str]:
    conditions = {"task": run.task, **run.signature.parts}
    del conditions["pool_seed"]
    return conditions


def boards_of(runs: Sequence[Run], sort: str = DEFAULT_SORT) -> list[Board]:
    groups = grouped(runs, lambda run: tuple(_conditions(run).values()))
    groups.sort(key=lambda group: [(len(part) * part.isdigit(), part) for part in _conditions(group[0]).values()])
    boards = [_board(group, [other[0] for other in groups if other is not group]) for group in groups]
    known = [*SCALAR_KEYS, *dict.fromkeys(key for board in boards for key in (*board.scores, *board.ratings))]
    if sort not in known and RATING + sort in known:
        sort = RATING + sort
    if boards and sort not in known:
        guess = nearest(sort, known)
        hint = f"Did you mean {guess}? " if guess else ""
        raise InputError(f"These runs have no metric {sort!r} to sort by. {hint}They have: {', '.join(known)}.")
    return [_ranked(board, sort) for board in boards]


def _board(runs: Sequence[Run], others: Sequence[Run]) -> Board:
    first, own = runs[0], _conditions(runs[0])
    rows, replaced = entries_of(runs)
    notices = []
    if replaced:
        paths = list(dict.fromkeys(str(run.path) for run in replaced))
        notices.append(
            f"Left out {count(len(paths), 'older run')} of the same model, signature and documents; "
            f"the newest counts. Not used: {listed(paths, most=3)}."
        )
    siblings = [_conditions(run) for run in others if run.task == first.task]
    differing = [name for name in own if any(sibling[name] != own[name] for sibling in siblings)]
    if siblings:
        differences = [
            f"{name} is {own[name]} here and {listed(sorted({s[name] for s in siblings} - {own[name]}))} elsewhere"
            for name in differing
        ]
        notices.append(
            f"Not ranked with the other runs of this task, as the signatures differ: {'; '.join(differences)}."
        )
    title = first.task + (f" ({', '.join(f'{name} {own[name]}' for name in differing)})" if differing else "")
    seeds = ",".join(map(str, sorted({run.pool_seed for run in runs})))
    return Board(
        first.task, title, Signature.of(first.signature.parts | {"pool_seed": seeds}), rows, DEFAULT_SORT, notices
    )


def _ranked(board: Board, sort: str) -> Board:
    if sort in (*SCALAR_KEYS, *board.scores, *board.ratings):
        board = replace(board, sort=sort)
    else:
        notice = f"These runs have no {name_of(sort)}, so they are sorted by {name_of(DEFAULT_SORT)}."
        board = replace(board, notices=[*board.notices, notice])

    def place(row: Entry) -> tuple[bool, float, str]:
        value = row.value(board.sort)
        return value is None, (value or 0) * (1 if board.lowest_first else -1), row.label

    return replace(board, rows=sorted(board.rows, key=place))
