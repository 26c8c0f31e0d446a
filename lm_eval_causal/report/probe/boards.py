"""The probe's leaderboard: one board for each set of items and settings."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from lm_eval_causal.report.leaderboard.grouping import grouped, short_name, told_apart
from lm_eval_causal.report.probe.findings import verdict
from lm_eval_causal.report.probe.tables import ARMS, CELLS, share_column
from lm_eval_causal.report.render.tables import Column, Table
from lm_eval_causal.report.render.text import listed, printable, spans
from lm_eval_causal.store.audits import DEFAULT_RANK, Audit

log = logging.getLogger(__name__)

_CONTROLS = {
    "shuffled_acc": "Shuffled",
    "text_only_acc": "Text only",
    "recalibrated_acc": "Output, refitted",
    **{f"{arm}_acc": arm.replace("reworded", "passive").capitalize() for arm in ARMS},
}


@dataclass(frozen=True)
class ProbeBoard:
    """Audits of the same items under the same settings, by label, the widest gap first."""

    task: str
    signature: str
    audits: Mapping[str, Audit]

    @property
    def about(self) -> dict[str, str]:
        return {"task": self.task, "signature": self.signature}


def probe_boards(audits: Iterable[Audit]) -> list[ProbeBoard]:
    """Of repeated runs, the fullest is kept, and then the newest."""
    boards = []
    for alike in grouped(audits, lambda audit: audit.signature):
        alike.sort(key=lambda one: (bool(one.ladder), bool(one.layers), one.date), reverse=True)
        kept = []
        for best, *others in grouped(alike, lambda audit: (audit.model.name, *_details(audit))):
            kept.append(best)
            for other in others:
                log.warning(
                    "%s is passed over for %s, which repeats it.", printable(str(other.path)), printable(str(best.path))
                )
        kept.sort(key=lambda audit: -(audit.estimates["gap"].value or 0))
        short = Counter(map(short_name, {audit.model.name for audit in kept}))
        names = [short_name(name) if short[short_name(name)] == 1 else name for name in (a.model.name for a in kept)]
        labels = told_apart(names, list(map(_details, kept)))
        boards.append(ProbeBoard(kept[0].task, kept[0].signature, dict(zip(labels, kept, strict=True))))
    return sorted(boards, key=lambda board: (board.task, board.signature))


def _details(audit: Audit) -> list[str]:
    """What tells apart two audits of one model."""
    model, lesion = audit.model, audit.lesion
    facts = {"prompt": model.prompt_variant, "template": model.chat_template, "dtype": model.dtype}
    facts |= {"revision": model.revision, "layers": spans(set(lesion["layers"])) if lesion.get("fixed") else None}
    counts = {"limit": audit.data.limit, "rank": None if lesion.get("rank") == DEFAULT_RANK else lesion.get("rank")}
    return [f"{name} {value}" if value else "" for name, value in {**facts, **counts}.items()]


def _rows(board: ProbeBoard) -> list[dict[str, Any]]:
    return [
        {
            "label": label,
            "model": audit.model.name,
            **{key: getattr(audit.model, key) for key in ("parameters", "dtype", "revision", "prompt_variant")},
            "items": audit.estimates["gap"].n,
            "verdict": verdict(audit),
            **audit.estimates,
            **{name: audit.estimates[name].value for name in ("yes_rate", "shuffled_p")},
        }
        for label, audit in board.audits.items()
    ]


def _cautions(board: ProbeBoard) -> list[str]:
    audits = board.audits
    cautions = []
    if partial := [label for label, audit in audits.items() if audit.data.limit]:
        cautions.append(f"Only some test items were used for {listed(partial)}.")
    if any(not audit.data.whole for audit in audits.values()):
        rows = next(audit.data.rows for audit in audits.values() if not audit.data.whole)
        cautions.append(f"The stories come from {rows:,} rows, which are not CLadder's whole split.")
    if len({audit.model.prompt_variant for audit in audits.values()}) > 1:
        cautions.append("Some rows use a chat template and some do not, so their prompts differ.")
    return cautions


def board_tables(board: ProbeBoard) -> list[Table]:
    """The ranking, the controls and the four cells."""
    rows, model = _rows(board), Column("label", "Model")
    facts = [Column(key) for key in ("model", "dtype", "revision", "prompt_variant")]
    facts += [Column("parameters", None, "count"), Column("items", None, "count")]
    ranking = [share_column("probe_acc", "Probe"), share_column("output_acc", "Output"), share_column("gap", "Gap")]
    ranking += [Column("yes_rate", "Yes rate", "number", 2), Column("verdict", "By the controls")]
    controls = [share_column(key, title) for key, title in _CONTROLS.items()]
    controls.insert(1, Column("shuffled_p", "p", "p"))
    return [
        Table(
            "probe",
            f"{board.task}: the probe beside the output",
            [model, *ranking, *(replace(column, title=None) for column in controls), *facts],
            rows,
            notes=["Accuracy on held-out items, with 95% intervals over stories or groups."],
            warnings=_cautions(board),
            about=board.about,
        ),
        Table(
            "probe_controls",
            "Controls",
            [model, *controls],
            rows,
            notes=["Shuffled: the probe with shuffled labels. Text only: a classifier of the prompt's words."],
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


def probe_tables(audits: Iterable[Audit]) -> list[Table]:
    return [table for board in probe_boards(audits) for table in board_tables(board)]
