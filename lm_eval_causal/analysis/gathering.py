"""Gathers runs into leaderboards, and tells those of one task apart. `identity` decides which runs may share one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.analysis.grouping import entries_of, grouped
from lm_eval_causal.analysis.identity.models import by_model, may_be_several_checkpoints
from lm_eval_causal.analysis.identity.tasks import IN_SAMPLES, Differences, by_task
from lm_eval_causal.analysis.metric_names import known_metric
from lm_eval_causal.core.findings import Finding, notice
from lm_eval_causal.store.runs import Run
from lm_eval_causal.text.phrases import is_quotable

_LONGEST_VALUE = 20  # the longest value of a setting, in characters, that a title quotes
_HASHED_CONDITIONS = {
    "final_answer": "pattern",
    "data": "data set",
    "items": "item set",
    "prompt": "prompt",
    "system": "system prompt",
}


def boards_of(runs: Sequence[Run], sort: str | None = None) -> list[Board]:
    """Build a leaderboard for each set of runs that may be ranked together. `sort` is the user's --sort metric."""
    boards = [_board(same_task) for same_task in sorted(by_task(runs), key=lambda runs: _place_among_boards(runs[0]))]
    by_name = grouped(boards, lambda board: (board.kind == "probe", board.name))
    boards = [board for variants in by_name for board in _told_apart(variants)]
    sort = known_metric(sort, boards, "sort by") if sort and boards else None
    return [replace(board, named_sort=sort).ranked() for board in boards]


def _place_among_boards(run: Run) -> tuple[Any, ...]:
    """Return a key that sorts leaderboards by task, shots and settings, with hidden-state probe runs last.
    Numeric settings sort by value.
    """
    parts = [value for name, value in run.signature.parts.items() if name != "pool_seed"]
    values = [(len(value) if value.isdigit() else 0, value) for value in parts]
    return run.kind == "probe", run.task_name, run.shots or 0, values, run.date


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
    """Warn if runs are treated as one model only because their model paths match, with no proof of equal weights."""
    remedy = "If it did not, name the folders of one. A NAME_causal task records the weights."
    return (
        [notice("unverified_checkpoint", remedy, path=runs[0].model.name)] if may_be_several_checkpoints(runs) else []
    )


def _told_apart(variants: Sequence[Board]) -> Iterator[Board]:
    """Given several leaderboards of one task, add to each a title suffix and a warning on how its settings differ."""
    table = [[{} if other is board else board.differences(other) for other in variants] for board in variants]
    for place, board in enumerate(variants):
        differing = {name: values for found in table[place] for name, values in found.items()}
        if differing:
            words = dict.fromkeys(_distinction(name, value, place, table) for name, (value, _) in differing.items())
            found = notice("ranked_apart", differences=differing)
            board = replace(board, variant=f" ({', '.join(words)})", notices=[*board.notices, found])
        yield board


def _distinction(name: str, value: str, place: int, table: Sequence[Sequence[Differences]]) -> str:
    """Describe one setting of the leaderboard at index `place`, for its title, as in "5-shot".
    A value that is a hash or a template is numbered instead of quoted, as in "prompt 2".
    """
    if name == "num_fewshot":
        return f"{value}-shot"
    if is_quotable(value, _LONGEST_VALUE) and name not in (*_HASHED_CONDITIONS, *IN_SAMPLES):
        return f"{name} {value}"
    first_alike = [next(other for other, found in enumerate(row) if name not in found) for row in table]
    return f"{_HASHED_CONDITIONS.get(name, name)} {sorted(set(first_alike)).index(first_alike[place]) + 1}"
