"""Which questions form each answer's pool. It depends on their text and the seed, and on nothing else."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from typing import Any


def fingerprint(*parts: Any, digits: int = 16) -> str:
    """A hash of JSON-like values that is the same on every machine."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:digits]


def question_id(fields: Iterable[Any]) -> str:
    """The identity of a question: all that a document puts into the prompt, body first, before any template."""
    return fingerprint(*fields)


class Pools:
    """The distinct questions in hashed order, cut into blocks."""

    def __init__(self, question_ids: Iterable[str], size: int, seed: int) -> None:
        self.order = sorted(set(question_ids), key=lambda question: fingerprint(seed, question))
        self.size = min(size, len(self.order))
        self.position = {question: index for index, question in enumerate(self.order)}

    def block_of(self, question: str) -> int:
        return self.position[question] // self.size

    def members(self, block: int) -> list[str]:
        """A block's questions. A short last block is filled from the start of the order."""
        return [self.order[(block * self.size + offset) % len(self.order)] for offset in range(self.size)]
