"""Reproduces what small models allow of the paper, and prints the tables of docs/paper.md."""

import argparse
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from benchmarks.common import print_table
from lm_eval_causal.cli.report import report
from lm_eval_causal.metrics.cci import BANDS, position_bands, rises
from lm_eval_causal.metrics.reference.keys import COHERENCE_KEYS, OVERLAP_KEYS
from lm_eval_causal.metrics.reference.overlap import chrf_score
from lm_eval_causal.metrics.reference.ter.edits import ter_score
from lm_eval_causal.report.sections.curves import sub_pool_cci
from lm_eval_causal.stats.correlation import METHODS, correlate
from lm_eval_causal.stats.means import corpus, mean
from lm_eval_causal.stats.paired import paired
from lm_eval_causal.store.runs import Run
from studies import paper_runs
from studies.cells import plus_minus, ranged

DECIMALS = {"answer_tokens": 0, "qaci": 0, "qaci_share": 2, "cosine": 2, "jaccard": 2, "topic_js": 2}
PAIRS = [*(("qaci", key) for key in OVERLAP_KEYS), *(("cci", key) for key in COHERENCE_KEYS)]
POOL_SIZES = (5, 10, 25, 50)
EARLY, LATE = slice(1, 17), slice(47, 64)  # of a trace: tokens 2 to 17, and 48 to 64


def name(run: Run) -> str:
    return run.model.name.partition("/")[2]


def column(run: Run, key: str) -> list[float | None]:
    return [record.level if key == "level" else record.values().get(key) for record in run.records]


def clusters(run: Run) -> list[str]:
    return [record.cluster for record in run.records]


def cell(run: Run, key: str) -> str:
    if score := {"chrf": chrf_score, "ter": ter_score}.get(key):
        return plus_minus(corpus([getattr(record, f"{key}_stats") for record in run.records], score, clusters(run)))
    return plus_minus(mean(column(run, key), clusters(run)), DECIMALS.get(key, 1))


def means(title: str, runs: Mapping[str, Run], keys: Sequence[str]) -> None:
    print_table([title, *keys], [[label, *(cell(run, key) for key in keys)] for label, run in runs.items()])


def over_documents(run: Run, x: str, y: str, method: str = "spearman", length_fixed: bool = False) -> str:
    control = column(run, "answer_tokens") if length_fixed else None
    return ranged(correlate(column(run, x), column(run, y), method, control=control, clusters=clusters(run)))


def table_1(runs: Sequence[Run]) -> None:
    named = {name(run): run for run in runs}
    means("Model", named, ["answer_tokens", "cci", *COHERENCE_KEYS, "qaci", "qaci_share", *OVERLAP_KEYS])
    rows = []
    for x, y in PAIRS:
        points = [[run.metrics[key] for run in runs] for key in (x, y)]
        rows.append([f"{x} with {y}", *(ranged(correlate(*points, method)) for method in METHODS)])
    print_table([f"Across {len(runs)} models", *METHODS], rows)
    pairs = [("qaci", "answer_tokens"), ("qaci", "rougeL"), ("cci", "pmi"), ("cci", "topic_js")]
    print_table(
        ["Spearman over one model's articles", *(f"{x} with {y}" for x, y in pairs), "qaci with rougeL, length fixed"],
        [
            [label, *(over_documents(run, *pair) for pair in pairs), over_documents(run, *pairs[1], length_fixed=True)]
            for label, run in named.items()
        ],
    )


def table_2(runs: Sequence[Run]) -> None:
    rows = []
    for run in runs:
        traces = [np.array(record.cci_trace) for record in run.records]
        bands = [plus_minus(mean(band, clusters(run))) for band in zip(*map(position_bands, traces), strict=True)]
        rising = mean([None if (up := rises(trace)) is None else float(up) for trace in traces], clusters(run))
        quality = cell(run, "f1"), over_documents(run, "qaci", "f1", "pearson")
        rows.append([f"{name(run)}, {len(traces)} questions", *bands, plus_minus(rising, 2), *quality])
    titles = [f"{100 * band // BANDS}-{100 * (band + 1) // BANDS}%" for band in range(BANDS)]
    print_table(["CMRC 2018", *titles, "Share rising", "F1", "Pearson of QACI with F1"], rows)


def table_3(run: Run) -> None:
    values = np.array([sub_pool_cci(record, POOL_SIZES) for record in run.records], dtype=float)
    step = mean((values[:, -1] - values[:, 0]) / math.log2(POOL_SIZES[-1] / POOL_SIZES[0]))
    rows = [
        ["Mean CCI", *(f"{value:.2f}" for value in np.nanmean(values, axis=0)), ranged(step)],
        ["Standard deviation", *(f"{value:.2f}" for value in np.nanstd(values, axis=0, ddof=1)), ""],
    ]
    print_table([f"Pool size, {name(run)}", *map(str, POOL_SIZES), "For each doubling"], rows)


def figures_2_and_3(run: Run) -> None:
    records = [record for record in run.records if record.answer_tokens >= LATE.stop]
    topics = [record.cluster for record in records]
    traces = {key: np.array([getattr(r, f"{key}_trace")[: LATE.stop] for r in records]) for key in ("cci", "pmi")}
    traces["cci - pmi"] = traces["cci"] - traces["pmi"]
    rows = []
    for key, trace in traces.items():
        levels = [trace[:, part].mean(axis=1) for part in (EARLY, LATE)]
        speeds = [np.diff(trace[:, part]).mean(axis=1) for part in (EARLY, LATE)]
        cells = [plus_minus(mean(values, topics), 2) for values in (*levels, *speeds)]
        rows.append([key, *cells, ranged(paired(*speeds[::-1], topics))])
    titles = ["Tokens 2-17", "Tokens 48-64", "Speed, 2-17", "Speed, 48-64", "Change in speed"]
    print_table([f"{len(records)} answers of {LATE.stop} tokens or more", *titles], rows)


def figures_7_and_8(runs: Mapping[str, Run]) -> None:
    rows = []
    for task, run in runs.items():
        key = "cci" if "difficulty" in task else "qaci"
        levels = [
            mean([r.values()[key] if r.level == level else None for r in run.records], clusters(run))
            for level in range(1, 6)
        ]
        trends = [over_documents(run, key, "level", length_fixed=fixed) for fixed in (False, True)]
        rows.append([f"{key}, {task}, {len(run.records)}", *(plus_minus(level, 0) for level in levels), *trends])
    print_table(["Metric, task, questions", *(f"Level {n}" for n in range(1, 6)), "Spearman", "Length fixed"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m studies.paper", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("runs/paper"), help="finished runs there are kept")
    output = parser.parse_args().output
    choices, extraction = paper_runs.choices(output), paper_runs.extraction(output)
    levels, summaries = paper_runs.levels(output), paper_runs.summaries(output)

    table_1(summaries)
    means("t5-small", choices, ["answer_tokens", "cci", "qaci", *OVERLAP_KEYS])
    table_2(extraction)
    table_3(choices["pool of 50"])
    figures_2_and_3(levels["openended_difficulty"])
    figures_7_and_8(levels)
    shown = [*summaries, choices["pool of 50"], *extraction, *levels.values()]
    report([run.path for run in shown], output / "report.html", output / "figures")


if __name__ == "__main__":
    main()
