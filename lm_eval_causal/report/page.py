"""The HTML report: a list of sections, written as one self-contained file."""

import base64
import hashlib
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from itertools import groupby
from pathlib import Path

from markupsafe import Markup

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.analysis.gathering import boards_of
from lm_eval_causal.analysis.loading import stored_under
from lm_eval_causal.core.hashing import numbered
from lm_eval_causal.core.progress import passing_bar
from lm_eval_causal.report.leaderboard.matrix import has_several_tasks
from lm_eval_causal.report.render import figures as drawing
from lm_eval_causal.report.render.elements import Gallery, Missing, Plot, Section, anchor_of
from lm_eval_causal.report.render.templating import TEMPLATES, render_template
from lm_eval_causal.report.render.text import printable
from lm_eval_causal.report.sections import suite
from lm_eval_causal.report.sections.common import with_causal_metrics
from lm_eval_causal.report.views import VIEWS
from lm_eval_causal.store.files import write_atomically

_SCRIPTS = ("answer.js", "sources.js", "explorer.js", "lists.js", "items.js", "page.js")
_NAMED_IDS = re.compile(r'((?:\(|: )ids? |\bItem )(.+?)(?=\)|\.(?: |$)| says "| ends "| is empty)')
_MOST_TASKS_WITH_FIGURES = 4  # drawing the figures takes seconds for each task


def report_sections(paths: Sequence[str | Path], sort: str | None = None, task: str | None = None) -> list[Section]:
    """Build the HTML report's sections for the runs under `paths`, or only those of `task`, ranked by metric `sort`."""
    found = stored_under(paths, task)
    sections = []
    replace(found, problems=list(map(printable, found.problems))).announced()
    if found.problems:
        sections.append(Section("Runs that are not whole", [Missing(problem) for problem in found.problems]))
    boards = boards_of(found.runs, sort)
    titles = numbered(board.title for board in boards)
    boards = [
        replace(one, variant=one.variant + title.removeprefix(one.title))
        for one, title in zip(boards, titles, strict=True)
    ]
    if has_several_tasks(boards):
        sections += suite.sections(boards)
    in_full = len({board.name for board in boards}) <= _MOST_TASKS_WITH_FIGURES
    for board in passing_bar("Analysing", len(boards), "leaderboards", iterable=boards):
        sections += [replace(section, part=board.title, folded=not in_full) for section in _sections_of(board, in_full)]
    return sections


def _sections_of(board: Board, in_full: bool) -> Iterator[Section]:
    """Build the HTML report's sections for one task's leaderboard. If `in_full` is False, figures are left out."""
    for name in VIEWS[board.kind].sections:
        yield from import_module(f"lm_eval_causal.report.sections.{name}").sections(board, in_full)
    if not in_full and with_causal_metrics(board):
        yield Section("Figures", [Missing(f"For its figures, run report again with --task {board.task}.")])


def write_report(
    sections: Sequence[Section], output: Path, figures: Path | None = None, figure_format: str = "svg"
) -> list[Path]:
    """Write the HTML report to `output`, and its figures to the folder `figures` if given. Returns the figure paths."""
    files: dict[Path, bytes] = {}
    blocks = [block for section in sections for block in section.blocks]
    plots = sum(len(block.plots) if isinstance(block, Gallery) else isinstance(block, Plot) for block in blocks)
    bar = passing_bar("Drawing", plots, "figures")

    def image(plot: Plot, part: str) -> str:
        drawn = drawing.render(plot, list({"svg", figure_format if figures else "svg"}))
        bar.update()
        if figures:
            files[_free_name(figures, [part, plot.name], figure_format, files)] = drawn[figure_format]
        # Embed the SVG as an image, not inline, so that it runs no script and shares no ids or styles with the page.
        return f"data:image/svg+xml;base64,{base64.b64encode(drawn['svg']).decode()}"

    script = "\n".join(['"use strict";', *((TEMPLATES / name).read_text(encoding="utf-8") for name in _SCRIPTS)])
    shown_keys = {key.meaning: key for section in reversed(sections) for key in reversed(section.glossary)}
    page = render_template(
        "page.html",
        parts=[(part, list(members)) for part, members in groupby(sections, lambda section: section.part)],
        glossary=[key for key in reversed(shown_keys.values()) if key.meaning],
        image=image,
        anchor=anchor_of,
        with_links=_with_links,
        figure_width=drawing.WIDTH,
        style=Markup((TEMPLATES / "page.css").read_text(encoding="utf-8")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    bar.close()
    write_atomically(output, [page])
    for name, content in files.items():
        write_atomically(name, [content])
    return list(files)


def _with_links(text: str) -> Markup:
    """Turn the item ids in a sentence of the HTML report into links that search the task's item list for that id."""
    pieces = _NAMED_IDS.split(text)  # plain text, then repeating: a word such as "ids", the ids, plain text
    parts = [pieces[0]]
    for word, ids, after in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        names = enumerate(re.split(r"(, | and (?:[\d,]+ more$)?)", ids))
        link = Markup('<a href="#" class="find">{}</a>')
        parts += [word, *(link.format(one) if one and not place % 2 else one for place, one in names), after]
    return Markup().join(parts)


def _free_name(folder: Path, titles: Sequence[str], suffix: str, taken: Collection[Path]) -> Path:
    """Return a file path made from `titles`, with a number added if that path is taken."""
    stem = "-".join(re.sub(r"\W+", "-", title.lower()).strip("-")[:60] for title in titles if title)
    path = folder / f"{stem}.{suffix}"
    number = 1
    while path in taken:
        number += 1
        path = folder / f"{stem}-{number}.{suffix}"
    return path
