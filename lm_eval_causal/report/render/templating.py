"""Renders the HTML report's Jinja templates, with every inserted value escaped."""

from functools import cache, partial
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from lm_eval_causal.report.render.tables import FormattedColumn, Table, formatted_columns, split_to_width
from lm_eval_causal.report.render.text import printable
from lm_eval_causal.report.wording.verdict import verdict_of

TEMPLATES = Path(__file__).with_name("templates")
_PAGE_WIDTH = 125  # characters, in a window of 1280 pixels
_MOST_CARDS = 24
_LONGEST_TEXT = 30  # a cell wraps beyond this many characters


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(printable=printable, pieces=_pieces, kind=lambda block: type(block).__name__)
    environment.filters.update(verdict=partial(verdict_of, most_cards=_MOST_CARDS))
    return environment


def _pieces(table: Table) -> list[list[FormattedColumn]]:
    """Split a table into sub-tables that fit the HTML page, where titles wrap and intervals go below their values."""

    def width(column: FormattedColumn) -> int:
        longest_word = max(map(len, column.title.split()), default=0)
        return max(longest_word, *(min(part, _LONGEST_TEXT) for part in column.widths))

    return split_to_width(formatted_columns(table), table.keys, _PAGE_WIDTH, width_of=width)


def render_template(name: str, **values: Any) -> Markup:
    """Fill one of the HTML templates. Values are escaped unless they are `Markup`."""
    return Markup(_environment().get_template(name).render(values))


def macros(name: str) -> Any:
    """Load a template's macros, each of which returns `Markup`."""
    return _environment().get_template(name).module
