"""Helpers that several sections of the HTML report share."""

import base64
import gzip
import html
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from markupsafe import Markup

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.analysis.entries import Entry
from lm_eval_causal.core.records import Record
from lm_eval_causal.report.render.elements import Element, Missing, Section
from lm_eval_causal.report.render.figures import line_style, ordered_styles
from lm_eval_causal.report.render.templating import render_template
from lm_eval_causal.text.phrases import listed, shortened

_TAG = re.compile(r"<[^>]*>")
_MOST_OF_A_VALUE = 120  # the most characters shown of a target or an extracted answer
_MOST_CHARACTERS = 10_000  # the most that are shown of a passage, a question or a reference


class SharedTexts:
    """Deduplicates a section's texts. All models see the same passages, so the page stores each only once."""

    def __init__(self) -> None:
        self._indices: dict[str, int] = {}

    def index(self, text: str) -> int:
        """Add `text` if it is new, and return its index in `as_list`. A very long text is shortened."""
        if len(text) > _MOST_CHARACTERS:
            left_out = len(text) - _MOST_CHARACTERS
            text = f"{text[:_MOST_CHARACTERS]}… ({left_out:,} more characters are in the run's files)"
        return self._indices.setdefault(text, len(self._indices))

    def as_list(self) -> list[str]:
        """Return all the texts that were added, in index order."""
        return list(self._indices)


def packed(value: Any) -> str:
    """Encode a value as gzipped JSON in base 64, for the page's `unpack` script to read."""
    text = json.dumps(value, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=4, mtime=0)).decode()


def styles_of(board: Board, rows: Sequence[Entry]) -> list[dict[str, Any]]:
    """Return each leaderboard row's line style for all figures. Later checkpoints of a training run are darker."""
    if len({row.run.training and row.run.training.run for row in board.rows}) == 1 and board.noun == "checkpoint":
        in_order = sorted(board.rows, key=lambda row: row.point.step)
        styles = dict(zip(in_order, ordered_styles(len(in_order)), strict=True))
        return [styles[row] for row in rows]
    return [line_style(board.rows.index(row)) for row in rows]


def labels_of(rows: Sequence[Entry]) -> list[str]:
    """Return the leaderboard rows' labels, for a legend."""
    return [row.label for row in rows]


def unlogged(board: Board, what: str) -> list[Element]:
    """Build a note that `what`, such as "the items", is missing for models run without --log_samples, if any were."""
    rows = [row.label for row in board.rows if not all(run.records for run in row.runs)]
    if not rows:
        return []
    return [Missing(f"For {what}, run lm_eval again with --log_samples. Samples are missing for {listed(rows)}.")]


def with_causal_metrics(board: Board) -> Board | None:
    """Keep the leaderboard rows that have causal metrics to show, such as the question's influence (QACI), or None."""
    ours = [row for row in board.rows if row.run.kind == "causal"]
    return narrowed if ours and (narrowed := replace(board, rows=ours)).shows_causal_metrics else None


def causal_figures(section: Callable[[Board], Section | None]) -> Callable[[Board, bool], list[Section]]:
    """Decorate a report section's builder so that it runs only if figures are wanted,
    and sees only the leaderboard rows that have causal metrics, such as the question's influence (QACI).
    """

    def sections(board: Board, in_full: bool) -> list[Section]:
        ours = with_causal_metrics(board) if in_full else None
        found = section(ours) if ours else None
        return [found] if found else []

    return sections


class ListCard(NamedTuple):
    """One item of a searchable list in the HTML report."""

    id: str
    html: str  # from a macro of `cards.html`
    ranks: Mapping[str, float]  # its position in each named sort order: lower comes first
    group: str = ""  # a category that the list can be filtered by


def card_list(
    noun: str,
    cards: Mapping[str, Sequence[ListCard]],
    caption: str,
    orders: Mapping[str, str],
    groups: Iterable[str] = (),
) -> Markup:
    """Render each model's items (`cards`) as an HTML list that can be searched, sorted and filtered by `groups`."""
    present = {card.group for own in cards.values() for card in own}
    rows = [
        (label, packed([card._asdict() | {"text": html.unescape(_TAG.sub(" ", card.html))} for card in own]))
        for label, own in cards.items()
    ]
    values = {"noun": noun, "rows": rows, "caption": caption, "orders": orders}
    return render_template(
        "list.html", kind="cards", texts=packed([]), groups=[one for one in groups if one in present], **values
    )


def marking(record: Record) -> list[tuple[str, str | None]]:
    """List (title, text) pairs on how a response was graded: the target, the answer that the task's filter extracted,
    the answer that the response states, and any answer that the model gave when forced to answer.
    """
    target, extracted = (
        shortened(text, _MOST_OF_A_VALUE) for text in (" | ".join(record.references), record.extracted or "")
    )
    return [
        ("Target", target),
        ("The filter took", extracted or "nothing"),
        ("Stated", record.stated_answer),
        ("Forced", record.forced_answer),
    ]
