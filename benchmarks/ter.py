"""Time our TER against sacreBLEU's on the same pairs, and count the pairs on which they differ.

python -m benchmarks.ter FILE.jsonl [--answer summary] [--reference reference] [--limit 100]
"""

import argparse
import json
import time
from itertools import islice
from pathlib import Path

from sacrebleu.metrics import TER

from lm_eval_causal.metrics.reference.ter.edits import ter_score, ter_statistics


def measure(pairs: list[tuple[str, str]]) -> dict:
    """Score each (answer, reference) pair both ways, one after the other, so that both meet the same load."""
    theirs = TER()
    ter_statistics("", [""])  # keeps the tokenizer's import out of the time
    sacrebleu_seconds = ours_seconds = 0.0
    differing = 0
    for answer, reference in pairs:
        start = time.perf_counter()
        expected = theirs.sentence_score(answer, [reference]).score
        middle = time.perf_counter()
        found = ter_score(ter_statistics(answer, [reference]))
        ours_seconds += time.perf_counter() - middle
        sacrebleu_seconds += middle - start
        differing += found != expected
    return {
        "pairs": len(pairs),
        "sacrebleu_seconds": sacrebleu_seconds,
        "ours_seconds": ours_seconds,
        "differing": differing,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path, help="JSON Lines with an answer and a reference in each row")
    parser.add_argument("--answer", default="summary", help="the answer's column")
    parser.add_argument("--reference", default="reference", help="the reference's column")
    parser.add_argument("--limit", type=int, default=100, help="how many rows to take from the start")
    options = parser.parse_args()
    with options.file.open(encoding="utf-8") as lines:
        rows = [json.loads(line) for line in islice(lines, options.limit)]
    print(json.dumps(measure([(row[options.answer], row[options.reference]) for row in rows]), indent=2))


if __name__ == "__main__":
    main()
