"""Finds which passages or sentences caused an answer, by scoring it with each one removed, and with each one alone."""

import numpy as np

from lm_eval_causal.core.keys import Key
from lm_eval_causal.metrics.base import Bits, Case, Queries, Values

KEYS: tuple[Key, ...] = ()  # its results are lists or indices on the record, so none is averaged


def queries(case: Case) -> Queries:
    sources = case.example.sources
    if sources is None or not case.answer or _source_may_be_cut(case):
        return {}
    present = sources.present(case.own)
    return {
        "all": case.answer_under(case.own),
        "none": case.answer_under(sources.only(case.own, ())),
        "left out": case.answer_under(*(sources.only(case.own, set(present) - {source}) for source in present)),
        "alone": case.answer_under(*(sources.only(case.own, [source]) for source in present)),
    }


def compute(case: Case, bits: Bits) -> Values:
    sources = case.example.sources
    if sources is None:
        return {}
    values: Values = {"source_spans": [(start + sources.offset, end + sources.offset) for start, end in sources.spans]}
    if not bits or not bits["alone"]:
        return values
    traces = bits["all"][0] - np.array(bits["left out"])
    necessity = traces.sum(axis=1)
    sufficiency = (np.array(bits["alone"]) - bits["none"][0]).sum(axis=1)
    removed = [None] * (len(sources.spans) - len(traces))  # truncation takes the last ones
    return values | {
        "source_effects": necessity.tolist() + removed,
        "source_alone_effects": sufficiency.tolist() + removed,
        "source_traces": traces.tolist() + removed,
        "top_source": int((necessity + sufficiency).argmax()),
    }


def _source_may_be_cut(case: Case) -> bool:
    """Whether prompt truncation may have removed the passage that the answer came from."""
    if case.record.truncated_context:
        return True
    if not case.record.truncated_prompt:
        return False
    # Truncation is harmless for a generated answer: the model never saw the removed text, which cannot be its source.
    return case.own.cut_from_start or not (case.example.is_generated or case.own.has_context)
