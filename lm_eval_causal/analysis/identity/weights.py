"""Tells apart runs whose models have the same name but different weights."""

import math

import numpy as np
from rapidfuzz.distance import Prefix

from lm_eval_causal.analysis.identity.items import paired_records
from lm_eval_causal.core.fingerprints import ServedFingerprint, logprobs_agree, same_fingerprint
from lm_eval_causal.core.records import Record
from lm_eval_causal.store.runs import Run

# How much another device or batch size may change the options' log-probabilities, relative to their mean size.
_ROUNDING_IN_FULL_PRECISION = 0.002
_ROUNDING_IN_HALF_PRECISION = 0.03
_ALMOST_EQUAL = 0.0001  # brief training may change log-probabilities less than rounding can, but always more than this


def weights_differ(first: Run, second: Run) -> bool:
    """Whether two runs used different weights, judged by weight fingerprints or log-probabilities on shared inputs."""
    if _is_loaded_otherwise(first, second) or _is_loaded_otherwise(second, first):
        return True
    if first.model.fingerprint is None or second.model.fingerprint is None:
        is_one_commit = bool(first.model.commit and second.model.commit)
        is_local = first.model_setup.is_local or second.model_setup.is_local
        return is_local and not is_one_commit and options_agree(first, second) is False
    if not same_fingerprint(first.model.fingerprint, second.model.fingerprint):
        return True
    served = ServedFingerprint.parse(first.model.fingerprint)
    other = ServedFingerprint.parse(second.model.fingerprint)
    if served is None or other is None or first.signature != second.signature:
        return False
    first_values: list[float] = []
    second_values: list[float] = []
    for ours, theirs in paired_records(first, second):
        length = _comparable_tokens(ours, theirs)
        first_values += _own_logprobs(ours, length)
        second_values += _own_logprobs(theirs, length)
    # Tolerate more than a weight fingerprint check does: a whole run has far more tokens, so larger rounding errors.
    noise = max(served.noise, other.noise)
    return not logprobs_agree(first_values, second_values, served.half_precision, slack=2, noise=noise)


def _is_loaded_otherwise(run: Run, unchanged: Run) -> bool:
    """Whether a Hub model's weights were altered on loading in `run`, but not in the run `unchanged`.
    A Hub model's run records a weight fingerprint only if its weights were altered.
    """
    if not (run.model.commit and run.model.fingerprint) or run.model.engine or run.model.base_model:
        return False
    would_have_one = unchanged.kind != "plain" and unchanged.model_setup.records_loading
    return would_have_one and bool(unchanged.model.commit) and unchanged.model.fingerprint is None


def options_agree(first: Run, second: Run) -> bool | None:
    """Whether two runs gave multiple-choice options equal log-probabilities, up to rounding. None if undecidable."""
    if not (first.task_name == second.task_name and first.logged_samples and second.logged_samples):
        return None
    ours: list[float] = []
    theirs: list[float] = []
    for one, other in paired_records(first, second):
        is_same_request = first.logged_samples[one.id].requests == second.logged_samples[other.id].requests
        if is_same_request and one.option_logprobs_bits and other.option_logprobs_bits:
            ours += one.option_logprobs_bits
            theirs += other.option_logprobs_bits
    if not ours or len(ours) != len(theirs):
        return None
    values = np.array([ours, theirs])
    is_finite = np.isfinite(values)
    if (is_finite[0] != is_finite[1]).any() or not is_finite.any():
        return not is_finite.any()
    values = values[:, is_finite[0]]
    is_full = first.model.dtype in ("float32", "float64")
    rounding = _ROUNDING_IN_FULL_PRECISION if is_full else _ROUNDING_IN_HALF_PRECISION
    distance = np.abs(values[0] - values[1]).mean()
    size = np.abs(values).mean()
    if distance <= _ALMOST_EQUAL * size:
        return True
    return None if distance <= rounding * size else False


def _comparable_tokens(first: Record, second: Record) -> int:
    """Count the tokens in the common prefix of two runs' answers to one item. 0 if their prompts may have differed."""
    if first.answer_ids == second.answer_ids:
        return len(first.answer_ids)
    if first.truncated_prompt or second.truncated_prompt:  # where a prompt is cut can depend on its answer
        return 0
    return Prefix.similarity(first.answer_ids, second.answer_ids)


def _own_logprobs(record: Record, length: int) -> list[float]:
    """Return the log-probabilities, in nats, of an answer's first `length` tokens, given the prompt that it answers."""
    if length == 0:
        return []
    return (record.pool_logprobs_bits[record.own_index][:length] * math.log(2)).tolist()
