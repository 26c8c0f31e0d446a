"""Computes translation edit rate (TER) with exactly sacreBLEU's values, including its limits and tie-breaking.

TER repeatedly makes the *shift*, the move of one phrase, that saves the most edits, and then counts the edits that are
left. Nearly all the time goes into rating shifts. The true edit distance, which rapidfuzz finds in microseconds, is a
lower bound on sacreBLEU's beam-limited one. It rules out most shifts, and only the others are rated in full.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from lm_eval_causal.metrics.reference.packing import pack
from lm_eval_causal.metrics.reference.ter.beam import Alignment, BeamTable, overwritten
from lm_eval_causal.text.words import is_japanese, respell

if TYPE_CHECKING:
    from sacrebleu.tokenizers.tokenizer_ter import TercomTokenizer

# sacreBLEU's limits on TER shifts (moves of a phrase within the answer)
MAX_SHIFT_SIZE = 10
MAX_SHIFT_DISTANCE = 50
MAX_SHIFT_CANDIDATES = 1000

_MAX_CELLS_FOR_LOWER_BOUND = 1_000_000  # the true distance takes quadratic time, so on larger tables it saves no time

# A phrase move: (start index, length, index of the word that it moves in front of). A NamedTuple would be too slow.
_Shift = tuple[int, int, int]


class _Change(NamedTuple):
    """The effect of moving a phrase: `words` overwrite an equal number of the answer's words from index `start`."""

    start: int
    words: str


def ter_statistics(answer: str, references: Sequence[str], *, chinese: bool = False) -> tuple[float, float]:
    """The fewest edits that turn the answer into any reference, and the references' mean length in words.

    sacreBLEU's tokenizer splits at spaces. So spelling is normalised first, and spaces are added to scripts that have
    none.

    Args:
        answer: The text to score.
        references: One or more right answers.
        chinese: Whether to split around each Han character and punctuation mark too.
    """
    japanese = is_japanese(*references)
    tokenize = _tokenizer(chinese)

    def tokenized(text: str) -> str:
        return tokenize(respell(text, japanese=japanese, add_spaces=not chinese).rstrip())

    answer_words = tokenized(answer).split()
    # sacreBLEU tokenizes a reference twice, and the second pass can split more.
    words_by_reference = [tokenize(tokenized(reference)).split() for reference in references]
    edits = min(count_edits(answer_words, words) for words in words_by_reference)
    mean_length = sum(len(words) for words in words_by_reference) / len(references)
    return edits, mean_length


def ter_score(statistics: Sequence[float] | np.ndarray) -> float:
    """Edits per 100 reference words, from one answer's `ter_statistics` or from their sum over a corpus."""
    edits, reference_length = map(float, statistics)
    if reference_length > 0:
        return 100 * (edits / reference_length)
    return 100.0 if edits > 0 else 0.0


def count_edits(answer: Sequence[str], reference: Sequence[str]) -> int:
    """Count the phrase moves, insertions, deletions and substitutions that turn `answer` into `reference`."""
    if not answer or not reference:
        return len(answer) + len(reference)
    table = BeamTable(*pack(answer, reference))
    num_shifts = 0
    num_candidates = 0
    while True:
        shifts = set()
        for shift in _candidate_shifts(table):
            shifts.add(shift)
            num_candidates += 1
            if num_candidates == MAX_SHIFT_CANDIDATES:  # sacreBLEU discards the round that reaches its limit
                return num_shifts + table.distance
        change = _best_change(table, shifts)
        if change is None:
            return num_shifts + table.distance
        table.rewrite(change.start, change.words)
        num_shifts += 1


@cache
def _tokenizer(chinese: bool) -> TercomTokenizer:
    from sacrebleu.tokenizers.tokenizer_ter import TercomTokenizer

    return TercomTokenizer(normalized=chinese, asian_support=chinese)


def _candidate_shifts(table: BeamTable) -> Iterator[_Shift]:
    """Yield the phrase moves that sacreBLEU's TER would try. Duplicates are kept, as they count towards its limit."""
    reference = table.reference
    alignment = table.align()
    for start, word in enumerate(table.answer[: len(reference) + MAX_SHIFT_DISTANCE]):
        search_start = max(0, start - MAX_SHIFT_DISTANCE)
        search_end = start + MAX_SHIFT_DISTANCE + 1
        # Skip positions with no alignment error nearby. Otherwise an answer that repeats one word would be very slow.
        if 1 not in alignment.answer_wrong[start : start + MAX_SHIFT_SIZE]:
            continue
        if 1 not in alignment.reference_wrong[search_start : search_end + MAX_SHIFT_SIZE]:
            continue
        reference_start = reference.find(word, search_start, search_end)
        while reference_start >= 0:
            yield from _shifts_towards(table, alignment, start, reference_start)
            reference_start = reference.find(word, reference_start + 1, search_end)


def _shifts_towards(table: BeamTable, alignment: Alignment, start: int, reference_start: int) -> Iterator[_Shift]:
    """Yield candidate moves for phrases found both at `start` in the answer and `reference_start` in the reference.

    A phrase is worth shifting only if the alignment has an error in it at both of these places.
    """
    answer_position, answer_wrong, reference_wrong = alignment
    wrong_in_answer = False
    wrong_in_reference = False
    # Destinations for the phrase: after each answer word aligned with its match in the reference, or the word before.
    targets = [answer_position[reference_start - 1] + 1 if reference_start > 0 else 0]
    max_length = min(MAX_SHIFT_SIZE, len(table.answer) - start, len(table.reference) - reference_start)
    for length in range(1, max_length + 1):
        last = start + length - 1
        reference_last = reference_start + length - 1
        if table.answer[last] != table.reference[reference_last]:
            return
        if answer_position[reference_start] == last:  # the phrase would be shifted into itself
            return
        if answer_wrong[last]:
            wrong_in_answer = True
        if reference_wrong[reference_last]:
            wrong_in_reference = True
        new_target = answer_position[reference_last] + 1
        if new_target != targets[-1]:
            targets.append(new_target)
        if wrong_in_answer and wrong_in_reference:
            for target in targets:
                yield start, length, target


def _change_of(answer: str, start: int, length: int, target: int) -> _Change:
    """Return the part of the answer that a phrase shift rewrites, as its start index and its new words."""
    end = start + length
    phrase = answer[start:end]
    if target < start:
        return _Change(target, phrase + answer[target:start])
    if target <= end:  # sacreBLEU reads a target inside the phrase as the phrase's new start
        target += length
    return _Change(start, answer[end:target] + phrase)


def _best_change(table: BeamTable, shifts: set[_Shift]) -> _Change | None:
    """Return the rewrite made by the phrase shift that saves the most edits, or None if none saves any."""
    use_lower_bound = len(table.answer) * len(table.reference) <= _MAX_CELLS_FOR_LOWER_BOUND
    candidates = []
    for start, length, target in shifts:
        change = _change_of(table.answer, start, length, target)
        lower_bound = 0
        if use_lower_bound:
            lower_bound = Levenshtein.distance(overwritten(table.answer, change.start, change.words), table.reference)
        if lower_bound < table.distance:
            tie_break = (-length, start, target)  # the longest phrase wins, and then the earliest
            candidates.append((lower_bound, tie_break, change))

    # Compare moves by (edit distance, tie break), lowest first. Start with "no move", whose empty tuple wins any tie.
    best_outcome: tuple[int, tuple[int, ...]] = (table.distance, ())
    best_change = None
    for lower_bound, tie_break, change in sorted(candidates):
        if (lower_bound, tie_break) > best_outcome:
            break
        outcome = (table.distance_after(change.start, change.words), tie_break)
        if outcome < best_outcome:
            best_outcome = outcome
            best_change = change
    return best_change
