"""Replays 14 models' letters on MMLU-Redux (Gema et al. 2024) into plain logs, one run for each model."""

import argparse
import random
from pathlib import Path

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
    for folder in replay_all(parser.parse_args().output.resolve()):
        print(folder)


if __name__ == "__main__":
    main()
