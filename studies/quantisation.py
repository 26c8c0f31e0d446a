"""Prints the tables of docs/studies/sign-off.md: how many documents tell a rounded copy from its original."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import stats
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.common import print_table
from lm_eval_causal.store.runs import Run
from studies.commands import run_command
from studies.harness_runs import run_harness

MODEL = "HuggingFaceTB/SmolLM2-135M"
TASKS = "arc_easy,piqa"
DOCUMENTS = 200  # of each task
BITS = (8, 6, 4)
GROUP = 32  # weights that share a scale
DETECTED = 1.96 + 0.84  # standard errors, for 80% power at the 5% level


def save_rounded(bits: int, folder: Path) -> None:
    """Round the linear weights of the model's layers to the nearest of `2**bits - 1` levels."""
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    for layer in model.model.layers.modules():
        if isinstance(layer, torch.nn.Linear):
            groups = layer.weight.data.view(-1, GROUP)
            scale = groups.abs().amax(1, keepdim=True).clamp(min=1e-12) / (2 ** (bits - 1) - 1)
            groups.copy_((groups / scale).round() * scale)
    AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder)
    model.save_pretrained(folder)


def pooled_row(base: Path, new: Path, metric: str) -> dict[str, Any]:
    """Run `compare`, and return its test over both tasks."""
    tables = json.loads(
        run_command("compare", base, new, "--metric", metric, "--tolerance", 0.02, "--format", "json").stdout
    )["tables"]
    return [table for table in tables if table["kind"] == "comparison"][-1]["rows"][0]


def documents_for(values: np.ndarray) -> str:
    """Estimate how many documents would show with 80% power that the mean of these values is not 0."""
    if not values.mean():
        return "–"
    return f"{float(f'{max((DETECTED * values.std(ddof=1) / values.mean()) ** 2, 2):.2g}'):,.0f}"


def documents_needed(base: Sequence[Run], new: Sequence[Run]) -> list[str]:
    pairs = [
        pair
        for one, other in zip(base, new, strict=True)
        for pair in zip(one.records or (), other.records or (), strict=True)
    ]
    columns = [
        [(after.scores[key] or 0) - (before.scores[key] or 0) for before, after in pairs]
        for key in ("acc", "right_logprob_bits")
    ]
    columns.append([float(before.chosen_option != after.chosen_option) for before, after in pairs])
    columns.append([stats.entropy(before.option_probabilities, after.option_probabilities) for before, after in pairs])
    return [documents_for(np.array(column)) for column in columns]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m studies.quantisation", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("runs/quantisation"), help="finished work there is kept")
    output = parser.parse_args().output.resolve()
    copies = {"float32 again": f"pretrained={MODEL},dtype=float32", "bfloat16": f"pretrained={MODEL},dtype=bfloat16"}
    for bits in BITS:
        folder = output / "checkpoints" / f"{bits}-bit"
        if not (folder / "model.safetensors").exists():
            save_rounded(bits, folder)
        copies[f"{bits} bits"] = f"pretrained={folder},dtype=float32"

    base = run_harness(output / "base", copies["float32 again"], TASKS, "--limit", DOCUMENTS)
    measures, needed = [], []
    for name, model_args in copies.items():
        folder = output / name.replace(" ", "-")
        new = run_harness(folder, model_args, TASKS, "--limit", DOCUMENTS)
        row, logprob = (pooled_row(output / "base", folder, metric) for metric in ("acc", "right_logprob_bits"))
        shares = [f"{row[key]:.1%}" for key in ("difference", "changed", "right_to_wrong", "wrong_to_right")]
        measures.append(
            [name, *shares, f"{row['kl_options_bits']:.2g}", f"{logprob['difference']:.3f}", row["outcome"]]
        )
        needed.append([name, *documents_needed(base, new)])
    header = ["Copy", "Change in accuracy", "Changed", "Right to wrong", "Wrong to right", "KL, bits"]
    print_table([*header, "Change in right_logprob_bits", "With --tolerance 0.02"], measures)
    print_table(["Documents needed for", "Accuracy", "right_logprob_bits", "Changed", "KL"], needed)


if __name__ == "__main__":
    main()
