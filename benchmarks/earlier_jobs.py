"""Jobs that any release can run. `benchmarks.earlier` starts this file with a checkout first on the path.

Each job prints its seconds and its answers, as JSON.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from lm_eval_causal import Scorer

PYTHIA = "EleutherAI/pythia-70m"


def _articles() -> list[dict[str, str]]:
    with Path(os.environ["LM_EVAL_CAUSAL_DATA"], "cnn_dailymail", "test.jsonl").open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def _answers(scorer: Scorer, questions: list[str], **options: Any) -> tuple[float, list[Any]]:
    start = time.perf_counter()
    records = scorer.score(questions, pool_size=1, progress=False, **options)
    return time.perf_counter() - start, [record.answer_ids for record in records]


def whole_job() -> tuple[float, list[Any]]:
    from lm_eval.evaluator import evaluate
    from lm_eval.tasks import TaskManager

    from lm_eval_causal.harness.model import CausalHFLM

    lm, tasks = CausalHFLM(PYTHIA, device="cpu"), TaskManager(include_defaults=False).load(["cnn_dm_causal"])
    start = time.perf_counter()
    samples = evaluate(lm, tasks, limit=50)["samples"]["cnn_dm_causal"]
    return time.perf_counter() - start, [sample["answer"] for sample in samples]


def no_repeats() -> tuple[float, list[Any]]:
    """The worst case for drafts. The embeddings are set so that each token leads to the next in the vocabulary."""
    import torch

    scorer = Scorer.from_pretrained(PYTHIA, device="cpu")
    torch.manual_seed(0)
    embeddings = scorer.model.get_input_embeddings().weight.data.normal_(0, 100)
    scorer.model.get_output_embeddings().weight.data.copy_(embeddings.roll(1, 0) / 10_000)
    seconds, answers = _answers(scorer, [row["article"] for row in _articles()[:20]])
    if sum(len(set(ids)) for ids in answers) < 0.9 * sum(map(len, answers)):
        raise AssertionError("The answers repeat their tokens, so this is not the worst case.")
    return seconds, answers


def sampled() -> tuple[float, list[Any]]:
    scorer = Scorer.from_pretrained(PYTHIA, device="cpu")
    return _answers(scorer, [row["article"] for row in _articles()[:10]], gen_kwargs={"do_sample": True})


def five_shot() -> tuple[float, list[Any]]:
    """Five examples of 160 tokens, and an article of 200."""
    scorer, rows = Scorer.from_pretrained(PYTHIA, device="cpu"), _articles()

    def cut(text: str, tokens: int) -> str:
        return scorer.tokenizer.decode(scorer.tokenizer.encode(text, verbose=False)[:tokens])

    shots = "".join(
        f"Article: {cut(row['article'], 125)}\nSummary: {cut(row['highlights'], 27)}\n\n" for row in rows[:5]
    )
    return _answers(scorer, [f"{shots}Article: {cut(row['article'], 194)}\nSummary:" for row in rows[5:25]])


def command(name: str, runs: str, rows: str) -> tuple[float, list[Any]]:
    """The whole command, over invented runs with references and ratings, in the checkout's own format."""
    from synthetic import record, store

    with tempfile.TemporaryDirectory() as folder:
        for run in range(int(runs)):
            options = {"seed": run, "lift": 1 + run / 20, "references": True}
            scored = [record(row, ratings={"quality": 1 + (row * 7 + run) % 5}, **options) for row in range(int(rows))]
            store(Path(folder, "runs", str(run)), f"model-{run}", scored)
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "lm_eval_causal.cli", name, "runs"], cwd=folder, check=True, stdout=2)
        return time.perf_counter() - start, []


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
