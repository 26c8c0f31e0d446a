"""The leaderboard's tables for runs of the linear probe on a model's hidden states."""

from dataclasses import replace
from functools import partial
from typing import Any

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.analysis.entries import Entry
from lm_eval_causal.analysis.findings.probe import probe_findings
from lm_eval_causal.analysis.findings.verdicts import board_findings
from lm_eval_causal.report.probe.tables import ARMS, CELLS, share_column
from lm_eval_causal.report.render.tables import Column, Table
from lm_eval_causal.report.wording.probe import probe_reason
from lm_eval_causal.store.probe_results import PROBE_KEYS

NOTE = (
    "Accuracy on held-out items, with 95% intervals. Output is the model's own answer, and the probe reads its hidden "
    "states. A blind probe reads them without the question."
)
_CONTROLS_NOTE = (
    "What beating each rules out. Shuffled labels: luck. Blind probe: that the options alone give the answer away. "
    "Text alone: that the prompt's words do. Recalibrated output: that the output only has a bias for length or for "
    "an answer. Output and shortcuts: that a classifier could join those."
)
_CELLS_NOTE = "Shares of the test items. Tongue-tie: only the probe is right. Parrot: only the output is."
_CONTROLS = {
    "shuffled_acc": "Shuffled labels",
    "probe_blind_acc": "Blind probe",
    "text_only_acc": "Text alone",
    "recalibrated_acc": "Recalibrated output",
    "combined_acc": "Output and shortcuts",
    **{f"{arm}_acc": arm.replace("reworded", "passive").capitalize() for arm in ARMS},
}


def _cells(row: Entry) -> dict[str, Any]:
    model = row.run.model
    results = row.run.probe
    assert results
    return {
        "label": row.label,
        "model": model.name,
        **{key: getattr(model, key) for key in ("parameters", "dtype", "revision", "prompt_variant")},
        "items": row.size,
        "verdict": probe_reason(probe_findings(results)[0]),
        **results.estimates,
        **{name: results.estimates[name].value for name in results.estimates.keys() & {"yes_rate", "shuffled_p"}},
    }


def probe_tables(board: Board) -> list[Table]:
    """Build the leaderboard tables for hidden-state probe runs: the ranking, the baselines' accuracies,
    and the shares of items that the probe, the model's own answer, both or neither got right.
    """
    rows = [_cells(row) for row in board.rows]
    model = Column("label", "Model")
    facts = [Column(key) for key in ("model", "dtype", "revision", "prompt_variant")]
    facts += [Column("parameters", None, "count"), Column("items", None, "count")]
    ranking = [share_column(key.name, key.label) for key in PROBE_KEYS.values()]
    ranking += [Column("yes_rate", "Yes rate", "number", 2), Column("verdict")]
    controls = [share_column(key, title) for key, title in _CONTROLS.items()]
    controls.insert(1, Column("shuffled_p", "p", "p"))
    ranking += [replace(column, title=None) for column in controls if column.key not in PROBE_KEYS]
    cells = [share_column(key, title) for key, title in CELLS.items()]
    table = partial(Table, rows=rows, about=board.about)
    title = f"{board.title}: the probe beside the output"
    return [
        table("probe", title, [model, *ranking, *facts], notes=[NOTE], findings=board_findings(board)),
        table("probe_controls", "Controls", [model, *controls], notes=[_CONTROLS_NOTE]),
        table("probe_cells", "The four cells", [model, *cells], notes=[_CELLS_NOTE]),
    ]
