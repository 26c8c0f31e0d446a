"""Telling models apart by their log-probabilities, where their weights cannot be hashed.

A server does not show its weights, and its values vary a little with its other work. So they are compared within a
tolerance, and never hashed. With FP8 or a mixture of experts they vary more than rounding explains, since a small
change can send a token to another expert. The tolerance then follows the **noise** that the server has shown: the mean
absolute difference between two scorings of the same tokens, in nats.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np


class _Tolerance(NamedTuple):
    """Limits, in nats, on how much rounding can change a model's log-probabilities between two runs on one text."""

    largest: float  # limit for any one token's difference
    mean: float  # limit for the mean absolute difference
    drift: float  # limit for the mean signed difference, which rounding leaves near 0 and training does not


_FULL_PRECISION = _Tolerance(largest=0.02, mean=0.001, drift=0.001)
_HALF_PRECISION = _Tolerance(largest=1.5, mean=0.05, drift=0.01)
_DRIFT_STANDARD_ERRORS = 5
_NOISE_FACTOR = 2.5  # a mean difference of up to this many times the noise still counts as the same model
_MOST_NOISE = 0.2  # with more noise allowed, another model could pass for this one
_LEAST_NOISE_TOKENS = 32  # the least divisor for the mean, so that one outlier among a few tokens cannot dominate
_LARGEST_OVER_MEAN = 60  # a mixture of experts has rare but large errors
_DRIFT_OVER_MEAN = 0.2

_LOWEST_LOGPROB = -65.535  # the lowest that fits in 16 bits, as thousandths
_WRITTEN_FORM = re.compile(
    r"served-(?P<names>\w+)-(?P<precision>half|full)-(?P<values>(?:[0-9a-f]{4})+)(?:-noise(?P<noise>0\.\d+))?"
)


def noise_between(first: Sequence[float], second: Sequence[float]) -> float:
    """Return the mean absolute difference between one model's token log-probabilities in two runs on one text."""
    total = float(np.abs(np.subtract(first, second)).sum())
    return min(total / max(len(first), _LEAST_NOISE_TOKENS), _MOST_NOISE)


def _tolerance(half_precision: bool, slack: float, noise: float) -> _Tolerance:
    rounding = _HALF_PRECISION if half_precision else _FULL_PRECISION
    mean = _NOISE_FACTOR * min(noise, _MOST_NOISE)
    return _Tolerance(
        largest=max(slack * rounding.largest, _LARGEST_OVER_MEAN * mean),
        mean=max(slack * rounding.mean, mean),
        drift=max(slack * rounding.drift, _DRIFT_OVER_MEAN * mean),
    )


def means_agree(first: Sequence[float], second: Sequence[float], half_precision: bool, noise: float) -> bool:
    """Whether two lists of token log-probabilities for one long text are close on average, allowing for outliers."""
    return bool(np.abs(np.subtract(first, second)).mean() <= _tolerance(half_precision, 1, noise).mean)


def logprobs_agree(
    first: Sequence[float], second: Sequence[float], half_precision: bool, slack: float = 1, noise: float = 0
) -> bool:
    """Whether two lists of log-probabilities for one text differ only by rounding and the server's random noise.

    Args:
        first: A natural-log probability for each token.
        second: The same, from the other scoring.
        half_precision: Whether the model computes in 16 bits or fewer.
        slack: A factor that widens the tolerance for rounding.
        noise: The noise measured on this server so far.
    """
    if len(first) != len(second):
        return False
    if len(first) == 0:
        return True
    tolerance = _tolerance(half_precision, slack, noise)
    differences = np.subtract(first, second)
    rounding = _HALF_PRECISION if half_precision else _FULL_PRECISION
    # The most that one outlier token may add to the mean log-probability difference.
    one_outlier = max(slack * rounding.largest, _LEAST_NOISE_TOKENS * noise) / len(differences)
    standard_error = differences.std() / math.sqrt(len(differences))
    return bool(
        np.abs(differences).max() <= tolerance.largest
        and np.abs(differences).mean() <= tolerance.mean + one_outlier
        and abs(differences.mean()) <= tolerance.drift + one_outlier + _DRIFT_STANDARD_ERRORS * standard_error
    )


@dataclass(frozen=True)
class ServedFingerprint:
    """Identifies a model behind a server by its reported names and its log-probabilities on a fixed text. Its `str` is
    stored as `ModelDescription.fingerprint`.
    """

    names: str  # a hash of what the server reports about the model
    half_precision: bool
    logprobs: Sequence[float]  # the token log-probabilities of a fixed text
    noise: float = 0  # the mean absolute difference between repeated scorings of that text

    def __str__(self) -> str:
        thousandths = np.round(np.maximum(self.logprobs, _LOWEST_LOGPROB) * -1000).astype(">u2")
        precision = "half" if self.half_precision else "full"
        noise = f"-noise{self.noise:.3f}" if round(self.noise, 3) else ""
        return f"served-{self.names}-{precision}-{thousandths.tobytes().hex()}{noise}"

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Parse a served model's fingerprint. Returns None for any other text, such as a hash of weights."""
        match = _WRITTEN_FORM.fullmatch(text)
        if match is None:
            return None
        thousandths = np.frombuffer(bytes.fromhex(match["values"]), ">u2")
        logprobs = (thousandths / -1000).tolist()
        return cls(match["names"], match["precision"] == "half", logprobs, float(match["noise"] or 0))


def same_fingerprint(first: str, second: str) -> bool:
    """Whether two fingerprints match: equal hashes, or for served models equal names and close log-probabilities."""
    one = ServedFingerprint.parse(first)
    other = ServedFingerprint.parse(second)
    if one is None or other is None:
        return first == second
    if (one.names, one.half_precision) != (other.names, other.half_precision):
        return False
    return logprobs_agree(one.logprobs, other.logprobs, one.half_precision, noise=max(one.noise, other.noise))
