"""Finds flaws in a benchmark: duplicates, skewed or disputed answer keys, and option lengths that leak the answer."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.analysis.entries import Entry
from lm_eval_causal.analysis.findings.claims import MARGIN, Scores, answer_of, finding, share_of
from lm_eval_causal.analysis.identity.items import Items, item_keys
from lm_eval_causal.analysis.table import Cell
from lm_eval_causal.core.findings import Finding
from lm_eval_causal.core.records import Record
from lm_eval_causal.metrics.check_counts import KEY_LABEL, OFFERED, OWN_OPTIONS, counts_of
from lm_eval_causal.metrics.option_scores import CHANCE, LONGEST
from lm_eval_causal.metrics.outcomes import REGRADED
from lm_eval_causal.store.runs import Run

_TESTS = 4  # the tests for a give-away label or option length, which share the false positive rate
_FEWEST_JUDGES = 3  # the fewest models whose agreement on a wrong option means anything
DISPUTED = 0.8  # an answer key is worth checking if this share of those models picks the same other option
_MOST_IDS = 10


class Suspect(NamedTuple):
    """How far the models that beat chance agree on a wrong option of one item, which hints at a wrong answer key."""

    records: Sequence[Record]  # the item's record from each of those models
    option: int | None  # the wrong option that they chose most often
    share: float  # the share of those models that chose it


def soundness_findings(cells: Sequence[Cell], tasks: int = 1) -> list[Finding]:
    """Check a task's or task group's items for flaws, such as duplicates, using all the models' results.
    The significance tests are corrected for multiple comparisons over `tasks` tasks.
    """
    with_options = [cell for cell in cells if cell.entries and cell.mean(CHANCE.name).value]
    if not with_options:
        return []
    cell = max(with_options, key=lambda cell: (cell.counts["answers"], cell.counts[OWN_OPTIONS]))
    found = [
        has_duplicates(list(cell.entries.values())),
        has_skewed_key(cell.counts, tasks),
        longest_is_right(cell, tasks),
    ]
    if suspects := suspect_keys(with_options):
        items = list(chain(*suspects.values()))
        ids = [one.records[0].id for one in disputed(items)]
        remedy = "Check those with a high suspect_key in leaderboard --table items." if ids else None
        details = {"items": len(ids), "out_of": len(items), "ids": ids[:_MOST_IDS]}
        found.append(Finding("has_suspect_keys", "yes" if ids else "no", remedy=remedy, details=details))
    answers = {one.answer for one in found}
    details = {"ruled_out": [one.kind for one in found if one.answer == "no"], "items": cell.counts["answers"]}
    return [Finding("is_sound", answer_of(answers == {"no"}, "yes" in answers), details=details), *found]


def disputed(suspects: Iterable[Suspect]) -> list[Suspect]:
    """Select the items where most models agree on an option other than the answer key, strongest agreement first."""
    return sorted((one for one in suspects if one.share >= DISPUTED), key=lambda one: -one.share)


def has_duplicates(entries: Sequence[Entry]) -> Finding:
    """Count the items that duplicate an earlier item of their task."""
    counts = [entry.run.duplicates for entry in entries]
    items = sum(filter(None, counts))
    pairs = [list(pair) for entry in entries for pair in entry.run.duplicate_of.items()]
    remedy = "leaderboard --table items names them under duplicate_of." if items else None
    details = {"items": items, "pairs": pairs[:_MOST_IDS]}
    return Finding("has_duplicates", answer_of(items > 0, None not in counts), remedy=remedy, details=details)


def has_skewed_key(counts: Mapping[str, int], tasks: int = 1) -> Finding:
    """Decide whether the answer key is skewed: one label is right significantly more often than at random."""
    right = {label: items for (label,), items in counts_of(counts, KEY_LABEL).items()}
    if not right:  # the options have no labels, so there is no position that a model could favour
        return Finding("has_skewed_key", "no" if counts.get(OWN_OPTIONS) else "unclear")
    total = sum(right.values())
    expected: dict[str, float] = defaultdict(float)
    for (label, size), items in counts_of(counts, OFFERED).items():
        expected[label] += items / int(size) / total
    label = max(right, key=lambda label: right[label] / total - expected[label])
    share = share_of(right[label] / total, total)
    is_shown = right[label] / total >= expected[label] + MARGIN and share.is_above(
        expected[label], _TESTS * tasks * len(expected)
    )
    answer = answer_of(is_shown, share.is_below(expected[label] + MARGIN))
    found = finding("has_skewed_key", answer, share, {"label": label, "expected": expected[label], "is_share": True})
    return replace(found, remedy="Balance the key, or compare scores with that share." if is_shown else None)


def longest_is_right(scores: Scores, tasks: int = 1) -> Finding:
    """Decide whether always picking the longest option beats chance, in tasks whose options differ between items."""
    longest, chance = scores.mean(LONGEST.name), scores.mean(CHANCE.name).value or 0
    # Skip tasks with fixed options, such as yes and no: picking the longest would only test one label's frequency.
    if 2 * scores.counts[OWN_OPTIONS] <= longest.n:
        has_texts = scores.counts[OWN_OPTIONS] and longest.value != chance
        return Finding("longest_is_right", "no" if has_texts else "unclear")
    is_shown = (longest.value or 0) >= chance + MARGIN and longest.is_above(chance, _TESTS * tasks)
    found = finding(
        "longest_is_right",
        answer_of(is_shown, longest.is_below(chance + MARGIN)),
        longest,
        {"chance": chance, "is_share": True},
    )
    return replace(found, remedy="Give the wrong options similar lengths." if is_shown else None)


def _is_above_chance(scores: Scores) -> bool:
    """Whether a model beats chance. A generated answer is graded by the option it states, not by the task's filter."""
    chance = scores.mean(CHANCE.name).value
    key = next((name for name, key in scores.keys.items() if key.is_accuracy), None)
    if key is None or chance is None:
        return False
    regraded = scores.mean(REGRADED.of(key))
    return (scores.mean(key) if regraded.value is None else regraded).is_above(chance)


def suspect_keys(cells: Sequence[Cell]) -> dict[Board, list[Suspect]]:
    """Score each item of a task or group by how likely its answer key is wrong, from every model's results.

    The score, shown as `suspect_key`, is the largest share of models that agree on one wrong option. Only models that
    are clearly above chance count, and the result is empty with fewer than three of them.
    """
    cells = [cell for cell in cells if cell.entries and all(entry.run.records for entry in cell.entries.values())]
    judges = [cell for cell in cells if _is_above_chance(cell)] if len(cells) >= _FEWEST_JUDGES else []
    if len(judges) < _FEWEST_JUDGES:
        return {}
    return {board: list(_suspects([cell.entries[board].run for cell in judges])) for board in judges[0].entries}


def _suspects(runs: Sequence[Run]) -> Iterator[Suspect]:
    by_item: dict[Hashable, list[Record]] = defaultdict(list)
    for run, keys in zip(runs, item_keys([Items([run]) for run in runs]), strict=True):
        for key, (record, *_) in zip(keys, run.documents, strict=True):
            by_item[key.item].append(record)
    for records in by_item.values():
        right = {option for record in records for option in record.right_options or ()}
        if right and len(records) >= _FEWEST_JUDGES:
            wrong = Counter(one.chosen_option for one in records if one.chosen_option not in {None, *right})
            option, models = wrong.most_common(1)[0] if wrong else (None, 0)
            yield Suspect(records, option, models / len(records))
