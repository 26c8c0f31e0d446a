"""Prints docs/studies/retrieval.md: does `unsupported` find what people marked, and `top_source` the passage?"""

import argparse
import math
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import stats

from benchmarks.common import print_table
from lm_eval_causal import Record
from lm_eval_causal.metrics.unsupported import FLAGGED_SHARE, UNSUPPORTED_FROM, flag_threshold, in_new_words, smoothed
from lm_eval_causal.stats.auroc import auroc, auroc_influence
from lm_eval_causal.stats.basics import t_interval
from lm_eval_causal.stats.means import Estimate, mean
from lm_eval_causal.text.words import split_words, stems
from studies.cells import with_interval
from studies.grounding_runs import LabelledAnswer, ScoringModel, read_half

SMALL_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
LARGE_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
LARGE_MODEL_ANSWERS = 100
# HotpotQA's answers are a few words, not a chat's reply. This model and prompt were chosen on the other half.
SHORT_ANSWER_MODEL = "google/flan-t5-base"
SHORT_ANSWER_TEMPLATE = "{context}\n\nQuestion: {question}\nShort answer:"
FLAG_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FLAG_SHARES = (0.05, 0.08, 0.11, 0.14, 0.17)
PARTS = ("qa", "flags", "summary", "large", "hotpotqa")


def count_new_words(record: Record) -> int:
    """The answer's words whose stem is in neither the context nor the question."""
    known = set(stems(f"{record.context} {record.question}"))
    return sum(stem not in known for stem in stems(record.answer))


def tokens_in_new_words(record: Record) -> np.ndarray:
    return in_new_words(record.token_texts, [record.context or "", record.question]).astype(float)


# Higher means less supported. In each table, the first score is the product's.
ANSWER_SCORES: dict[str, Callable[[Record], float]] = {
    "`unsupported`": lambda record: record.unsupported,
    "`qaci_context_share`, negated": lambda record: -record.qaci_context_share,
    "Mean surprise": lambda record: -record.logp_with_question_bits / record.answer_tokens,
    "Text only: count of new words": count_new_words,
    "Text only: share of new words": lambda record: count_new_words(record) / len(stems(record.answer)),
    "Text only: `copied_share`, negated": lambda record: -(record.copied_share or 0),
    "Text only: length": lambda record: len(split_words(record.answer)),
}
TOKEN_SCORES: dict[str, Callable[[Record], np.ndarray]] = {
    "`unsupported_trace`": lambda record: np.array(record.unsupported_trace),
    "`qaci_context_trace`, negated": lambda record: smoothed(-np.array(record.qaci_context_trace)),
    "Surprise": lambda record: smoothed(-record.pool_logprobs_bits[record.own_index]),
    "Text only: in a new word": lambda record: smoothed(tokens_in_new_words(record)),
    "Text only: position": lambda record: np.arange(record.answer_tokens, dtype=float),
}


@dataclass(frozen=True)
class Detection:
    """Scores and people's labels for a set of items, which are answers or tokens. Each array has one value an item."""

    unit: str  # "answers" or "tokens"
    scores: Mapping[str, np.ndarray]
    labels: np.ndarray  # 1 where people marked the item as unsupported
    source_ids: np.ndarray  # the clusters of the intervals
    groups: np.ndarray  # what the last column holds fixed
    group_name: str

    @property
    def our_scores(self) -> np.ndarray:
        return next(iter(self.scores.values()))

    def our_lead_over(self, other_scores: np.ndarray) -> str:
        """Our AUROC minus that of other scores for the same items, with DeLong's interval, clustered by source."""
        our_auroc, our_influence = auroc_influence(self.our_scores, self.labels == 1)
        other_auroc, other_influence = auroc_influence(other_scores, self.labels == 1)
        _, cluster_of_item = np.unique(self.source_ids, return_inverse=True)
        cluster_sums = np.bincount(cluster_of_item, weights=our_influence - other_influence)
        clusters = len(cluster_sums)
        stderr = math.sqrt(clusters / (clusters - 1) * (cluster_sums @ cluster_sums))
        lead = our_auroc - other_auroc
        return with_interval(Estimate(lead, stderr, *t_interval(lead, stderr, clusters - 1)))

    def auroc_within_groups(self, scores: np.ndarray) -> str:
        """The mean AUROC inside the groups that have both labels."""
        members = [self.groups == group for group in np.unique(self.groups)]
        aurocs = [auroc(scores[member], self.labels[member]).value for member in members]
        return f"{mean(aurocs).value:.2f}"

    def print(self, title: str) -> None:
        rows = []
        for name, scores in self.scores.items():
            overall = with_interval(auroc(scores, self.labels, self.source_ids))
            lead = "" if scores is self.our_scores else self.our_lead_over(scores)
            rows.append([name, overall, lead, self.auroc_within_groups(scores)])
        heading = f"{title}: {len(self.labels):,} {self.unit}, {self.labels.mean():.0%} marked"
        print_table([heading, "AUROC", "Ours minus this", f"Within each {self.group_name}"], rows)


def marked_tokens(row: LabelledAnswer, record: Record) -> np.ndarray:
    """For each token, whether it overlaps a span that people marked."""
    scored_text = "".join(record.token_texts)
    stripped = scored_text.strip()
    offset = row["response"].index(stripped) - scored_text.index(stripped)  # their white space may differ
    lengths = np.array([len(text) for text in record.token_texts])
    ends = np.cumsum(lengths) + offset
    starts = ends - lengths
    marked = np.zeros(len(ends), dtype=bool)
    for span in row["spans"]:
        marked |= (starts < span["end"]) & (ends > span["start"])
    return marked


def answer_detection(rows: Sequence[LabelledAnswer], records: Sequence[Record]) -> Detection:
    return Detection(
        unit="answers",
        scores={name: np.array(list(map(score, records)), dtype=float) for name, score in ANSWER_SCORES.items()},
        labels=np.array([row["hallucinated"] for row in rows]),
        source_ids=np.array([row["source_id"] for row in rows]),
        groups=np.array([row["model"] for row in rows]),
        group_name="writing model",
    )


def token_detection(rows: Sequence[LabelledAnswer], records: Sequence[Record]) -> Detection:
    lengths = [record.answer_tokens for record in records]
    return Detection(
        unit="tokens",
        scores={name: np.concatenate(list(map(score, records))) for name, score in TOKEN_SCORES.items()},
        labels=np.concatenate(list(map(marked_tokens, rows, records))).astype(int),
        source_ids=np.repeat([row["source_id"] for row in rows], lengths),
        groups=np.repeat(np.arange(len(rows)), lengths),
        group_name="answer",
    )


def print_detection(title: str, rows: Sequence[LabelledAnswer], records: Sequence[Record]) -> None:
    """Print a table for answers, one for tokens, and how well the report's underline matches the marked spans."""
    answer_detection(rows, records).print(title)
    tokens = token_detection(rows, records)
    tokens.print(title)
    is_underlined = np.round(tokens.our_scores, 2) >= UNSUPPORTED_FROM
    is_marked = tokens.labels == 1
    precision = is_marked[is_underlined].mean()
    recall = is_underlined[is_marked].mean()
    share = is_underlined.mean()
    print(f"\nFrom {UNSUPPORTED_FROM}: {share:.0%} of tokens; precision {precision:.2f}, recall {recall:.2f}.")


def print_flags(rows: Sequence[LabelledAnswer], records: Sequence[Record]) -> None:
    """Print how well each share of the median length, as the threshold of `unsupported`, finds the marked answers."""
    is_marked = np.array([marked_tokens(row, record).any() for row, record in zip(rows, records, strict=True)])
    scores = np.array([record.unsupported for record in records])
    table = []
    for share in FLAG_SHARES:
        is_flagged = scores >= flag_threshold(records) * share / FLAGGED_SHARE
        found = (is_flagged & is_marked).sum()
        figures = (
            is_flagged.mean(),
            found / is_flagged.sum(),
            found / is_marked.sum(),
            2 * found / (is_flagged.sum() + is_marked.sum()),
        )
        table.append([str(share), *(f"{figure:.2f}" for figure in figures)])
    print_table(
        [f"Share ({is_marked.sum()} of {len(rows)} answers are marked)", "Flagged", "Precision", "Recall", "F1"], table
    )


def print_model_sizes(rows: Sequence[LabelledAnswer], small: ScoringModel, large: ScoringModel) -> None:
    """Compare two scoring models on the first rows. They must share a tokenizer."""
    small_records = small.score(rows)[:LARGE_MODEL_ANSWERS]  # the run of the part "qa"
    rows = rows[:LARGE_MODEL_ANSWERS]
    large_records = large.score(rows)
    print_detection(small.name, rows, small_records)
    print_detection(large.name, rows, large_records)
    for detect in (answer_detection, token_detection):
        by_large = detect(rows, large_records)
        lead = by_large.our_lead_over(detect(rows, small_records).our_scores)
        print(f"\n{large.name} minus {small.name}, {by_large.unit}: {lead}")


def word_overlaps(row: LabelledAnswer) -> list[float]:
    """For each passage, the words that it shares with the question and answer, weighted by their rarity."""
    passages = [set(stems(text)) for text in row["source"]]
    passages_with_word = Counter(stem for passage in passages for stem in passage)
    wanted = set(stems(f"{row['question']} {row['response']}"))
    return [
        sum(math.log((1 + len(passages)) / passages_with_word[stem]) for stem in passage & wanted)
        for passage in passages
    ]


def best_overlap_holding_the_answer(row: LabelledAnswer) -> int:
    """The passage with the most overlap among those that hold the answer, or among all where none does."""
    overlaps = word_overlaps(row)
    holds_answer = [row["response"].lower() in text.lower() for text in row["source"]]
    return max(range(len(overlaps)), key=lambda index: (holds_answer[index], overlaps[index]))


def print_passages_used(rows: Sequence[LabelledAnswer], records: Sequence[Record]) -> None:
    """Print how often each way of choosing a passage finds one that people marked as supporting."""
    choices = {
        "`top_source`": [record.top_source for record in records],
        "`source_effects` alone": [np.argmax(record.source_effects) for record in records],
        "`source_alone_effects` alone": [np.argmax(record.source_alone_effects) for record in records],
        "Text only: rare words shared with question and answer": [np.argmax(word_overlaps(row)) for row in rows],
        "Text only: the same, among passages that hold the answer": list(map(best_overlap_holding_the_answer, rows)),
    }
    hits_by_method = {
        method: [passage in row["supporting"] for row, passage in zip(rows, passages, strict=True)]
        for method, passages in choices.items()
    }
    our_hits = hits_by_method["`top_source`"]
    table = []
    for method, hits in hits_by_method.items():
        interval = stats.binomtest(sum(hits), len(hits)).proportion_ci()
        hit_rate = Estimate(sum(hits) / len(hits), None, interval.low, interval.high)
        lead = "" if hits is our_hits else with_interval(mean(np.subtract(our_hits, hits, dtype=float)))
        table.append([method, with_interval(hit_rate), lead])
    print_table([f"HotpotQA: {len(rows)} questions", "Is a supporting passage", "Ours minus this"], table)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m studies.grounding", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--output", type=Path, default=Path("runs/grounding"), help="finished work there is kept")
    parser.add_argument("--dtype", default="float32", help="bfloat16 is faster on a processor that has it")
    parser.add_argument("--reader", default=SHORT_ANSWER_MODEL, help="the scoring model of the part hotpotqa")
    parser.add_argument("--choosing-half", action="store_true", help="use the sources that the formula was chosen on")
    arguments = parser.parse_args()
    parts = arguments.parts or PARTS
    for part in parts:
        if part not in PARTS:
            parser.error(f"unknown part {part!r}; choose from {', '.join(PARTS)}")
    data = os.environ.get("LM_EVAL_CAUSAL_DATA")
    if not data:
        parser.error("set LM_EVAL_CAUSAL_DATA to a folder that holds grounding/")

    def read(name: str) -> list[LabelledAnswer]:
        return read_half(Path(data), name, held_out=not arguments.choosing_half)

    small = ScoringModel(SMALL_MODEL, arguments.dtype, arguments.output)
    if "qa" in parts:
        rows = read("ragtruth_qa")
        print_detection("QA", rows, small.score(rows))
    if "flags" in parts:
        rows = read("ragtruth_qa")
        print_flags(rows, ScoringModel(FLAG_MODEL, arguments.dtype, arguments.output).score(rows))
    if "summary" in parts:
        rows = read("ragtruth_summary")
        print_detection("Summaries", rows, small.score(rows))
    if "large" in parts:
        large = ScoringModel(LARGE_MODEL, arguments.dtype, arguments.output)
        print_model_sizes(read("ragtruth_qa"), small, large)
    if "hotpotqa" in parts:
        rows = read("hotpotqa")
        reader = ScoringModel(arguments.reader, arguments.dtype, arguments.output)
        print_passages_used(rows, reader.score(rows, "--attribute", "passages", "--template", SHORT_ANSWER_TEMPLATE))


if __name__ == "__main__":
    main()
