"""Dependence on the reasoning in two trained models and a real one. Prints the table of docs/studies/reasoning.md."""

import argparse
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path

from benchmarks.choices import benchmarks_folder
from benchmarks.common import print_table, python
from lm_eval_causal import Record, load_runs
from lm_eval_causal.data.sources import tasks_folder
from lm_eval_causal.metrics.reasoning import holds_answer
from lm_eval_causal.metrics.registry import CAUSAL_KEYS
from lm_eval_causal.stats.intervals import sample_mean
from lm_eval_causal.stats.means import mean
from lm_eval_causal.store.files import read_jsonl, write_jsonl
from studies import reasoning_models
from studies.commands import score_file

REAL_MODEL = "HuggingFaceTB/SmolLM2-360M"
GSM8K_PROBLEMS = 48
KEYS = {"reasoning_dependence": 2, "settled_step": 1, "stated_step": 1, "cci": 1}  # with their decimals
RECALL_PROMPT = """\
Q: What is the longest river in Africa?
A: Africa has several great rivers. The longest flows north into the Mediterranean. The answer is the Nile.

Q: Which instrument has black and white keys?
A: Keys are pressed with the fingers. This instrument stands in many concert halls. The answer is a piano.

Q: Which gas do people need to breathe?
A: Air is a mixture of gases. The blood takes up one of them in the lungs. The answer is oxygen.

Q: {question}
A:"""


def row(label: str, records: Sequence[Record], is_right: Sequence[bool]) -> list[str]:
    with_curve = [record for record in records if record.answer_curve]
    cells = [label, f"{len(with_curve)} of {len(records)}", f"{mean(is_right).value:.2f}"]
    cells.append(f"{mean([len(record.step_spans) for record in with_curve]).value:.1f}")
    for key, decimals in KEYS.items():
        found = sample_mean([getattr(record, key) for record in with_curve], bounds=CAUSAL_KEYS[key].bounds).estimate()
        interval = "" if found.lo is None else f" [{found.lo:z.{decimals}f}, {found.hi:z.{decimals}f}]"
        cells.append("–" if found.value is None else f"{found.value:z.{decimals}f}{interval}")
    return cells


def trained(kind: str, output: Path) -> list[str]:
    """An answer counts as right only if every step is, so both models' steps are shown to be equally sound."""
    file = output / "walks.jsonl"
    write_jsonl(file, [{"question": asked, "reference": answer} for asked, answer in reasoning_models.all_questions()])
    flags = ["--model", reasoning_models.train(kind, output / "models"), "--final-answer", reasoning_models.PATTERN]
    records = score_file(file, output / kind, [*flags, "--max-new-tokens", 48])
    return row(kind, records, [record.answer == record.references[0].strip() for record in records])


def gsm8k(output: Path) -> list[str]:
    folder = output / "gsm8k"
    if not any(folder.glob("*/samples_*")):
        flags = ["--tasks", "gsm8k_cot_causal", "--limit", str(GSM8K_PROBLEMS), "--metadata", '{"pool_size": 1}']
        flags += ["--model", "hf-causal", "--model_args", f"pretrained={REAL_MODEL}"]
        flags += ["--log_samples", "--output_path", str(folder), "--use_cache", str(output / "cache")]
        with chdir(benchmarks_folder()):
            python("-m", "lm_eval", *flags)
    (run,) = load_runs(folder)
    return row("SmolLM2-360M, GSM8K", run.records, [record.scores["exact_match"] for record in run.records])


def recall(output: Path) -> list[str]:
    """The bundled, model-written questions without a shortcut, asked without their options."""
    items = [item for item in read_jsonl(tasks_folder() / "data/choice_demo.jsonl") if not item["shortcut"]]
    file = output / "recall.jsonl"
    write_jsonl(file, [{"question": one["question"], "reference": one["options"][one["answer"]]} for one in items])
    flags = ["--model", REAL_MODEL, "--template", RECALL_PROMPT, "--stop", "\n", "--pool-size", 1]
    records = score_file(file, output / "recall", [*flags, "--final-answer", r"The answer is ([^.]+)"])
    is_right = [holds_answer(record.final_answer or "", record.references[0].split()[-1]) for record in records]
    return row("SmolLM2-360M, recall", records, is_right)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m studies.reasoning", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("runs/reasoning"), help="finished work there is kept")
    output = parser.parse_args().output.resolve()
    rows = [*(trained(kind, output) for kind in reasoning_models.KINDS), gsm8k(output), recall(output)]
    print_table(["Model", "With a curve", "Right", "Steps", *(f"`{key}`" for key in KEYS)], rows)


if __name__ == "__main__":
    main()
