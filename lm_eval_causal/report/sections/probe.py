"""The report's sections on the hidden-state probe."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.report.probe import plots
from lm_eval_causal.report.probe.rankings import probe_tables
from lm_eval_causal.report.probe.tables import (
    CELLS,
    arms_table,
    ladder_table,
    lesion_table,
    patching_table,
)
from lm_eval_causal.report.render.elements import Element, Folded, Gallery, Missing, Plot, Section
from lm_eval_causal.report.render.figures import legend_height
from lm_eval_causal.report.render.tables import Table
from lm_eval_causal.report.render.templating import macros
from lm_eval_causal.report.sections.common import ListCard, card_list
from lm_eval_causal.store.predictions import AnyPrediction, cell_of
from lm_eval_causal.store.probe_results import ProbeResults
from lm_eval_causal.text.phrases import listed, shortened

ByLabel = Mapping[str, ProbeResults]


def sections(board: Board, in_full: bool) -> list[Section]:
    """Build the report's sections for a leaderboard of probe runs."""
    return [Section(title, blocks) for title, blocks in _contents(board) if blocks]


def _contents(board: Board) -> Iterator[tuple[str, list[Element]]]:
    ranking, controls, cells = probe_tables(board)
    by_label = {row.label: row.run.probe for row in board.rows if row.run.probe}
    words = (
        "A linear probe tries to read the right answer from the model's hidden states. Where it is right and the "
        "model's own answer is wrong, the model may know more than it says. The controls decide whether it does."
    )
    ranking = replace(ranking, notes=[*ranking.notes, f"Signature: {board.signature}"])
    yield "Does it know more than it says?", [words, ranking, *_by_size(board, by_label)]
    yield "The four cells", [_cells(by_label), Folded(cells), *_items(board, by_label)]
    yield "Controls", [_controls(by_label), Folded(controls), *_tables(by_label, arms_table)]
    layered = {label: results for label, results in by_label.items() if results.layers}
    yield "Layers", [*_gallery(layered, _layers), *_lacking(by_label, layered, "the layers")]
    # Interventions and question formats are reported only for items that ask both "does X cause Y?" and the reverse.
    if "evidence_acc" in next(iter(by_label.values())).estimates:
        edited = {label: results for label, results in by_label.items() if results.lesion}
        blocks = [*_gallery(edited, _interventions), *_tables(edited, lesion_table), *_tables(edited, patching_table)]
        yield "Interventions", [*blocks, *_lacking(by_label, edited, "the lesion and the patches")]
        asked = {label: results for label, results in by_label.items() if results.ladder}
        blocks = [*_gallery(asked, _ladder), *_tables(asked, ladder_table)]
        yield "Ways to ask", [*blocks, *_lacking(by_label, asked, "the other ways to ask")]


def _items(board: Board, by_label: ByLabel) -> list[Element]:
    cards = {
        label: [_card(item) for item in results.predictions if item.arm == "test"]
        for label, results in by_label.items()
        if results.predictions
    }
    orders = {"cell": "Tongue-ties first", "listed": "As in the benchmark"}
    caption = "Each test item, with the answers of the probe and of the model's own output."
    return [card_list(board.noun, cards, caption, orders, CELLS.values())] if cards else []


def _card(item: AnyPrediction) -> ListCard:
    cell = cell_of(item)
    titles = {"right": "Right answer", "probe": "The probe's", "output": "The output's"}
    answers = [(title, shortened(item.answer_of(who), 150)) for who, title in titles.items()]
    markup = macros("cards.html").prediction(item.id, [CELLS[cell]], shortened(item.question, 1500), answers)
    return ListCard(item.id, markup, {"cell": cell != "tongue_tie"}, CELLS[cell])


def _gallery(by_label: ByLabel, plot: Callable[[str, ProbeResults], Plot]) -> list[Element]:
    drawn = [(label, plot(label, results)) for label, results in by_label.items()]
    return [Gallery(drawn)] if len(drawn) > 1 else [one for _, one in drawn]


def _tables(by_label: ByLabel, table: Callable[[ProbeResults], Table]) -> list[Element]:
    made = {label: table(results) for label, results in by_label.items()}
    return [Folded(replace(one, title=f"{one.title}: {label}")) for label, one in made.items()]


def _lacking(by_label: ByLabel, shown: ByLabel, what: str) -> list[Element]:
    rest = [label for label in by_label if label not in shown]
    return [Missing(f"For {what} of {listed(rest)}, run the whole audit: lm-eval-causal probe.")] if rest else []


def _by_size(board: Board, by_label: ByLabel) -> list[Element]:
    sizes = {row.label: row.run.model.parameters for row in board.rows if row.run.model.parameters}
    sized = {label: by_label[label] for label in sizes}
    if len(sized) < 2:
        return []
    caption = "The gap is the probe's accuracy less the output's. Bars are 95% intervals over stories or groups."
    draw = partial(plots.by_size, sized, list(sizes.values()))
    return [Plot("The gap by model size", caption, draw, 3.0 + legend_height(list(sized)))]


def _cells(by_label: ByLabel) -> Plot:
    caption = (
        "Shares of the test items. In a tongue-tie only the probe is right; in a parrot's case only the output is. "
        "Random guessing would also put items in all four cells."
    )
    return Plot("The four cells", caption, partial(plots.cells, by_label), 0.9 + 0.42 * len(by_label))


def _controls(by_label: ByLabel) -> Plot:
    caption = (
        "The probe's accuracy, above what it has to beat (grey) and what it has to survive (green). A probe that reads "
        "the story stays above one half when the edge is reversed, and when it is stated in the passive."
    )
    if any(results.has_options for results in by_label.values()):
        caption = "The probe's accuracy, above the output and the controls that it has to beat. Bars are 95% intervals."
    return Plot("Controls", caption, partial(plots.controls, by_label), 2.9 * math.ceil(len(by_label) / 3))


def _layers(label: str, results: ProbeResults) -> Plot:
    caption = (
        "Accuracy on the test items at each layer, with 95% bands. The logit lens reads a layer through the model's "
        "own head. The headline uses the layers chosen on training items; the best in hindsight flatters the probe."
    )
    if results.has_options:
        caption = (
            "Accuracy on held-out items at each layer, with 95% bands. What the blind probe reaches too needs no "
            "question. The headline uses the layers chosen on training items; the best in hindsight flatters the probe."
        )
    return Plot(f"Layers, {label}", caption, partial(plots.layers, results))


def _interventions(label: str, results: ProbeResults) -> Plot:
    caption = (
        "Left: how removing a subspace from the last token's state changes the divergence between the next-token "
        "distributions of a question and its reverse. Right: the share of wrong answers that a patch corrects. "
        "An effect counts only by as much as it exceeds the random control's."
    )
    return Plot(f"Interventions, {label}", caption, partial(plots.interventions, results), 2.3)


def _ladder(label: str, results: ProbeResults) -> Plot:
    caption = "The same test items, asked in other ways. The last three rows reword the A/B choice of edge."
    return Plot(f"Ways to ask, {label}", caption, partial(plots.ladder, results), 3.1)
