"""Replays large models' real answers into plain logs, and prints the tables of docs/studies/lost-points.md."""

import argparse
import random
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

from benchmarks.common import print_table
from lm_eval_causal.analysis.loading import load_runs
from lm_eval_causal.core.answer_forms import AnswerForm
from lm_eval_causal.grading.kinds import PromptedDoc, find_kind
from lm_eval_causal.grading.outcomes import Grade, grade_reading
from lm_eval_causal.grading.reader import read_answer
from lm_eval_causal.store.files import write_jsonl
from studies.lost_points_runs import replay_all
from studies.replay import data_folder, read_rows

# The reader's rules were chosen on these runs. The others are held out.
DEVELOPMENT = {
    "mmlu_pro": ("DeepSeek-Coder-V2", "Phi-3-mini-4k-instruct", "Qwen1.5-72B-Chat"),
    "gsm8k": ("Meta-Llama-3-8B-Instruct", "Yi-1.5-34B-Chat"),
    "math": ("Qwen2.5-7B-Instruct",),
}
OUTCOMES = ("misread", "miscredited", "wrong", "cut_off", "no_answer")
LABELS = Path(__file__).with_name("lost_points_labels.csv")
SAMPLE_SIZE = 200
SHUFFLES = 100


class Answer(NamedTuple):
    """One line of a samples file: a response under one filter."""

    benchmark: str
    model: str
    filter: str
    task: str
    doc_id: int
    document: PromptedDoc
    response: str
    extracted: str
    marked_right: bool

    @property
    def id(self) -> str:
        return f"{self.task}/{self.model}/{self.filter}/{self.doc_id}"

    @property
    def half(self) -> str:
        return "development" if self.model in DEVELOPMENT[self.benchmark] else "held out"


class Graded(NamedTuple):
    answer: Answer
    form: AnswerForm
    grade: Grade


def read_run(folder: Path) -> list[Answer]:
    """Read the answers in one run's samples files."""
    return [
        Answer(
            benchmark=folder.parent.name,
            model=folder.name,
            filter=row["filter"],
            task=file.stem.removeprefix("samples_").rpartition("_")[0],
            doc_id=row["doc_id"],
            document=PromptedDoc(row["doc"], row["arguments"]["gen_args_0"]["arg_0"], [row["target"]]),
            response=row["resps"][0][0],
            extracted=row["filtered_resps"][0],
            marked_right=bool(row["exact_match"]),
        )
        for file in sorted(folder.glob("samples_*.jsonl"))
        for row in read_rows(file)
    ]


def grade_all(answers: Sequence[Answer]) -> list[Graded]:
    """Grade answers, deciding the kind for each task on its own."""
    graded = []
    for task in dict.fromkeys(answer.task for answer in answers):
        own = [answer for answer in answers if answer.task == task]
        for answer, form in zip(own, find_kind([one.document for one in own]).forms, strict=True):
            targets = answer.document.targets
            reading = read_answer(answer.response, form)
            result = grade_reading(
                answer.response, reading, form, targets, answer.marked_right, "unknown", answer.extracted
            )
            graded.append(Graded(answer, form, result))
    return graded


def json_field_is_right(answer: Answer) -> bool:
    """Compare the last number in a response's JSON answer field with the target, independently of the reader."""
    fields = re.findall(r'"answer":\s*("[^"]*"|[-\d.]+)', answer.response)
    numbers = re.findall(r"-?\d+(?:\.\d+)?", re.sub(r"[$,]", "", fields[-1])) if fields else []
    target = re.sub(r"[$,]", "", answer.document.targets[0].rpartition("####")[2])
    return bool(numbers) and float(numbers[-1]) == float(target)


def reference(run: Sequence[Graded]) -> float:
    """Score a run by another reading: that of MMLU-Pro's authors, or the JSON answer field."""
    first = run[0].answer
    if first.benchmark != "mmlu_pro":
        return mean(json_field_is_right(one.answer) for one in run)
    rows = read_rows(data_folder() / f"answers/mmlu_pro/{first.model}.jsonl")
    letters = {row["question_id"]: row["authors_reading"] for row in rows}
    return mean(letters[one.answer.document.doc["question_id"]] == one.answer.document.targets[0] for one in run)


def with_shuffled_keys(run: Sequence[Graded]) -> tuple[float, float]:
    """Return the share of stated answers that match a shuffled key, and the share expected by chance.

    Chance comes from the frequencies of the stated answers and of the keys, and never calls `grade`.
    """
    targets = [one.answer.document.targets for one in run]
    readings = [read_answer(one.answer.response, one.form) for one in run]
    generator = random.Random(0)
    shares = []
    for _ in range(SHUFFLES):
        generator.shuffle(targets)
        grades = (
            grade_reading(one.answer.response, reading, one.form, keys, False, "unknown", None)
            for one, reading, keys in zip(run, readings, targets, strict=True)
        )
        shares.append(mean(one.outcome == "misread" for one in grades))
    keys = Counter(keys[0].rpartition("####")[2].strip().replace(",", "") for keys in targets)
    return mean(shares), sum(keys[one.grade.stated.text] for one in run if one.grade.stated) / len(run) ** 2


def score_row(run: Sequence[Graded], folder: Path) -> list[str]:
    """Tabulate what `load_runs` gives for a plain log, under the filter of `run`."""
    first = run[0].answer
    records = [
        record.under(first.filter if first.filter != stored.filters[0] else "")
        for stored in load_runs(folder)
        for record in stored.records or ()
    ]
    counts = Counter(record.outcome for record in records)
    own, regraded = (
        mean(record.scores[key] or 0 for record in records) for key in ("exact_match", "exact_match_regraded")
    )
    shares = [own, regraded, reference(run), *(counts[outcome] / len(records) for outcome in OUTCOMES)]
    return [first.benchmark, first.model, first.filter, first.half, *(f"{share:.3f}" for share in shares)]


def to_read(one: Graded) -> dict[str, Any]:
    """Give what is needed to judge an outcome by reading the answer."""
    answer, stated = one.answer, one.grade.stated
    row = {
        "id": answer.id,
        "outcome": one.grade.outcome,
        "stated": stated and stated.text,
        "span": stated and stated.span,
    }
    return row | {"target": answer.document.targets[0], "extracted": answer.extracted, "response": answer.response}


def print_labels(graded: Sequence[Graded], output: Path) -> None:
    """Draw regraded answers at random, write them out for reading, and count the labels that they were given."""
    regraded = [one for one in graded if one.grade.outcome in ("misread", "miscredited")]
    # Up to half come from MMLU-Pro. Otherwise the JSON answers, which the strict filters all miss, would fill it.
    groups = [[one for one in regraded if (one.answer.benchmark == "mmlu_pro") == is_mmlu] for is_mmlu in (True, False)]
    sample = []
    for group, size in zip(groups, (SAMPLE_SIZE // 2, SAMPLE_SIZE), strict=True):
        # Each answer has its own random rank, so that a change to the reader keeps most of the sample.
        sample += sorted(group, key=lambda one: random.Random(one.answer.id).random())[: size - len(sample)]
    write_jsonl(output / "to_read.jsonl", map(to_read, sample))
    labels = dict(line.rsplit(",", 1) for line in LABELS.read_text("utf-8").splitlines()[1:])
    rows = []
    for half in ("development", "held out"):
        found = Counter(labels.get(f"{one.answer.id},{one.grade.outcome}") for one in sample if one.answer.half == half)
        rows.append([half, found.total(), found["yes"], found["no"], found[None]])
    print_table(["Models", "Drawn", "Rightly so (model-labelled)", "Wrongly so", "Not labelled"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m studies.lost_points", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("runs/lost_points"), help="finished work there is kept")
    output = parser.parse_args().output.resolve()

    runs, scores = [], []
    for folder in replay_all(output):
        answers = read_run(folder)
        for name in dict.fromkeys(answer.filter for answer in answers):
            runs.append(grade_all([answer for answer in answers if answer.filter == name]))
            scores.append(score_row(runs[-1], folder))
    header = ["Benchmark", "Model", "Filter", "Half", "Own score", "Regraded", "Other reading", *OUTCOMES]
    print_table(header, scores)

    rows = []
    for run in runs:
        if (first := run[0].answer).filter != "flexible-extract":  # the reader does not depend on the filter
            rows.append([first.benchmark, first.model, *(f"{share:.3f}" for share in with_shuffled_keys(run))])
    print_table(["Benchmark", "Model", "Regraded with shuffled keys", "Chance"], rows)
    graded = [one for run in runs for one in run]
    print_labels(graded, output)


if __name__ == "__main__":
    main()
