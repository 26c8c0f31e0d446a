"""Prints the table on `forced` in docs/studies/lost-points.md: right answers, cut before their last sentence."""

import argparse
import random
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import datasets
from lm_eval import evaluate
from lm_eval.api.task import ConfigurableTask

from benchmarks.common import print_table
from lm_eval_causal.harness.derived import derive
from lm_eval_causal.harness.model import CausalHFLM
from lm_eval_causal.metrics.outcomes import UNANSWERED
from lm_eval_causal.text.sentences import sentence_spans
from studies.replay import Row, data_folder, read_rows

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHOOSING = 40  # chains on which the way to score options was chosen, and which are left out
DOCUMENTS = 80
LONGEST = 1400  # characters of a prompt with its chain
LETTERS = "ABCDEFGHIJ"


def mmlu_pro_chains(data: Path) -> list[Row]:
    """Take Llama's right answers that end by naming their letter."""
    docs = {
        doc["question_id"]: doc for file in data.glob("hub/TIGER-Lab/MMLU-Pro/**/test.jsonl") for doc in read_rows(file)
    }
    rows = []
    for row in read_rows(next(data.glob("answers/mmlu_pro/*Llama*.jsonl"))):
        doc, text = docs[row["question_id"]], row["text"].strip()
        start, _ = sentence_spans(text)[-1]
        if start and f"answer is ({doc['answer']})" in text[start:]:
            options = "".join(f"{letter}. {option}\n" for letter, option in zip(LETTERS, doc["options"], strict=False))
            rows.append(
                {"prompt": f"{doc['question']}\n{options}Answer:", "chain": text[:start], "target": doc["answer"]}
            )
    return rows


def gsm8k_chains(data: Path) -> list[Row]:
    """Take the reasoning of GPT-4o's right answers, which is a field of their JSON."""
    docs = read_rows(data / "hub/openai/gsm8k/main/test.jsonl")
    rows = []
    for row in read_rows(next(data.glob("answers/gsm8k/[gG][pP][tT]*.jsonl"))):
        doc = docs[row["row"]]
        target = doc["answer"].rpartition("#### ")[2]
        found = re.search(rf'"reasoning": "(.+)",\s*"answer": "{target}"', row["text"])
        if found and (start := sentence_spans(found[1])[-1][0]):
            rows.append({"prompt": f"{doc['question']}\nAnswer:", "chain": found[1][:start], "target": target})
    return rows


def forced_row(name: str, lm: CausalHFLM, rows: Sequence[Row]) -> list[str]:
    """Run NAME_causal with a model whose first answer is the chain. All that follows is the real model's."""
    rows = [row for row in rows if len(row["chain"]) + len(row["prompt"]) < LONGEST]
    random.Random(1).shuffle(rows)
    rows = rows[CHOOSING : CHOOSING + DOCUMENTS]
    chains = {tuple(lm.tok_encode(row["prompt"])): tuple(lm.tok_encode(" " + row["chain"].strip())) for row in rows}
    backend: Any = lm.causal_backend
    generate = type(backend).generate

    def replay(requests: Sequence[Any], **settings: Any) -> Iterator[Any]:
        if requests[0].prompt not in chains:
            return generate(backend, requests, **settings)
        return enumerate(chains[request.prompt] for request in requests)

    backend.generate = replay
    config = {
        "task": name,
        "custom_dataset": lambda **_: {"test": datasets.Dataset.from_list(rows)},
        "test_split": "test",
        "doc_to_text": "prompt",
        "doc_to_target": "target",
        "generation_kwargs": {"until": [], "max_gen_toks": 1024},
        "metric_list": [{"metric": "exact_match"}],
    }
    task = derive(f"{name}_causal", lambda _: ConfigurableTask(config=config))
    (samples,) = evaluate(lm, {"tasks": {task.config.task: task}, "groups": {}}, bootstrap_iters=0)["samples"].values()
    unanswered = [sample for sample in samples if sample["outcome"] in UNANSWERED]
    shares = [fmean(sample[f"exact_match_{key}"] for sample in unanswered) for key in ("forced", "guessed")]
    return [name, str(len(samples)), str(len(unanswered)), *(f"{share:.2f}" for share in shares)]


def main() -> None:
    argparse.ArgumentParser(prog="python -m studies.forced", description=__doc__).parse_args()
    lm, data = CausalHFLM(MODEL, device="cpu"), data_folder()
    rows = [forced_row("mmlu_pro", lm, mmlu_pro_chains(data)), forced_row("gsm8k", lm, gsm8k_chains(data))]
    print_table(["Benchmark", "Cut chains", "That state no answer", "Right when forced", "By guessing"], rows)


if __name__ == "__main__":
    main()
