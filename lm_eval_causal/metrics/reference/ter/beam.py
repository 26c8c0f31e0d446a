"""The beam-limited edit distance inside sacreBLEU's TER, computed a whole row at a time.

Texts are strings with one character a word, from `pack`. Cell (i, j) of the edit table holds the cost of turning the
answer's first i words into the reference's first j. sacreBLEU fills only the *beam*, the cells near the diagonal, so
its distance can exceed the true one.

Neighbours in a row of the beam still differ by at most 1. A row therefore fits in one cost and two bit masks, which say
where the cost rises and where it falls. Myers' bit-parallel recurrence gives the next row in a few integer operations.
Here it runs on a window that slides with the beam. The window starts after the row's *anchor*, a column whose cell can
only be reached from above, and bit k of a mask stands for column anchor + k + 1.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from lm_eval_causal.metrics.reference.packing import ONLY_IN_SECOND

BEAM_WIDTH = 25  # sacreBLEU's: columns on each side of the diagonal

_LOOKAHEAD = 512  # how many reference words past the beam are indexed at a time

# One row of the edit-distance table: (first cost, bit mask of columns where the cost rises, mask where it falls).
# It is a plain tuple, since a NamedTuple would be too slow for the inner loop.
_Row = tuple[int, int, int]


class Alignment(NamedTuple):
    """The word alignment of an answer with a reference: the cheapest path through their edit-distance table.

    Attributes:
        answer_position: For each reference word, the index of its answer word, or of the one before if it has none.
        answer_wrong: For each answer word, 1 if it is deleted or substituted, and otherwise 0.
        reference_wrong: For each reference word, 1 if it is inserted or substituted, and otherwise 0.
    """

    answer_position: list[int]
    answer_wrong: bytearray
    reference_wrong: bytearray


class _Beam(NamedTuple):
    """The band of columns computed in one edit-distance row. `anchor` is the column that its bit masks start after."""

    anchor: int
    first: int
    last: int


class _Window(NamedTuple):
    """The band of columns that one edit-distance row covers, and its offset from the previous row's band."""

    slide: int  # how many columns the anchor moved to the right
    dropped: int  # mask, in the row above, of the columns that the anchor passed
    added: int  # mask of the columns beyond the beam of the row above
    inside: int  # mask of all the window's columns
    word_masks: dict[str, int]  # for each word, a mask of its positions in a stretch of the reference
    offset: int  # the anchor's position in that stretch
    matchable: int  # mask of the columns whose upper left neighbour is inside the beam


class BeamTable:
    """The edit-distance table of an answer against a reference, updated as TER moves the answer's phrases.

    Attributes:
        answer: The answer, with its words in their present order.
        reference: The reference.
        distance: sacreBLEU's edit distance between the two.
    """

    def __init__(self, answer: str, reference: str) -> None:
        """Compute the edit-distance table. Neither the answer nor the reference may be empty."""
        self.answer = answer
        self.reference = reference
        self._beams = _beams(len(answer), len(reference))
        self._windows = list(_windows(self._beams, reference))
        top_row = (0, _mask(len(reference)), 0)  # each column costs one insertion more
        self._rows: list[_Row] = [top_row]
        self.rewrite(0, answer)

    def rewrite(self, start: int, words: str) -> None:
        """Overwrite the answer with `words` from index `start` on."""
        self.answer = overwritten(self.answer, start, words)
        self._rows[start + 1 :] = list(self._next_rows(start, self.answer[start:]))
        self.distance = _last_cost(self._rows[-1])

    def distance_after(self, start: int, words: str) -> int:
        """Return the edit distance if `words` overwrote the answer from `start` on, without changing the table."""
        end = start + len(words)
        for i, row in enumerate(self._next_rows(start, words + self.answer[end:]), start + 1):
            if i < end:
                continue
            # Stop early: after the edited words, if a row equals its old costs plus a constant, so do all later rows.
            cost, rises, falls = row
            old_cost, old_rises, old_falls = self._rows[i]
            if rises == old_rises and falls == old_falls:
                return self.distance + cost - old_cost
        return _last_cost(row)

    def align(self) -> Alignment:
        """Backtrace the edit-distance table to align words. Ties go as in sacreBLEU: diagonal, then up, then left."""
        i = len(self.answer)
        j = len(self.reference)
        cost = self.distance
        answer_position = [-1] * j
        answer_wrong = bytearray(b"\1" * i)
        reference_wrong = bytearray(b"\1" * j)
        while i > 0 and j > 0:
            substitution_cost = 0 if self.answer[i - 1] == self.reference[j - 1] else 1
            if self._has_cost(i - 1, j - 1, cost - substitution_cost):
                i -= 1
                j -= 1
                cost -= substitution_cost
                answer_position[j] = i
                answer_wrong[i] = substitution_cost
                reference_wrong[j] = substitution_cost
            elif self._has_cost(i - 1, j, cost - 1):  # an answer word is deleted
                i -= 1
                cost -= 1
            else:  # a reference word is inserted
                j -= 1
                cost -= 1
                answer_position[j] = i - 1
        return Alignment(answer_position, answer_wrong, reference_wrong)

    def _has_cost(self, i: int, j: int, cost: int) -> bool:
        """Whether cell (i, j) of the edit-distance table lies in the computed band and equals `cost`."""
        anchor, first, last = self._beams[i]
        if not first <= j <= last:
            return False
        anchor_cost, rises, falls = self._rows[i]
        up_to_j = _mask(j - anchor)
        return anchor_cost + (rises & up_to_j).bit_count() - (falls & up_to_j).bit_count() == cost

    def _next_rows(self, start: int, words: str) -> Iterator[_Row]:
        """Yield the edit table's rows after row `start`, if the answer continues with `words`."""
        anchor_cost, rises, falls = self._rows[start]
        windows = self._windows
        for i, word in enumerate(words, start):
            slide, dropped, added, inside, word_masks, offset, matchable = windows[i]
            if slide:
                anchor_cost += (rises & dropped).bit_count() - (falls & dropped).bit_count()
                rises >>= slide
                falls >>= slide
            # Columns outside the previous row's band get a cost rise of 1 and no word match, so no path uses them.
            rises |= added
            matches = (word_masks.get(word, 0) >> offset) & matchable

            # Myers' bit-parallel edit-distance step. `<< 1` carries a column's vertical cost change to the next column.
            same_as_upper_left = (((matches & rises) + rises) ^ rises) | matches | falls
            more_than_above = ((falls | ~(same_as_upper_left | rises)) << 1) | 1
            less_than_above = (same_as_upper_left & rises) << 1
            rises = (less_than_above | ~(same_as_upper_left | more_than_above)) & inside
            falls = same_as_upper_left & more_than_above & inside
            anchor_cost += 1
            yield anchor_cost, rises, falls


def overwritten(text: str, start: int, words: str) -> str:
    """Return `text` with `words` written over it from index `start`."""
    return text[:start] + words + text[start + len(words) :]


def _mask(num_bits: int) -> int:
    return (1 << num_bits) - 1


def _last_cost(row: _Row) -> int:
    anchor_cost, rises, falls = row
    return anchor_cost + rises.bit_count() - falls.bit_count()


def _beams(answer_length: int, reference_length: int) -> list[_Beam]:
    """Return the band of columns near the diagonal that sacreBLEU computes, for each edit-distance row from row 0."""
    slope = reference_length / answer_length
    width = BEAM_WIDTH
    if slope / 2 > BEAM_WIDTH:  # otherwise the beams of adjacent rows would not meet
        width = math.ceil(slope / 2 + BEAM_WIDTH)

    beams = [_Beam(anchor=0, first=0, last=reference_length)]
    for i in range(1, answer_length + 1):
        diagonal = math.floor(i * slope)
        first = max(0, diagonal - width)
        last = reference_length if i == answer_length else min(reference_length, diagonal + width - 1)
        anchor = max(first - 1, beams[-1].first)
        beams.append(_Beam(anchor, first, last))
    return beams


def _windows(beams: list[_Beam], reference: str) -> Iterator[_Window]:
    """Yield the sliding window of columns for each row of the edit table, from row 1 on."""
    # Build word-position bit masks for one slice of the reference at a time: all at once would take quadratic memory.
    stretch_start = 0
    stretch_end = 0
    word_masks: dict[str, int] = {}
    for above, beam in pairwise(beams):
        if beam.last > stretch_end:
            stretch_start = beam.anchor
            stretch_end = beam.last + _LOOKAHEAD
            word_masks = _word_masks(reference[stretch_start:stretch_end])
        slide = beam.anchor - above.anchor
        inside = _mask(beam.last - beam.anchor)
        inside_above = _mask(min(above.last, beam.last) - beam.anchor)
        yield _Window(
            slide=slide,
            dropped=_mask(slide),
            added=inside ^ inside_above,
            inside=inside,
            word_masks=word_masks,
            offset=beam.anchor - stretch_start,
            matchable=(inside_above << 1) | 1,
        )


def _word_masks(stretch: str) -> dict[str, int]:
    """Map each word that also occurs in the answer to a bit mask of its positions in this slice of the reference."""
    masks: dict[str, int] = {}
    for position, word in enumerate(stretch):
        if word != ONLY_IN_SECOND:
            masks[word] = masks.get(word, 0) | (1 << position)
    return masks
