"""The probe: on CLadder against a plain loop over the prompts, and on ARC-Easy against stock `hf`."""

from unittest.mock import patch

from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

from benchmarks.choices import MODELS, time_task
from benchmarks.common import PYTHIA, print_figures, timed
from lm_eval_causal import Scorer
from lm_eval_causal.backends.hf.backend import TransformersBackend
from lm_eval_causal.backends.hf.self_check import Sharing
from lm_eval_causal.data import sources
from lm_eval_causal.harness.model import CausalHFLM
from lm_eval_causal.probe.cladder.examination import Examination
from lm_eval_causal.probe.cladder.items import directions
from lm_eval_causal.probe.cladder.reader import Reader
from lm_eval_causal.probe.estimates import estimates
from lm_eval_causal.probe.settings import ProbeSettings
from lm_eval_causal.store.predictions import Prediction

TOLERANCE_NATS = 0.05  # pythia-70m is ill-conditioned: two correct orders of summation differ by up to 0.02


def against_a_loop() -> None:
    """The plain loop gets the same fits, and computes logits for the last token only."""
    study = directions(sources.load("cladder").rows)
    reader = Reader(Scorer.from_pretrained(PYTHIA, device="cpu").language_model)

    def work() -> list[Prediction]:
        with reader.backend.running():
            predictions = Examination(reader, study, ProbeSettings()).predictions()
        estimates(predictions)
        return predictions

    ours, found = timed(work)
    with (
        patch.object(TransformersBackend, "_split_by_length", lambda _, lengths: ([], list(range(len(lengths))))),
        patch.object(TransformersBackend, "sharing", Sharing.NONE),
    ):
        loop, expected = timed(work)
    pairs = list(zip(found, expected, strict=True))
    error = max(abs(one.output - other.output) for one, other in pairs)
    flipped = sum((one.probe > 0) != (other.probe > 0) for one, other in pairs)
    if error > TOLERANCE_NATS or flipped > 0.01 * len(pairs):  # rounding can flip a near-tie
        raise AssertionError(f"The plain loop differs by up to {error:.2g} nats, and on {flipped} probe answers.")
    measured = f"{loop / ours:.1f} times as fast ({ours:.0f} s against {loop:.0f})"
    print_figures({"The probe's task, against a plain loop": measured})


def against_stock_hf(documents: int = 1000) -> None:
    """The whole probe, with its blind probe and controls, against accuracy alone."""
    manager = TaskManager()
    lm = CausalHFLM(MODELS[0], device="cpu")
    ours, found = time_task(lm, manager, "arc_easy_tongue_tie", 0, documents)
    stock, expected = time_task(
        HFLM(lm.model, tokenizer=lm.tokenizer, batch_size=16), manager, "arc_easy", 0, documents
    )
    differing = sum(one["output_acc"] != other["acc"] for one, other in zip(found, expected, strict=True))
    measured = f"{ours / stock:.2f} of the time ({ours:.0f} s against {stock:.0f}); {differing} answers differ"
    print_figures({f"The probe on {documents:,} ARC-Easy documents, against stock `hf`": measured})
