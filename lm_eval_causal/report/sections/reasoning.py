"""The report section that plots the final answer's probability after each reasoning step, per answer and on average."""

from collections import defaultdict

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.analysis.entries import Entry
from lm_eval_causal.core.records import Record
from lm_eval_causal.metrics.reasoning import has_unlikely_answer, holds_answer, shares_of_peak
from lm_eval_causal.report.render import figures
from lm_eval_causal.report.render.elements import Element, Gallery, Plot, Section
from lm_eval_causal.report.render.reasoning import CAPTION, curve_view, least_dependent_first
from lm_eval_causal.report.render.templating import macros
from lm_eval_causal.report.sections.common import ListCard, card_list, unlogged
from lm_eval_causal.stats.means import column_means

_ORDERS = {"least": "Least dependent first", "most": "Most dependent first", "steps": "Most steps first"}
_SHARES_OF_STEPS = np.linspace(0, 1, 11)
_COLOURS = {"right": figures.BLUE, "wrong": figures.ORANGE, None: figures.GREY}


def sections(board: Board, with_figure: bool) -> list[Section]:
    """Build the section on how the final answer's probability grows with the reasoning, if that was measured."""
    if "reasoning_gain" not in board.keys:
        return []
    curves = {row: found for row in board.logged if (found := least_dependent_first(row.records))}
    blocks: list[Element] = []
    likely = {row: [one for one in records if not has_unlikely_answer(one)] for row, records in curves.items()}
    if any(likely.values()) and with_figure:
        blocks.append(Gallery([(row.label, _mean_curves(board, row, own)) for row, own in likely.items() if own]))
    if curves:
        cards = {row.label: [_card(board, one) for one in records] for row, records in curves.items()}
        blocks.append(card_list(board.noun, cards, CAPTION, _ORDERS, ("right", "wrong")))
    return [Section("Dependence on the reasoning", [*blocks, *unlogged(board, "the curves")])]


def _card(board: Board, record: Record) -> ListCard:
    """Build the report's list entry for one answer and its reasoning steps, with its rank in each sort order.
    The order "least dependent on the reasoning first" needs no rank, since the entries are built in that order.
    """
    outcome = _outcome(board, record)
    ranks = {"most": -(record.reasoning_dependence or 0), "steps": -len(record.step_spans or ())}
    return ListCard(record.id, macros("cards.html").reasoning(curve_view(record), outcome), ranks, outcome or "")


def _outcome(board: Board, record: Record) -> str | None:
    """Return "right" or "wrong" for an answer, by the task's own accuracy or else its references. None if unknown."""
    key = next((key for key in board.quality if board.key(key).is_accuracy), None)
    if key and record.scores.get(key) is not None:
        return "right" if record.scores[key] else "wrong"
    if not record.references:
        return None
    return "right" if any(holds_answer(record.final_answer or "", one) for one in record.references) else "wrong"


def _mean_curves(board: Board, row: Entry, records: list[Record]) -> Plot:
    by_outcome = defaultdict(list)
    for record in records:
        by_outcome[_outcome(board, record)].append(record)
    groups = {outcome: by_outcome[outcome] for outcome in _COLOURS if outcome in by_outcome}
    names = [f"{(outcome or 'all').capitalize()} answers ({len(own)})" for outcome, own in groups.items()]

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        for outcome, own in groups.items():
            curves = [shares_of_peak(record.answer_curve or ()) for record in own]
            table = np.array([np.interp(_SHARES_OF_STEPS, np.linspace(0, 1, len(one)), one) for one in curves])
            means = column_means(table, [record.cluster or record.id for record in own])
            figures.band(axes, _SHARES_OF_STEPS.tolist(), means, color=_COLOURS[outcome])
        axes.set(
            xlabel="Share of the steps that are kept", ylabel="Probability, as a share of the highest", ylim=(0, 1.03)
        )
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        figures.legend(figure, names, [{"color": _COLOURS[outcome]} for outcome in groups])

    caption = (
        "The mean probability of the final answer as more of its reasoning is kept, with 95% bands. A curve that "
        "starts high needed no reasoning. One that rises only at the end depends on the last steps. Answers that the "
        "scoring model is unlikely to give are left out."
    )
    return Plot(f"Answer curve {row.label}", caption, draw)
