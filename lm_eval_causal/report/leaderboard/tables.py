"""The tables of one task's leaderboard."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.analysis.entries import Entry
from lm_eval_causal.analysis.findings.verdicts import board_findings
from lm_eval_causal.analysis.grouping import grouped
from lm_eval_causal.analysis.ranking import ALPHA, PairTest, board_tests, rows_below
from lm_eval_causal.analysis.standing import BASELINE_KEYS
from lm_eval_causal.core.records import SCALAR_KEYS
from lm_eval_causal.metrics.registry import SHOWN_KEYS
from lm_eval_causal.report.leaderboard.correlations import across_models, with_ratings
from lm_eval_causal.report.probe.rankings import probe_tables
from lm_eval_causal.report.render.tables import Column, Table
from lm_eval_causal.report.render.text import explanations
from lm_eval_causal.report.views import all_keys, main_keys
from lm_eval_causal.text.phrases import count, listed, spans

_SHOWN = [key.name for key in SHOWN_KEYS]
_MODEL_FACTS = (
    "kind",
    "parameters",
    "dtype",
    "revision",
    "commit",
    "prompt_variant",
    "chat_template",
    "context_length",
)
_MOST_PAIRS_IN_TERMINAL = 10
INTERVAL_NOTE = "± and brackets give 95% intervals."


def board_tables(board: Board, columns: Sequence[str] = ()) -> list[Table]:
    """Build all the tables of one leaderboard. `columns` are the metrics to show, if the user has named any."""
    if board.kind == "probe":
        return probe_tables(board)
    *ranking, models = ranking_tables(board.on_shared_documents(), columns)
    return [table for table in (*ranking, across_models(board), *with_ratings(board), models) if table]


def ranking_tables(board: Board, columns: Sequence[str] = ()) -> list[Table]:
    """Build a leaderboard's tables, in order: ranking, spread over seeds, paired tests, and model details."""
    tests = board_tests(board)
    tables = (ranking_table(board, tests, columns), _seeds(board), _pairs(board, tests), _models(board))
    return [table for table in tables if table]


def _facts(row: Entry) -> dict[str, Any]:
    model = row.run.model
    data = row.run.data
    training = row.run.training
    return {
        "label": row.label,
        "model": model.name,
        "system": row.run.system,
        **{key: getattr(model, key) for key in (*_MODEL_FACTS, "tokenizer")},
        "training_run": training and training.run,
        "step": training and training.step,
        "epoch": training and training.epoch,
        "documents": row.size,
        "seeds": len(row.runs),
        "pool_size": int(row.run.signature.parts.get("pool_size", 0)) or None,
        "empty_answers": row.counts["empty_answers"],
        "truncated_prompts": row.counts["truncated_prompts"],
        "data_source": data.source,
        "data_rows": data.rows,
        "num_docs": data.num_docs,
        "limit": data.limit,
    }


def ranking_table(board: Board, tests: Sequence[PairTest], chosen: Sequence[str] = ()) -> Table:
    """Build the ranking table, showing the `chosen` metrics. By default it shows the main ones and exports all."""
    shown = list(dict.fromkeys(chosen)) or main_keys(board)
    keys = shown
    if not chosen:
        causal_keys = SCALAR_KEYS if all(run.kind == "causal" for run in board.runs) else ()
        keys = list(dict.fromkeys([*shown, *all_keys(board), *causal_keys]))
    rows = [_ranked_row(board, index, keys, tests) for index in range(len(board.rows))]
    sizes = sorted({row.size for row in board.rows})
    metrics = [
        Column(
            key,
            board.key(key).label if key in shown else None,
            "mean",
            3 if board.key(key).is_share else None,
            _direction_of_best(board, key),
        )
        for key in keys
    ]
    columns = [Column("rank", "#", "count"), Column("label", board.noun.title()), metrics[0]]
    if not chosen:
        columns += [Column("significantly_above", "Clearly above"), Column("ahead_of")]
    columns += [*metrics[1:], Column("documents", "Documents" if len(sizes) > 1 else None, "count")]
    columns += [Column(key) for key in _facts(board.rows[0]) if key not in ("label", "documents") and not chosen]
    columns += [Column(f"{key}_n") for key in keys]
    if any(len(row.runs) > 1 for row in board.rows):
        columns += [Column(f"{key}_seed_sd") for key in keys]

    notes = explanations(board.keys[key] for key in shown if key in board.keys)
    notes.append(INTERVAL_NOTE)
    if any(row[f"{key}_n"] not in (None, 0, row["answers"]) for row in rows for key in shown):
        notes.append("n is the number of documents behind a mean, where the metric is undefined for the others.")
    if not chosen and any(test.significant is not None for test in tests):
        notes.append("Clearly above: the rows that a paired test puts significantly behind this one.")
    noun = "answer" if board.kind == "retrieval" else "document"
    documents = count(sizes[0], noun) if len(sizes) == 1 else f"{sizes[0]} to {sizes[-1]} {noun}s"
    table = Table("ranking", f"{board.title}: {documents}", columns, rows, 2, notes, board.about, chosen=bool(chosen))
    return replace(table, findings=board_findings(board, tests))


def _direction_of_best(board: Board, key: str) -> bool | None:
    """Whether the highest value of the metric `key` is the best. None if no best value should be highlighted."""
    if key in BASELINE_KEYS and any(row.poor_baseline for row in board.rows if board.is_ranked(row)):
        return None
    return board.key(key).higher_is_better


def _ranked_row(board: Board, index: int, keys: Sequence[str], tests: Sequence[PairTest]) -> dict[str, Any]:
    row = board.rows[index]
    below = rows_below(index, tests, board.key(board.sort))
    cells = {"rank": index + 1 if board.is_ranked(row) else None, **_facts(row), "answers": row.size * len(row.runs)}
    if below is not None:
        ranks = spans(place + 1 for place in below) or "none"
        cells["ahead_of"] = ranks
        cells["significantly_above"] = re.sub(r"\d+", r"#\g<0>", ranks)
    for key in keys:
        cells |= {key: row.estimate(key), f"{key}_n": row.counts.get(key), f"{key}_seed_sd": row.spread(key)}
    return cells


def _seeds(board: Board) -> Table | None:
    rows = [row for row in board.rows if len(row.runs) > 1]
    if not rows:
        return None
    keys = list(dict.fromkeys([board.sort, *_SHOWN, *board.scores]))
    columns = [Column("label", board.noun.title()), Column("seeds", "Seeds", "count")]
    columns += [Column(f"{key}_seed_sd", board.key(key).label, "number") for key in keys]
    cells = [
        {"label": row.label, "seeds": len(row.runs), **{f"{key}_seed_sd": row.spread(key) for key in keys}}
        for row in rows
    ]
    note = "The ranking shows the mean over the seeds; this is the standard deviation between them."
    return Table("seeds", "Spread over pool seeds", columns, cells, notes=[note], about=board.about)


def _pairs(board: Board, tests: Sequence[PairTest]) -> Table | None:
    if len(board.rows) < 2:
        return None
    rows = [
        {
            "first": board.rows[test.first].label,
            "second": board.rows[test.second].label,
            "metric": board.sort,
            "difference": test.difference,
            "n": test.difference.n,
            "p": test.p,
            "p_holm": test.p_holm,
            "real": {True: "yes", False: "unclear", None: None}[test.significant],
        }
        for test in tests
    ]
    columns = [
        Column("first", board.noun.title()),
        Column("second", "Against"),
        Column("metric"),
        Column("difference", "Difference", "mean"),
        Column("p"),
        Column("p_holm", "p (Holm)", "p"),
        Column("real", "Significant"),
        Column("n", "Pairs" if {test.difference.n for test in tests} != {board.rows[0].size} else None, "count"),
    ]
    notes = []
    if tested := sum(test.significant is not None for test in tests):
        notes.append(
            "Paired t tests on the shared documents, and McNemar's exact test where they are right or wrong. A "
            f"difference is significant where p < {ALPHA} after Holm's correction for {count(tested, 'test')}; the "
            "intervals are not corrected."
        )
    if tested < len(tests):
        notes.append("A pair has no test unless it shares at least two documents with values under one pool seed.")
    if unranked := [row.label for row in board.rows if not board.is_ranked(row)]:
        notes.append(f"Rows without a rank are not tested: {listed(unranked)}.")
    if tests and board.sort in ("chrf", "ter"):
        notes.append("The tests use sentence scores, and the ranking corpus scores.")
    if not tests:
        notes.append("Paired tests need two ranked rows that were run with --log_samples.")
    table = Table("pairs", f"Differences in {board.key(board.sort).label}", columns, rows, 2, notes, about=board.about)
    if len(tests) <= _MOST_PAIRS_IN_TERMINAL:
        return table
    neighbours = [same[0] for same in grouped(rows, lambda row: row["first"])]
    note = "Only neighbours are shown; the other formats hold every pair."
    return replace(table, brief=replace(table, rows=neighbours, notes=[*notes, note]))


def _models(board: Board) -> Table:
    """Tabulate each model's own settings, such as dtype, which the shared task settings omit, and the data's source."""
    rows = []
    for row in board.rows:
        model = row.run.model
        prompt = model.prompt_variant
        if model.chat_template:
            prompt = f"{prompt}, chat {str(model.chat_template)[:8]}"
        version = f"{(model.revision or '')[:12]} {(model.commit or '')[:8]}".strip()
        rows.append(_facts(row) | {"prompt": prompt, "version": version or None})
    titles = {"model": "Scorer" if board.given else "Model"}
    titles |= {"kind": "Kind", "dtype": "dtype", "version": "Revision", "prompt": "Prompt"}
    columns = [*(Column(key, title) for key, title in titles.items()), Column("context_length", "Context", "count")]
    distinct = {tuple(str(row[column.key]) for column in columns): row for row in rows}
    columns.append(Column("commit"))
    notes = list(dict.fromkeys(_data_line(row) for row in board.rows))
    return Table("models", "Models and data", columns, list(distinct.values()), notes=notes, about=board.about)


def _data_line(row: Entry) -> str:
    data = row.run.data
    facts = [str(data.source), count(data.rows, "row")]
    if not data.whole:
        facts.append("not the whole split")
    facts += [f"{key} {value}" for key, value in (("num_docs", data.num_docs), ("limit", data.limit)) if value]
    return f"Data: {'; '.join(facts)}."
