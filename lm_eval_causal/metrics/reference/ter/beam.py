"""The beam-limited edit distance inside sacreBLEU's TER, a whole row at a time.

sacreBLEU fills only the cells near the diagonal of the edit table, so its distance can exceed the true one. Neighbours
in such a row still differ by at most 1. A row therefore fits in two bit masks, the steps up and the steps down, and
Myers' bit-parallel recurrence gives the next row in a few integer operations. Here it runs on a window that slides
with the beam. Texts are strings with one character a word; cell (i, j) covers i answer and j reference words.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

BEAM = 25

# The cost at the row's anchor column, and masks whose bit k says that column anchor + k + 1 costs 1 more or 1 less.
Costs = tuple[int, int, int]


class Alignment(NamedTuple):
    position: list[int]  # for each reference word, its answer word, or the one before where it has none
    answer_wrong: bytearray
    reference_wrong: bytearray


class _Window(NamedTuple):
    """The columns of one row, and how they lie against those of the row above."""

    slide: int  # how far the anchor moved right
    dropped: int  # mask of the columns that it passed
    added: int  # mask of the columns beyond the beam of the row above
    inside: int  # mask of all the columns after the anchor
    matches: dict[str, int]  # for each word, a mask of its places in a stretch of the reference
    offset: int  # the anchor's place in that stretch
    matchable: int  # mask of the columns whose upper left neighbour is inside the beam


class BeamTable:
    """The edit table of an answer against a reference, neither empty, as the answer's words are moved about."""

    def __init__(self, answer: str, reference: str) -> None:
        self.answer, self.reference = answer, reference
        self._spans = _spans(len(answer), len(reference))
        self._windows = list(_windows(self._spans, reference))
        self._rows: list[Costs] = [(0, (1 << len(reference)) - 1, 0)]
        self.rewrite(0, answer)

    def rewrite(self, start: int, words: str) -> None:
        """Overwrite the answer with `words` from `start` on."""
        self.answer = self.answer[:start] + words + self.answer[start + len(words) :]
        self._rows[start + 1 :] = list(self._fill(start, self.answer[start:]))
        self.distance = _last_cost(self._rows[-1])

    def distance_after(self, start: int, words: str) -> int:
        """The distance that `rewrite` would give."""
        end = start + len(words)
        for i, row in enumerate(self._fill(start, words + self.answer[end:]), start + 1):
            # Past the change, a row with the old steps is followed by the old rows plus a constant.
            if i >= end and row[1:] == self._rows[i][1:]:
                return self.distance + row[0] - self._rows[i][0]
        return _last_cost(row)

    def align(self) -> Alignment:
        """Walk the cheapest path backwards, breaking ties as sacreBLEU does: diagonal, then up, then left."""
        answer, reference, cost = self.answer, self.reference, self.distance
        i, j = len(answer), len(reference)
        position, answer_wrong, reference_wrong = [-1] * j, bytearray(b"\1" * i), bytearray(b"\1" * j)
        while i and j:
            wrong = answer[i - 1] != reference[j - 1]
            if self._costs(i - 1, j - 1, cost - wrong):
                i, j, cost = i - 1, j - 1, cost - wrong
                position[j] = i
                answer_wrong[i] = reference_wrong[j] = wrong
            elif self._costs(i - 1, j, cost - 1):
                i, cost = i - 1, cost - 1
            else:
                j, cost = j - 1, cost - 1
                position[j] = i - 1
        return Alignment(position, answer_wrong, reference_wrong)

    def _costs(self, i: int, j: int, cost: int) -> bool:
        """Whether cell (i, j) is inside the beam and has that cost."""
        anchor, first, last = self._spans[i]
        if not first <= j <= last:
            return False
        base, ups, downs = self._rows[i]
        before = (1 << (j - anchor)) - 1
        return base + (ups & before).bit_count() - (downs & before).bit_count() == cost

    def _fill(self, start: int, words: str) -> Iterator[Costs]:
        """The rows after row `start`, were the answer to go on with `words`."""
        base, ups, downs = self._rows[start]
        windows = self._windows
        for i, word in enumerate(words, start):
            slide, dropped, added, inside, matches, offset, matchable = windows[i]
            if slide:
                base += (ups & dropped).bit_count() - (downs & dropped).bit_count()
                ups >>= slide
                downs >>= slide
            # Cells beyond the beam above are taken to rise by 1 each and to match nothing: no path gains by them.
            ups |= added
            equal = matches.get(word, 0) >> offset & matchable
            free = (((equal & ups) + ups) ^ ups) | equal | downs  # cells that cost as much as their upper left
            above_less = (downs | ~(free | ups)) << 1 | 1
            above_more = (free & ups) << 1
            ups = (above_more | ~(free | above_less)) & inside
            downs = free & above_less & inside
            base += 1
            yield base, ups, downs


def _last_cost(row: Costs) -> int:
    base, ups, downs = row
    return base + ups.bit_count() - downs.bit_count()


def _spans(rows: int, columns: int) -> list[tuple[int, int, int]]:
    """For each row, its anchor (a column that is only reached from above) and the beam's first and last column."""
    slope = columns / rows
    beam = math.ceil(slope / 2 + BEAM) if slope / 2 > BEAM else BEAM
    spans = [(0, 0, columns)]
    for i in range(1, rows + 1):
        centre = math.floor(i * slope)
        first = max(0, centre - beam)
        last = columns if i == rows else min(columns, centre + beam - 1)
        spans.append((max(first - 1, spans[-1][1]), first, last))
    return spans


def _windows(spans: list[tuple[int, int, int]], reference: str) -> Iterator[_Window]:
    # Masks cover a stretch of the reference, not all of it, or their memory would grow with its length squared.
    start = end = 0
    matches: dict[str, int] = {}
    for (anchor_above, _, last_above), (anchor, _, last) in pairwise(spans):
        if last > end:
            start, end, matches = anchor, last + 512, {}
            for place, word in enumerate(reference[start:end]):
                if word != "\1":  # `pack` gives this to the words that the answer lacks
                    matches[word] = matches.get(word, 0) | 1 << place
        slide = anchor - anchor_above
        inside = (1 << (last - anchor)) - 1
        known = (1 << (min(last_above, last) - anchor)) - 1
        yield _Window(slide, (1 << slide) - 1, inside ^ known, inside, matches, anchor - start, known << 1 | 1)
