"""The report section that plots metrics over training checkpoints (Figs. 4 to 6 of Xiao et al.), if steps are known."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.analysis.entries import Entry
from lm_eval_causal.analysis.grouping import checkpoint_name, grouped, short_name
from lm_eval_causal.metrics.registry import CAUSAL_KEYS
from lm_eval_causal.report.render import figures
from lm_eval_causal.report.render.elements import Element, Gallery, Missing, Plot, Section
from lm_eval_causal.report.render.text import axis_title
from lm_eval_causal.report.sections.common import unlogged
from lm_eval_causal.report.sections.positions import relative_plot

_MOST_CURVES = 8
_MOST_TICKS = 8
_WIDE_RANGE = 100  # use a log axis if last step / first step exceeds this, as with Pythia's checkpoints


def histories(board: Board) -> dict[str, list[Entry]]:
    """Group checkpoints by training run, sorted by step.
    A run with several results at one step, such as in two dtypes, is split into one group per variant.
    """
    rows = sorted((row for row in board.rows if row.run.training), key=lambda row: row.point.step)
    found = {}
    for run in grouped(rows, lambda row: row.point.run):
        name = run[0].point.run
        if len({row.point.step for row in run}) == len(run):
            found[name] = run
            continue
        for same in grouped(run, lambda row: row.label.replace(f" {checkpoint_name(row.point)}", "")):
            label = same[0].label.replace(f" {checkpoint_name(same[0].point)}", "")
            found[label if label not in found else f"{name}: {label}"] = same
    short = {short_name(name): found[name] for name in sorted(found)}
    return short if len(short) == len(found) else dict(sorted(found.items()))


def sections(board: Board, in_full: bool) -> list[Section]:
    """Build the report section on training checkpoints, if any. It is a note unless some run has two checkpoints."""
    runs = histories(board)
    if not runs or not in_full:
        return []
    if all(len(rows) == 1 for rows in runs.values()):
        return [
            Section("Through training", [Missing("Curves through training need at least two checkpoints of a run.")])
        ]
    unit = "epoch" if all(row.point.epoch is not None for rows in runs.values() for row in rows) else "step"
    blocks: list[Element] = [_trajectories(board, runs, unit)]
    logged = {name: kept for name, rows in runs.items() if (kept := [row for row in rows if row.documents])}
    if logged and board.shows_causal_metrics:
        keys = (board.share, "qaci", "cci")
        blocks.append(Gallery([(name, _distributions(name, rows, unit, keys)) for name, rows in logged.items()]))
        blocks.append(Gallery([(name, _along(name, rows)) for name, rows in logged.items()]))
    return [Section("Through training", [*blocks, *unlogged(board, "each checkpoint's distributions")])]


def _trajectories(board: Board, runs: Mapping[str, Sequence[Entry]], unit: str) -> Plot:
    keys = [board.share, "qaci", "cci", "answer_tokens", *board.scores[:2]]
    styles = [figures.line_style(index) | {"marker": "o"} for index in range(len(runs))]
    if not board.shows_causal_metrics:
        keys = board.scores[:6]
    across = 3 if len(keys) > 4 else 4
    later = [place for rows in runs.values() for row in rows if (place := getattr(row.point, unit))]
    logarithmic = unit == "step" and bool(later) and max(later) > _WIDE_RANGE * min(later)

    def draw(figure: Figure) -> None:
        for axes, key in zip(figures.panels(figure, len(keys), across), keys, strict=True):
            if logarithmic:
                axes.set_xscale("symlog", linthresh=min(later))
                powers = [10**power for power in range(16) if min(later) < 10**power <= max(later)]
                ticks = [0, *powers[::-1][:: -(-len(powers) // 3)][::-1]]
                axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
                axes.minorticks_off()
            else:
                axes.xaxis.set_major_locator(MaxNLocator(4, integer=max(later, default=0) >= 2))
            for rows, style in zip(runs.values(), styles, strict=True):
                places = [getattr(row.point, unit) or 0 for row in rows]
                figures.band(axes, places, [row.estimate(key) for row in rows], **style)
            axes.set(title=figures.label(axis_title(board.key(key))), xlabel=unit.title())
        figures.legend(figure, list(runs), styles)

    caption = (
        "Each checkpoint's mean on the same questions, with a 95% band. Training also changes how long the answers "
        "are, so check the length before reading much into CCI or QACI."
    )
    return Plot(
        "Training trajectories", caption, draw, 2.4 * -(-len(keys) // across) + figures.legend_height(list(runs))
    )


def _distributions(name: str, rows: Sequence[Entry], unit: str, keys: Sequence[str]) -> Plot:
    def draw(figure: Figure) -> None:
        places = np.arange(len(rows))
        for axes, key in zip(figures.panels(figure, len(keys)), keys, strict=True):
            values = [[value for point in row.points if (value := point.values[key]) is not None] for row in rows]
            line = {"color": figures.GREY, "linewidth": 0.9}
            axes.boxplot(
                values,
                positions=places,
                widths=0.55,
                patch_artist=True,
                showcaps=False,
                boxprops={"facecolor": "#d9e6f3", "edgecolor": figures.GREY, "linewidth": 0.9},
                whiskerprops=line,
                medianprops={"color": figures.INK, "linewidth": 1.2},
                flierprops={"marker": ".", "markersize": 3, "markeredgewidth": 0, "markerfacecolor": figures.GREY},
            )
            axes.plot(places, np.array([row.value(key) for row in rows], dtype=float), "o-", color=figures.ORANGE)
            ticks = [format(getattr(row.point, unit) or 0, ".3g" if unit == "epoch" else "") for row in rows]
            every = -(-len(rows) * max(3, *map(len, ticks)) // (3 * _MOST_TICKS))
            axes.set_xticks(places[::every], ticks[::every])
            axes.set(title=axis_title(CAUSAL_KEYS[key]), xlabel=unit.title())
            axes.grid(axis="x", visible=False)

    caption = (
        "Each box holds the middle half of a checkpoint's answers, with a line at the median; the orange line joins "
        "the means. The shorter a box, the less the metric varies between answers."
    )
    return Plot(f"Training distributions {name}", caption, draw)


def _along(name: str, rows: Sequence[Entry]) -> Plot:
    shown = [rows[index] for index in np.unique(np.linspace(0, len(rows) - 1, _MOST_CURVES).round().astype(int))]
    groups = {checkpoint_name(row.point): row.documents for row in shown}
    if len(groups) < len(shown):  # epochs that round alike
        groups = {f"step {row.point.step}": row.documents for row in shown}
    caption = (
        f"Mean CCI from the start of an answer to its end, with 95% bands, for up to {_MOST_CURVES} evenly spaced "
        "checkpoints; darker is later. CCI builds up along any answer, so compare the heights."
    )
    return relative_plot(
        f"Training CCI by relative position {name}", caption, groups, figures.ordered_styles(len(groups))
    )
