"""For each kind of leaderboard, the metrics that its ranking shows and the sections that its report has."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lm_eval_causal.analysis.boards import Board, Kind
from lm_eval_causal.metrics.blind_audit import BLIND, QUESTION_GAIN
from lm_eval_causal.metrics.outcomes import REGRADED
from lm_eval_causal.metrics.registry import SHOWN_KEYS

_MOST_OWN_METRICS = 4
_CAUSAL_SECTIONS = ("answers", "agreement", "positions", "levels", "pool")


class View(NamedTuple):
    """How one kind of leaderboard, such as multiple choice, is shown."""

    columns: Callable[[Board], list[str]]  # lists the metrics to show beside the ranking metric
    sections: Sequence[str]  # modules of `report/sections`, which are imported only for the HTML report


def _choice_columns(board: Board) -> list[str]:
    accuracy = board.key(board.sort).source or board.sort
    accuracy = accuracy if board.key(accuracy).is_accuracy else "acc"
    audit = [BLIND.of(accuracy), QUESTION_GAIN.of(accuracy), "same_choice", "acc_chance", "acc_majority"]
    if not any(name in board.keys for name in audit[:3]):
        return board.quality[:_MOST_OWN_METRICS]
    return [*board.quality[:1], *audit, *([board.share] if board.shows_causal_metrics else [])]


def _written_columns(board: Board) -> list[str]:
    if "reasoning_gain" in board.keys:
        return [*board.quality[:1], "reasoning_dependence", "settled_step", "stated_step"]
    quality = board.main_quality if "em" in board.keys else board.quality[:1]
    return [board.share, *quality, "copied_share", "answer_tokens"]


def _graded_columns(board: Board) -> list[str]:
    accuracy = board.key(board.sort).source or board.sort
    return [*board.quality[:_MOST_OWN_METRICS], REGRADED.of(accuracy), "reasoning_dependence", "answer_tokens"]


def _retrieval_columns(board: Board) -> list[str]:
    return ["unsupported", "qaci_context_share", *board.quality[:1], "answer_tokens"]


VIEWS: dict[Kind, View] = {
    "choice": View(_choice_columns, ("overview", "training", "disputes", "items", *_CAUSAL_SECTIONS)),
    "graded": View(_graded_columns, ("overview", "training", "outcomes", "disputes", "reasoning", *_CAUSAL_SECTIONS)),
    "written": View(_written_columns, ("overview", "training", "reasoning", *_CAUSAL_SECTIONS)),
    "retrieval": View(_retrieval_columns, ("overview", "training", "reasoning", *_CAUSAL_SECTIONS)),
    "probe": View(lambda _: ["output_acc", "probe_acc", "probe_blind_acc"], ("probe",)),
}


def main_keys(board: Board) -> list[str]:
    """List the few metrics that a leaderboard shows by default for its kind of task, with the ranking metric first."""
    shown = [name for name in (*VIEWS[board.kind].columns(board), *board.names("rating")) if name in board.keys]
    return list(dict.fromkeys([board.sort, *shown]))


def all_keys(board: Board) -> list[str]:
    """List the metrics that `--columns all` shows."""
    causal = [key.name for key in SHOWN_KEYS if key.name in board.keys and board.shows_causal_metrics]
    return list(dict.fromkeys([*main_keys(board), *causal, *board.scores]))
