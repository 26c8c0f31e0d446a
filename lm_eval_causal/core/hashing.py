"""Hashes of content that are the same on every machine."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any


def fingerprint(*parts: Any, digits: int = 16) -> str:
    """A hash of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:digits]


def numbered(digests: Iterable[str]) -> Iterator[str]:
    """Turn hashes into unique ids: the second copy of a hash gets the suffix -2, and so on."""
    copies: Counter[str] = Counter()
    for digest in digests:
        copies[digest] += 1
        yield digest if copies[digest] == 1 else f"{digest}-{copies[digest]}"


def document_ids(docs: Sequence[Any]) -> list[str]:
    """Return an id for each document: its `id` field if those are unique, and otherwise a hash of its content."""
    own_ids = [str(doc["id"]) for doc in docs if isinstance(doc, Mapping) and doc.get("id") is not None]
    return own_ids if len(set(own_ids)) == len(docs) else list(numbered(fingerprint(doc, digits=12) for doc in docs))


def cache_keys(requests: Sequence[tuple[Any, ...]], settings: Any) -> list[str]:
    """Return each request's cache key. Many requests share a long prompt, so each prompt is hashed only once."""
    prompts = {request[0] for request in requests}
    prompt_hashes = {prompt: fingerprint(prompt, settings, digits=32) for prompt in prompts}
    return [fingerprint(prompt_hashes[prompt], *other_fields, digits=32) for prompt, *other_fields in requests]
