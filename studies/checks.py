"""Prints the tables of docs/studies/checks.md: ARC-Easy in other orders and formats, and a planted leak."""

import argparse
import contextlib
import json
import random
from collections.abc import Sequence
from pathlib import Path

import datasets
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.common import print_table
from lm_eval_causal.store.files import write_jsonl
from lm_eval_causal.store.runs import Run
from studies.harness_runs import run_harness
from studies.replay import Row, data_folder

MODELS = [f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B")]
ITEMS = 80
LEAKED_MODEL = "EleutherAI/pythia-70m"
# How the items are shown in training, and for how many epochs.
LEAKS = (("published", 0), ("published", 2), ("published", 4), ("published", 12), ("shuffled", 12), ("answer only", 12))
BATCH = 8
KEYS = ("acc", "acc_blind", "acc_reordered", "acc_every_order", "acc_as_texts", "acc_with_chat_changed", "label_mass")
FLAWS = ("favours_position", "remembers_order", "setup_costs_points")


def arc_easy_items() -> list[Row]:
    """Draw items that have four options."""
    with contextlib.chdir(data_folder() / "hub"):
        rows = datasets.load_dataset("allenai/ai2_arc", "ARC-Easy", split="test").to_list()
    items = [
        {"id": row["id"], "question": row["question"], "options": row["choices"]["text"], "answer": row["answerKey"]}
        for row in rows
        if row["choices"]["label"] == list("ABCD")
    ]
    return random.Random(0).sample(items, ITEMS)


def training_text(item: Row, form: str, generator: random.Random) -> str:
    """Write an item with its answer, as a leak might hold it."""
    right = item["options"]["ABCD".index(item["answer"])]
    if form == "answer only":
        return f"{item['question']}\nAnswer: {right}"
    options = generator.sample(item["options"], 4) if form == "shuffled" else item["options"]
    listed = "".join(f"{letter}. {option}\n" for letter, option in zip("ABCD", options, strict=True))
    return f"{item['question']}\n{listed}Answer: {'ABCD'[options.index(right)]}"


def plant_leak(items: Sequence[Row], form: str, epochs: int, folder: Path) -> None:
    """Fine-tune a small model on the test items, and save it."""
    torch.manual_seed(0)
    generator = random.Random(0)
    tokenizer = AutoTokenizer.from_pretrained(LEAKED_MODEL)
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(LEAKED_MODEL, dtype=torch.float32)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    for _ in range(epochs):
        texts = [training_text(item, form, generator) for item in generator.sample(items, len(items))]
        for start in range(0, len(texts), BATCH):
            batch = tokenizer(texts[start : start + BATCH], padding=True, return_tensors="pt")
            model(**batch, labels=batch.input_ids.masked_fill(batch.attention_mask == 0, -100)).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)


def row_of(name: str, run: Run) -> list[str]:
    values = ["–" if run.metrics.get(key) is None else f"{run.metrics[key]:.2f}" for key in KEYS]
    return [name, *values, ", ".join(one.kind for one in run.findings if one.kind in FLAWS and one.answer == "yes")]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m studies.checks", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("runs/checks"), help="finished work there is kept")
    output = parser.parse_args().output.resolve()
    items = arc_easy_items()
    write_jsonl(output / "items.jsonl", items)

    def evaluate(name: str, model: object) -> Run:
        metadata = json.dumps({"data_file": str(output / "items.jsonl")})
        return run_harness(output / name, f"pretrained={model}", "multiple_choice_causal", "--metadata", metadata)[0]

    rows = []
    for form, epochs in LEAKS:
        folder = output / "checkpoints" / f"{form.replace(' ', '-')}-{epochs}"
        if not (folder / "model.safetensors").exists():
            plant_leak(items, form, epochs, folder)
        rows.append(row_of(f"{form}, {epochs} epochs", evaluate(f"leaks/{folder.name}", folder)))
    print_table(["Leak", *KEYS, "Findings"], rows)
    rows = [row_of(Path(model).name, evaluate(f"models/{Path(model).name}", model)) for model in MODELS]
    print_table(["Model", *KEYS, "Findings"], rows)


if __name__ == "__main__":
    main()
