"""Runs the blind audit of several models on nine benchmarks, and prints the tables of docs/studies/blind-audit.md."""

import argparse
import json
import random
import sys
from collections.abc import Mapping, Sequence
from contextlib import chdir
from itertools import pairwise
from pathlib import Path

import numpy as np
from lm_eval.tasks import TaskManager

from benchmarks.choices import benchmarks_folder
from benchmarks.common import print_table, python
from lm_eval_causal import Record, load_runs
from lm_eval_causal.stats.means import Estimate, corpus, mean

MODELS = ("distilbert/distilgpt2", "EleutherAI/pythia-70m", "EleutherAI/pythia-160m", "HuggingFaceTB/SmolLM2-135M")
BENCHMARKS = ("arc_easy", "arc_challenge", "openbookqa", "hellaswag", "piqa", "boolq", "truthfulqa_mc1", "mmlu")
WITHOUT_AUDIT = ("winogrande",)
RESAMPLES = 2000

Results = Mapping[str, Mapping[str, Sequence[Record]]]  # by model and benchmark


def random_samples(benchmarks: Sequence[str], count: int) -> dict[str, list[int]]:
    """For --samples: `count` random documents of each benchmark. A benchmark's first ones share a subject."""
    manager = TaskManager()
    samples: dict[str, list[int]] = {}
    for benchmark in benchmarks:
        with chdir(benchmarks_folder()):
            tasks = manager.load([benchmark])["tasks"]
        for name, task in tasks.items():
            size = len(task.eval_docs)
            share = min(size, -(-count // len(tasks)))
            samples[name] = sorted(random.Random(name).sample(range(size), share))
    return samples


def evaluate(model: str, names: Sequence[str], suffix: str, count: int, output: Path) -> Path:
    """Run the tasks NAME + suffix on one model, unless that is done already, and return the run's folder."""
    folder = output / Path(model).name
    if any(folder.glob("*/samples_*")):
        return folder
    samples = output / "samples.json"
    if not samples.exists():
        output.mkdir(parents=True, exist_ok=True)
        chosen = {name + suffix: indices for name, indices in random_samples(names, count).items()}
        samples.write_text(json.dumps(chosen), encoding="utf-8")
    print(f"Running {model}", file=sys.stderr, flush=True)
    flags = ["--tasks", ",".join(name + suffix for name in names), "--samples", str(samples)]
    flags += ["--model", "hf-causal", "--model_args", f"pretrained={model}", "--metadata", '{"checks": ["blind"]}']
    flags += ["--log_samples", "--output_path", str(folder), "--use_cache", str(output / "cache")]
    with chdir(benchmarks_folder()):
        python("-m", "lm_eval", *flags)
    return folder


def records_by_benchmark(folder: Path) -> dict[str, list[Record]]:
    """MMLU's subjects count as one benchmark."""
    runs = sorted(load_runs(folder), key=lambda run: run.task)
    return {
        name: [record for run in runs if run.task.startswith(f"{name}_") for record in run.records]
        for name in (*BENCHMARKS, *WITHOUT_AUDIT)
    }


def column(records: Sequence[Record], key: str) -> np.ndarray:
    return np.array([record.scores.get(key) for record in records], dtype=float)


def shown(estimate: Estimate) -> str:
    if estimate.value is None:
        return "–"
    return f"{estimate.value:z.2f} ±{(estimate.hi - estimate.lo) / 2:.2f}"


def print_by_model(results: Results, keys: Sequence[str]) -> None:
    """A row for each benchmark. A cell holds the means of `keys`."""
    rows = []
    for name in (*BENCHMARKS, *WITHOUT_AUDIT):
        cells = [" / ".join(shown(mean(column(own[name], key))) for key in keys) for own in results.values()]
        chance = mean(column(next(iter(results.values()))[name], "acc_chance")).value
        rows.append([name, f"{chance:.2f}", *cells])
    print_table([" / ".join(f"`{key}`" for key in keys), "Chance", *results], rows)


def print_shares(results: Results) -> None:
    """Of the items that a model gets right, the share that it also gets right without the question."""
    rows = []
    for name in BENCHMARKS:
        cells = []
        for own in results.values():
            right = column(own[name], "acc")
            both = right * column(own[name], "acc_blind")
            cells.append(shown(corpus(list(zip(both, right, strict=True)), lambda sums: sums[0] / sums[1])))
        rows.append([name, *cells])
    print_table(["Right answers that need no question", *results], rows)


def print_power(results: Results) -> None:
    """Paired t values between neighbouring models, over all the benchmarks' items.

    The items that a test needs go with 1 / t², so the squared ratio says how many times fewer the margin needs.
    """
    rng = np.random.default_rng(0)
    pooled = {model: [record for name in BENCHMARKS for record in own[name]] for model, own in results.items()}
    in_order = sorted(pooled, key=lambda model: column(pooled[model], "acc").mean())
    rows = []
    for worse, better in pairwise(in_order):
        changes = [column(pooled[better], key) - column(pooled[worse], key) for key in ("acc", "qaci_margin")]
        t_values = [found.value / found.stderr for found in map(mean, changes)]
        draws = rng.integers(len(changes[0]), size=(RESAMPLES, len(changes[0])))
        accuracy, margin = (change[draws].mean(1) / change[draws].std(1) for change in changes)
        lo, hi = np.percentile((margin - accuracy) * np.sqrt(draws.shape[1]), [2.5, 97.5])
        difference = f"{t_values[1] - t_values[0]:z.1f} ({lo:z.1f} to {hi:z.1f})"
        rows.append([f"{better} over {worse}", *(f"{t:z.1f}" for t in t_values), difference])
    print_table([f"{draws.shape[1]:,} items", "t of `acc`", "t of `qaci_margin`", "Difference (95% interval)"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m studies.blind_audit", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("runs/blind_audit"), help="finished work there is kept")
    parser.add_argument("--documents", type=int, default=200, help="of each benchmark")
    arguments = parser.parse_args()
    names = (*BENCHMARKS, *WITHOUT_AUDIT)
    results = {}
    for model in MODELS:
        folder = evaluate(model, names, "_causal", arguments.documents, arguments.output.resolve())
        results[Path(model).name] = records_by_benchmark(folder)
    print_by_model(results, ["acc", "acc_blind"])
    print_by_model(results, ["same_choice"])
    print_shares(results)
    print_power(results)


if __name__ == "__main__":
    main()
