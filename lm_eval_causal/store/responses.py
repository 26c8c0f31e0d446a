"""Counts empty, identical and NaN responses in a harness run's logged samples, before any filter is applied."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from lm_eval_causal.store.folders import Stored

Sample = Mapping[str, Any]


def count_responses(stored: Stored, samples: Sequence[Sample] | None) -> dict[str, int]:
    """Count empty, identical and NaN responses (signs of a broken model), named as in `metrics.flags.count_answers`.

    Our own runs get the counts of generated answers from their records, so here only unmodified tasks get them.
    """
    assert stored.harness
    if not samples:
        return {}
    output_type = stored.harness["configs"][stored.about["task"]].get("output_type") or "generate_until"
    if output_type != "generate_until":
        return {"nan_documents": sum(map(_has_no_probabilities, samples))}
    if stored.kind != "plain":
        return {}
    texts = list(map(response_texts, samples))
    by_prompt = {str(sample.get("arguments")): own[0] for sample, own in zip(samples, texts, strict=True) if own}
    written = Counter(text for text in by_prompt.values() if text)
    commonest, alike = written.most_common(1)[0] if written else ("", 0)
    return {
        "empty_answers": sum(not any(own) for own in texts),
        "questions": len(by_prompt),
        "alike_answers": alike,
        "alike_length": len(commonest),
    }


def response_texts(sample: Sample) -> list[str]:
    """Return the texts that the model generated for a logged sample, one for each repeat."""
    return [_text(response) for response in _responses(sample)]


def _responses(sample: Sample) -> list[Any]:
    """Return a logged sample's raw responses as one flat list, over all its requests and repeats."""
    requests = sample.get("resps") or sample.get("filtered_resps") or ()
    return [response for request in requests for response in (request if isinstance(request, list) else [request])]


def _text(response: Any) -> str:
    """Convert a logged response to text. The harness logs a null API response as "None", which becomes ""."""
    return "" if response in (None, "None") else str(response).strip()


def _has_no_probabilities(sample: Sample) -> bool:
    """Whether a sample's log-probabilities include NaN or are all infinite. The harness then picks the first option."""
    logprobs = []
    for response in _responses(sample):
        try:
            logprobs.append(float(response[0] if isinstance(response, list) else response))
        except (TypeError, ValueError, LookupError):
            continue  # not a log-probability
    return bool(logprobs) and (any(map(math.isnan, logprobs)) or not any(map(math.isfinite, logprobs)))
