"""The building blocks of the HTML report: sections, each a list of plots, tables and paragraphs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from markupsafe import Markup

from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.core.keys import Key
from lm_eval_causal.report.render.tables import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Plot:
    """A figure of the report. `draw` fills an empty matplotlib figure, in the style that `figures.py` sets."""

    name: str  # used for the file name and the alt text
    caption: str  # a plain sentence on how to read it
    draw: Callable[["Figure"], None]
    height: float = 3.2  # inches
    margins: Mapping[str, float] = field(default_factory=dict)  # for `subplots_adjust`; faster than auto layout


@dataclass(frozen=True)
class Gallery:
    """Plots of one kind, for several models or metrics, that the report shows one at a time under one caption."""

    plots: Sequence[tuple[str, Plot]]


@dataclass(frozen=True)
class Folded:
    """A long table that is collapsed until the reader opens it."""

    table: Table


class Missing(str):
    """A note in the report that says what data a run lacks, and how to get it."""


# A str is a paragraph. Markup is HTML that one of our templates has rendered, so it is already escaped.
Element = str | Markup | Missing | Table | Plot | Gallery | Folded


@dataclass(frozen=True)
class Section:
    """A heading of the report, with the blocks under it."""

    title: str
    blocks: Sequence[Element]
    part: str = ""  # the top-level heading, such as a task's name, that it shares with neighbouring sections
    glossary: Sequence[Key] = ()  # the metrics that it shows, for the report's glossary
    folded: bool = False  # whether its top-level heading starts collapsed, as in a report of many tasks


def anchor_of(part: str) -> str:
    """Return the HTML id of a top-level heading, such as a task's."""
    return f"part-{fingerprint(part, digits=10)}"
