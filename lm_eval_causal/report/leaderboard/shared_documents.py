"""Ranking rows that cover different documents, on those that they share."""

from collections.abc import Iterator
from dataclasses import replace

from lm_eval_causal.analysis.identity.items import item_keys
from lm_eval_causal.report.leaderboard.boards import Board, ranked
from lm_eval_causal.report.leaderboard.entries import Entry
from lm_eval_causal.report.render.text import count
from lm_eval_causal.scoring.summary import Layout, summarize
from lm_eval_causal.store.runs import Run

_FEWEST_SHARED = 2


def on_shared_documents(board: Board) -> Board:
    """The board over the documents that all its ranked rows have. Unchanged where that is all, or cannot be known."""
    rows = [row for row in board.rows if board.is_ranked(row)]
    if len(rows) < 2 or not all(run.records for row in rows for run in row.runs):
        return board
    keys = dict(zip(rows, item_keys([row.items for row in rows]), strict=True))
    items = [{key.item for key in own} for own in keys.values()]
    shared = set.intersection(*items)
    has_each_documents_value = all(any(board.sort in one.values for one in row.documents) for row in rows)
    if len(shared) < _FEWEST_SHARED or all(own == shared for own in items) or not has_each_documents_value:
        return board

    narrowed = []
    for row in board.rows:
        if row in rows:
            is_shared = (key.item in shared for key in keys[row])
            runs = [_narrowed(run, is_shared) for run in row.runs]
            row = Entry(row.label, [run for run in runs if run.records])
        narrowed.append(row)
    notice = (
        f"The rows cover different documents (up to {max(map(len, items)):,}), so they are ranked on the "
        f"{count(len(shared), 'document')} that all of them have. For one row's whole run, name its folder alone."
    )
    return ranked(replace(board, rows=narrowed, notices=[*board.notices, notice]), board.sort)


def _narrowed(run: Run, is_shared: Iterator[bool]) -> Run:
    """Keep a run's shared documents. `is_shared` yields a value for each of them in turn."""
    documents = [repeats for repeats in run.documents if next(is_shared)]
    if len(documents) == len(run.documents):
        return run
    records = [record for repeats in documents for record in repeats]
    metrics = summarize(documents, Layout.for_records(records)) if records else {}
    if run.kind == "plain":
        metrics = {key: value for key, value in metrics.items() if key in run.metrics}
    return replace(run, records=records, metrics=metrics)
