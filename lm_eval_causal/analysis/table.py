"""The table of results: a value for each model, task, item and metric, from every kind of run.

A `Board` (one task's leaderboard) is a column, and a `Model` is a row. An `Entry` is one model on one task, and holds
the values by item and metric. A `Part` is a task, or a group that joins its tasks' columns.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.analysis.entries import Entry
from lm_eval_causal.analysis.grouping import grouped, label_rows, told_apart
from lm_eval_causal.analysis.identity.models import by_model
from lm_eval_causal.core.hashing import numbered
from lm_eval_causal.core.keys import Key, Keys
from lm_eval_causal.stats.intervals import SampleMean, combined, pooled
from lm_eval_causal.store.groups import WEIGHTINGS, GroupDefinition, Weighting
from lm_eval_causal.store.runs import Run
from lm_eval_causal.text.phrases import count

_FEWEST_FOR_A_TASK = 5  # the fewest documents that give a task's mean a usable standard error


@dataclass(frozen=True, eq=False)
class Model:
    """A model, checkpoint or system, with its row in the leaderboard of each task that it was evaluated on."""

    label: str
    entries: dict[Board, Entry]


@dataclass(frozen=True, eq=False)
class Part:
    """A task or a task group, which the table of results shows as one unit.

    Attributes:
        name: The task's title, or the group's name.
        boards: The leaderboard of each task.
        definitions: The group's definition in each results file. They all have the same members and weighting.
    """

    name: str
    boards: Sequence[Board]
    definitions: Sequence[GroupDefinition] = ()

    @cached_property
    def keys(self) -> dict[str, Key]:
        """The metrics of all the tasks, by name."""
        return {name: key for board in reversed(self.boards) for name, key in board.keys.items()}

    def weighting(self, key: Key) -> Weighting | None:
        """Find how a group weights its tasks for a metric. None if no known weighting gives its reported values."""
        reporting = [group for group in self.definitions if group.values]
        return next((way for way in WEIGHTINGS if all(way in group.weightings(key) for group in reporting)), None)

    def weights(self, key: Key, sizes: Mapping[Board, int]) -> dict[Board, float]:
        """Compute each task's weight in the group's value of a metric, from the tasks' numbers of documents."""
        if not self.definitions:
            return {board: size or 1 for board, size in sizes.items()}
        group = max(self.definitions, key=lambda group: (key.name in group.values, len(group.values)))
        weighting = self.weighting(key)
        weights = weighting and group.weights(key, {board.name: size for board, size in sizes.items()}, weighting)
        return {board: weights[board.name] for board in sizes if weights and weights.get(board.name)}


@dataclass(frozen=True, eq=False)
class Cell:
    """One model's results on a task or group, with the interface of a leaderboard row: `keys`, `counts`, `mean`."""

    model: Model
    part: Part

    @cached_property
    def entries(self) -> dict[Board, Entry]:
        """The model's leaderboard row for each task of the group.
        Empty if the model lacks a task, or was run on a differently defined group of that name.
        """
        entries = {board: self.model.entries[board] for board in self.part.boards if board in self.model.entries}
        names = {group.name for group in self.part.definitions}
        namesakes = [
            group for entry in entries.values() for group in entry.run.group_definitions if group.name in names
        ]
        is_other_form = namesakes and not any(group in self.part.definitions for group in namesakes)
        return {} if is_other_form or len(entries) < len(self.part.boards) else entries

    @property
    def keys(self) -> Keys:
        """The metrics of the task or group, by name."""
        return self.part.keys

    @cached_property
    def counts(self) -> Counter[str]:
        """The model's counts, such as of empty answers, summed over the tasks."""
        counts: Counter[str] = Counter()
        for entry in self.entries.values():
            counts.update(entry.counts)
        return counts

    def weights(self, key: Key) -> dict[Board, float]:
        """Compute each task's weight in the model's value of a metric. Empty if the group's weighting is unknown."""
        return self.part.weights(key, {board: entry.size for board, entry in self.entries.items()})

    def mean(self, name: str, per_board: Callable[[Board], str] | None = None) -> SampleMean:
        """Average a metric over a group's tasks, as the group defines. `per_board` may name a metric for each task."""
        key = self.keys.get(name, Key(name))
        weights = self.weights(key)
        own_means = [entry.mean(name) for entry in self.entries.values()] if key.role == "control" else []
        if own_means and is_sparse(key, own_means, [entry.size for entry in self.entries.values()]):
            return pooled(own_means)
        # Average a robustness metric, such as accuracy with reordered options, over only the tasks that have it.
        if key.role == "control" and not per_board:
            weights = {
                board: weight for board, weight in weights.items() if self.entries[board].value(name) is not None
            }
        if weights:
            means = [self.entries[board].mean(per_board(board) if per_board else name) for board in weights]
            return combined(means, list(weights.values()))
        own = [group for entry in self.entries.values() for group in entry.run.group_definitions]
        reported = next((one.values[name] for one in own if one in self.part.definitions and name in one.values), None)
        documents = sum(entry.size for entry in self.entries.values())
        return (
            SampleMean(reported.value, reported.stderr, documents, documents, key.bounds)
            if reported
            else SampleMean(None)
        )


def cells_of(board: Board) -> list[Cell]:
    """Wrap each row of one leaderboard as a `Cell`: one model's results on that single task."""
    part = Part(board.title, [board])
    return [Cell(Model(row.label, {board: row}), part) for row in board.rows]


def models_of(boards: Sequence[Board]) -> list[Model]:
    """Collect each model's leaderboard rows. Of its several rows on one task, keep the one with most documents."""
    place_of = {id(row.run): (board, row) for board in boards for row in board.rows}
    rows_by_model = []
    for of_one_model in by_model([row.run for _, row in place_of.values()]):
        for runs in grouped(of_one_model, _whose_answers):
            places = sorted((place_of[id(run)] for run in runs), key=lambda place: place[1].size)
            rows_by_model.append(dict(places))
    firsts = [Entry("", next(iter(rows.values())).runs) for rows in rows_by_model]
    label_rows(firsts)
    return [Model(first.label, rows) for first, rows in zip(firsts, rows_by_model, strict=True)]


def _whose_answers(run: Run) -> Hashable:
    """Identify who wrote a run's user-supplied answers: the named system, or else the file."""
    return run.system, run.data.source if run.answers == "given" and not run.system else None


def parts_of(boards: Sequence[Board]) -> list[Part]:
    """List the columns of the results table: each top-level task group with a score, and each task outside such groups.
    A group that was run with different members or settings gets a column for each variant.
    """
    groups: list[Part] = []
    for found in _groups_as_run(boards):
        for place, known in enumerate(groups):
            if _is_same_group(known, found):
                groups[place] = replace(known, definitions=[*known.definitions, *found.definitions])
                break
        else:
            groups.append(found)
    groups = _named(groups)
    parts: dict[int, Part] = {}
    for board in boards:
        own = [group for group in groups if board in group.boards]
        parts |= {id(part): part for part in own} if own else {id(board): Part(board.title, [board])}
    names = numbered(part.name for part in parts.values())
    return [replace(part, name=name) for name, part in zip(names, parts.values(), strict=True)]


def _groups_as_run(boards: Sequence[Board]) -> Iterator[Part]:
    """Yield each results file's task groups that can be averaged, lack no task, and were not replaced by a rerun."""
    members: dict[GroupDefinition, list[Board]] = defaultdict(list)
    current = set()
    for board in boards:
        current |= {group for run in board.runs for group in run.group_definitions}
        for group in dict.fromkeys(group for run in (*board.runs, *board.replaced) for group in _outermost(run)):
            members[group].append(board)
    for group, own in members.items():
        can_be_averaged = group.values or len({board.key(board.sort).family for board in own}) == 1
        if group in current and {board.name for board in own} == group.tasks and can_be_averaged:
            yield Part(group.shown_name, own, [group])


def _outermost(run: Run) -> list[GroupDefinition]:
    """List a run's top-level task groups. A group with no overall score is replaced by its subgroups that have one."""
    groups = [one for one in run.group_definitions if one.values or not any(below.values for below in one.subgroups)]
    return [group for group in groups if not any(group in other.subgroups for other in groups)]


def _is_same_group(known: Part, found: Part) -> bool:
    """Whether two task groups agree in name, tasks and first metric, and could have weighted their tasks alike."""
    groups = [*known.definitions, *found.definitions]
    if known.boards != found.boards or len({group.name for group in groups}) > 1:
        return False
    reporting = [group for group in groups if group.metric]
    if len({group.metric for group in reporting}) > 1:
        return False
    weightings = [set(group.weightings(Key(group.metric or ""))) for group in reporting]
    return not any(weightings) or bool(set.intersection(*weightings))


def _named(groups: Sequence[Part]) -> list[Part]:
    """Label each task group, adding a detail such as "5-shot" where several variants share a name."""
    names = [min((group.shown_name for group in part.definitions), key=len) for part in groups]
    details = []
    for number, part in enumerate(groups):
        namesakes = [place for place, name in enumerate(names) if name == names[number]]
        shots = f"{part.boards[0].rows[0].run.shots}-shot"
        details.append([count(len(part.boards), "task"), shots, f"variant {namesakes.index(number) + 1}"])
    return [replace(part, name=name) for part, name in zip(groups, told_apart(names, details), strict=True)]


def is_sparse(key: Key, means: Sequence[SampleMean], sizes: Sequence[int]) -> bool:
    """Whether a robustness metric, such as reordered accuracy, has too few documents in some tasks for task means.
    The task group's mean must then pool all the documents.
    """
    fewest = 0 if key.is_sampled else 1
    return key.role == "control" and any(
        fewest <= one.n < min(_FEWEST_FOR_A_TASK, size) for one, size in zip(means, sizes, strict=True)
    )
