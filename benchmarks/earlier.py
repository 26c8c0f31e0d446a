"""The same jobs under this checkout and under an earlier commit, each in a process of its own."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.common import print_table, python

ROOT = Path(__file__).parents[1]
JOBS = {
    "`cnn_dm_causal`, 50 articles": "whole_job",
    "20 answers that repeat nothing, pool of 1": "no_repeats",
    "10 sampled answers, pool of 1": "sampled",
    "20 five-shot prompts, pool of 1": "five_shot",
    "`leaderboard`, one run of 20,000 rows": "command leaderboard 1 20000",
    "`leaderboard`, 40 runs of 200": "command leaderboard 40 200",
    "`report`, one run of 20,000 rows": "command report 1 20000",
    "`report`, 40 runs of 200": "command report 40 200",
}


def _run(checkout: Path, job: str) -> tuple[float, list[Any]]:
    path = os.pathsep.join(str(checkout / folder) for folder in ("", "tests", "tests/report"))
    return json.loads(python(str(ROOT / "benchmarks" / "earlier_jobs.py"), *job.split(), PYTHONPATH=path).output)


def against(commit: str) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        for name, job in JOBS.items():
            (before, expected), (now, answers) = _run(Path(folder), job), _run(ROOT, job)
            same = sum(one == other for one, other in zip(expected, answers, strict=True))
            equal = f"{same} of {len(answers)}" if answers else ""
            rows.append([name, f"{now:.1f}", f"{before:.1f}", f"{before / now:.2f}", equal])
    print_table(["Job", "Now, s", f"At {commit}, s", "Times as fast", "Equal answers"], rows)
