"""Does `unsupported` find what people marked, and `top_source` the passage used? Prints docs/retrieval.md's tables."""

import argparse
import math
import operator
import os
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from scipy import stats

from benchmarks.common import print_table
from lm_eval_causal.core.records import Record
from lm_eval_causal.data.sources import DATA_VARIABLE
from lm_eval_causal.metrics.copied import copied_share
from lm_eval_causal.metrics.reference.words import split_words, stems
from lm_eval_causal.metrics.unsupported import in_new_words, smoothed
from lm_eval_causal.report.render.tokens import underlined
from lm_eval_causal.stats.auroc import auroc, auroc_influence
from lm_eval_causal.stats.basics import t_interval
from lm_eval_causal.stats.means import Estimate, mean
from lm_eval_causal.stats.paired import paired
from studies.cells import ranged
from studies.grounding_runs import SHORT_ANSWER, Example, Judge, read

SMALL, LARGE = "HuggingFaceTB/SmolLM2-360M-Instruct", "HuggingFaceTB/SmolLM2-1.7B-Instruct"
READER = "google/flan-t5-base"  # for short answers; chosen, as its prompt was, on the half not held out
SAMPLE = 100  # answers for the large model


def new_words(record: Record) -> int:
    known = set(stems(f"{record.context} {record.question}"))
    return sum(word not in known for word in stems(record.answer))


def new_tokens(record: Record) -> np.ndarray:
    return in_new_words(record.token_texts, [record.context or "", record.question]).astype(float)


ANSWER_SCORES: dict[str, Callable[[Record], float]] = {
    "`unsupported`": lambda record: record.unsupported,
    "`qaci_context_share`, negated": lambda record: -record.qaci_context_share,
    "Mean surprise": lambda record: -record.logp_with_question_bits / record.answer_tokens,
    "Text only: count of new words": new_words,
    "Text only: share of new words": lambda record: new_words(record) / len(stems(record.answer)),
    "Text only: `copied_share`, negated": lambda record: -(copied_share(record) or 0),
    "Text only: length": lambda record: len(split_words(record.answer)),
}
TOKEN_SCORES: dict[str, Callable[[Record], np.ndarray]] = {
    "`unsupported_trace`": lambda record: np.array(record.unsupported_trace),
    "`qaci_context_trace`, negated": lambda record: smoothed(-np.array(record.qaci_context_trace)),
    "Surprise": lambda record: smoothed(-record.pool_logprobs_bits[0]),
    "Text only: in a new word": lambda record: smoothed(new_tokens(record)),
    "Text only: position": lambda record: np.arange(record.answer_tokens, dtype=float),
}


def marked_tokens(row: Example, record: Record) -> np.ndarray:
    text, lengths = "".join(record.token_texts), list(map(len, record.token_texts))
    ends = np.cumsum(lengths) + row["response"].index(text.strip()) - text.index(text.strip())
    starts, marked = ends - lengths, np.zeros(len(ends), dtype=bool)
    for span in row["spans"]:
        marked |= (starts < span["end"]) & (ends > span["start"])
    return marked


def gain(scores: np.ndarray, others: np.ndarray, labels: np.ndarray, sources: np.ndarray) -> str:
    """One AUROC less another on the same items, with DeLong's interval, clustered by source."""
    (first, influence), (second, other) = (auroc_influence(one, labels == 1) for one in (scores, others))
    sums = np.bincount(np.unique(sources, return_inverse=True)[1], weights=influence - other)
    stderr = math.sqrt(len(sums) / (len(sums) - 1) * (sums @ sums))
    return ranged(Estimate(first - second, stderr, *t_interval(first - second, stderr, len(sums) - 1)))


def within(scores: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> str:
    """The mean AUROC inside the groups that have both labels."""
    found = [auroc(scores[groups == group], labels[groups == group]).value for group in np.unique(groups)]
    return f"{mean(found).value:.2f}"


def detection(title: str, rows: Sequence[Example], records: Sequence[Record]) -> dict[str, tuple[np.ndarray, ...]]:
    """Prints a table for answers and one for tokens. Returns our score, the labels and the sources of each."""
    sources, writers, labels = (np.array([row[key] for row in rows]) for key in ("source_id", "model", "hallucinated"))
    marked = np.concatenate(list(map(marked_tokens, rows, records)))
    answer = np.repeat(np.arange(len(rows)), [record.answer_tokens for record in records])
    levels = {
        "answers": (ANSWER_SCORES, np.array, labels, sources, writers, "writing model"),
        "tokens": (TOKEN_SCORES, np.concatenate, marked.astype(int), sources[answer], answer, "answer"),
    }
    ours = {}
    for level, (named, gather, truth, clusters, groups, group) in levels.items():
        scores = {name: gather([score(record) for record in records]).astype(float) for name, score in named.items()}
        ours[level] = (first := next(iter(scores.values()))), truth, clusters
        header = [f"{title}: {len(truth):,} {level}, {truth.mean():.0%} marked", "AUROC", "Ours less this"]
        cells = [
            [name, ranged(auroc(one, truth, clusters)), "" if one is first else gain(first, one, truth, clusters)]
            for name, one in scores.items()
        ]
        inside = [within(one, truth, groups) for one in scores.values()]
        print_table([*header, f"Within each {group}"], [[*row, one] for row, one in zip(cells, inside, strict=True)])
    flagged = np.array(underlined(ours["tokens"][0]))
    print(f"\nUnderlined: {flagged.mean():.0%} of tokens; precision {marked[flagged].mean():.2f}, ", end="")
    print(f"recall {flagged[marked].mean():.2f}.")
    return ours


def larger_model(rows: Sequence[Example], small: Judge, large: Judge) -> None:
    found = [detection(judge.name, rows, judge.score(rows)) for judge in (small, large)]
    for level, (scores, labels, sources) in found[1].items():
        print(f"\n{large.name} less {small.name}, {level}: {gain(scores, found[0][level][0], labels, sources)}")


def overlap_scores(rows: Sequence[Example], keys: Sequence[str]) -> list[list[float]]:
    """Words that each passage shares with the row's texts under `keys`, weighted by rarity among its passages."""
    scores = []
    for row in rows:
        passages = [set(stems(text)) for text in row["source"]]
        counts, asked = Counter(word for one in passages for word in one), set(stems(" ".join(row[k] for k in keys)))
        scores.append([sum(math.log((1 + len(passages)) / counts[word]) for word in one & asked) for one in passages])
    return scores


def passages_used(rows: Sequence[Example], judge: Judge) -> None:
    records = judge.score(rows, "passages", SHORT_ANSWER)
    overlap = overlap_scores(rows, ("question", "response"))
    holds = [[row["response"].lower() in text.lower() for text in row["source"]] for row in rows]

    def top(scores: Sequence[Sequence[float | None]]) -> list[int]:
        return [int(np.nanargmax(np.array(one, dtype=float))) for one in scores]

    tops = {
        "`top_source`": [record.top_source for record in records],
        "`source_effects` alone": top([record.source_effects for record in records]),
        "`source_alone_effects` alone": top([record.source_alone_effects for record in records]),
        "Text only: rare words shared with question and answer": top(overlap),
        "Text only: the same, among passages that hold the answer": [
            max(range(len(one)), key=lambda place: (has[place], one[place]))
            for one, has in zip(overlap, holds, strict=True)
        ],
    }
    supporting = [row["supporting"] for row in rows]
    hits = {name: list(map(operator.contains, supporting, found)) for name, found in tops.items()}
    ours, cells = hits["`top_source`"], []
    for name, found in hits.items():
        share = Estimate(sum(found) / len(found), None, *stats.binomtest(sum(found), len(found)).proportion_ci())
        cells.append([name, ranged(share), "" if found is ours else ranged(paired(ours, found))])
    print_table([f"HotpotQA: {len(rows)} questions", "Is a supporting passage", "Ours less this"], cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="of qa summary large hotpotqa; by default all")
    parser.add_argument("--output", type=Path, default=Path("runs/grounding"), help="finished work there is kept")
    parser.add_argument("--dtype", default="float32", help="bfloat16 is faster on a processor that has it")
    parser.add_argument("--reader", default=READER, help="the scoring model of the part hotpotqa")
    parser.add_argument("--choosing-half", action="store_true", help="the sources that the formula was chosen on")
    arguments = parser.parse_args()
    if DATA_VARIABLE not in os.environ:
        parser.error(f"set {DATA_VARIABLE} to a folder that holds grounding/")
    small, large, reader = (Judge(name, arguments.dtype, arguments.output) for name in (SMALL, LARGE, arguments.reader))
    qa, summary, hotpot = (
        read(Path(os.environ[DATA_VARIABLE]), name, held_out=not arguments.choosing_half)
        for name in ("ragtruth_qa", "ragtruth_summary", "hotpotqa")
    )
    parts = {
        "qa": lambda: detection("QA", qa, small.score(qa)),
        "summary": lambda: detection("Summaries", summary, small.score(summary)),
        "large": lambda: larger_model(qa[:SAMPLE], small, large),
        "hotpotqa": lambda: passages_used(hotpot, reader),
    }
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"unknown part {min(unknown)!r}; choose from {', '.join(parts)}")
    for name in arguments.parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
