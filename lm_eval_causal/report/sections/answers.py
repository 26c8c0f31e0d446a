"""The report section that colours answers token by token. Each model's answers are stored compressed until selected."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.analysis.entries import Document, Entry
from lm_eval_causal.analysis.findings.verdicts import is_at_limit
from lm_eval_causal.core.records import Record
from lm_eval_causal.metrics.copied import MOSTLY_COPIED
from lm_eval_causal.metrics.flags import is_repetitive
from lm_eval_causal.metrics.option_scores import CHANCE, LONGEST
from lm_eval_causal.metrics.unsupported import flag_threshold
from lm_eval_causal.report.render.elements import Element, Section
from lm_eval_causal.report.render.templating import render_template
from lm_eval_causal.report.render.tokens import (
    BRIGHTEST_BITS,
    NOTICEABLE_BITS,
    STRONGEST,
    Colouring,
    colourings,
    full_colour,
    whole_characters,
)
from lm_eval_causal.report.render.underline import underlined
from lm_eval_causal.report.sections.common import SharedTexts, marking, packed, unlogged, with_causal_metrics


def sections(whole: Board, in_full: bool) -> list[Section]:
    """Build the HTML report's interactive viewer of token-coloured answers, for the models that have logged samples."""
    board = with_causal_metrics(whole)
    if board is None or (board.kind == "choice" and not in_full):
        return []
    blocks: list[Element] = []
    if board.logged:
        shown = colourings([record for row in board.logged for record in row.records])
        texts = SharedTexts()
        rows = [(row.label, packed(_row(board, row, shown, texts))) for row in board.logged]
        facts = [(key, board.key(key).label) for key in _facts(board)]
        shared = {"texts": texts.as_list(), "colourings": list(map(asdict, shown)), "facts": facts}
        shared |= {"strongest": STRONGEST, "noticeable": NOTICEABLE_BITS, "brightest": BRIGHTEST_BITS}
        values = {"noun": board.noun, "rows": rows, "colourings": shown, "orders": _orders(board)}
        blocks.append(render_template("answers.html", shared=packed(shared), **values))
    glossary = [board.key(name) for name in (*_facts(board), "qaci_pool", "pmi", *board.quality)]
    return [Section("Answers, token by token", [*blocks, *unlogged(board, "the answers")], glossary=glossary)]


def _facts(board: Board) -> list[str]:
    context = ["unsupported", "qaci_context_share"] if _has_support(board) else []
    return [*context, board.share, "copied_share", "qaci", "cci", "answer_tokens"]


def _has_support(board: Board) -> bool:
    return any(record.unsupported is not None for row in board.logged for record in row.records)


def _orders(board: Board) -> dict[str, str]:
    """List the sort orders of the report's answer viewer, mapping a key like "cci -1" (descending) to a menu label."""
    return ({"unsupported -1": "Least supported first"} if _has_support(board) else {}) | {
        f"{board.share} 1": "Least question-driven first",
        f"{board.share} -1": "Most question-driven first",
        "copied_share -1": "Most copied first",
        "qaci 1": "Lowest QACI first",
        "cci -1": "Highest CCI first",
        "answer_tokens -1": "Longest first",
        "answer_tokens 1": "Shortest first",
        "place 1": "As in the run",
    }


def _row(board: Board, row: Entry, shown: Sequence[Colouring], texts: SharedTexts) -> dict[str, Any]:
    entries: list[dict[str, Any]] = []
    keys = _facts(board)
    threshold = flag_threshold(row.records)
    shown_scores = {name for name in board.scores if not (board.key(name).template or board.key(name).by_filter)} - {
        CHANCE.name,
        LONGEST.name,
    }
    for document in row.documents:
        for record in document.records:
            tokens, starts = whole_characters(record)
            traces = {one.trace: one.values(record, starts) for one in shown if getattr(record, one.trace) is not None}
            marked = underlined(record, threshold)
            others = [
                (board.key(key).label, value) for key, value in record.scores.items() if key in shown_scores
            ] + list(record.ratings.items())
            entries.append(
                {
                    "id": record.id,
                    "draw": [document.seed, record.repeat],
                    "question": texts.index(record.question),
                    "context": texts.index(record.context) if record.context else None,
                    "references": list(map(texts.index, record.references)),
                    "values": {key: getattr(record, key) for key in keys},
                    "others": [(name, value) for name, value in others if value is not None],
                    "marking": [pair for pair in marking(record) if pair[1] is not None] if record.extracted else [],
                    "flags": _flags(board, row, document, record),
                    "tokens": tokens,
                    "underlined": [place for place, start in enumerate(starts) if marked[start]],
                    "traces": {name: _hundredths(trace) for name, trace in traces.items()},
                    "sources": _sources(record, starts, texts),
                }
            )
    scales = {one.trace: full_colour(getattr(r, one.trace) or () for r in row.records) for one in shown}
    return {"answers": entries, "scales": scales}


def _sources(record: Record, starts: Sequence[int], texts: SharedTexts) -> list[dict[str, Any]]:
    """Describe each piece of an answer's context: its text, its effect on each answer token's log-probability,
    and its effect on the whole answer when it is the only context.
    """
    if not (record.source_spans and record.source_traces and record.source_alone_effects):
        return []
    return [
        {
            "text": texts.index(record.source_text[start:end]),
            "trace": trace and _hundredths(np.add.reduceat(trace, starts).tolist()),
            "alone": alone and round(alone, 2),
        }
        for (start, end), trace, alone in zip(
            record.source_spans, record.source_traces, record.source_alone_effects, strict=True
        )
    ]


def _flags(board: Board, row: Entry, document: Document, record: Record) -> list[str]:
    flags = {
        "empty": not record.answer_tokens,
        f"{board.key(board.sort).label} undefined": record.answer_tokens and record.values().get(board.sort, 0) is None,
        "thinking unfinished": record.unfinished_thinking,
        "repetitive": is_repetitive(record),
        "mostly copied": (record.copied_share or 0) >= MOSTLY_COPIED,
        "at the length limit": is_at_limit(record, row.run),
        "prompt truncated": record.truncated_prompt,
        f"level {record.level}": record.level is not None,
        f"seed {document.seed}": len(row.runs) > 1,
        f"repeat {record.repeat + 1}": len(document.records) > 1,
    }
    return [flag for flag, raised in flags.items() if raised]


def _hundredths(bits: list[float]) -> list[int]:
    return np.rint(100 * np.array(bits)).astype(int).tolist()
