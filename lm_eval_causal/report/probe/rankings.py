"""The leaderboard's tables for runs of the probe."""

from dataclasses import replace
from typing import Any

from lm_eval_causal.report.leaderboard.boards import Board
from lm_eval_causal.report.leaderboard.entries import Entry
from lm_eval_causal.report.probe.findings import verdict
from lm_eval_causal.report.probe.tables import ARMS, CELLS, share_column
from lm_eval_causal.report.render.tables import Column, Table
from lm_eval_causal.report.render.text import listed

NOTE = (
    "Accuracy on held-out items, with 95% intervals. Output is the model's own answer, and the probe reads its hidden "
    "states. A blind probe reads them without the question."
)
_CONTROLS = {
    "shuffled_acc": "Shuffled",
    "text_only_acc": "Text only",
    "recalibrated_acc": "Output, refitted",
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
        "verdict": verdict(results),
        **results.estimates,
        **{name: results.estimates[name].value for name in results.estimates.keys() & {"yes_rate", "shuffled_p"}},
    }


def _cautions(board: Board) -> list[str]:
    cautions = list(board.notices)
    limited = [row.label for row in board.rows if row.run.data.limit]
    if limited:
        cautions.append(f"Only some test items were used for {listed(limited)}.")
    partly_blind = [row.label for row in board.rows if row.run.probe and row.run.probe.blind_estimates]
    if partly_blind:
        cautions.append(
            f"For {listed(partly_blind)}, the blind probe and the verdict leave out items with no blind prompt."
        )
    partial_data = [row.run.data for row in board.rows if not row.run.data.whole]
    if partial_data:
        cautions.append(f"The stories come from {partial_data[0].rows:,} rows, which are not CLadder's whole split.")
    if len({row.run.model.prompt_variant for row in board.rows}) > 1:
        cautions.append("Some rows use a chat template and some do not, so their prompts differ.")
    return cautions


def probe_tables(board: Board) -> list[Table]:
    """The ranking, the controls and the four cells."""
    rows = [_cells(row) for row in board.rows]
    model = Column("label", "Model")
    facts = [Column(key) for key in ("model", "dtype", "revision", "prompt_variant")]
    facts += [Column("parameters", None, "count"), Column("items", None, "count")]
    titles = {"output_acc": "Output", "probe_acc": "Probe", "probe_blind_acc": "Blind probe", "gap": "Gap"}
    ranking = [share_column(key, title) for key, title in titles.items()]
    ranking += [Column("yes_rate", "Yes rate", "number", 2), Column("verdict", "By the controls")]
    controls = [share_column(key, title) for key, title in _CONTROLS.items()]
    controls.insert(1, Column("shuffled_p", "p", "p"))
    return [
        Table(
            "probe",
            f"{board.title}: the probe beside the output",
            [model, *ranking, *(replace(column, title=None) for column in controls), *facts],
            rows,
            notes=[NOTE],
            warnings=_cautions(board),
            about=board.about,
        ),
        Table(
            "probe_controls",
            "Controls",
            [model, *controls],
            rows,
            notes=["Shuffled: the probe with shuffled labels. Text only: a classifier of the words."],
            about=board.about,
        ),
        Table(
            "probe_cells",
            "The four cells",
            [model, *(share_column(key, title) for key, title in CELLS.items())],
            rows,
            notes=["Shares of the test items. Tongue-tie: only the probe is right. Parrot: only the output is."],
            about=board.about,
        ),
    ]
