"""Counters for position bias, prompt format changes and causes of wrong answers. They can be summed over tasks, and
used without the logged samples.

A count's name is its kind followed by its qualifiers (in capitals below, such as LABEL), joined by `count_name`.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from lm_eval_causal.core.records import Record

Counts = Counter[str]

KEY_LABEL = "key"  # LABEL: the items whose one right option has this label
OFFERED = "offered"  # LABEL, K: the items with one right option that have this label among their K options
PLACE_EXCESS = "place excess"  # LABEL, E: the items where this position is chosen E/PARTS more often than expected
KEY_DROP = (
    "key drop"  # K, PLACE, D: the items with K options and the right one at PLACE that lose D/PARTS when reordered
)
CHANGED = "changed"  # VARIANT, HOW: the items where this format feature (such as BOS) was "added" or "removed"
CAUSE = "cause"  # OUTCOME, CAUSE, FILTER: the answers with this outcome and cause under this filter
OWN_OPTIONS = "own_options"  # the number of distinct sets of option texts among the items
UNKNOWN_ENDINGS = "unknown_endings"  # the graded answers whose log does not say how they ended
PARTS = 144  # fractions are stored in 144ths, which is exact for shares of 2, 3 or 4 option orders and their products
_SEPARATOR = "\t"
_MOST_LABELS = 26


def count_name(kind: str, *values: object) -> str:
    """Build a counter's name by joining `kind` and `values` with tabs, such as "offered", "A" and 4."""
    return _SEPARATOR.join(map(str, (kind, *values)))


def counts_of(counts: Mapping[str, int], kind: str) -> dict[tuple[str, ...], int]:
    """Return the counters whose tab-separated name starts with `kind`, keyed by the remaining parts of the name."""
    prefix = kind + _SEPARATOR
    return {tuple(name.split(_SEPARATOR)[1:]): n for name, n in counts.items() if name.startswith(prefix)}


def count_checks(records: Sequence[Record]) -> Counts:
    """Count right answers per label, effects of option reordering, prompt format changes and causes of errors."""
    counts = _count_key(records)
    for record in records:
        if record.variants:
            _count_orders(record, counts)
            counts.update(
                count_name(CHANGED, name, one["change"]) for name, one in record.variants.items() if one["change"]
            )
        if record.outcome:
            counts[UNKNOWN_ENDINGS] += record.ending == "unknown"
            for name, one in {"": {"outcome": record.outcome, "cause": record.cause}, **record.filters}.items():
                if one.get("cause"):
                    counts[count_name(CAUSE, one["outcome"], one["cause"], name)] += 1
    return counts


def _count_key(records: Sequence[Record]) -> Counts:
    """Count how often each option label is listed and is the right answer, if items share labels such as A-D."""
    keyed = Counter(
        (tuple(record.option_labels or record.options), record.right_options[0])
        for record in records
        if record.options and len(record.options) > 1 and record.right_options and len(record.right_options) == 1
    )
    counts: Counts = Counter()
    if keyed:
        counts[OWN_OPTIONS] = len({frozenset(record.options or ()) for record in records})
    if len({label for labels, _ in keyed for label in labels}) <= min(_MOST_LABELS, keyed.total()):
        for (labels, right), items in keyed.items():
            counts[count_name(KEY_LABEL, labels[right].strip())] += items
            for label in labels:
                counts[count_name(OFFERED, label.strip(), len(labels))] += items
    return counts


def _count_orders(record: Record, counts: Counts) -> None:
    others = [(one["order"], one["chosen"]) for one in record.variants.values() if one["order"]]
    if not others:
        return
    size = len(others[0][0])
    orders = [(list(range(size)), record.chosen_option), *others]
    # Count the choices of each position, minus the count expected if the chosen option did not depend on order.
    excess: Counter[int] = Counter()
    for own_order, chosen in orders:
        if chosen is None:
            continue
        for order, _ in orders:
            excess[order.index(chosen)] += ((len(orders) if order is own_order else 0) - 1) * PARTS // len(orders) ** 2
    for place, label in enumerate(record.option_labels or [f"#{number + 1}" for number in range(size)]):
        counts[count_name(PLACE_EXCESS, label.strip(), excess[place])] += 1
    if record.right_options and len(record.right_options) == 1:
        (key,) = record.right_options
        drop = PARTS * (record.chosen_option == key) - PARTS * sum(chosen == key for _, chosen in others) // len(others)
        counts[count_name(KEY_DROP, size, key, drop)] += 1
