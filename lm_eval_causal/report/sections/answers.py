"""Answers coloured token by token. The page holds them compressed, and unpacks a row's when it is chosen."""

import base64
import gzip
import json
from typing import Any

import numpy as np

from lm_eval_causal.core.records import Record
from lm_eval_causal.metrics.flags import is_repetitive
from lm_eval_causal.report.leaderboard.boards import Board
from lm_eval_causal.report.leaderboard.cautions import is_cut
from lm_eval_causal.report.leaderboard.entries import Entry
from lm_eval_causal.report.render.elements import Element, Section
from lm_eval_causal.report.render.templating import render_template
from lm_eval_causal.report.render.text import name_of
from lm_eval_causal.report.sections.common import unlogged

_MOST_CHARACTERS = 10_000  # of a passage, a question or a reference
_FULL_COLOUR = 95  # the percentile of a row's tokens that gets the strongest colour


def section(board: Board) -> Section:
    blocks: list[Element] = []
    if board.logged:
        texts: dict[str, int] = {}  # the rows share their passages, which are stored once
        rows = [(row.label, _packed(_row(board, row, texts))) for row in board.logged]
        blocks.append(render_template("answers.html", noun=board.noun, rows=rows, texts=_packed(list(texts))))
    return Section("Answers, token by token", [*blocks, *unlogged(board, "the answers")])


def _packed(value: Any) -> str:
    text = json.dumps(value, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode()


def whole_characters(record: Record) -> tuple[list[str], list[float], list[float]]:
    """The tokens with their QACI and CCI. One that only begins a character joins the next, their scores added."""
    texts: list[str] = []
    qaci: list[float] = []
    cci: list[float] = []
    for text, token_qaci, token_cci in zip(record.token_texts, record.qaci_trace, record.cci_trace, strict=True):
        if texts and not texts[-1]:
            texts[-1], qaci[-1], cci[-1] = text, qaci[-1] + token_qaci, cci[-1] + token_cci
        else:
            texts.append(text)
            qaci.append(token_qaci)
            cci.append(token_cci)
    return [text or "\ufffd" for text in texts], qaci, cci


def _row(board: Board, row: Entry, texts: dict[str, int]) -> dict[str, Any]:
    def place(text: str) -> int:
        if len(text) > _MOST_CHARACTERS:
            text = (
                f"{text[:_MOST_CHARACTERS]}… ({len(text) - _MOST_CHARACTERS:,} more characters are in the run's files)"
            )
        return texts.setdefault(text, len(texts))

    entries: list[dict[str, Any]] = []
    for document in row.documents:
        for record in document.records:
            tokens, qaci, cci = whole_characters(record)
            flags = {
                "empty": not record.answer_tokens,
                f"{name_of(board.sort)} undefined": bool(record.answer_tokens)
                and record.values().get(board.sort, 0) is None,
                "thinking unfinished": record.unfinished_thinking,
                "repetitive": is_repetitive(record),
                "at the length limit": is_cut(record, board),
                "prompt truncated": record.truncated_prompt,
                f"level {record.level}": record.level is not None,
                f"seed {document.seed}": len(row.runs) > 1,
                f"repeat {record.repeat + 1}": len(document.records) > 1,
            }
            others = [(name_of(key), value) for key, value in record.scores.items()] + list(record.ratings.items())
            entries.append(
                {
                    "id": record.id,
                    "question": place(record.question),
                    "context": place(record.context) if record.context else None,
                    "references": list(map(place, record.references)),
                    "share": record.qaci_share,
                    "qaci": record.qaci,
                    "cci": record.cci,
                    "length": record.answer_tokens,
                    "others": [(name, round(value, 3)) for name, value in others if value is not None],
                    "flags": [flag for flag, raised in flags.items() if raised],
                    "tokens": tokens,
                    "traces": {"qaci": _hundredths(qaci), "cci": _hundredths(cci)},
                }
            )
    scales = {}
    for key in ("qaci", "cci"):
        sizes = np.abs([value for entry in entries for value in entry["traces"][key]] or [0])
        scales[key] = max(float(f"{np.percentile(sizes, _FULL_COLOUR) / 100:.2g}"), 0.1)
    return {"answers": entries, "scales": scales}


def _hundredths(bits: list[float]) -> list[int]:
    return [round(100 * value) for value in bits]
