"""Prints docs/studies/human-ratings.md: our metrics beside human ratings on SummEval and QAGS-CNN."""

import argparse
import math
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from operator import attrgetter
from pathlib import Path

import numpy as np
import pandas
from scipy.stats import bootstrap, spearmanr

from benchmarks.common import print_table
from lm_eval_causal import Record
from lm_eval_causal.metrics.copied import share_copied
from lm_eval_causal.metrics.reference.overlap import rouge_l
from lm_eval_causal.stats.correlation import Correlation, correlate, correlate_within
from lm_eval_causal.stats.means import Estimate, mean
from lm_eval_causal.text.words import split_words
from studies.cells import with_interval
from studies.human_runs import CCI_POOL_SIZE, FLAN, JUDGES, RATINGS, Judge, data_file, score

Score = Callable[[Record], float]
Results = Mapping[tuple[str, Judge], Sequence[Record]]  # by data set and judge

COLUMNS = [(dataset, rating) for dataset in ("summeval", "qags_cnndm") for rating in RATINGS[dataset]]
COLUMN_TITLES = [f"{dataset} {rating}" for dataset, rating in COLUMNS]
# The candidates for the two constants of `WeakestTokens`.
TOKEN_SHARES = (0.1, 0.25, 0.5, 0.75, 1)
BASELINE_WEIGHTS = (0, 0.25, 0.5, 0.75, 1)


def mean_logprob(record: Record) -> float:
    return record.logp_with_question_bits / record.answer_tokens


def rouge(record: Record) -> float:
    """ROUGE-L against the reference. QAGS has none, so there it is taken against the article."""
    if record.references:
        return record.scores["rougeL"]
    return rouge_l(record.answer, [record.question])


@dataclass(frozen=True)
class WeakestTokens:
    """A fitted score: the mean of L[own,t] - weight * B[t] over the share of tokens where that is lowest."""

    share: float
    weight: float

    def __call__(self, record: Record) -> float:
        gains = record.pool_logprobs_bits[record.own_index] - self.weight * record.baseline_logprobs_bits
        count = math.ceil(self.share * len(gains))
        return np.sort(gains)[:count].mean()


def is_held_out(record: Record) -> bool:
    """Half of the articles, by their hash, are kept out of the choice of the fitted score."""
    return int(record.cluster, 16) % 2 == 1


def spearman(dataset: str, values: Sequence[float], ratings: Sequence[float], articles: Sequence[str]) -> Correlation:
    """As in the published figures: within each article for SummEval, and over all rows for QAGS."""
    if dataset == "summeval":
        return correlate_within(values, ratings, articles, "spearman")
    return correlate(values, ratings, "spearman", clusters=articles)


def agreement(dataset: str, records: Sequence[Record], scored: Score, rating: str = "consistency") -> Correlation:
    """Spearman's correlation between a score and people's rating."""
    values = [scored(record) for record in records]
    ratings = [record.ratings[rating] for record in records]
    articles = [record.cluster for record in records]
    return spearman(dataset, values, ratings, articles)


def gain_by_article(records: Sequence[Record], scored: Score) -> Estimate:
    """On SummEval: a score's agreement with consistency minus that of the mean log-probability, paired by article."""
    records_by_article = defaultdict(list)
    for record in records:
        records_by_article[record.cluster].append(record)
    ours = [agreement("summeval", summaries, scored).r for summaries in records_by_article.values()]
    plain = [agreement("summeval", summaries, mean_logprob).r for summaries in records_by_article.values()]
    return mean(np.array(ours, dtype=float) - np.array(plain, dtype=float))


def gain_by_bootstrap(records: Sequence[Record], scored: Score) -> Estimate:
    """On QAGS, which has one summary an article: the same difference, with a bootstrap over the rows."""

    def difference(ours: np.ndarray, plain: np.ndarray, ratings: np.ndarray) -> float:
        return spearmanr(ours, ratings).statistic - spearmanr(plain, ratings).statistic

    columns = np.array([[scored(record), mean_logprob(record), record.ratings["consistency"]] for record in records]).T
    resampled = bootstrap(columns, difference, paired=True, n_resamples=2000, method="percentile", rng=0)
    interval = resampled.confidence_interval
    return Estimate(difference(*columns), None, interval.low, interval.high, len(records))


def print_text_only(data: Path) -> None:
    """Print the controls that need no model."""
    controls: dict[str, Callable[[str, str], float | None]] = {
        "`copied_share`": lambda summary, article: share_copied(summary, [article]),
        "Share of its words that are in the article": lambda summary, article: np.isin(
            split_words(summary), split_words(article)
        ).mean(),
        "Length in words": lambda summary, article: len(split_words(summary)),
    }
    frames = {dataset: pandas.read_json(data_file(data, dataset), lines=True) for dataset in RATINGS}
    table = []
    for label, control in controls.items():
        values = {dataset: list(map(control, frame.summary, frame.source)) for dataset, frame in frames.items()}
        cells = []
        for dataset, rating in COLUMNS:
            frame = frames[dataset]
            cells.append(with_interval(spearman(dataset, values[dataset], list(frame[rating]), list(frame.source))))
        table.append([label, *cells])
    print_table(["Text only", *COLUMN_TITLES], table)


def print_all_articles(results: Results) -> None:
    """Print each score's agreement with each rating."""

    def row(label: str, judge: Judge, scored: Score) -> list[str]:
        found = [agreement(dataset, results[dataset, judge], scored, rating) for dataset, rating in COLUMNS]
        return [label, *map(with_interval, found)]

    rows = [row("ROUGE-L", FLAN, rouge)]
    for judge in JUDGES:
        if judge.baseline == "none":  # these two do not depend on the baseline, so each model shows them once
            rows.append(row(f"{judge.name}: mean log-probability", judge, mean_logprob))
            rows.append(row(f"{judge.name}: `logp_with_question_bits`", judge, attrgetter("logp_with_question_bits")))
        for key in ("qaci", "qaci_per_token", "qaci_share", "logp_without_question_bits"):
            rows.append(row(f"{judge.name}, {judge.baseline}: `{key}`", judge, attrgetter(key)))
    print_table(["Spearman", *COLUMN_TITLES], rows)


def print_cci(records: Sequence[Record]) -> None:
    """Print the agreement of CCI and PMI with SummEval's coherence."""
    keys = ("cci", "pmi", "cci_minus_pmi")
    cells = [with_interval(agreement("summeval", records, attrgetter(key), "coherence")) for key in keys]
    print_table([f"{FLAN.name}, pool of {CCI_POOL_SIZE}", *keys], [["SummEval coherence", *cells]])


def choose_fitted_score(results: Results) -> WeakestTokens:
    """The candidate with the best mean agreement with consistency, on the articles that are not held out."""

    def mean_agreement(candidate: WeakestTokens) -> float:
        correlations = []
        for (dataset, _), records in results.items():
            choosing_half = [record for record in records if not is_held_out(record)]
            correlations.append(agreement(dataset, choosing_half, candidate).r)
        return np.mean(correlations)

    candidates = [WeakestTokens(share, weight) for share, weight in product(TOKEN_SHARES, BASELINE_WEIGHTS)]
    return max(candidates, key=mean_agreement)


def print_held_out(results: Results) -> None:
    """Choose the fitted score on one half of the articles, and print how it does on the other."""
    fitted = choose_fitted_score(results)
    print(f"\nChosen on one half: the weakest {fitted.share:.0%} of the tokens, the baseline weighted {fitted.weight}.")
    contenders = [attrgetter("qaci_share"), fitted]
    rows = []
    for (dataset, judge), records in results.items():
        held_out = [record for record in records if is_held_out(record)]
        gain = gain_by_article if dataset == "summeval" else gain_by_bootstrap
        estimates = [agreement(dataset, held_out, scored) for scored in (mean_logprob, *contenders)]
        estimates += [gain(held_out, scored) for scored in contenders]
        articles = len({record.cluster for record in held_out})
        label = f"{dataset}, {articles} articles: {judge.name}, {judge.baseline}"
        rows.append([label, *(with_interval(estimate, 3) for estimate in estimates)])
    titles = ["Mean log-probability", "`qaci_share`", "Chosen score", "Gain of `qaci_share`", "Gain of the chosen"]
    print_table(["Consistency, the other half", *titles], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m studies.human_ratings", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("runs/human"), help="finished runs there are kept")
    output = parser.parse_args().output
    if not os.environ.get("LM_EVAL_CAUSAL_DATA"):
        parser.error(
            "set LM_EVAL_CAUSAL_DATA to a folder with human_judgments/; docs/studies/human-ratings.md has its layout"
        )
    data = Path(os.environ["LM_EVAL_CAUSAL_DATA"])

    print_text_only(data)
    results = {(dataset, judge): score(data, output, dataset, judge) for dataset, judge in product(RATINGS, JUDGES)}
    print_all_articles(results)
    print_cci(results["summeval", FLAN])
    print_held_out(results)
    for (dataset, judge), records in results.items():
        cut_articles = {record.cluster for record in records if record.truncated_prompt}
        print(f"{dataset}, {judge.name}, {judge.baseline}: {len(cut_articles)} articles were cut")


if __name__ == "__main__":
    main()
