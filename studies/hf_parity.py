"""Prints the table of docs/studies/parity.md: whether NAME_causal writes the answers of stock `hf`."""

import argparse
from collections.abc import Iterator
from contextlib import chdir
from itertools import product
from typing import Any, NamedTuple

from lm_eval.evaluator import evaluate
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

from benchmarks.choices import benchmarks_folder
from benchmarks.common import SMOL, print_table
from lm_eval_causal.harness.model import CausalHFLM

TASKS = ("gsm8k_cot", "triviaqa", "mmlu_pro_biology", "mmlu_astronomy_generative")


class Comparison(NamedTuple):
    """One task under one setting. Each list has a document's response, filtered responses and exact matches."""

    chat: bool
    penalty: float
    stock: list[Any]
    ours: list[Any]


def answers(lm: Any, loaded: Any, chat: bool, documents: int) -> list[Any]:
    """Run one loaded task, and return what each of its filters made of each document."""
    ((name, task),) = loaded["tasks"].items()
    task.set_fewshot_seed(1234)
    flags = {"apply_chat_template": chat, "fewshot_as_multiturn": chat}
    samples = evaluate(lm, loaded, limit=documents, bootstrap_iters=0, **flags)["samples"][name]
    by_document: dict[int, list[Any]] = {}
    for sample in samples:
        entry = by_document.setdefault(sample["doc_id"], [sample["resps"]])
        entry += [sample["filtered_resps"], sample["exact_match"]]
    return list(by_document.values())


def compare(
    model: Any, tokenizer: Any, manager: TaskManager, name: str, documents: int, tokens: int, penalty: float
) -> Iterator[Comparison]:
    """Run NAME and NAME_causal with and without a chat template, and a penalty in the model's generation_config."""
    stock, ours = (kind(model, tokenizer=tokenizer) for kind in (HFLM, CausalHFLM))
    with chdir(benchmarks_folder()):
        stock_task, our_task = (manager.load([one]) for one in (name, f"{name}_causal"))
    for loaded in (stock_task, our_task):
        for task in loaded["tasks"].values():
            task.set_config("generation_kwargs", {"max_gen_toks": tokens}, update=True)
    for chat, value in product((False, True), (1.0, penalty)):
        model.generation_config.repetition_penalty = value
        expected = answers(stock, stock_task, chat, documents)
        yield Comparison(chat, value, expected, answers(ours, our_task, chat, documents))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMOL, help="A model with a chat template. It runs in float32.")
    parser.add_argument("--documents", type=int, default=3, help="Of each task.")
    parser.add_argument("--tokens", type=int, default=32, help="The longest answer.")
    parser.add_argument("--penalty", type=float, default=1.05, help="The repetition penalty to try.")
    arguments = parser.parse_args()

    loader = HFLM(arguments.model, dtype="float32", device="cpu")
    manager = TaskManager()
    rows = []
    all_equal = True
    for name in TASKS:
        sizes = (arguments.documents, arguments.tokens, arguments.penalty)
        found = list(compare(loader.model, loader.tokenizer, manager, name, *sizes))
        pairs = [pair for one in found for pair in zip(one.stock, one.ours, strict=True)]
        equal = sum(stock == ours for stock, ours in pairs)
        plain, penalised = ([answer for one in found[start::2] for answer in one.stock] for start in (0, 1))
        changed = sum(one != other for one, other in zip(plain, penalised, strict=True))
        rows.append([f"`{name}`", f"{equal} of {len(pairs)}", f"{changed} of {len(plain)}"])
        all_equal &= equal == len(pairs)
    print_table(["Task", "Answers and scores equal to those of `hf`", "Answers that the penalty changes"], rows)
    raise SystemExit(0 if all_equal else 1)


if __name__ == "__main__":
    main()
