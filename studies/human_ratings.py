"""Sets our metrics beside human ratings on SummEval and QAGS-CNN, and prints the tables of docs/human-ratings.md."""

import argparse
import math
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from operator import attrgetter
from pathlib import Path

import numpy as np
import pandas
from scipy.stats import bootstrap, spearmanr

from benchmarks.common import print_table
from lm_eval_causal.core.records import Record
from lm_eval_causal.metrics.copied import share_copied
from lm_eval_causal.metrics.reference.rouge import rouge_l
from lm_eval_causal.metrics.reference.words import split_words
from lm_eval_causal.stats.basics import Labels, Numbers
from lm_eval_causal.stats.correlation import Correlation, correlate, correlate_within
from lm_eval_causal.stats.paired import Difference, paired
from studies.cells import ranged
from studies.human_runs import CCI_POOL, FLAN, JUDGES, RATINGS, Judge, score

Metric = Callable[[Record], float]
Results = Mapping[tuple[str, Judge], Sequence[Record]]

COLUMNS = [(name, rating) for name in ("summeval", "qags_cnndm") for rating in RATINGS[name]]
SHARES, WEIGHTS = (0.1, 0.25, 0.5, 0.75, 1), (0, 0.25, 0.5, 0.75, 1)


def mean_logp(record: Record) -> float:
    return record.logp_with_question_bits / record.answer_tokens


def weakest(share: float, weight: float, record: Record) -> float:
    gains = record.pool_logprobs_bits[record.own_index] - weight * record.baseline_logprobs_bits
    return np.sort(gains)[: math.ceil(share * len(gains))].mean()


def rouge(record: Record) -> float:
    """QAGS has no references, so there it is taken against the article."""
    return record.scores["rougeL"] if record.references else rouge_l(record.answer, [record.question])


def half(records: Sequence[Record], choosing: bool) -> list[Record]:
    """By the hash of the article."""
    return [record for record in records if (int(record.cluster, 16) % 2 == 0) == choosing]


def spearman(name: str, records: Sequence[Record], metric: Metric, rating: str = "consistency") -> Correlation:
    ratings, articles = [record.ratings[rating] for record in records], [record.cluster for record in records]
    return _spearman(name, list(map(metric, records)), ratings, articles)


def _spearman(name: str, values: Numbers, ratings: Numbers, articles: Labels) -> Correlation:
    """As in the published figures: within each article for SummEval, and over all rows for QAGS."""
    if name == "summeval":
        return correlate_within(values, ratings, articles, "spearman")
    return correlate(values, ratings, "spearman", clusters=articles)


def gain(name: str, records: Sequence[Record], metric: Metric) -> Difference:
    """Over the mean log-probability: paired by article for SummEval, and by a bootstrap over the rows for QAGS."""
    if name == "summeval":
        articles = defaultdict(list)
        for record in records:
            articles[record.cluster].append(record)
        return paired(*([spearman(name, own, one).r for own in articles.values()] for one in (metric, mean_logp)))

    def difference(ours: np.ndarray, plain: np.ndarray, ratings: np.ndarray) -> float:
        return spearmanr(ours, ratings).statistic - spearmanr(plain, ratings).statistic

    columns = np.array([[metric(r), mean_logp(r), r.ratings["consistency"]] for r in records]).T
    found = bootstrap(columns, difference, paired=True, n_resamples=2000, method="percentile", rng=0)
    return Difference(difference(*columns), None, *found.confidence_interval, len(records))


def text_only(data: Path) -> None:
    """Controls that need no model."""
    controls = {
        "`copied_share`": lambda row: share_copied(row.summary, [row.source]),
        "Share of its words that are in the article": lambda row: np.isin(
            *map(split_words, (row.summary, row.source))
        ).mean(),
        "Length in words": lambda row: len(split_words(row.summary)),
    }
    rows = {name: pandas.read_json(data / "human_judgments" / f"{name}.jsonl", lines=True) for name in RATINGS}
    table = []
    for label, control in controls.items():
        values = {name: list(map(control, frame.itertuples())) for name, frame in rows.items()}
        found = (_spearman(name, values[name], list(rows[name][key]), list(rows[name].source)) for name, key in COLUMNS)
        table.append([label, *map(ranged, found)])
    print_table(["Text only", *(f"{name} {rating}" for name, rating in COLUMNS)], table)


def all_articles(results: Results) -> None:
    def row(label: str, judge: Judge, metric: Metric) -> list[str]:
        return [label, *(ranged(spearman(name, results[name, judge], metric, rating)) for name, rating in COLUMNS)]

    rows = [row("ROUGE-L", FLAN, rouge)]
    for judge in JUDGES:
        if judge.baseline == "none":  # these do not involve the baseline
            rows.append(row(f"{judge.name}: mean log-probability", judge, mean_logp))
            rows.append(row(f"{judge.name}: `logp_with_question_bits`", judge, attrgetter("logp_with_question_bits")))
        for key in ("qaci", "qaci_per_token", "qaci_share", "logp_without_question_bits"):
            rows.append(row(f"{judge.name}, {judge.baseline}: `{key}`", judge, attrgetter(key)))
    print_table(["Spearman", *(f"{name} {rating}" for name, rating in COLUMNS)], rows)
    keys = ("cci", "pmi", "cci_minus_pmi")
    cells = [ranged(spearman("summeval", results["summeval", FLAN], attrgetter(key), "coherence")) for key in keys]
    print_table([f"{FLAN.name}, pool of {CCI_POOL}", *keys], [["SummEval coherence", *cells]])


def held_out(results: Results) -> None:
    def merit(constants: tuple[float, float]) -> float:
        metric = partial(weakest, *constants)
        return np.mean([spearman(name, half(records, True), metric).r for (name, _), records in results.items()])

    share, weight = max(product(SHARES, WEIGHTS), key=merit)
    print(f"\nChosen on one half: the weakest {share:.0%} of the tokens, with the baseline weighted {weight}.")
    metrics, rows = [attrgetter("qaci_share"), partial(weakest, share, weight)], []
    for (name, judge), records in results.items():
        other = half(records, False)
        cells = [ranged(spearman(name, other, metric), 3) for metric in (mean_logp, *metrics)]
        label = f"{name}, {len({record.cluster for record in other})} articles: {judge.name}, {judge.baseline}"
        rows.append([label, *cells, *(ranged(gain(name, other, metric), 3) for metric in metrics)])
    titles = ["Mean log-probability", "`qaci_share`", "Chosen score", "Gain of `qaci_share`", "Gain of the chosen"]
    print_table(["Consistency, the other half", *titles], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m studies.human_ratings", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("runs/human"), help="finished runs there are kept")
    output = parser.parse_args().output
    if not (data := os.environ.get("LM_EVAL_CAUSAL_DATA")):
        parser.error("set LM_EVAL_CAUSAL_DATA to a folder with human_judgments/; docs/human-ratings.md has its layout")
    text_only(Path(data))
    results = {(name, judge): score(Path(data), output, name, judge) for name, judge in product(RATINGS, JUDGES)}
    all_articles(results)
    held_out(results)
    for (name, judge), records in results.items():
        cut = len({record.cluster for record in records if record.truncated_prompt})
        print(f"{name}, {judge.name}, {judge.baseline}: {cut} articles were cut to the model's length")


if __name__ == "__main__":
    main()
