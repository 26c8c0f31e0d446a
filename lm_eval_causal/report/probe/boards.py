"""The probe's leaderboard: one board for each set of items and settings."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lm_eval_causal.report.probe.findings import verdict
from lm_eval_causal.report.probe.tables import ARMS, CELLS, interval, share_column
from lm_eval_causal.report.render.tables import Column, Table
from lm_eval_causal.report.render.text import listed, printable, spans
from lm_eval_causal.store.audits import DEFAULT_RANK, Audit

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
    kept: dict[str, dict[tuple[str, ...], Audit]] = defaultdict(dict)
    for audit in sorted(audits, key=lambda one: (bool(one.ladder), bool(one.layers), one.date)):
        key = tuple(f"{name} {value}" for name, value in _identity(audit).items())
        if key in kept[audit.signature]:
            older, newer = (printable(str(one.path)) for one in (kept[audit.signature][key], audit))
            logging.getLogger(__name__).warning("%s is passed over for %s, which repeats it.", older, newer)
        kept[audit.signature][key] = audit
    boards = []
    for signature, distinct in kept.items():
        ranked = sorted(distinct.values(), key=lambda audit: -(audit.estimates["gap"].value or 0))
        boards.append(ProbeBoard(ranked[0].task, signature, {_label(audit, ranked): audit for audit in ranked}))
    return sorted(boards, key=lambda board: (board.task, board.signature))


def _identity(audit: Audit) -> dict[str, Any]:
    """What tells apart two rows of a board."""
    model = audit.model
    return {
        "name": model.name,
        "prompt": model.prompt_variant,
        "template": model.chat_template,
        "dtype": model.dtype,
        "revision": model.revision,
        "limit": audit.data.limit,
        "layers": spans(set(audit.lesion["layers"])) if audit.lesion.get("fixed") else None,
        "rank": None if audit.lesion.get("rank") in (None, DEFAULT_RANK) else audit.lesion["rank"],
    }


def _label(audit: Audit, others: Sequence[Audit]) -> str:
    own = _identity(audit)
    names = Counter(name.rpartition("/")[2] for name in {str(other.model.name) for other in others})
    name = str(own["name"])
    name = short if names[short := name.rpartition("/")[2]] == 1 and short else name
    alike = [facts for other in others if (facts := _identity(other))["name"] == own["name"]]
    details = [f"{key} {value}" for key, value in own.items() if value and any(one[key] != value for one in alike)]
    return f"{name} ({', '.join(details)})" if details else name


def _rows(board: ProbeBoard) -> list[dict[str, Any]]:
    return [
        {
            "label": label,
            "model": audit.model.name,
            **{key: getattr(audit.model, key) for key in ("parameters", "dtype", "revision", "prompt_variant")},
            "items": audit.estimates["gap"].n,
            "verdict": verdict(audit),
            **{name: interval(found) for name, found in audit.estimates.items()},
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
