"""Ranks real and broken models with `lm_eval`, and prints the tables of docs/studies/ranking.md."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.common import print_table, python
from lm_eval_causal import Record, load_runs
from lm_eval_causal.stats.correlation import correlate
from lm_eval_causal.store.files import write_jsonl
from lm_eval_causal.store.runs import Run
from studies import broken_models
from studies.cells import with_interval
from studies.commands import run_command, score_file

REAL_MODELS = (
    "EleutherAI/pythia-70m",
    "distilbert/distilgpt2",
    "google-t5/t5-small",
    "google/flan-t5-small",
    "EleutherAI/pythia-160m",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-t5/t5-base",
    "google/flan-t5-base",
)
SCORING_MODEL = "google/flan-t5-small"  # for the given answers
ARTICLES = 50
OPENING_WORDS = 40  # the length of the plain copy
# The tables' columns, each with its number of decimals.
COLUMNS = {"qaci_pool_share": 2, "qaci_share": 2, "qaci": 0, "rougeL": 1, "copied_share": 2, "answer_tokens": 0}


def evaluate(model: str, output: Path) -> Path:
    """Run the summary task on one model, unless that is done already, and return the run's folder."""
    folder = output / "runs" / Path(model).name
    if any(folder.glob("*/samples_*")):
        return folder
    print(f"Running {model}", file=sys.stderr, flush=True)
    flags = ["--tasks", "cnn_dm_causal", "--limit", str(ARTICLES), "--metadata", '{"baseline": "none"}']
    flags += ["--model", "hf-causal", "--model_args", f"pretrained={model}"]
    flags += ["--log_samples", "--output_path", str(folder), "--use_cache", str(output / "cache")]
    if model.endswith("Instruct"):
        flags.append("--apply_chat_template")
    python("-m", "lm_eval", *flags)
    return folder


def row_of_means(label: str, run: Run) -> list[str]:
    return [label, *(f"{run.metrics[key]:z.{decimals}f}" for key, decimals in COLUMNS.items())]


def agreement_with_rouge(runs: Sequence[Run], key: str) -> str:
    """Spearman's correlation, across models, between one metric and ROUGE-L."""
    values = [run.metrics[key] for run in runs]
    rouge = [run.metrics["rougeL"] for run in runs]
    return with_interval(correlate(values, rouge, "spearman"))


def print_agreement(real_runs: Sequence[Run], all_runs: Sequence[Run]) -> None:
    rows = [
        [f"`{key}`", agreement_with_rouge(real_runs, key), agreement_with_rouge(all_runs, key)]
        for key in ("qaci_pool_share", "qaci_share", "qaci", "copied_share")
    ]
    print_table(["Spearman with ROUGE-L", f"{len(real_runs)} models", f"{len(all_runs)} models"], rows)


def print_given_answers(own_records: Sequence[Record], output: Path) -> None:
    """Score three sets of answers under one model: its own, a copy of each article's opening, and people's."""
    answers_by_system = {
        "its own answers": [record.answer for record in own_records],
        f"the first {OPENING_WORDS} words": [
            " ".join(record.question.split()[:OPENING_WORDS]) for record in own_records
        ],
        "the reference": [record.references[0] for record in own_records],
    }
    rows = [
        {"system": system, "id": own.id, "question": own.question, "answer": answer, "reference": own.references}
        for system, answers in answers_by_system.items()
        for own, answer in zip(own_records, answers, strict=True)
    ]
    write_jsonl(output / "copies.jsonl", rows)
    flags = ["--model", SCORING_MODEL, "--template", "summarize: {question}"]
    flags += ["--baseline", "none", "--max-prompt-tokens", 512]
    score_file(output / "copies.jsonl", output / "copies", flags)
    print_table(["Answers", *COLUMNS], [row_of_means(run.system, run) for run in load_runs(output / "copies")])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m studies.ranking", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("runs/ranking"), help="finished work there is kept")
    output = parser.parse_args().output

    broken = [str(broken_models.make(name, output / "models")) for name in broken_models.RECIPES]
    folders = {Path(model).name: evaluate(model, output) for model in (*broken, *REAL_MODELS)}
    runs = {name: load_runs(folder)[0] for name, folder in folders.items()}

    ranked = sorted(runs, key=lambda name: runs[name].metrics["qaci_pool_share"], reverse=True)
    print_table(["Model", *COLUMNS], [row_of_means(name, runs[name]) for name in ranked])
    print_agreement([runs[Path(model).name] for model in REAL_MODELS], list(runs.values()))
    for name, recipe in broken_models.RECIPES.items():
        original_folder = folders[Path(recipe.original).name]
        comparison = run_command("compare", original_folder, folders[name], "--format", "markdown")
        print(f"\n{name} against {recipe.original}: exit code {comparison.returncode}\n\n{comparison.stdout}")
    print_given_answers(runs[Path(SCORING_MODEL).name].records, output)


if __name__ == "__main__":
    main()
