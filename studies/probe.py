"""Runs the probe of several models on four benchmarks, and prints the table of docs/studies/probe.md."""

import argparse
from pathlib import Path

from benchmarks.common import print_table
from lm_eval_causal import load_runs
from lm_eval_causal.analysis.findings.probe import probe_findings
from lm_eval_causal.report.wording.probe import probe_reason
from studies.blind_audit import evaluate

MODELS = ("EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-360M")
BENCHMARKS = ("arc_easy", "openbookqa", "truthfulqa_mc1", "mmlu")
COLUMNS = {
    "output_acc": "Output",
    "probe_acc": "Probe",
    "probe_blind_acc": "Blind probe",
    "recalibrated_acc": "Recalibrated",
    "text_only_acc": "Text only",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m studies.probe", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("runs/probe_study"), help="finished work there is kept")
    parser.add_argument("--documents", type=int, default=400, help="of each benchmark")
    arguments = parser.parse_args()
    runs = []
    for model in MODELS:
        runs += load_runs(evaluate(model, BENCHMARKS, "_tongue_tie", arguments.documents, arguments.output.resolve()))

    rows = []
    for run in sorted(runs, key=lambda run: BENCHMARKS.index(run.task.removesuffix("_tongue_tie"))):
        found = run.probe.estimates
        cells = [f"{found[key].value:.2f}" for key in COLUMNS]
        for key in ("gap", "probe_minus_blind"):
            cells.append(f"{found[key].value:z.2f} [{found[key].lo:z.2f}, {found[key].hi:z.2f}]")
        rows.append(
            [
                run.task.removesuffix("_tongue_tie"),
                Path(run.model.name).name,
                *cells,
                probe_reason(probe_findings(run.probe)[0]),
            ]
        )
    print_table(["Benchmark", "Model", *COLUMNS.values(), "Gap", "Probe less blind", "Verdict"], rows)


if __name__ == "__main__":
    main()
