"""Size and opening time of a report of 10 models by 500 documents.

Every answer has 128 tokens and a pool of 10, and every article 4,000 characters. The words are drawn at random from
5,000, so they compress worse than prose does. Opening is timed until the first answers are coloured.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import print_figures, python

sys.path.extend(str(Path(__file__).parents[1] / folder) for folder in ("tests/report", "tests"))
from browser import CHROMIUM, READY, chromium
from synthetic import WORDS, record, store

MODELS, DOCUMENTS, TOKENS, POOL, CHARACTERS, OPENINGS = 10, 500, 128, 10, 4000, 5


def write_runs(folder: Path) -> None:
    rng = np.random.default_rng(0)
    articles = ["".join(rng.choice(WORDS, CHARACTERS))[:CHARACTERS] for _ in range(DOCUMENTS)]
    for model in range(MODELS):
        options = {"seed": model, "lift": 1 + model / 5, "length": TOKENS, "pool": POOL, "references": True}
        scored = [record(number, question=article, **options) for number, article in enumerate(articles)]
        store(folder / str(model), f"model-{model}", scored)


def opening_times(report: Path) -> list[float]:
    times = []
    with chromium() as browser:
        for _ in range(OPENINGS):
            page = browser.new_page(offline=True)  # in a context of its own, so nothing is cached
            start = time.perf_counter()
            page.goto(report.as_uri())
            page.wait_for_selector(f"{READY} .answer span")
            times.append(time.perf_counter() - start)
            page.close()
    return times


def large_report() -> None:
    if CHROMIUM is None:
        sys.exit("The part `report` needs chromium on PATH.")
    with tempfile.TemporaryDirectory() as scratch:
        runs, report = Path(scratch, "runs"), Path(scratch, "report.html")
        write_runs(runs)
        writing = python("-m", "lm_eval_causal.cli", "report", str(runs), "--output", str(report)).seconds
        size, opening = report.stat().st_size / 1e6, statistics.median(opening_times(report))
    what = f"A report of {MODELS} models by {DOCUMENTS} documents"
    print_figures({what: f"{size:.1f} MB, written in {writing:.0f} s, opens in {opening:.1f} s"})
