"""Tests `suspect_key` against the labels of MMLU-Redux (Gema et al. 2024), on plain logs of 14 models' letters."""

import argparse
import json
import random
from pathlib import Path

from sklearn.metrics import roc_auc_score

from benchmarks.common import print_table
from lm_eval_causal.analysis.findings.soundness import DISPUTED
from studies.commands import run_command
from studies.replay import data_folder, define_task, read_rows, replay

TASK = "mmlu_redux"
LABELS = ("A", "B", "C", "D")


def replay_all(output: Path) -> list[Path]:
    """Replay each model through MMLU's multiple-choice template. Each document keeps its `error_type` label."""
    rows = read_rows(data_folder() / "answers/mmlu_redux.jsonl")
    # A few answers are not a label. Each becomes a guess, since a tie would count as agreement on A.
    guess = random.Random(0).choice
    letters = [
        {model: letter if letter in LABELS else guess(LABELS) for model, letter in row.pop("letters").items()}
        for row in rows
    ]
    docs = [{"row": index, **row} for index, row in enumerate(rows)]
    define_task(TASK, "mmlu/default/_default_template_yaml", docs, output / "tasks")
    return [
        replay(model, lambda doc, model=model: letters[doc["row"]][model], TASK, output / "runs", output / "tasks")
        for model in letters[0]
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m studies.suspect_keys", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("runs/suspect_keys"), help="finished work there is kept")
    folders = replay_all(parser.parse_args().output.resolve())
    (table,) = json.loads(run_command("leaderboard", *folders, "--table", "items", "--format", "json").stdout)["tables"]
    labels = [row["error_type"] for row in read_rows(data_folder() / "answers/mmlu_redux.jsonl")]
    items = [(row["suspect_key"], labels[row["doc_id"]]) for row in table["rows"]]
    rows = []
    for name, kinds in (("Wrong keys", {"wrong_groundtruth"}), ("Any flaw", set(labels) - {"ok"})):
        shares, is_flawed = zip(
            *((share, label in kinds) for share, label in items if label in {*kinds, "ok"}), strict=True
        )
        disputed = [flawed for share, flawed in zip(shares, is_flawed, strict=True) if share >= DISPUTED]
        rows.append(
            [
                name,
                f"{sum(is_flawed)} of {len(shares):,}",
                f"{roc_auc_score(is_flawed, shares):.3f}",
                f"{sum(disputed)} of {len(disputed)}",
            ]
        )
    print_table(["Against the sound items", "Items", "AUROC", "Of those that the verdict lists"], rows)


if __name__ == "__main__":
    main()
