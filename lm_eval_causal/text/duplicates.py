"""Finds near-duplicate items, which must share a cross-validation fold, or a probe could memorise their answers.

Copies that differ in case, whitespace, punctuation, numbering or the order of their options are found by a normalised
key. Edited copies are found by their shingles (runs of eight bytes). Shingles that many items share belong to a
template, and are ignored. That keeps a templated benchmark apart, and makes the time linear in the length of the text.
"""

import logging
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import regex
from scipy import sparse
from scipy.cluster.hierarchy import DisjointSet

log = logging.getLogger(__name__)

_NUMBERING = regex.compile(
    r"^\W*(?:(?:q|question|item|no|problem|exercise)\W{0,3})?\d+(?:\.\d+)*\s*(?:[.):\]、](?!\d)|-\s+(?=\p{L}))",
    regex.MULTILINE,
)
_PUNCTUATION = regex.compile(r"[\p{P}\p{Cf}\s]+")
_DIGITS = regex.compile(r"\p{N}+")
_LEAST_SIMILARITY = 0.6  # Dice's coefficient of two items' rare shingles
_FEWEST_SHARED = 5  # rare shingles. Fewer can match by accident
_EDITED_COPIES = (5, 20)  # the most edited copies of one item, in a small and in a large benchmark
_ITEMS_PER_COPY = 25  # between those two limits
_TEMPLATE_SHARE = 0.1  # more items than this with one normalised key differ in what the key leaves out
_ROWS_AT_ONCE = 1024


class ItemText(NamedTuple):
    """An item's question, with any passage, and the text of its options."""

    question: str
    options: Sequence[str] = ()


def independent_groups(
    texts: Sequence[ItemText], groups: Sequence[str], splits: Sequence[str | None] | None = None
) -> list[str | None]:
    """Merge cross-validation groups that share near-duplicate items. A merged group takes the first of their names.

    Args:
        texts: The items.
        groups: Each item's group.
        splits: Each item's side, "train" or "test", where the user has split the items.

    Returns:
        Each item's new group. None for a training item that has to be left out, since it copies a test item.
    """
    copies = duplicate_sets(texts)
    splits = splits or [None] * len(texts)
    tested = {copy for copy, split in zip(copies, splits, strict=True) if split == "test"}
    is_kept = [split != "train" or copy not in tested for copy, split in zip(copies, splits, strict=True)]
    if not all(is_kept):
        log.warning("%d training item(s) are left out: they are near-duplicates of test items.", is_kept.count(False))

    joined = DisjointSet(groups)
    first_group: dict[int, str] = {}
    for copy, group, kept in zip(copies, groups, is_kept, strict=True):
        if kept:
            joined.merge(first_group.setdefault(copy, group), group)
    name_of = {joined[name]: name for name in map(min, joined.subsets())}
    if len(name_of) < len(joined):
        log.info("Near-duplicates share a fold, which leaves %d of %d groups.", len(name_of), len(joined))
    return [name_of[joined[group]] if kept else None for group, kept in zip(groups, is_kept, strict=True)]


def duplicate_sets(texts: Sequence[ItemText]) -> list[int]:
    """Give each item a cluster number that its near-duplicates share. Clusters do not depend on the items' order."""
    keys = _keys(texts)
    distinct = sorted(set(keys))
    if len(distinct) < _ITEMS_PER_COPY:  # too few to tell a template from a copy
        return [distinct.index(key) for key in keys]
    most_copies = int(np.clip(len(distinct) // _ITEMS_PER_COPY, *_EDITED_COPIES))
    views = (
        [question for question, _ in distinct],
        [_DIGITS.sub("", question) for question, _ in distinct],  # a short question under another number
        [f"{question} {options}" for question, options in distinct],
    )
    pairs = sorted((pair for view in views for pair in _similar_pairs(view, most_copies)), reverse=True)
    sets = DisjointSet(range(len(distinct)))
    for _, first, second in pairs:  # the closest first. The limit on size stops chains of small edits
        if len(sets.subset(first)) + len(sets.subset(second)) <= most_copies:
            sets.merge(first, second)
    set_of: dict[Hashable, int] = {key: sets[index] for index, key in enumerate(distinct)}
    return [set_of[key] for key in keys]


def _keys(texts: Sequence[ItemText]) -> list[tuple[str, str]]:
    """Normalise each item's question and options for matching. Punctuation and numbering are dropped, unless that would
    make many distinct items identical.
    """
    plain = [(_folded(text.question), sorted(map(_folded, text.options))) for text in texts]
    exact = [(" ".join(question.split()), " ".join(" ".join(options).split())) for question, options in plain]
    loose = [
        (_words(without_numbering(question)), " ".join(sorted(map(_words, options)))) for question, options in plain
    ]
    variants = Counter(dict(zip(exact, loose, strict=True)).values())
    most_variants = max(_TEMPLATE_SHARE * variants.total(), _EDITED_COPIES[0])
    return [key if variants[key] <= most_variants else own for own, key in zip(exact, loose, strict=True)]


def without_numbering(question: str) -> str:
    """Remove a leading "3." or "question 12:" from each line of a lower-case text."""
    return _NUMBERING.sub("", question)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip()


def _words(text: str) -> str:
    return _PUNCTUATION.sub(" ", text).strip()


def _similar_pairs(texts: Sequence[str], most_copies: int) -> Iterator[tuple[float, int, int]]:
    """Yield (similarity, index, index) for each two texts that share most of their rare 8-byte n-grams (shingles)."""
    rare = _rare_shingles(texts, most_copies)
    sizes = np.diff(rare.indptr)
    by_shingle = rare.T.tocsr()
    for start in range(0, len(texts), _ROWS_AT_ONCE):
        shared = (rare[start : start + _ROWS_AT_ONCE] @ by_shingle).tocoo()
        first, second = shared.row + start, shared.col
        similarity = 2 * shared.data / (sizes[first] + sizes[second])
        is_close = (first < second) & (similarity >= _LEAST_SIMILARITY) & (shared.data >= _FEWEST_SHARED)
        yield from zip(similarity[is_close].tolist(), first[is_close].tolist(), second[is_close].tolist(), strict=True)


def _rare_shingles(texts: Sequence[str], most_copies: int) -> sparse.csr_matrix:
    """Mark which texts (rows) have which shingles (columns), of those that at most `most_copies` texts have."""
    by_text = [_shingles(text) for text in texts]
    ordered = np.concatenate(by_text)
    ordered.sort()  # in place: `np.unique` would hold several more arrays as long as all the texts together
    for index, own in enumerate(by_text):
        columns = ordered.searchsorted(own)  # a shingle's column is its first index in `ordered`
        # A shingle is rare if its run of copies has ended `most_copies` entries later.
        is_rare = ordered.take(columns + most_copies, mode="wrap") != own
        by_text[index] = columns[is_rare].astype(np.int32)
    starts = np.cumsum([0, *map(len, by_text)])
    ones = np.ones(starts[-1], dtype=np.int32)
    return sparse.csr_matrix((ones, np.concatenate(by_text), starts), shape=(len(texts), len(ordered)))


def _shingles(text: str) -> np.ndarray:
    """Return a text's distinct 8-byte UTF-8 n-grams, as integers. Eight bytes are about three Chinese characters."""
    padded = f"    {' '.join(text.split())}    ".encode(errors="replace")
    return np.unique(np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,)))  # one integer starts at each byte
