"""Size, writing time and opening time of large reports, and the time of `compare` on a large suite.

In the one of 10 models by 500 documents, every answer has 128 tokens and a pool of 10, and every article 4,000
characters. The words are drawn at random from 5,000, so they compress worse than prose does.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.common import print_figures, python

sys.path.extend(str(Path(__file__).parents[1] / folder) for folder in ("tests/report", "tests"))
from browser import CHROMIUM, READY, chromium
from suites import random_items, store_suite
from synthetic import WORDS, record, store

MODELS = 10
DOCUMENTS = 500
TOKENS = 128
POOL = 10
CHARACTERS = 4000
OPENINGS = 5


def write_runs(folder: Path) -> None:
    rng = np.random.default_rng(0)
    articles = ["".join(rng.choice(WORDS, CHARACTERS))[:CHARACTERS] for _ in range(DOCUMENTS)]
    for model in range(MODELS):
        options = {"seed": model, "lift": 1 + model / 5, "length": TOKENS, "pool": POOL, "references": True}
        scored = [record(number, question=article, **options) for number, article in enumerate(articles)]
        store(folder / str(model), f"model-{model}", scored)


def opening_times(report: Path, ready: str) -> list[float]:
    times = []
    with chromium() as browser:
        for _ in range(OPENINGS):
            page = browser.new_page(offline=True)  # in a context of its own, so nothing is cached
            start = time.perf_counter()
            page.goto(report.as_uri())
            page.wait_for_selector(ready)
            times.append(time.perf_counter() - start)
            page.close()
    return times


def write_suite(folder: Path) -> None:
    for model in range(5):
        by_task = random_items(0.5 + model / 20, tasks=57, seed=model)
        store_suite(folder / str(model), f"model-{model}", by_task, {"exam": list(by_task)})


def measure(what: str, write: Callable[[Path], None], ready: str) -> None:
    """`ready` selects what a reader sees once the page has opened."""
    if CHROMIUM is None:
        sys.exit("This part needs chromium on PATH.")
    with tempfile.TemporaryDirectory() as scratch:
        runs = Path(scratch, "runs")
        report = Path(scratch, "report.html")
        write(runs)
        writing = python("-m", "lm_eval_causal.cli", "report", str(runs), "--output", str(report)).seconds
        size = report.stat().st_size / 1e6
        opening = statistics.median(opening_times(report, ready))
    print_figures({what: f"{size:.1f} MB, written in {writing:.0f} s, opens in {opening:.1f} s"})


def large_report() -> None:
    measure(f"A report of {MODELS} models by {DOCUMENTS} documents", write_runs, f"{READY} .answer span")


def large_suite() -> None:
    measure("A report of 5 models by 57 multiple-choice tasks of 100 documents", write_suite, "td a")


def compare_suites() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        runs = Path(scratch)
        write_suite(runs)
        arguments = "-m", "lm_eval_causal.cli", "compare", str(runs / "0"), str(runs / "1")
        seconds = min(python(*arguments).seconds for _ in range(3))
    print_figures({"`compare` of two runs of 57 multiple-choice tasks of 100 documents": f"{seconds:.1f} s"})
