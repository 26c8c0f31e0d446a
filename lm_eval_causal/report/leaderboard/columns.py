"""Which metrics a ranking shows."""

from lm_eval_causal.analysis.findings.choice import accuracies
from lm_eval_causal.metrics.registry import SHOWN_KEYS
from lm_eval_causal.report.leaderboard.boards import Board

_MOST_OWN_METRICS = 4


def main_keys(board: Board) -> list[str]:
    """The few that matter for this kind of run, the one that it is ranked by first."""
    own = board.quality[:1]
    is_audited = board.has_options and any(row.run.kind == "causal" for row in board.rows)
    if board.is_plain and not is_audited:
        others = board.quality[:_MOST_OWN_METRICS]
    elif board.has_options:
        accuracy = next(iter(accuracies(board.scores, board.sort)), "acc")
        audit = [f"{accuracy}_blind", f"{accuracy}_gain", "same_choice", "acc_chance", "acc_majority"]
        others = [*own, *(key for key in audit if key in board.scores)]
        if board.shows_causal_metrics:
            others.append(board.share)
    elif board.is_retrieval_log:
        others = ["unsupported", "qaci_context_share", *own, "answer_tokens", *board.ratings]
    elif board.has_reasoning:
        others = [*own, "reasoning_dependence", "settled_step", "stated_step", *board.ratings]
    elif board.ranks_by_own_metric:
        others = [*board.quality[:_MOST_OWN_METRICS], board.share, "answer_tokens"]
    else:
        others = [board.share, *own, "copied_share", "answer_tokens", *board.ratings]
    return list(dict.fromkeys([board.sort, *others]))


def all_keys(board: Board) -> list[str]:
    """What `--columns all` shows."""
    causal = [key.name for key in SHOWN_KEYS] if board.shows_causal_metrics else []
    keys = dict.fromkeys([*main_keys(board), *causal, *board.scores, *board.ratings])
    return [key for key in keys if key == board.sort or any(row.value(key) is not None for row in board.rows)]
