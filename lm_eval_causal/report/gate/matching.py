"""Which runs of BASE and NEW are compared with each other."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.report.leaderboard.boards import CHANGED_DEFINITIONS, Board, about_replaced, in_words
from lm_eval_causal.report.leaderboard.entries import Entry, paired_documents
from lm_eval_causal.report.render.text import count, listed
from lm_eval_causal.store import folders
from lm_eval_causal.store.runs import NO_RUN_ADVICE, Run, find_runs


def read_runs(path: Path) -> folders.Found[Run]:
    """Read the runs under `path`, with a problem for each that is damaged or has no metrics."""
    found = find_runs(path)
    if not found.runs:
        raise InputError("\n".join(found.problems) or f"Found no run in {path}. {NO_RUN_ADVICE}")
    tasks = {run.task for run in found.runs}
    for stored in folders.find(path, lambda stored: [stored] if stored.harness and stored.kind != "probe" else []).runs:
        if stored.about["task"] not in tasks and "bypass" in stored.table():
            found.problems.append(
                f"{stored.path} holds no metric of {stored.about['task']}, as after --predict_only. "
                "Run it with its metrics, or name a narrower folder."
            )
    return found


def matched(base: Sequence[Board], new: Sequence[Board]) -> tuple[list[Board], list[str]]:
    """Pair each task of `base` with its run in `new`.

    Returns:
        A board of the two rows BASE and NEW for each task, and for each system where there are several. Then, for
        each that has no such board, the reason.
    """
    only_in_new = [board.task for board in new if all(board.name != known.name for known in base)]
    notices = [f"BASE has no run of {listed(only_in_new)}, so that is not tested."] if only_in_new else []
    boards = []
    reasons = []
    for board in base:
        try:
            match = _match(board, [other for other in new if other.name == board.name])
            before, after = _by_system(board, "BASE"), _by_system(match, "NEW")
        except InputError as error:
            reasons.append(str(error))
            continue
        if len(before) == len(after) == 1:
            after = dict(zip(before, after.values(), strict=True))
        for system, row in before.items():
            if system not in after:
                reasons.append(f"NEW has no answers of the system {system!r}, which BASE has. Score them too.")
                continue
            rows = [Entry(f"BASE ({row.label})", row.runs), Entry(f"NEW ({after[system].label})", after[system].runs)]
            pair = replace(board, notices=[*_notices(board, match, rows), *notices]).with_rows(rows)
            boards.append(replace(pair, title=f"{pair.title}, {system}") if len(before) > 1 else pair)
    return boards, reasons


def _notices(base: Board, new: Board, rows: Sequence[Entry]) -> Iterator[str]:
    yield from about_replaced(base.replaced)
    yield from about_replaced(new.replaced)
    if _has_passages(base) and base.differences(new):
        yield _about_changed_contexts(*rows)


def _match(board: Board, candidates: Sequence[Board]) -> Board:
    """The one with the same conditions. Runs with passages may differ in their data, as two retrievers make them."""
    if not candidates:
        raise InputError(f"NEW has no run of {board.task}, which BASE has. Run it, or name a narrower folder.")
    differing = [board.differences(other) for other in candidates]
    if {} in differing:
        return candidates[differing.index({})]
    if (
        len(candidates) == 1
        and differing[0].keys() == {"data"}
        and _has_passages(board)
        and _has_passages(candidates[0])
    ):
        return candidates[0]
    how = in_words(differing[0], "in BASE", "in NEW")
    remedy = CHANGED_DEFINITIONS if "version" in differing[0] else "Run both with the same options."
    raise InputError(f"The runs of {board.task} cannot be compared: {how}. {remedy}")


def _has_passages(board: Board) -> bool:
    return board.rows[0].value("unsupported") is not None


def _about_changed_contexts(base: Entry, new: Entry) -> str:
    pairs = paired_documents(base, new)
    changed = sum(before[0].records[0].context != after[0].records[0].context for before, after in pairs)
    questions = count(len(pairs), "shared question")
    return f"The data differ, so answers are paired by question. The passages changed for {changed} of {questions}."


def _by_system(board: Board, side: str) -> dict[str | None, Entry]:
    rows = {row.run.system: row for row in board.rows}
    if len(rows) < len(board.rows):
        labels = listed(row.label for row in board.rows)
        raise InputError(f"{side} holds several runs of {board.task}: {labels}. Name the folder of one.")
    if not all(run.records or (run.probe and run.probe.predictions) for row in board.rows for run in row.runs):
        raise InputError(f"{side} holds only the means of {board.task}. Run lm_eval again with --log_samples.")
    return rows
