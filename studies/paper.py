"""Reproduces what small models allow of the paper, and prints the tables of docs/studies/paper.md."""

import argparse
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from benchmarks.common import print_table
from lm_eval_causal.metrics.cci import BANDS, position_bands, rises
from lm_eval_causal.metrics.reference.keys import COHERENCE_KEYS, OVERLAP_KEYS
from lm_eval_causal.metrics.reference.overlap import chrf_score
from lm_eval_causal.metrics.reference.ter.edits import ter_score
from lm_eval_causal.report.sections.curves import sub_pool_cci
from lm_eval_causal.stats.correlation import METHODS, correlate
from lm_eval_causal.stats.means import corpus, mean
from lm_eval_causal.store.runs import Run
from studies import paper_runs
from studies.cells import with_interval, with_margin
from studies.commands import run_command

DECIMALS = {"answer_tokens": 0, "qaci": 0, "qaci_share": 2, "cosine": 2, "jaccard": 2, "topic_js": 2}  # or else 1
POOL_SIZES = (5, 10, 25, 50)
LEVELS = range(1, 6)
EARLY_TOKENS = slice(1, 17)  # tokens 2 to 17 of a trace
LATE_TOKENS = slice(47, 64)  # tokens 48 to 64


def model_name(run: Run) -> str:
    return Path(run.model.name).name


def column(run: Run, key: str) -> list[float | None]:
    """One metric, or the level, for each of a run's documents."""
    if key == "level":
        return [record.level for record in run.records]
    return [record.values().get(key) for record in run.records]


def clusters(run: Run) -> list[str]:
    return [record.cluster for record in run.records]


def mean_cell(run: Run, key: str) -> str:
    """A metric over a whole run. chrF and TER are corpus scores, and the rest are means."""
    if key == "chrf":
        estimate = corpus([record.chrf_stats for record in run.records], chrf_score, clusters(run))
    elif key == "ter":
        estimate = corpus([record.ter_stats for record in run.records], ter_score, clusters(run))
    else:
        estimate = mean(column(run, key), clusters(run))
    return with_margin(estimate, DECIMALS.get(key, 1))


def correlation_cell(run: Run, x: str, y: str, method: str = "spearman", length_fixed: bool = False) -> str:
    """The correlation of two metrics over a run's documents. `length_fixed` controls for the answers' length."""
    control = column(run, "answer_tokens") if length_fixed else None
    return with_interval(correlate(column(run, x), column(run, y), method, control=control, clusters=clusters(run)))


def print_means(title: str, runs: Mapping[str, Run], keys: Sequence[str]) -> None:
    print_table([title, *keys], [[label, *(mean_cell(run, key) for key in keys)] for label, run in runs.items()])


def print_table_1(runs: Sequence[Run]) -> None:
    """Each model's means, and the metrics' correlations across models and within each."""
    keys = ["answer_tokens", "cci", *COHERENCE_KEYS, "qaci", "qaci_share", *OVERLAP_KEYS]
    print_means("Model", {model_name(run): run for run in runs}, keys)

    rows = []
    for x, y in [("qaci", key) for key in OVERLAP_KEYS] + [("cci", key) for key in COHERENCE_KEYS]:
        x_means = [run.metrics[x] for run in runs]
        y_means = [run.metrics[y] for run in runs]
        rows.append([f"{x} with {y}", *(with_interval(correlate(x_means, y_means, method)) for method in METHODS)])
    print_table([f"Across {len(runs)} models", *METHODS], rows)

    pairs = [("qaci", "answer_tokens"), ("qaci", "rougeL"), ("cci", "pmi"), ("cci", "topic_js")]
    rows = []
    for run in runs:
        cells = [correlation_cell(run, x, y) for x, y in pairs]
        cells.append(correlation_cell(run, "qaci", "rougeL", length_fixed=True))
        rows.append([model_name(run), *cells])
    titles = [f"{x} with {y}" for x, y in pairs]
    print_table(["Spearman over one model's articles", *titles, "qaci with rougeL, length fixed"], rows)


def print_table_2(runs: Sequence[Run]) -> None:
    """CCI by relative position in the answer, on CMRC."""
    rows = []
    for run in runs:
        traces = [np.array(record.cci_trace) for record in run.records]
        values_by_band = zip(*map(position_bands, traces), strict=True)
        cells = [with_margin(mean(values, clusters(run))) for values in values_by_band]
        rising = [None if slope_is_up is None else float(slope_is_up) for slope_is_up in map(rises, traces)]
        cells.append(with_margin(mean(rising, clusters(run)), 2))
        cells.append(mean_cell(run, "f1"))
        cells.append(correlation_cell(run, "qaci", "f1", "pearson"))
        rows.append([f"{model_name(run)}, {len(traces)} questions", *cells])
    titles = [f"{100 * band // BANDS}-{100 * (band + 1) // BANDS}%" for band in range(BANDS)]
    print_table(["CMRC 2018", *titles, "Share rising", "F1", "Pearson of QACI with F1"], rows)


def print_table_3(run: Run) -> None:
    """CCI by pool size, from parts of one run's large pool."""
    cci = np.array([sub_pool_cci(record, POOL_SIZES) for record in run.records], dtype=float)  # (documents, sizes)
    doublings = math.log2(POOL_SIZES[-1] / POOL_SIZES[0])
    rise_per_doubling = mean((cci[:, -1] - cci[:, 0]) / doublings)
    rows = [
        ["Mean CCI", *(f"{value:.2f}" for value in np.nanmean(cci, axis=0)), with_interval(rise_per_doubling)],
        ["Standard deviation", *(f"{value:.2f}" for value in np.nanstd(cci, axis=0, ddof=1)), ""],
    ]
    print_table([f"Pool size, {model_name(run)}", *map(str, POOL_SIZES), "For each doubling"], rows)


def print_figures_2_and_3(run: Run) -> None:
    """The level and speed of CCI and PMI, early and late in the long answers."""
    length = LATE_TOKENS.stop
    records = [record for record in run.records if record.answer_tokens >= length]
    topics = [record.cluster for record in records]
    cci = np.array([record.cci_trace[:length] for record in records])
    pmi = np.array([record.pmi_trace[:length] for record in records])
    rows = []
    for label, traces in {"cci": cci, "pmi": pmi, "cci - pmi": cci - pmi}.items():
        early = traces[:, EARLY_TOKENS]
        late = traces[:, LATE_TOKENS]
        early_speed = np.diff(early).mean(axis=1)
        late_speed = np.diff(late).mean(axis=1)
        columns = [early.mean(axis=1), late.mean(axis=1), early_speed, late_speed]
        cells = [with_margin(mean(values, topics), 2) for values in columns]
        rows.append([label, *cells, with_interval(mean(late_speed - early_speed, topics))])
    titles = ["Tokens 2-17", "Tokens 48-64", "Speed, 2-17", "Speed, 48-64", "Change in speed"]
    print_table([f"{len(records)} answers of {length} tokens or more", *titles], rows)


def print_figures_7_and_8(runs: Mapping[str, Run]) -> None:
    """CCI by the question's difficulty, and QACI by its length."""
    rows = []
    for task, run in runs.items():
        key = "cci" if "difficulty" in task else "qaci"
        cells = []
        for level in LEVELS:
            values = [record.values()[key] if record.level == level else None for record in run.records]
            cells.append(with_margin(mean(values, clusters(run)), 0))
        cells.append(correlation_cell(run, key, "level"))
        cells.append(correlation_cell(run, key, "level", length_fixed=True))
        rows.append([f"{key}, {task}, {len(run.records)}", *cells])
    print_table(["Metric, task, questions", *(f"Level {level}" for level in LEVELS), "Spearman", "Length fixed"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m studies.paper", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("runs/paper"), help="finished runs there are kept")
    output = parser.parse_args().output
    choices = paper_runs.unstated_choice_runs(output)
    cmrc = paper_runs.cmrc_runs(output)
    open_ended = paper_runs.open_ended_runs(output)
    summaries = paper_runs.summary_runs(output)

    print_table_1(summaries)
    print_means("t5-small", choices, ["answer_tokens", "cci", "qaci", *OVERLAP_KEYS])
    print_table_2(cmrc)
    print_table_3(choices["pool of 50"])
    print_figures_2_and_3(open_ended["openended_difficulty"])
    print_figures_7_and_8(open_ended)

    paths = [run.path for run in (*summaries, choices["pool of 50"], *cmrc, *open_ended.values())]
    report = run_command("report", *paths, "--output", output / "report.html", "--figures", output / "figures")
    print(report.stdout)
    report.check_returncode()


if __name__ == "__main__":
    main()
