"""Chooses which words of a RAG answer to underline as unsupported by the retrieved passages.

`unsupported_trace` is smoothed, so it says in which sentence to look, but blurs where a stretch begins and ends. In
each clause of such a sentence, the underline goes to the run of new words that the context did not help.
"""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from lm_eval_causal.core.records import Floats, Record
from lm_eval_causal.metrics.unsupported import UNSUPPORTED_FROM, in_new_words, needs_checking
from lm_eval_causal.text.sentences import sentence_spans

_CLAUSE_BREAK = re.compile(r"[,;:](?!\d)|[，；：、]")
_KNOWN_WORD = -0.25  # the score of a token whose word is in the input. A token of a new word scores up to 1
_LEAST_EVIDENCE = 1.2  # the least total score of an underlined span: more than one token can give
_SHORT_REST = 2  # a span is extended to its clause's edge if at most this many tokens lie between


def underlined(record: Record, threshold: float | None = None) -> list[bool]:
    """Return, for each answer token, whether to underline it as unsupported by the retrieved passages.
    Nothing is underlined if the answer's overall `unsupported` score is below `threshold`.
    """
    marked = np.zeros(len(record.token_texts), dtype=bool)
    if not needs_checking(record, threshold):
        return marked.tolist()
    trace = np.round(record.unsupported_trace or [], 2)
    is_high = trace >= min(UNSUPPORTED_FROM, trace.max(initial=0))
    evidence = _evidence(record)
    for sentence in _sentences(record):
        if is_high[sentence].any():
            for clause in _clauses(record.token_texts, sentence):
                marked[_strongest_run(record.token_texts, evidence, clause)] = True
    return (marked if marked.any() else is_high).tolist()


def underlined_texts(record: Record, threshold: float | None = None) -> list[str]:
    """Return the text of each span of an answer that is underlined as unsupported by the retrieved passages."""
    pieces = [
        text if marked else "\0" for text, marked in zip(record.token_texts, underlined(record, threshold), strict=True)
    ]
    return [stretch.strip() for stretch in "".join(pieces).split("\0") if stretch.strip()]


def _evidence(record: Record) -> Floats:
    """Score how unsupported each answer token looks, as p(token without the context) / p(token with the context)."""
    gain = np.maximum(record.qaci_context_trace or np.zeros(len(record.token_texts)), 0)
    is_new = in_new_words(record.token_texts, [record.source_text, record.question])
    return np.where(is_new, np.exp2(-gain), _KNOWN_WORD)


def _sentences(record: Record) -> Iterator[slice]:
    """Yield the token range of each sentence of the visible answer, after any thinking."""
    starts = [record.token_at(start) for start, _ in sentence_spans("".join(record.token_texts))]
    edges = sorted({record.visible_start, *(start for start in starts if start > record.visible_start)})
    for start, end in zip(edges, [*edges[1:], len(record.token_texts)], strict=True):
        yield slice(start, end)


def _clauses(texts: Sequence[str], sentence: slice) -> Iterator[slice]:
    start = sentence.start
    for index in range(sentence.start, sentence.stop):
        is_last = index + 1 == sentence.stop
        with_next_character = texts[index] + ("" if is_last else texts[index + 1][:1])
        found = _CLAUSE_BREAK.search(with_next_character)
        if is_last or (found and found.start() < len(texts[index])):
            yield slice(start, index + 1)
            start = index + 1


def _strongest_run(texts: Sequence[str], evidence: Floats, clause: slice) -> slice:
    """Find the span of whole words in a clause whose per-token `evidence` of being unsupported has the greatest sum.
    The span is empty if that sum is too small.
    """
    sums = np.concatenate([[0], np.cumsum(evidence[clause])])
    gains = sums - np.minimum.accumulate(sums)
    length = int(gains.argmax())
    if gains[length] < _LEAST_EVIDENCE:
        return slice(0, 0)
    start = clause.start + int(sums[: length + 1].argmin())
    end = clause.start + length
    while end < clause.stop and _continues_a_word(texts, end):
        end += 1
    while start > clause.start and _continues_a_word(texts, start):
        start -= 1
    if start - clause.start <= _SHORT_REST:
        start = clause.start
    if clause.stop - end <= _SHORT_REST:
        end = clause.stop
    return slice(start, end)


def _continues_a_word(texts: Sequence[str], index: int) -> bool:
    """Whether the token at `index` continues the previous token's word, in a script that uses spaces."""
    around = texts[index - 1][-1:] + texts[index][:1]
    return around.isascii() and around.isalnum() and len(around) == 2
