"""What bfloat16 gains in time and costs in our metrics, on ten bundled articles with their reference summaries."""

import json
from functools import partial

import numpy as np

from benchmarks.common import PYTHIA, SMOL, T5, print_table, timed
from lm_eval_causal import Scorer
from lm_eval_causal.data.sources import tasks_folder

_KEYS = ("qaci", "qaci_share", "cci")


def bfloat16() -> None:
    lines = (tasks_folder() / "data" / "news_demo.jsonl").read_text(encoding="utf-8").splitlines()[:10]
    articles, summaries = zip(*((row["article"], row["highlights"]) for row in map(json.loads, lines)), strict=True)
    rows = []
    for model in (PYTHIA, SMOL, T5):
        template = "summarize: {question}" if model == T5 else "Article: {question}\n\nSummary:"
        scorers = (Scorer.from_pretrained(model, dtype=dtype, device="cpu") for dtype in ("float32", "bfloat16"))
        (slow, exact), (fast, rough) = (
            timed(partial(scorer.score, articles, summaries, template=template, progress=False), rounds=2)
            for scorer in scorers
        )
        cells = []
        for key in _KEYS:
            true, found = (np.array([getattr(record, key) for record in records]) for records in (exact, rough))
            cells.append(f"{np.abs(found - true).mean():.2g} of {true.mean():.3g}")
        rows.append([model, f"{slow / fast:.1f}", *cells])
    print_table(["Model", "Times faster", *(f"Mean error of `{key}`" for key in _KEYS)], rows)
