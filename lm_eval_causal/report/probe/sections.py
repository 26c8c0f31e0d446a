"""The probe's part of the report."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from lm_eval_causal.report.probe import plots
from lm_eval_causal.report.probe.boards import ProbeBoard, board_tables, probe_boards
from lm_eval_causal.report.probe.findings import findings, verdict
from lm_eval_causal.report.probe.tables import arms_table, ladder_table, lesion_table, patching_table
from lm_eval_causal.report.render.elements import Element, Folded, Gallery, Missing, Plot, Section
from lm_eval_causal.report.render.tables import Table
from lm_eval_causal.report.render.templating import render_template
from lm_eval_causal.report.render.text import listed
from lm_eval_causal.store.audits import Audit

Audits = Mapping[str, Audit]


def probe_sections(audits: Iterable[Audit]) -> list[Section]:
    boards = probe_boards(audits)
    sections = []
    for board in boards:
        alike = [other for other in boards if other.task == board.task]
        part = f"Probe: {board.task}" + (f" ({alike.index(board) + 1})" if len(alike) > 1 else "")
        sections += [Section(title, blocks, part) for title, blocks in _contents(board) if blocks]
    return sections


def _contents(board: ProbeBoard) -> Iterator[tuple[str, list[Element]]]:
    ranking, controls, cells = board_tables(board)
    audits = board.audits
    summaries = [(label, verdict(audit), findings(audit)) for label, audit in audits.items()]
    words = render_template("probe.html", summaries=summaries, signature=board.signature)
    yield "Does it know more than it says?", [words, ranking, *_by_size(audits)]
    yield "The four cells", [_cells(audits), Folded(cells)]
    yield "Controls", [_controls(audits), Folded(controls), *_tables(audits, arms_table)]
    layered = {label: audit for label, audit in audits.items() if audit.layers}
    yield "Layers", [*_gallery(layered, _layers), *_lacking(audits, layered, "the layers")]
    if "evidence_acc" in next(iter(audits.values())).estimates:  # the items are pairs of directions
        edited = {label: audit for label, audit in audits.items() if audit.lesion}
        blocks = [*_gallery(edited, _interventions), *_tables(edited, lesion_table), *_tables(edited, patching_table)]
        yield "Interventions", [*blocks, *_lacking(audits, edited, "the lesion and the patches")]
        asked = {label: audit for label, audit in audits.items() if audit.ladder}
        blocks = [*_gallery(asked, _ladder), *_tables(asked, ladder_table)]
        yield "Ways to ask", [*blocks, *_lacking(audits, asked, "the other ways to ask")]


def _gallery(audits: Audits, plot: Callable[[str, Audit], Plot]) -> list[Element]:
    drawn = [(label, plot(label, audit)) for label, audit in audits.items()]
    return [Gallery(drawn)] if len(drawn) > 1 else [one for _, one in drawn]


def _tables(audits: Audits, table: Callable[[Audit], Table]) -> list[Element]:
    made = {label: table(audit) for label, audit in audits.items()}
    return [Folded(replace(one, title=f"{one.title}: {label}")) for label, one in made.items()]


def _lacking(audits: Audits, shown: Audits, what: str) -> list[Element]:
    rest = [label for label in audits if label not in shown]
    return [Missing(f"For {what} of {listed(rest)}, run the whole audit: lm-eval-causal probe.")] if rest else []


def _by_size(audits: Audits) -> list[Element]:
    sized = {label: audit for label, audit in audits.items() if audit.model.parameters}
    if len(sized) < 2:
        return []
    caption = "The gap is the probe's accuracy less the output's. Bars are 95% intervals over stories or groups."
    return [Plot("The gap by model size", caption, partial(plots.by_size, sized), 3.0 + plots.key_height(sized))]


def _cells(audits: Audits) -> Plot:
    caption = (
        "Shares of the test items. In a tongue-tie only the probe is right; in a parrot's case only the output is. "
        "If both guessed, each cell would hold a quarter."
    )
    return Plot("The four cells", caption, partial(plots.cells, audits), 0.9 + 0.42 * len(audits))


def _controls(audits: Audits) -> Plot:
    caption = (
        "The probe's accuracy, above what it has to beat (grey) and what it has to survive (green). A probe that reads "
        "the story stays above one half when the edge is reversed, and when it is stated in the passive."
    )
    return Plot("Controls", caption, partial(plots.controls, audits), 2.9 * -(-len(audits) // 3))


def _layers(label: str, audit: Audit) -> Plot:
    caption = (
        "Accuracy on the test items at each layer, with 95% bands. The logit lens reads a layer through the model's "
        "own head. The headline uses the layers chosen on training items; the best in hindsight flatters the probe."
    )
    return Plot(f"Layers, {label}", caption, partial(plots.layers, audit))


def _interventions(label: str, audit: Audit) -> Plot:
    caption = (
        "Left: how removing a subspace from the last token's state changes the divergence between the next-token "
        "distributions of a question and its reverse. Right: the share of wrong answers that a patch corrects. "
        "An effect counts only by as much as it exceeds the random control's."
    )
    return Plot(f"Interventions, {label}", caption, partial(plots.interventions, audit), 2.3)


def _ladder(label: str, audit: Audit) -> Plot:
    caption = "The same test items, asked in other ways. The last three rows reword the A/B choice of edge."
    return Plot(f"Ways to ask, {label}", caption, partial(plots.ladder, audit), 3.1)
