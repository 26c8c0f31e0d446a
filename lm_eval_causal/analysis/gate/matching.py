"""Matches each baseline run (BASE) with the new run (NEW) that the regression test compares it with."""

from collections.abc import Sequence
from pathlib import Path

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.analysis.entries import Entry
from lm_eval_causal.analysis.gate.checks import not_tested
from lm_eval_causal.analysis.identity.models import same_model
from lm_eval_causal.analysis.loading import stored_under
from lm_eval_causal.analysis.pairing import Pairs
from lm_eval_causal.core.findings import Finding, notice
from lm_eval_causal.store import folders
from lm_eval_causal.store.runs import Run


def read_runs(path: Path) -> folders.Found[Run]:
    """Read the runs under `path`, and record an error message for each run that is damaged or has no metrics."""
    found = stored_under([path])
    tasks = {run.task for run in found.runs}
    for stored in folders.find(path, lambda stored: [stored] if stored.harness and stored.kind != "probe" else []).runs:
        if stored.about["task"] not in tasks and "bypass" in stored.table():
            found.problems.append(
                f"{stored.path} holds no metric of {stored.about['task']}, as after --predict_only. "
                "Run it with its metrics, or name a narrower folder."
            )
    return found


def matched(base: Sequence[Board], new: Sequence[Board]) -> tuple[list[Board], list[Finding]]:
    """Match each task's leaderboard of baseline runs (`base`) with that task's leaderboard of new runs (`new`).

    Returns:
        A two-row leaderboard (BASE, NEW) for each task, and for each system if there are several. Then, for
        each task or system that could not be paired, the reason.
    """
    only_in_new = [board.task for board in new if all(board.name != known.name for known in base)]
    boards = []
    gaps = []
    for board in base:
        match = _match(board, [other for other in new if other.name == board.name])
        if isinstance(match, Finding):
            gaps.append(match)
            continue
        if gap := _unusable(board, "BASE") or _unusable(match, "NEW"):
            gaps.append(gap)
            continue
        after = {row.run.system: row for row in match.rows}
        for row in board.rows:
            other = match.rows[0] if len(board.rows) == len(after) == 1 else after.get(row.run.system)
            if other is None:
                gaps.append(not_tested("missing_system", "Score them too.", board.title, system=row.run.system))
                continue
            rows = [Entry(f"BASE ({row.label})", row.runs), Entry(f"NEW ({other.label})", other.runs)]
            notices = [one for one in (*board.notices, *match.notices) if one.kind == "replaced_runs"]
            notices += [notice("only_in_new", tasks=only_in_new)] if only_in_new else []
            if board.differences(match):
                pairs = Pairs(*rows).documents
                changed = sum(old[0].records[0].context != now[0].records[0].context for old, now in pairs)
                notices.append(notice("changed_passages", times=changed, out_of=len(pairs)))
            if board.given and not same_model(row.run, other.run):
                notices.append(notice("different_scorers"))
            variant = board.variant + (f", {row.run.system}" if len(board.rows) > 1 else "")
            boards.append(Board(rows, variant, notices=notices).with_current_keys())
    return boards, gaps


def _match(board: Board, candidates: Sequence[Board]) -> Board | Finding:
    """Find, among the new runs' leaderboards, the one whose settings equal those of the baseline's `board`.
    RAG runs may differ in their data, because two retrievers return different passages.
    """
    if not candidates:
        return not_tested("missing_task", "Run it, or name a narrower folder.", board.task)
    differing = [board.differences(other) for other in candidates]
    if {} in differing:
        return candidates[differing.index({})]
    have_passages = all("unsupported" in one.keys for one in (board, *candidates))
    if len(candidates) == 1 and differing[0].keys() == {"data"} and have_passages:
        return candidates[0]
    return not_tested("other_conditions", "Run both with the same options.", board.task, differences=differing[0])


def _unusable(board: Board, side: str) -> Finding | None:
    if len({row.run.system for row in board.rows}) < len(board.rows):
        labels = [row.label for row in board.rows]
        return not_tested("several_runs", "Name the folder of one.", board.task, side=side, rows=labels)
    if not all(run.documents for run in board.runs):
        return not_tested("no_samples", "Run lm_eval again with --log_samples.", board.task, side=side)
    return None
