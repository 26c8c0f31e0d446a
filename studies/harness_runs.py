"""Running `lm_eval` on the benchmarks under `hub/`, as a user would."""

import subprocess
import sys
from pathlib import Path

from lm_eval_causal.analysis.loading import load_runs
from lm_eval_causal.store.reading import is_whole
from lm_eval_causal.store.runs import Run
from studies.replay import data_folder


def run_harness(output: Path, model_args: str, tasks: str, *flags: object) -> list[Run]:
    """Run `hf-causal` with these flags, unless `output` holds that run already, and load the runs."""
    if not is_whole(output):
        command = [
            sys.executable,
            "-m",
            "lm_eval",
            "--model",
            "hf-causal",
            "--model_args",
            model_args,
            "--tasks",
            tasks,
        ]
        command += ["--device", "cpu", "--log_samples", "--output_path", str(output), *map(str, flags)]
        subprocess.run(command, cwd=data_folder() / "hub", stdout=sys.stderr, check=True)
    return load_runs(output)
