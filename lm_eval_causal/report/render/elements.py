"""What a page is made of: sections, each a list of blocks."""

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
    """A figure. `draw` fills an empty one, under the style of `figures`."""

    name: str  # of its file, and its text for those who cannot see it
    caption: str  # a plain sentence on how to read it
    draw: Callable[["Figure"], None]
    height: float = 3.2  # inches
    margins: Mapping[str, float] = field(default_factory=dict)  # as for `subplots_adjust`: quicker than fitting them


@dataclass(frozen=True)
class Gallery:
    """The same figure for several rows, shown one at a time under one caption."""

    plots: Sequence[tuple[str, Plot]]


@dataclass(frozen=True)
class Folded:
    """A long table, closed until it is wanted."""

    table: Table


class Missing(str):
    """A line on what a run lacks, and how to get it."""


# A str is a paragraph, and Markup is what one of our templates has rendered, and so escaped.
Element = str | Markup | Missing | Table | Plot | Gallery | Folded


@dataclass(frozen=True)
class Section:
    """A heading, and what stands under it."""

    title: str
    blocks: Sequence[Element]
    part: str = ""  # the heading over this section and its neighbours of the same part, such as a task
    glossary: Sequence[Key] = ()  # the keys that it shows, for the page to explain
    folded: bool = False  # whether its part is closed until it is wanted, as one of many tasks


def anchor_of(part: str) -> str:
    """The id of a part's heading on the page."""
    return f"part-{fingerprint(part, digits=10)}"
