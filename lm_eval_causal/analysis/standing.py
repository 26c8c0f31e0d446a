"""Whether a run's numbers may decide a ranking or a gate."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from lm_eval_causal.metrics.flags import signs_of_breakage
from lm_eval_causal.store.runs import Run

# The keys that are computed from the answer's probability under the baseline prompt.
BASELINE_KEYS = ("qaci", "qaci_per_token", "qaci_share", "logp_without_question_bits")

_PLAIN_COPIES = 0.9  # the share of plain copies from which the whole run counts as a copy
_LABEL_CHARACTERS = 16  # up to these lengths, an answer may be one of a task's labels
_LABEL_TOKENS = 4
_ROUNDING_BITS = 0.01  # a token: a baseline that equals uniform guessing is not worse than it


@dataclass(frozen=True)
class Flaw:
    """What is wrong with a run's answers, such that it has no rank under any metric and fails a gate."""

    kind: Literal["nan", "broken", "unfinished", "copied"]
    summary: str  # completes "The answers ...", as in "look broken"
    evidence: Sequence[str]  # the counts that show it, as clauses


@dataclass(frozen=True)
class PoorBaseline:
    """Under the baseline prompt, the model predicts the answers worse than uniform guessing over its vocabulary."""

    bits_per_token: float
    uniform_bits: float


def flaw_of(run: Run) -> Flaw | None:
    """The run's flaw, or None if its answers are sound."""
    if undefined := run.response_counts.get("nan_documents"):
        evidence = f"{undefined} of {run.metrics['documents']} documents have NaN, or no finite value"
        return Flaw("nan", "rest on undefined log-probabilities", [evidence])
    if run.kind == "probe" or run.answers == "chosen":  # options are the task's text, and may well stand in the prompt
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
    """Set to 0 the counts that show no flaw in a task that marks each answer right or wrong."""
    right_share = next((run.metrics.get(name) for name, key in run.keys.items() if key.is_accuracy), None)
    if right_share is None:
        return counts
    answers = counts["answers"]
    right = round(right_share * answers)
    # Some of the flagged answers must be among the right ones.
    judged = [key for key in ("empty_answers", "alike_answers") if right > answers - counts.get(key, 0) + 1]
    if run.kind == "plain":
        is_label = counts.get("alike_length", 0) <= _LABEL_CHARACTERS
    else:
        is_label = (run.metrics.get("answer_tokens") or 0) <= _LABEL_TOKENS
    if is_label:
        judged.append("alike_answers")
    if right > 1:  # the task's filter finds its answer, whatever else the text holds
        judged += ["one_token_answers", "repetitive_answers", "plain_copies"]
    return {**counts, **{key: 0 for key in judged if key in counts}}


def _evidence_of_copying(counts: Mapping[str, int]) -> str | None:
    """Say what shows that nearly all answers are plain copies. None if they are not, or if the references are too."""
    copies = counts.get("plain_copies", 0)
    is_extractive = counts.get("expected_copies", 0) >= copies / 2
    if copies >= _PLAIN_COPIES * (counts["answers"] - counts.get("empty_answers", 0)) and not is_extractive:
        return f"{copies} of {counts['answers']} repeat it word for word"
    return None


def poor_baseline_of(run: Run) -> PoorBaseline | None:
    """How the run's baseline compares with uniform guessing, or None unless it is worse."""
    bits_per_token = _baseline_bits_per_token(run)
    if bits_per_token is None or not run.model.vocab_size:
        return None
    uniform_bits = math.log2(run.model.vocab_size)
    if bits_per_token <= uniform_bits + _ROUNDING_BITS:
        return None
    return PoorBaseline(bits_per_token, uniform_bits)


def _baseline_bits_per_token(run: Run) -> float | None:
    """The mean surprise of an answer's token under the baseline prompt. The run's table is enough for that."""
    mean_logprob = run.metrics.get("logp_without_question_bits")
    mean_length = run.metrics.get("answer_tokens")
    if mean_logprob is None or not mean_length:
        return None
    # The mean length counts the empty answers, and the mean log-probability leaves them out.
    counts = run.counts
    answered_share = 1 - counts.get("empty_answers", 0) / max(counts["answers"], 1)
    return -mean_logprob * answered_share / mean_length
