"""`leaderboard` on plain logs of generated answers, all of which it reads and regrades."""

import random
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.common import print_table, python
from lm_eval_causal.store.files import write_json, write_jsonl

SIZES = ((12_000, 2_000), (120_000, 2_000), (12_000, 20_000))  # answers, and the characters of each
TIME = "2026-01-01T00-00-00.000000"
STEPS = (
    "Option ({letter}) says {number}, which we compare with the others.",
    "Next, $x = {number} \\cdot \\frac{{3}}{{4}}$ follows from the question.",
    "However, that does not explain why **{letter}** would hold.\n\n",
    "Let us check the answer again with {number} in place of y.",
)
ENDINGS = ("The answer is ({letter}).", "So we get \\boxed{{{letter}}}.", "**Answer: {letter}**", "And then we")


def write_log(folder: Path, answers: int, characters: int) -> None:
    """Write a run of a ten-option task, as the harness stores it."""
    generator = random.Random(0)

    def filled(templates: Sequence[str]) -> str:
        return generator.choice(templates).format(
            letter=generator.choice("ABCDEFGHIJ"), number=generator.randrange(999)
        )

    chains = [
        " ".join(filled(STEPS) for _ in range(characters // 40))[:characters].rpartition(".")[0] for _ in range(500)
    ]
    samples: list[dict[str, Any]] = []
    for number in range(answers):
        options = [f"value {generator.randrange(10**6)}" for _ in range(10)]
        doc: dict[str, Any] = {"question": f"Which value fits case {generator.randrange(10**9)}?", "options": options}
        prompt = doc["question"] + "".join(
            f"\n{letter}. {one}" for letter, one in zip("ABCDEFGHIJ", options, strict=True)
        )
        text, target = f"{generator.choice(chains)}. {filled(ENDINGS)}", generator.choice("ABCDEFGHIJ")
        taken = text[-3] if text.endswith(").") else "[invalid]"
        sample = {"doc_id": number, "doc": doc, "target": target, "arguments": [[prompt + "\nAnswer:", {}]]}
        samples.append(sample | {"resps": [[text]], "filtered_resps": [taken], "exact_match": float(taken == target)})
    write_jsonl(folder / f"samples_quiz_{TIME}.jsonl", samples)
    results = {
        "results": {"quiz": {"exact_match,none": fmean(sample["exact_match"] for sample in samples)}},
        "configs": {"quiz": {"output_type": "generate_until"}},
        "n-samples": {"quiz": {"original": answers, "effective": answers}},
        "higher_is_better": {"quiz": {"exact_match": True}},
    }
    write_json(folder / f"results_{TIME}.json", results)


def explain_answers() -> None:
    rows = []
    for answers, characters in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            write_log(Path(folder), answers, characters)
            run = python("-m", "lm_eval_causal.cli", "leaderboard", folder)
        if "misread" not in run.output:
            raise AssertionError("The answers were not regraded.")
        rows.append([f"{answers:,}", f"{characters:,}", f"{run.seconds:.1f}"])
    print_table(["Answers", "Characters each", "Seconds for `leaderboard`"], rows)
