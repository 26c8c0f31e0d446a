"""Multiple-choice benchmarks through the harness: against stock `hf`, and at ten times the documents."""

import os
import random
import sys
from collections.abc import Sequence
from contextlib import chdir
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import datasets
from lm_eval.evaluator import evaluate
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from benchmarks.common import PYTHIA, SMOL_BASE, peak_gb, print_figures, print_table, python, timed
from lm_eval_causal import CausalTask
from lm_eval_causal.data.sources import DATA_VARIABLE
from lm_eval_causal.harness.model import CausalHFLM

MODELS = (SMOL_BASE, "EleutherAI/pythia-160m")
TINY = "tiny"  # in place of a name: two narrow layers with random weights


class Work(NamedTuple):
    name: str
    task: str
    shots: int
    documents: int
    batch_sizes: tuple[int, ...]  # of stock `hf`, among which the fastest counts


WORK = (
    Work("ARC-Easy, zero-shot", "arc_easy", 0, 64, (8, 16, 32)),
    Work("HellaSwag, zero-shot", "hellaswag", 0, 24, (4, 8, 16)),
    Work("ARC-Easy, five-shot", "arc_easy", 5, 16, (2, 4, 8)),
    Work("MMLU, five-shot", "mmlu_high_school_biology", 5, 40, (1, 2, 4)),
)


def benchmarks_folder() -> Path:
    """Where copies of the benchmarks lie under their names on the hub, if anywhere. Otherwise they are downloaded."""
    folder = Path(os.environ.get(DATA_VARIABLE, "."), "hub").resolve()
    return folder if folder.is_dir() else Path.cwd()


def time_task(
    lm: Any,
    manager: TaskManager,
    name: str,
    shots: int,
    documents: int | None,
    checks: Sequence[str] | None = ("blind",),
) -> tuple[float, list[Any]]:
    """From building the requests to the finished table, with the model and the data loaded. Also gives the samples."""
    with chdir(benchmarks_folder()):
        loaded = manager.load([name])
    for task in loaded["tasks"].values():
        task.set_config("num_fewshot", shots)
        task.set_fewshot_seed(1234)
        if isinstance(task, CausalTask) and task.OUTPUT_TYPE == "multiple_choice":
            task.options = replace(task.options, checks=checks)
    seconds, results = timed(partial(evaluate, lm, loaded, limit=documents, bootstrap_iters=0))
    return seconds, list(chain(*results["samples"].values()))


def fastest_stock_hf(ours: CausalHFLM, manager: TaskManager, work: Work) -> HFLM:
    """At the batch size that is fastest on a quarter of the documents."""
    candidates = [HFLM(ours.model, tokenizer=ours.tokenizer, batch_size=size) for size in work.batch_sizes]
    return min(candidates, key=lambda lm: time_task(lm, manager, work.task, work.shots, work.documents // 4)[0])


def compare(ours: CausalHFLM, model: str, manager: TaskManager, works: Sequence[Work]) -> list[list[str]]:
    """One row of figures for each of `works`."""
    time_task(ours, manager, "arc_easy_causal", 0, 1)  # which runs the self-check
    rows = []
    for work in works:
        stock = fastest_stock_hf(ours, manager, work)
        alone, samples = time_task(ours, manager, work.task, work.shots, work.documents)
        seconds, expected = time_task(stock, manager, work.task, work.shots, work.documents)
        audit, audited = time_task(ours, manager, f"{work.task}_causal", work.shots, work.documents)
        for found in (samples, audited):
            if sum(one["acc"] != other["acc"] for one, other in zip(found, expected, strict=True)) > 1:
                raise AssertionError(f"{model} has other answers than stock hf on {work.name}.")
        figures = [f"{seconds:.1f} ({stock.batch_size})", f"{seconds / alone:.1f}", f"{audit / seconds:.2f}"]
        rows.append([f"{work.name}, {work.documents} documents", model, *figures])
    return rows


def print_comparisons(rows: Sequence[Sequence[str]]) -> None:
    header = ["Work", "Model", "Stock `hf`, seconds (batch size)", "Accuracy alone: times as fast"]
    print_table([*header, "With the audit: time against `hf`"], rows)


def against_stock_hf() -> None:
    manager = TaskManager()
    rows = []
    for model in MODELS:
        rows += compare(CausalHFLM(model, device="cpu"), Path(model).name, manager, WORK)
    print_comparisons(rows)


def with_every_check() -> None:
    """Whole benchmarks with the default checks. The time of `hf` is scaled from a sample, by its prompts' lengths."""
    manager = TaskManager()
    ours = CausalHFLM(MODELS[1], device="cpu")
    time_task(ours, manager, "arc_easy_causal", 0, 1)
    rows = []
    for work, limit in (
        (Work("ARC-Easy", "arc_easy", 0, 240, (16, 32, 64)), None),
        (Work("MMLU, five-shot", "mmlu", 5, 1, (1, 4)), 36),
    ):
        runs = [
            time_task(
                HFLM(ours.model, tokenizer=ours.tokenizer, batch_size=size),
                manager,
                work.task,
                work.shots,
                work.documents,
            )
            for size in work.batch_sizes
        ]
        sample_seconds, sample = min(runs, key=lambda run: run[0])
        seconds, samples = time_task(ours, manager, f"{work.task}_causal", work.shots, limit, checks=None)
        sample_size, size = (sum(len("".join(one["arguments"][0])) for one in own) for own in (sample, samples))
        stock = sample_seconds * size / sample_size
        rows.append(
            [f"{work.name}, {len(samples):,} documents", f"{stock:.0f}", f"{seconds:.0f}", f"{seconds / stock:.2f}"]
        )
    print_table(["Work", "Stock `hf`, accuracy alone: seconds", "With every check", "Ratio"], rows)


def scale() -> None:
    """On a tiny model, which hides nothing of our own growth."""
    (few_ms, few_gb), (many_ms, many_gb) = _at_both_sizes(TINY)
    time = f"{many_ms / few_ms - 1:+.0%} ({many_ms:.1f} ms against {few_ms:.1f})"
    memory = _memory_growth(few_gb, many_gb)
    print_figures({"10,000 documents against 1,000, time for each": time, "The same, peak memory": memory})


def memory_with_a_real_model() -> None:
    (_, few_gb), (_, many_gb) = _at_both_sizes(MODELS[1])
    print_figures({f"10,000 documents against 1,000 on {MODELS[1]}, peak memory": _memory_growth(few_gb, many_gb)})


def many_options() -> None:
    """Prompts that list all their options, on the tiny model."""
    lm = _load(TINY)
    rng = random.Random(0)
    words = sorted(word for word in lm.tokenizer.get_vocab() if word.isascii() and word.isalpha() and len(word) > 4)

    def seconds(count: int) -> float:
        options = [[" ".join(rng.sample(words, 2)) for _ in range(count)] for _ in range(12)]
        rows = [{"question": f"Which is {one[0]}?", "options": one, "answer": 0} for one in options]
        prompt = "Options:\n{% for option in options %}- {{option}}\n{% endfor %}Question: {{question}}\nAnswer:"
        return _time_rows(lm, rows, doc_to_text=prompt, doc_to_choice="options", doc_to_target="answer")

    few, many = map(min, zip(*((seconds(20), seconds(200)) for _ in range(3)), strict=True))
    print_figures(
        {"200 listed options against 20": f"{many / few:.1f} times the time ({many:.2f} s against {few:.2f})"}
    )


def _at_both_sizes(model: str) -> list[list[float]]:
    """The milliseconds for each document and the peak memory in GB, at 1,000 documents and at 10,000."""
    runs = [python("-m", "benchmarks.choices", str(count), model) for count in (1_000, 10_000)]
    return [[float(figure) for figure in run.output.split()] for run in runs]


def _memory_growth(few_gb: float, many_gb: float) -> str:
    return f"{many_gb / few_gb - 1:+.0%} ({many_gb:.2f} GB against {few_gb:.2f})"


def _load(model: str) -> CausalHFLM:
    if model != TINY:
        return CausalHFLM(model, device="cpu")
    shape = AutoConfig.from_pretrained(PYTHIA, num_hidden_layers=2, hidden_size=64, intermediate_size=256)
    return CausalHFLM(AutoModelForCausalLM.from_config(shape).float(), tokenizer=AutoTokenizer.from_pretrained(PYTHIA))


def _time_rows(lm: CausalHFLM, rows: list[dict[str, Any]], **templates: str) -> float:
    """The seconds for a multiple-choice task of these rows, with the blind audit."""
    config = {
        "task": "many",
        "class": CausalTask,
        "custom_dataset": lambda **_: {"test": datasets.Dataset.from_list(rows)},
        "test_split": "test",
        "output_type": "multiple_choice",
        "metadata": {"checks": ["blind"]},
    }
    loaded = TaskManager(include_defaults=False).load([config | templates])
    return timed(partial(evaluate, lm, loaded, bootstrap_iters=0))[0]


def _many_documents(count: int, model: str) -> None:
    """ARC-Easy's questions, numbered so that none repeats."""
    with chdir(benchmarks_folder()):
        real = datasets.load_dataset("allenai/ai2_arc", "ARC-Easy", split="test").to_list()
    rows = [real[number % len(real)] | {"id": str(number)} for number in range(count)]
    seconds = _time_rows(
        _load(model),
        rows,
        doc_to_text="Question {{id}}: {{question}}\nAnswer:",
        doc_to_choice="{{choices.text}}",
        doc_to_target="{{choices.label.index(answerKey)}}",
    )
    print(1000 * seconds / count, peak_gb())


if __name__ == "__main__":
    _many_documents(int(sys.argv[1]), sys.argv[2])
