"""Decides when two runs' documents are the same item.

In the harness's logs, an item is a row of the data set, whatever the prompt or the model type made of it. Elsewhere it
is known by its text. Copies of one row are paired in their order.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

from lm_eval_causal.core.records import Record
from lm_eval_causal.store.runs import Run


class ItemKey(NamedTuple):
    """An identifier that is equal for two documents that may be paired between runs."""

    seed: int  # the pool seed
    item: Hashable


def _options(record: Record) -> tuple[str, ...]:
    """Return an item's answer options, which help identify it: many items ask only "Which of these is true?"."""
    return tuple(record.options or ())


# Ways to match items between runs by their text, strictest first. An id may be a mere row number, so is not enough.
# The last way of matching items ignores the context, which differs between runs that used different retrievers.
_BY_TEXT: Sequence[Callable[[Record], Hashable]] = (
    lambda record: (record.id, record.question, _options(record)),
    lambda record: (record.context, record.question, _options(record)),
    lambda record: (record.question, _options(record)),
)


class Items:
    """Some runs' documents, in `Run.documents` order, with cached keys for matching them to other runs' documents."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = runs
        self._by_fields: dict[tuple[frozenset[str], bool], list[ItemKey]] = {}

    @cached_property
    def fields(self) -> frozenset[str]:
        """The column names of the logged data set rows. Empty unless every run with documents logged its rows."""
        runs = [run for run in self.runs if run.documents]
        if not all(run.logged_samples for run in runs):
            return frozenset()
        return frozenset(name for run in runs for sample in run.logged_samples.values() for name in sample.fields)

    def by_fields(self, fields: frozenset[str], with_seeds: bool) -> list[ItemKey]:
        """Build a key for matching each document between runs, from the columns `fields` of its data set row."""
        if (fields, with_seeds) not in self._by_fields:
            names = sorted(fields)
            keys = []
            for run in self.runs:
                seed = run.pool_seed if with_seeds else 0
                copies: Counter[Hashable] = Counter()
                for repeats in run.documents:
                    row = tuple(map(run.logged_samples[repeats[0].id].fields.get, names))
                    keys.append(ItemKey(seed, (row, copies[row])))
                    copies[row] += 1
            self._by_fields[fields, with_seeds] = keys
        return self._by_fields[fields, with_seeds]

    @cached_property
    def by_text(self) -> list[list[ItemKey]]:
        """Keys for matching each document between runs by its text: one list per matching rule, the strictest first."""
        firsts = [(run.pool_seed, repeats[0]) for run in self.runs for repeats in run.documents]
        return [[ItemKey(seed, way(record)) for seed, record in firsts] for way in _BY_TEXT]


def item_keys(sides: Sequence[Items]) -> list[list[ItemKey]]:
    """Compute a key for each document in several sets of runs, such that documents of one item get equal keys."""
    runs = [run for side in sides for run in side.runs]
    fields = frozenset.intersection(*(side.fields for side in sides)) if sides else frozenset()
    has_plain = any(run.kind == "plain" for run in runs)
    if fields and (has_plain or len({run.signature.parts.get("data") for run in runs}) == 1):
        return [side.by_fields(fields, with_seeds=not has_plain) for side in sides]
    ways = [list(keys) for keys in zip(*(side.by_text for side in sides), strict=True)]
    if not ways or all(keys == ways[0][0] for keys in ways[0]):
        return ways[0] if ways else []
    return max(ways, key=_count_shared)


def _count_shared(keys_by_side: Sequence[Sequence[ItemKey]]) -> int:
    """Count the matches between sets of runs: items of one set that also occur in another."""
    items = [{key.item for key in keys} for keys in keys_by_side]
    return sum(map(len, items)) - len(set().union(*items))


def paired_records(first: Run, second: Run) -> list[tuple[Record, Record]]:
    """Pair the two runs' records of each item that both runs have. Of an item's repeated answers, the first is used."""
    ours, theirs = (
        {key.item: repeats[0] for key, repeats in zip(keys, run.documents, strict=True)}
        for run, keys in zip((first, second), item_keys([Items([first]), Items([second])]), strict=True)
    )
    return [(ours[item], theirs[item]) for item in ours if item in theirs]
