"""The data and runs behind docs/studies/retrieval.md.

Each run is one `lm-eval-causal score`, which skips finished work.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lm_eval_causal import Record
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.store.files import write_jsonl
from studies.commands import score_file

SUMMARY_QUESTION = "Summarize the text above."  # RAGTruth's summaries have no question
HELD_OUT_QUESTIONS = 100  # of HotpotQA's 196

# A row of one of the files, under RAGTruth's column names: `source_id`, `question`, `source`, `response` and labels.
LabelledAnswer = dict[str, Any]


def read_half(data: Path, name: str, held_out: bool) -> list[LabelledAnswer]:
    """The answers to one half of a data set's sources, which are split by their hash.

    Args:
        data: The folder that holds `grounding/`.
        name: The file's name, without its suffix.
        held_out: Whether to return the half for the figures, or the half on which formulas and models were chosen.
    """
    with (data / "grounding" / f"{name}.jsonl").open(encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    for row in rows:
        row["question"] = row["question"] or SUMMARY_QUESTION
        if name == "hotpotqa":
            row.update(source_id=row["id"], source=row["contexts"], response=row["answer"])
    source_ids = sorted({row["source_id"] for row in rows}, key=fingerprint)
    middle = len(source_ids) - HELD_OUT_QUESTIONS if name == "hotpotqa" else len(source_ids) // 2
    half = source_ids[middle:] if held_out else source_ids[:middle]
    return [row for source_id in half for row in rows if row["source_id"] == source_id]


@dataclass(frozen=True)
class ScoringModel:
    """A model that scores given answers, and the folder for its runs."""

    model: str
    dtype: str
    output: Path

    @property
    def name(self) -> str:
        return Path(self.model).name

    def score(self, rows: Sequence[LabelledAnswer], *flags: str) -> list[Record]:
        """One record for each row, in order. `flags` are further flags of `lm-eval-causal score`."""
        log = [{"question": row["question"], "context": row["source"], "answer": row["response"]} for row in rows]
        log_file = self.output / f"{fingerprint(log, digits=8)}.jsonl"
        self.output.mkdir(parents=True, exist_ok=True)
        write_jsonl(log_file, log)
        folder = self.output / f"{self.name}-{self.dtype}" / log_file.stem
        return score_file(log_file, folder, ["--model", self.model, "--dtype", self.dtype, "--pool-size", 1, *flags])
