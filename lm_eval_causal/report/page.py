"""The report: a list of sections, written as one HTML file that needs nothing else."""

import base64
import hashlib
import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, product
from pathlib import Path

from markupsafe import Markup

from lm_eval_causal.core.progress import passing_bar
from lm_eval_causal.metrics.registry import SHOWN_KEYS
from lm_eval_causal.report.leaderboard.boards import boards_of
from lm_eval_causal.report.leaderboard.tables import stored_under
from lm_eval_causal.report.probe.sections import probe_sections
from lm_eval_causal.report.render import figures as drawing
from lm_eval_causal.report.render.elements import Gallery, Missing, Plot, Section
from lm_eval_causal.report.render.templating import TEMPLATES, render_template
from lm_eval_causal.report.render.text import printable
from lm_eval_causal.report.sections import agreement, answers, levels, overview, pool, positions, training
from lm_eval_causal.store.files import write_atomically

log = logging.getLogger(__name__)

_SCRIPTS = ("answer.js", "sources.js", "explorer.js", "page.js")
_SECTIONS = (overview, training, answers, agreement, positions, levels, pool)


def report_sections(paths: Sequence[str | Path], sort: str | None = None) -> list[Section]:
    runs, audits, problems = stored_under(paths)
    boards = boards_of(runs, sort)
    parts = list(product(boards, _SECTIONS))
    each = passing_bar("Analysing", len(parts), "sections", iterable=parts)
    sections = [replace(one, part=board.title) for board, part in each if (one := part.section(board))]
    for problem in problems:
        log.warning("%s", printable(problem))
    left_out = [Section("Runs that are not whole", list(map(Missing, problems)))] if problems else []
    return [*left_out, *sections, *probe_sections(audits)]


def write_report(
    sections: Sequence[Section], output: Path, figures: Path | None = None, figure_format: str = "svg"
) -> list[Path]:
    """Write the page, and its figures into the folder `figures`. Returns the figures' files."""
    files: dict[Path, bytes] = {}
    blocks = [block for section in sections for block in section.blocks]
    plots = sum(len(block.plots) if isinstance(block, Gallery) else isinstance(block, Plot) for block in blocks)
    bar = passing_bar("Drawing", plots, "figures")

    def image(plot: Plot, part: str) -> str:
        drawn = drawing.render(plot, list({"svg", figure_format if figures else "svg"}))
        bar.update()
        if figures:
            stem = "-".join(re.sub(r"\W+", "-", text.lower()).strip("-")[:60] for text in (part, plot.name) if text)
            names = (figures / f"{stem}{f'-{n}' if n > 1 else ''}.{figure_format}" for n in range(1, len(files) + 2))
            files[next(name for name in names if name not in files)] = drawn[figure_format]
        # As an image, a figure can run no script and shares no ids or styles with the page.
        return f"data:image/svg+xml;base64,{base64.b64encode(drawn['svg']).decode()}"

    script = "\n".join(['"use strict";', *((TEMPLATES / name).read_text(encoding="utf-8") for name in _SCRIPTS)])
    page = render_template(
        "page.html",
        parts=[(part, list(members)) for part, members in groupby(sections, lambda section: section.part)],
        glossary=[key for key in SHOWN_KEYS if key.meaning and any(key.name in one.glossary for one in sections)],
        image=image,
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
