"""Tables of correlations between metrics (across models or documents) and with the user's ratings of answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.analysis.entries import RATING, Entry, columns_of, mean_values
from lm_eval_causal.analysis.grouping import grouped, model_label
from lm_eval_causal.analysis.identity.models import by_model
from lm_eval_causal.core.records import SCALAR_KEYS, Floats
from lm_eval_causal.metrics.reference.keys import COHERENCE_KEYS
from lm_eval_causal.metrics.registry import SHOWN_KEYS
from lm_eval_causal.report.render.tables import Column, Table
from lm_eval_causal.report.views import main_keys
from lm_eval_causal.stats.auroc import auroc, is_binary
from lm_eval_causal.stats.basics import Labels, numbered
from lm_eval_causal.stats.coefficient import Method
from lm_eval_causal.stats.correlation import METHODS, Correlation, correlate, correlate_within
from lm_eval_causal.stats.means import Estimate
from lm_eval_causal.text.phrases import count

_FEWEST_MODELS = 4
_NOT_RATED = ("cci_minus_pmi",)
_AUROC_NOTE = "AUROC is how often the metric tells an answer rated 1 from one rated 0: 0.5 is chance, and 1 is always."
_AUROC_COLUMNS = [Column("auroc", "AUROC", "range", 2), Column("auroc_direction", "Answers rated 1 have")]
_COLUMNS = [
    Column("x"),
    Column("y"),
    Column("n", "n", "count"),
    Column("r", "Correlation", "range", 2),
    Column("p", "p", "p"),
    Column("reason"),
    Column("partial_r", "Length fixed", "range", 2),
    Column("partial_p"),
    Column("partial_reason"),
]
_PAIR = [Column("pair", "Metrics"), Column("method", "Method")]
_HOW = "Brackets hold 95% intervals. Length fixed is the partial correlation, with the answer's length held constant."


def metric_pairs(board: Board) -> list[tuple[str, str]]:
    """List the pairs of metrics to correlate: the question's influence on the answer (QACI) with each quality metric,
    and the influence of the answer's earlier tokens (CCI) with each coherence metric.
    """
    # Skip multiple choice, where the question's influence on the answer (QACI) mostly reflects which label was chosen.
    if not board.shows_causal_metrics or board.kind == "choice":
        return []
    pairs = list(product(dict.fromkeys((board.share, "qaci", "qaci_share")), board.quality))
    return pairs + [("cci", key) for key in board.scores if key in COHERENCE_KEYS]


def _auroc_cells(area: Estimate | None) -> dict[str, Any]:
    """Build the table cells for a metric's AUROC against 0/1 user ratings.
    A rating of 1 may mean good or bad, so an AUROC below 0.5 is shown as 1 - AUROC with its direction reversed.
    """
    if area is None or area.value is None:
        return {"auroc": None}
    if area.value >= 0.5:
        return {"auroc": area, "auroc_direction": "higher values"}
    lo, hi = (None if end is None else 1 - end for end in (area.hi, area.lo))
    return {"auroc": replace(area, value=1 - area.value, lo=lo, hi=hi), "auroc_direction": "lower values"}


def _cells(found: Correlation, prefix: str = "") -> dict[str, Any]:
    cells = {"r": Estimate(found.r, lo=found.lo, hi=found.hi), "p": found.p, "n": found.n, "reason": found.reason}
    return {prefix + key: cell for key, cell in cells.items()}


def _entry(
    board: Board, column: Callable[[str], Floats], x: str, y: str, method: Method, clusters: Labels | None = None
) -> dict[str, Any]:
    xs, ys, lengths = map(column, (x, y, "answer_tokens"))
    entry = {"pair": f"{board.key(x).label}, {board.key(y).label}", "x": x, "y": y, "method": method.title()}
    entry |= _cells(correlate(xs, ys, method, clusters=clusters))
    if x != "answer_tokens":
        entry |= _cells(correlate(xs, ys, method, control=lengths, clusters=clusters), "partial_")
    return entry


def _reasons(entries: Sequence[Mapping[str, Any]]) -> list[str]:
    plain = {entry["reason"] for entry in entries} - {None}
    partial = {entry.get("partial_reason", "") for entry in entries if not entry["reason"]} - {None, ""}
    return [
        f"{what}: {'; '.join(sorted(reasons))}."
        for what, reasons in (("Missing values", plain), ("Missing with length fixed", partial))
        if reasons
    ]


def _by_model(rows: Sequence[Entry]) -> list[list[Entry]]:
    row_of = {id(row.run): row for row in rows}
    return [[row_of[id(run)] for run in runs] for runs in by_model([row.run for row in rows])]


def across_models(board: Board) -> Table | None:
    """Correlate metrics across models, as in Table 1 of Xiao et al. Each model counts once, by its largest run."""
    runs = [same for rows in _by_model(board.rows) for same in grouped(rows, lambda row: row.run.system)]
    rows = [row for same in runs for row in same if row.size == max(other.size for other in same)]
    pairs = metric_pairs(board)
    if not pairs or len(rows) < 2:
        return None
    title = f"Correlations across {board.noun}s"
    columns = [*_PAIR, *_COLUMNS]
    if len(rows) < _FEWEST_MODELS:
        note = f"These take at least {_FEWEST_MODELS} {board.noun}s, and there are {len(rows)}."
        return Table("correlations", title, columns, [], notes=[note], about=board.about)
    points = [{key: row.value(key) for key in (*SCALAR_KEYS, *board.scores)} for row in rows]
    # Checkpoints of one training run are not independent, so treat them as one cluster in the confidence interval.
    clusters = [row.run.training.run if row.run.training else number for number, row in enumerate(rows)]
    entries = [_entry(board, columns_of(points), x, y, method, clusters) for x, y in pairs for method in METHODS]
    notes = [f"Each point is one {board.noun}'s mean, so n counts {board.noun}s, not documents. {_HOW}"]
    if len(set(clusters)) < len(clusters):
        notes.append("The checkpoints of one training run count as one cluster.")
    if len(sizes := {entry["n"] for entry in entries}) == 1:
        title += f" (n = {sizes.pop()})"
        columns = [replace(column, title=None) if column.key == "n" else column for column in columns]
    return Table("correlations", title, columns, entries, 2, [*notes, *_reasons(entries)], about=board.about)


def across_documents(board: Board, pairs: Sequence[tuple[str, str]], methods: Sequence[Method] = METHODS) -> Table:
    """Tabulate, for each model, the correlation over documents between the two metrics of each entry in `pairs`."""
    entries = []
    clusters = {row: numbered([point.cluster for point in row.points]) for row in board.logged}
    for x, y in pairs:
        for row in board.logged:
            entries += [
                {"label": row.label} | _entry(board, row.point_column, x, y, method, clusters[row])
                for method in methods
            ]
    columns = [Column("label", board.noun.title()), *_PAIR, *_COLUMNS]
    notes = [f"Each point is one document. {_HOW}", *_reasons(entries)]
    return Table("documents", "Correlations across documents", columns, entries, 3, notes, about=board.about)


def with_ratings(board: Board) -> list[Table]:
    """Correlate the metrics with the user's ratings of the answers, in one table per model that scored them.
    The answers of all the rated systems are pooled.
    """
    groups = _by_model([row for row in board.rows if row.keys.keys() & board.names("rating")])
    labels = [model_label(rows[0].run) for rows in groups]
    if len(set(labels)) < len(labels):
        labels = [rows[0].label for rows in groups]
    return [_ratings(board, rows, label) for rows, label in zip(groups, labels, strict=True)]


def _ratings(board: Board, rows: Sequence[Entry], scorer: str) -> Table:
    everything = [(row.run.system, point) for row in rows for point in row.points]
    answers = grouped(everything, lambda item: (item[0], item[1].id, item[1].records[0].answer))
    points = [mean_values(point for _, point in same) for same in answers]
    column = columns_of(points)
    firsts = [same[0][1].records[0] for same in answers]
    questions = numbered([(record.context, record.question) for record in firsts])
    clusters = numbered([record.cluster or (record.context, record.question) for record in firsts])
    metrics = [key.name for key in SHOWN_KEYS if key.name not in _NOT_RATED] + board.scores
    metrics = [key for key in metrics if not np.isnan(column(key)).all()]
    entries = []
    for rating in (name for name in board.names("rating") if any(name in row.keys for row in rows)):
        for key in metrics:
            xs = column(key)
            ys = column(rating)
            area = auroc(xs, ys, clusters) if is_binary(ys) else None
            for method in METHODS:
                entry = _entry(board, column, key, rating, method, clusters)
                entry |= _cells(correlate_within(xs, ys, questions, method), "within_")
                entry |= _auroc_cells(area)
                entries.append(
                    entry | {"rating": rating.removeprefix(RATING), "metric": board.key(key).label, "model": scorer}
                )
    columns = [
        Column("rating", "Rating"),
        Column("metric", "Metric"),
        Column("method", "Method"),
        *_COLUMNS,
        *_AUROC_COLUMNS,
        Column("within_r", "Within a question", "range", 2),
        *map(Column, ("within_p", "within_n", "within_reason", "model")),
    ]
    within = "Within a question is the mean correlation among the answers to one question."
    if len(set(questions)) == len(questions):
        within = "Each question has one answer, so there is no correlation within a question."
    notes = [f"Over {count(len(points), 'answer')} to {count(len(set(questions)), 'question')}. {_HOW} {within}"]
    if any(entry["auroc"] for entry in entries):
        notes.append(_AUROC_NOTE)
    title = f"Correlations with your ratings, scored by {scorer}"
    table = Table("ratings", title, columns, entries, 3, [*notes, *_reasons(entries)], about=board.about)
    brief = replace(
        table,
        columns=[column for column in columns if column.key not in ("method", "n", "p", "partial_r")],
        rows=[entry for entry in entries if entry["method"] == "Spearman" and entry["x"] in main_keys(board)],
        keys=2,
        notes=[
            "Spearman's correlation, with its 95% interval. leaderboard --format markdown has more statistics.",
            *([_AUROC_NOTE] if _AUROC_NOTE in notes else []),
        ],
    )
    return replace(table, brief=brief)
