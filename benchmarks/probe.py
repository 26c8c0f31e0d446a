"""The work of the task cladder_tongue_tie, against a plain loop with one forward pass per prompt."""

from contextlib import AbstractContextManager

from benchmarks.common import PYTHIA, print_figures, timed
from lm_eval_causal.backends.hf.identity import model_info
from lm_eval_causal.backends.hf.loading import load
from lm_eval_causal.backends.hf.modes import evaluating
from lm_eval_causal.data import sources
from lm_eval_causal.probe.estimates import estimates
from lm_eval_causal.probe.examination import Examination
from lm_eval_causal.probe.items import directions
from lm_eval_causal.probe.reader import Reader
from lm_eval_causal.probe.settings import Settings
from lm_eval_causal.prompts.codec import Codec
from lm_eval_causal.store.audits import Prediction

TOLERANCE_NATS = 0.05  # pythia-70m is ill-conditioned: two correct orders of summation differ by up to 0.02


def against_a_loop() -> None:
    """The plain loop gets the same fits, and computes logits for the last token only."""
    rows, (model, tokenizer, _) = sources.load("cladder").rows, load(PYTHIA, device="cpu")

    def work(reader: Reader, running: AbstractContextManager) -> list[Prediction]:
        with running:
            predictions = Examination(reader, directions(rows), Settings()).predictions()
        estimates(predictions)
        return predictions

    packed, plain = (Reader(model, Codec(tokenizer, model_info(model, tokenizer))) for _ in range(2))
    plain.capture.packed = False
    ours, found = timed(lambda: work(packed, packed.running()))
    loop, expected = timed(lambda: work(plain, evaluating(model)))
    pairs = list(zip(found, expected, strict=True))
    error = max(abs(one.output - other.output) for one, other in pairs)
    flipped = sum((one.probe > 0) != (other.probe > 0) for one, other in pairs)
    if error > TOLERANCE_NATS or flipped > 0.01 * len(pairs):  # rounding can flip a near-tie
        raise AssertionError(f"The plain loop differs by up to {error:.2g} nats, and on {flipped} probe answers.")
    measured = f"{loop / ours:.1f} times as fast ({ours:.0f} s against {loop:.0f})"
    print_figures({"The probe's task, against a plain loop": measured})
