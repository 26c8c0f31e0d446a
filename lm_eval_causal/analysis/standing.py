"""Detects flaws, such as broken or copied answers, that leave a run unranked and make it fail regression tests."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from lm_eval_causal.metrics.flags import signs_of_breakage
from lm_eval_causal.store.runs import Run

# The metrics that use the answer's probability under the baseline prompt, which leaves out the question.
BASELINE_KEYS = ("qaci", "qaci_per_token", "qaci_share", "logp_without_question_bits")

_PLAIN_COPIES = 0.9  # a run is flawed if this share of its answers are verbatim copies of their input
_LABEL_CHARACTERS = 16  # up to these lengths, an answer may be a class label, which is expected to repeat
_LABEL_TOKENS = 4
_ROUNDING_BITS = 0.01  # per token, so that a baseline equal to uniform guessing does not count as worse


@dataclass(frozen=True)
class Flaw:
    """A defect in a run's answers, such as copied input, that leaves the run unranked and fails regression tests."""

    kind: Literal["nan", "broken", "unfinished", "copied"]
    summary: str  # completes "The answers ...", as in "look broken"
    evidence: Sequence[str]  # the counts that show it, as clauses


@dataclass(frozen=True)
class PoorBaseline:
    """Evidence that, without the question, the model predicts the answers worse than uniform guessing of tokens."""

    bits_per_token: float
    uniform_bits: float


def flaw_of(run: Run) -> Flaw | None:
    """Return the flaw in the run's answers, such as being broken or copied, or None if they are sound."""
    if undefined := run.response_counts.get("nan_documents"):
        evidence = f"{undefined} of {run.metrics['documents']} documents have NaN, or no finite value"
        return Flaw("nan", "rest on undefined log-probabilities", [evidence])
    # Skip the checks for broken or copied answers in multiple choice: the task wrote the options, not the model.
    if run.kind == "probe" or run.answers == "chosen":
        return None
    counts = _without_what_the_task_judges(run, run.counts)
    answers = counts["answers"]
    unfinished = counts.get("unfinished_thinking", 0)
    if unfinished > answers / 2:
        return Flaw("unfinished", "end while thinking", [f"{unfinished} of {answers} reach no answer"])
    signs = signs_of_breakage(counts)
    if signs:
        return Flaw("broken", "look broken", signs)
    copying = _evidence_of_copying(counts)
    if copying:
        return Flaw("copied", "are plain copies of their input", [copying])
    return None


def _without_what_the_task_judges(run: Run, counts: Mapping[str, int]) -> Mapping[str, int]:
    """Reset the counts of suspicious answers (empty or identical, say) that the task's accuracy shows are harmless."""
    right_share = next((run.metrics.get(name) for name, key in run.keys.items() if key.is_accuracy), None)
    if right_share is None:
        return counts
    answers = counts["answers"]
    right = round(right_share * answers)
    # Empty or identical answers are harmless if the accuracy is so high that some of them must be right.
    judged = [key for key in ("empty_answers", "alike_answers") if right > answers - counts.get(key, 0) + 1]
    if run.kind == "plain":
        is_label = counts.get("alike_length", 0) <= _LABEL_CHARACTERS
    else:
        is_label = (run.metrics.get("answer_tokens") or 0) <= _LABEL_TOKENS
    if is_label:
        judged.append("alike_answers")
    if right > 1:  # the task's filter can extract answers, whatever else the text contains
        judged += ["one_token_answers", "repetitive_answers", "plain_copies"]
    return {**counts, **{key: 0 for key in judged if key in counts}}


def _evidence_of_copying(counts: Mapping[str, int]) -> str | None:
    """Describe evidence that nearly all answers copy their input. None if they don't, or the references copy too."""
    copies = counts.get("plain_copies", 0)
    is_extractive = counts.get("expected_copies", 0) >= copies / 2
    if copies >= _PLAIN_COPIES * (counts["answers"] - counts.get("empty_answers", 0)) and not is_extractive:
        return f"{copies} of {counts['answers']} repeat it word for word"
    return None


def poor_baseline_of(run: Run) -> PoorBaseline | None:
    """Return evidence that without the question a model predicts the answers worse than uniform guessing, or None."""
    bits_per_token = _baseline_bits_per_token(run)
    if bits_per_token is None or not run.model.vocab_size:
        return None
    uniform_bits = math.log2(run.model.vocab_size)
    if bits_per_token <= uniform_bits + _ROUNDING_BITS:
        return None
    return PoorBaseline(bits_per_token, uniform_bits)


def _baseline_bits_per_token(run: Run) -> float | None:
    """Compute the mean surprisal of an answer token when the prompt omits the question, from the run's stored means."""
    mean_logprob = run.metrics.get("logp_without_question_bits")
    mean_length = run.metrics.get("answer_tokens")
    if mean_logprob is None or not mean_length:
        return None
    # Adjust for empty answers, which count in the mean answer length but not in the mean log-probability.
    counts = run.counts
    answered_share = 1 - counts.get("empty_answers", 0) / max(counts["answers"], 1)
    return -mean_logprob * answered_share / mean_length
