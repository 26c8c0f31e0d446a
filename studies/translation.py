"""Prints docs/studies/translation.md: a score for hallucinated translations, chosen on half a corpus."""

import argparse
import os
import re
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import sacrebleu

from benchmarks.common import print_table
from lm_eval_causal import Record
from lm_eval_causal.data.sources import DATA_VARIABLE
from lm_eval_causal.stats.auroc import auroc
from lm_eval_causal.store.files import read_jsonl, write_jsonl
from studies.cells import with_interval
from studies.commands import score_file

Row = Mapping[str, Any]


class ScoringModel(NamedTuple):
    """Forwards, it scores the translation from the source. Backwards, it scores the source from the translation."""

    name: str
    is_backwards: bool
    millions: int  # of parameters

    def __str__(self) -> str:
        return f"{Path(self.name).name}, {'backwards' if self.is_backwards else 'forwards'}"


class Candidate(NamedTuple):
    """The mean pool share under some models, with or without the repeated words taken off. Lower is more suspect."""

    models: tuple[ScoringModel, ...]
    less_repeats: bool

    @property
    def millions(self) -> int:
        return sum(model.millions for model in self.models)

    def values(self, rows: Sequence[Row], records: Mapping[ScoringModel, Sequence[Record]]) -> np.ndarray:
        shares = np.mean([pool_shares(records[model]) for model in self.models], axis=0)
        return shares - extra_repeats(rows) if self.less_repeats else shares


FORWARDS = (ScoringModel("google/flan-t5-small", False, 77), ScoringModel("google/flan-t5-base", False, 248))
BACKWARDS = (ScoringModel("google-t5/t5-small", True, 61), ScoringModel("google-t5/t5-base", True, 223))
POOL_SIZE = 4
MOST_MILLIONS = 400
AS_GOOD = 0.005  # of AUROC. Among the candidates this near to the best, the one with the fewest parameters is chosen


def score(model: ScoringModel, rows: Sequence[Row], folder: Path) -> Sequence[Record]:
    question, answer = ("mt", "src") if model.is_backwards else ("src", "mt")
    languages = "English to German" if model.is_backwards else "German to English"
    file = folder / f"{question}_to_{answer}.jsonl"
    write_jsonl(file, [{"id": row["id"], "question": row[question], "answer": row[answer]} for row in rows])
    flags = ["--model", model.name, "--template", f"translate {languages}: {{question}}", "--pool-size", POOL_SIZE]
    return score_file(file, folder / f"{Path(model.name).name}-{POOL_SIZE}", flags)


def pool_shares(records: Sequence[Record]) -> np.ndarray:
    return np.array([record.qaci_pool_share for record in records], dtype=float)


def repeated_share(text: str) -> float:
    """The share of a text's words that have come before in it."""
    words = re.findall(r"\w+", text.lower())
    return 1 - len(set(words)) / len(words) if words else 0.0


def extra_repeats(rows: Sequence[Row]) -> np.ndarray:
    """How much more each translation repeats itself than its source does."""
    return np.array([max(repeated_share(row["mt"]) - repeated_share(row["src"]), 0) for row in rows])


def column(rows: Sequence[Row], name: str) -> np.ndarray:
    return np.array([row[name] for row in rows])


def choose(rows: Sequence[Row], folder: Path) -> Candidate:
    """Prints each candidate's AUROC on `rows`."""
    records = {model: score(model, rows, folder) for model in (*FORWARDS, *BACKWARDS)}
    areas = {}
    table = []
    for models in (*((model,) for model in records), *product(FORWARDS, BACKWARDS)):
        candidates = [Candidate(models, less_repeats) for less_repeats in (False, True)]
        if candidates[0].millions > MOST_MILLIONS:
            continue
        for candidate in candidates:
            areas[candidate] = auroc(-candidate.values(rows, records), column(rows, "hallucination")).value
        cells = [f"{areas[candidate]:.3f}" for candidate in candidates]
        table.append([" + ".join(map(str, models)), f"{candidates[0].millions}M", *cells])
    print_table(["Scoring models", "Parameters", "Pool share", "Less the repeats"], table)
    as_good = [candidate for candidate, area in areas.items() if area >= max(areas.values()) - AS_GOOD]
    return min(as_good, key=lambda candidate: (candidate.millions, -areas[candidate]))


def report(rows: Sequence[Row], chosen: Candidate, folder: Path) -> None:
    """Prints the chosen score beside its parts, the smallest forward model and two baselines."""
    records = {model: score(model, rows, folder) for model in dict.fromkeys((*chosen.models, FORWARDS[0]))}
    name = " + ".join(map(str, chosen.models)) + (": pool share less the repeats" if chosen.less_repeats else "")
    scores = {f"**{name}**": chosen.values(rows, records)}
    for model, own in records.items():
        scores[f"{model}: pool share"] = pool_shares(own)
        logprobs = [record.logp_with_question_bits / record.answer_tokens for record in own]
        scores[f"{model}: mean log-probability"] = np.array(logprobs)
    scores["The repeats alone"] = -extra_repeats(rows)
    chrf = [sacrebleu.sentence_chrf(row["mt"], [row["ref"]]).score for row in rows]
    scores["chrF, which needs a reference"] = np.array(chrf)

    parts = {"Held-out half": column(rows, "id") % 2 == 1, "Whole corpus": slice(None)}
    kinds = {"all": "hallucination", "fully detached": "full-unsupport"}
    table = []
    for name, values in scores.items():
        areas = [auroc(-values[kept], column(rows, kind)[kept]) for kept in parts.values() for kind in kinds.values()]
        table.append([name, *(with_interval(area, 3) for area in areas)])
    print_table(["AUROC", *(f"{part}: {kind}" for part, kind in product(parts, kinds))], table)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m studies.translation", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("runs/translation"), help="finished work there is kept")
    output = parser.parse_args().output
    rows = list(read_jsonl(Path(os.environ[DATA_VARIABLE], "translation/wmt18_deen_hallucinations.jsonl")))
    # The half with even ids: all its hallucinations, and a fifth of the rest, which leaves an AUROC unbiased.
    to_choose_on = [row for row in rows if row["id"] % 2 == 0 and (row["hallucination"] or row["id"] % 10 == 0)]
    report(rows, choose(to_choose_on, output / "choosing"), output / "corpus")


if __name__ == "__main__":
    main()
