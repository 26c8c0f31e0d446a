"""Renders scored answers as HTML for Jupyter notebooks. JavaScript does not run there, so the context passages
that influenced a part of an answer are shown in an expandable list instead of being highlighted.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from lm_eval_causal.core.records import Record
from lm_eval_causal.metrics.registry import SHOWN_KEYS
from lm_eval_causal.metrics.unsupported import flag_threshold
from lm_eval_causal.report.render.reasoning import CAPTION, curve_view, least_dependent_first
from lm_eval_causal.report.render.templating import render_template
from lm_eval_causal.report.render.text import decimals_for, fixed
from lm_eval_causal.report.render.tokens import (
    BLUE,
    BRIGHTEST_BITS,
    NOTICEABLE_BITS,
    colourings,
    full_colour,
    whole_characters,
)
from lm_eval_causal.report.render.underline import underlined
from lm_eval_causal.text.sentences import sentence_spans

# Display limits:
_FACTS = 4
_CHARACTERS = 300
_RECORDS = 10
_SOURCES = 3
_ORDERS = (
    ("unsupported", -1, "least supported"),
    ("qaci_pool_share", 1, "least question-driven"),
    ("qaci_share", 1, "least question-driven"),
)


def record_html(record: Record) -> str:
    """Render one answer as HTML, coloured token by token."""
    return str(render_template("records.html", heading=None, records=[_shown(record, flag_threshold([record]))]))


def records_html(records: Sequence[Record]) -> str | None:
    """Render as HTML the few answers that depend least on their passages, reasoning or question.
    Returns None if no answer has such a score, so that the notebook falls back to plain text.
    """
    curves = least_dependent_first(records)
    shown = partial(_shown, threshold=flag_threshold(records))
    if curves and all(record.unsupported is None for record in records):
        heading = (
            f"{min(len(curves), _RECORDS)} of {len(records):,} answers, the least dependent on their reasoning first"
        )
        return str(render_template("records.html", heading=heading, records=list(map(shown, curves[:_RECORDS]))))
    for key, sign, words in _ORDERS:
        if valued := [record for record in records if getattr(record, key) is not None]:
            first = sorted(valued, key=lambda record: sign * getattr(record, key))[:_RECORDS]
            heading = f"{len(first)} of {len(records):,} answers, the {words} first"
            return str(render_template("records.html", heading=heading, records=list(map(shown, first))))
    return None


def _shown(record: Record, threshold: float) -> dict[str, Any]:
    texts, starts = whole_characters(record)
    traces = {one: one.values(record, starts) for one in colourings([record])}
    shown = next(iter(traces))
    scale = full_colour([traces[shown]])
    by_token = underlined(record, threshold)
    marked = [by_token[start] for start in starts]
    tokens = [
        (
            text,
            shown.colour(shown.fraction(traces[shown][place], scale)),
            marked[place],
            "\n".join(f"{one.label} {fixed(trace[place], 2)}{one.unit}" for one, trace in traces.items()),
        )
        for place, text in enumerate(texts)
    ]
    values = [(key.label, value) for key in SHOWN_KEYS if (value := getattr(record, key.name)) is not None]
    facts = [
        (label, str(value) if isinstance(value, int) else fixed(value, min(decimals_for([value]), 2)))
        for label, value in values[:_FACTS]
    ]
    ends = [*starts, record.answer_tokens]
    stretches = [
        (tokens[first:end], [] if marked[first] else _causes(record, slice(ends[first], ends[end])), marked[first])
        for first, end in (_stretches(texts, marked) if record.source_traces else ())
    ]
    question = record.question if len(record.question) <= _CHARACTERS else f"{record.question[:_CHARACTERS]}…"
    about: dict[str, Any] = {"id": record.id, "question": question, "facts": facts, "caption": shown.caption}
    about |= {"curve": curve_view(record) if record.answer_curve else None, "curve_caption": CAPTION}
    return about | {"tokens": tokens, "stretches": stretches}


def _stretches(texts: Sequence[str], marked: Sequence[bool]) -> Iterator[tuple[int, int]]:
    """Yield the token range of each answer sentence, split further at the edges of spans marked as unsupported."""
    openings = [start for start, _ in sentence_spans("".join(texts))[1:]]
    last_characters = np.cumsum([len(text) for text in texts]) - 1
    sentence_of_token = np.searchsorted(openings, last_characters, side="right")
    start = 0
    for _, run in groupby(zip(sentence_of_token, marked, strict=True)):
        end = start + len(list(run))
        yield start, end
        start = end


def _causes(record: Record, tokens: slice) -> list[dict[str, Any]]:
    """List the pieces of the context that most raise the log-probability of the answer tokens in the slice `tokens`."""
    effects = {place: sum(trace[tokens]) for place, trace in enumerate(record.source_traces or ()) if trace}
    root_of_length = (tokens.stop - tokens.start) ** 0.5
    least = NOTICEABLE_BITS * root_of_length
    places = sorted((place for place in effects if effects[place] >= least), key=lambda one: -effects[one])
    return [
        {
            "number": place + 1,
            "bits": fixed(effects[place], 1),
            "colour": f"rgba({BLUE}, {0.3 * min(effects[place] / (BRIGHTEST_BITS * root_of_length), 1):.3f})",
            "text": record.source_text[slice(*(record.source_spans or ())[place])],
        }
        for place in places[:_SOURCES]
    ]
