"""Time the work of the task cladder_tongue_tie against a plain loop with one forward pass per prompt.

python benchmarks/probe.py [--model EleutherAI/pythia-70m] [--chat] [--data cladder]
"""

import argparse
import json
import time
from contextlib import AbstractContextManager

import torch

from lm_eval_causal.data import sources
from lm_eval_causal.engine.borrow import evaluating
from lm_eval_causal.engine.loading import load
from lm_eval_causal.probe.estimates import estimates
from lm_eval_causal.probe.examination import Examination
from lm_eval_causal.probe.items import directions
from lm_eval_causal.probe.reader import Reader, chat_frame, plain_frame
from lm_eval_causal.probe.settings import Settings

TOLERANCE_NATS = 0.05  # pythia-70m is ill-conditioned: two correct orders of summation differ by up to 0.02


def _work(reader: Reader, running: AbstractContextManager, rows: list[dict]) -> tuple[float, list, dict]:
    """Items, capture, fits and controls."""
    start = time.perf_counter()
    with running:
        outcomes = Examination(reader, directions(rows), Settings()).outcomes()
    found = estimates(outcomes)
    return time.perf_counter() - start, outcomes, found


def measure(model: str = "EleutherAI/pythia-70m", chat: bool = False, data: str = "cladder") -> dict:
    """The plain loop gets the same fits, and computes logits for the last token only."""
    rows = sources.load(data).rows
    network, tokenizer = load(model, device="cpu")
    ours, plain = (Reader(network, tokenizer, chat_frame(tokenizer) if chat else plain_frame) for _ in range(2))
    plain.capture.packed = False
    ours_seconds, outcomes, found = _work(ours, ours.running(), rows)
    plain_seconds, expected, plain_found = _work(plain, evaluating(network), rows)
    pairs = list(zip(outcomes, expected, strict=True))
    difference = max(abs(one.output - other.output) for one, other in pairs)
    flipped = sum((one.probe > 0) != (other.probe > 0) for one, other in pairs)
    return {
        "model": model,
        "threads": torch.get_num_threads(),
        "prompts": len(directions(rows).items),
        "packed": ours.capture.packed,
        "plain_seconds": plain_seconds,
        "ours_seconds": ours_seconds,
        "share_of_plain": ours_seconds / plain_seconds,
        "max_output_difference_nats": difference,
        "probe_answers_that_differ": flipped,
        **{name: [found[name].value, plain_found[name].value] for name in ("probe_acc", "output_acc")},
        "agree": difference <= TOLERANCE_NATS and flipped <= 0.01 * len(pairs),  # rounding can flip a near-tie
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="EleutherAI/pythia-70m")
    parser.add_argument("--chat", action="store_true", help="use the model's chat template")
    parser.add_argument("--data", default="cladder", choices=["cladder", "tongue_tie_demo"])
    result = measure(**vars(parser.parse_args()))
    print(json.dumps(result, indent=2))
    if not result["agree"]:
        raise SystemExit("The two ways gave different values.")


if __name__ == "__main__":
    main()
