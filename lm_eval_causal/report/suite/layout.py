"""Which runs of different tasks are the same model, and which tasks form one column."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from lm_eval_causal.analysis.identity.models import by_model
from lm_eval_causal.core.hashing import numbered
from lm_eval_causal.metrics.registry import is_accuracy
from lm_eval_causal.report.leaderboard.boards import Board
from lm_eval_causal.report.leaderboard.entries import Entry
from lm_eval_causal.report.leaderboard.grouping import grouped, label_rows, told_apart
from lm_eval_causal.report.render.text import count
from lm_eval_causal.store.groups import GroupDefinition
from lm_eval_causal.store.runs import Run

ACCURACY = "accuracy"


@dataclass(frozen=True, eq=False)
class Model:
    """A model, checkpoint or system, with its row on each board that it has one on."""

    label: str
    rows: dict[int, Entry]  # by the board's id()

    def on(self, board: Board) -> Entry | None:
        """Its row there."""
        return self.rows.get(id(board))


@dataclass(frozen=True, eq=False)
class Part:
    """A task, or the tasks of a group.

    Attributes:
        name: The task's title, or the group's name.
        boards: One for each task.
        definitions: The group in each results file that has it. They agree in its members and its weighting.
    """

    name: str
    boards: Sequence[Board]
    definitions: Sequence[GroupDefinition] = ()

    def definition_for(self, model: Model) -> GroupDefinition | None:
        """The group as the model's own runs report it, if they do."""
        own = [group for board in self.boards if (row := model.on(board)) for group in row.run.group_definitions]
        return next((group for group in own if group in self.definitions), None)

    def admits(self, model: Model) -> bool:
        """False for a model that ran a group of this name only with other members, or another weighting."""
        if not self.definitions or self.definition_for(model):
            return True
        own = [group for board in self.boards if (row := model.on(board)) for group in row.run.group_definitions]
        return all(group.name != self.definitions[0].name for group in own)


def family_of(key: str) -> str:
    """Metrics of one family may be averaged over tasks. Every task's own kind of accuracy is of one."""
    is_of_our_controls = key.endswith(("_blind", "_acc", "_chance", "_majority", "_longest")) or key == "same_choice"
    return ACCURACY if is_accuracy(key) and not is_of_our_controls and "_without_" not in key else key


def models_of(boards: Sequence[Board]) -> list[Model]:
    """Where a board has several rows of one model, such as runs with and without --limit, the largest counts."""
    place_of = {id(row.run): (board, row) for board in boards for row in board.rows}
    rows_by_model = []
    for of_one_model in by_model([row.run for _, row in place_of.values()]):
        for runs in grouped(of_one_model, _whose_answers):
            places = sorted((place_of[id(run)] for run in runs), key=lambda place: place[1].size)
            rows_by_model.append({id(board): row for board, row in places})
    firsts = [Entry("", next(iter(rows.values())).runs) for rows in rows_by_model]
    label_rows(firsts)
    return [Model(first.label, rows) for first, rows in zip(firsts, rows_by_model, strict=True)]


def _whose_answers(run: Run) -> Hashable:
    """Given answers belong to their system, or else to their file."""
    return run.system, run.data.source if run.answers_given and not run.system else None


def parts_of(boards: Sequence[Board]) -> list[Part]:
    """A part for each outermost group that has a value, in each form in which it was run, and for each other board."""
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
        own = [group for group in groups if any(board is member for member in group.boards)]
        parts |= {id(part): part for part in own} if own else {id(board): Part(board.title, [board])}
    names = numbered(part.name for part in parts.values())
    return [replace(part, name=name) for name, part in zip(names, parts.values(), strict=True)]


def _groups_as_run(boards: Sequence[Board]) -> Iterator[Part]:
    """Each group of each results file that still has a row, if all its tasks were read and can be averaged."""
    members: dict[GroupDefinition, list[Board]] = defaultdict(list)
    current = set()
    for board in boards:
        current |= {group for run in board.runs for group in run.group_definitions}
        for group in dict.fromkeys(group for run in (*board.runs, *board.replaced) for group in _outermost(run)):
            members[group].append(board)
    for group, own in members.items():
        can_be_averaged = group.values or len({family_of(board.sort) for board in own}) == 1
        if group in current and {board.name for board in own} == group.tasks and can_be_averaged:
            yield Part(group.shown_name, own, [group])


def _outermost(run: Run) -> list[GroupDefinition]:
    """A group that only collects other groups has no value, so those that do have one stand in its place."""
    groups = [one for one in run.group_definitions if one.values or not any(below.values for below in one.subgroups)]
    return [group for group in groups if not any(group in other.subgroups for other in groups)]


def _is_same_group(known: Part, found: Part) -> bool:
    """Whether they have one name, the same boards, the same first metric, and a weighting in common."""
    groups = [*known.definitions, *found.definitions]
    if list(map(id, known.boards)) != list(map(id, found.boards)) or len({group.name for group in groups}) > 1:
        return False
    reporting = [group for group in groups if group.metric]
    if len({group.metric for group in reporting}) > 1:
        return False
    weightings = [set(group.weightings(group.metric or "")) for group in reporting]
    return not any(weightings) or bool(set.intersection(*weightings))


def _named(groups: Sequence[Part]) -> list[Part]:
    """Name each group, with what tells it from another form of itself."""
    names = [min((group.shown_name for group in part.definitions), key=len) for part in groups]
    details = []
    for number, part in enumerate(groups):
        namesakes = [place for place, name in enumerate(names) if name == names[number]]
        shots = f"{part.boards[0].rows[0].run.shots}-shot"
        details.append([count(len(part.boards), "task"), shots, f"variant {namesakes.index(number) + 1}"])
    return [replace(part, name=name) for part, name in zip(groups, told_apart(names, details), strict=True)]
