"""The results table with a row per model and a column per task, with each model's mean over tasks and its rank."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.analysis.grouping import grouped
from lm_eval_causal.analysis.pairing import Pairs
from lm_eval_causal.analysis.ranking import PairTest, pair_tests
from lm_eval_causal.analysis.table import Cell, Model, Part, is_sparse, models_of, parts_of
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.keys import Key
from lm_eval_causal.core.records import Floats
from lm_eval_causal.stats.intervals import SampleMean, combined, pooled
from lm_eval_causal.stats.means import Estimate
from lm_eval_causal.text.phrases import listed


@dataclass(frozen=True, eq=False)
class Score:
    """A column of the models-by-tasks table: one metric of one task or group."""

    part: Part
    metric: str | None  # None means the group's first metric, or else each task's ranking metric

    def name_on(self, board: Board) -> str:
        """Return the name of the metric that this column takes from one task's leaderboard."""
        of_group = next((group.metric for group in self.part.definitions if group.metric), None)
        return (
            self.metric or (None if board.named_sort in board.keys or board.kind == "probe" else of_group) or board.sort
        )

    @cached_property
    def key(self) -> Key:
        """The definition of the column's metric, taken from its first task."""
        name = self.name_on(self.part.boards[0])
        return self.part.keys.get(name) or self.part.boards[0].key(name)

    def mean(self, model: Model) -> SampleMean:
        """Compute a model's mean over this table column's tasks. None unless the model has a value on every task."""
        return Cell(model, self.part).mean(self.key.name, self.name_on)

    def of(self, model: Model) -> Estimate:
        """Compute the model's value in this column, with its confidence interval."""
        first, *others = self.part.boards
        if not others and first in model.entries:
            return model.entries[first].estimate(self.key.name)
        return self.mean(model).estimate()

    def difference(self, first: Model, second: Model) -> SampleMean:
        """Compute the mean per-item difference, model `first` minus `second`. It is None without logged samples."""
        weights = Cell(first, self.part).weights(self.key)
        differences = []
        for board in weights:
            pair = first.entries[board], second.entries.get(board)
            if not (pair[0].documents and pair[1] and pair[1].documents):
                return SampleMean(None)
            differences.append(Pairs(pair[0], pair[1]).difference(board.key(self.name_on(board)))[0])
        if is_sparse(self.key, differences, [first.entries[board].size for board in weights]):
            return pooled(differences)
        return combined(differences, list(weights.values())) if weights else SampleMean(None)


@dataclass(frozen=True, eq=False)
class Mean:
    """The unweighted mean of several columns of the models-by-tasks table."""

    scores: Sequence[Score]

    @property
    def key(self) -> Key:
        """The averaged metric's definition. It is labelled "Accuracy" if the tasks use different accuracy metrics."""
        key = self.scores[0].key
        is_one_metric = all(score.name_on(board) == key.name for score in self.scores for board in score.part.boards)
        return key if is_one_metric else replace(key, label=key.family.title())

    def of(self, model: Model) -> Estimate:
        """Compute a model's mean over the averaged table columns. None unless the model has a value in every column."""
        if len(self.scores) == 1:
            return self.scores[0].of(model)
        return combined([score.mean(model) for score in self.scores], [1] * len(self.scores)).estimate()

    def ranks(self, model: Model) -> bool:
        """Whether a model gets a rank: it has a mean over tasks, and none of its runs has broken or copied answers."""
        entries = [model.entries.get(board) for score in self.scores for board in score.part.boards]
        return self.of(model).value is not None and not any(entry and entry.flaw for entry in entries)

    def tests(self, ranked: Sequence[Model]) -> list[PairTest]:
        """Run a paired significance test of the mean over tasks, between every two of the models `ranked`."""

        def difference(first: int, second: int) -> tuple[SampleMean, Floats]:
            means = [score.difference(ranked[first], ranked[second]) for score in self.scores]
            return combined(means, [1] * len(means)), np.empty(0)

        return pair_tests(range(len(ranked)), difference)


@dataclass(frozen=True)
class Matrix:
    """The table of results with a row for each model, and a column for each task or group.

    Attributes:
        models: Its rows, in the order of the first mean.
        scores: Its columns.
        means: A mean over columns for each kind of metric, the one with most columns first. It may cover just one.
    """

    models: Sequence[Model]
    scores: Sequence[Score]
    means: Sequence[Mean]

    @property
    def boards(self) -> list[Board]:
        """The leaderboards of all the tasks in the table."""
        return [board for part in self.parts for board in part.boards]

    @property
    def parts(self) -> list[Part]:
        """The tasks and groups that have a column."""
        return list(dict.fromkeys(score.part for score in self.scores))

    def by_task(self, part: Part) -> "Matrix":
        """Expand a task group: return the results table with a separate column for each of the group's tasks."""
        scores = []
        for board in part.boards:
            for score in (score for score in self.scores if score.part is part):
                key = score.name_on(board)
                scores.append(Score(Part(board.title, [board]), score.metric or (key if key in board.keys else None)))
        return replace(self, scores=scores, means=[])


def matrix_of(boards: Sequence[Board], metrics: Sequence[str] = ()) -> Matrix:
    """Build the models-by-tasks table: a column per task or group, or per task and metric if `metrics` is given."""
    boards = [board.on_shared_documents() for board in boards]
    models = models_of(boards)
    scores = [score for part in parts_of(boards) for score in _scores_of(part, metrics, models)]
    if not scores:
        raise InputError(
            f"No task or group has a value of {listed(metrics)} for all its documents. Name other --columns."
        )
    families = grouped(scores, lambda score: score.metric or score.key.family)
    if not metrics:
        families.sort(key=len, reverse=True)
    means = [Mean(family) for family in families]
    sign = 1 if means[0].key.higher_is_better is False else -1
    models.sort(key=lambda model: (not means[0].ranks(model), sign * (means[0].of(model).value or 0), model.label))
    return Matrix(models, scores, means)


def _scores_of(part: Part, metrics: Sequence[str], models: Sequence[Model]) -> Iterator[Score]:
    if not metrics and part.boards[0].kind == "probe":
        metrics = ("output_acc", "probe_acc", "probe_blind_acc")
    elif not metrics:
        yield Score(part, None)
    for metric in metrics:
        score = Score(part, metric)
        if any(score.of(model).value is not None for model in models):
            yield score
