"""The table of models by tasks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.metrics.registry import bounds_of
from lm_eval_causal.report.leaderboard.boards import Board
from lm_eval_causal.report.leaderboard.grouping import grouped
from lm_eval_causal.report.render.text import listed, name_of
from lm_eval_causal.report.suite.layout import ACCURACY, Model, Part, family_of, models_of, parts_of
from lm_eval_causal.stats.intervals import SampleMean, combined
from lm_eval_causal.stats.means import Estimate
from lm_eval_causal.store.groups import WEIGHTINGS, Weighting


@dataclass(frozen=True, eq=False)
class Score:
    """A column: one metric of one part. A group's value is the one that the group defines."""

    part: Part
    metric: str | None  # None: the group's first, or else the one that each board is ranked by

    def key_on(self, board: Board) -> str:
        """The metric's key on one of the part's boards."""
        return self.metric or (None if board.is_sort_named else self._metric_of_group) or board.sort

    @cached_property
    def _metric_of_group(self) -> str | None:
        if any(board.is_probe for board in self.part.boards):
            return None
        return next((group.metric for group in self.part.definitions if group.metric), None)

    @property
    def key(self) -> str:
        """The same on its first board."""
        return self.key_on(self.part.boards[0])

    @property
    def higher_is_better(self) -> bool | None:
        """None where neither direction is worse."""
        boards = self.part.boards
        return next((board for board in boards if self.key in board.scores), boards[0]).higher_is_better(self.key)

    @cached_property
    def weighting(self) -> Weighting | None:
        """How the group averages its tasks. None where no known way gives the values that its runs report."""
        reporting = [group for group in self.part.definitions if group.values]
        return next((way for way in WEIGHTINGS if all(way in group.weightings(self.key) for group in reporting)), None)

    def weights(self, model: Model) -> list[float] | None:
        """The weight of each of the part's boards, which is 0 for one that the group leaves out of this metric.

        None where the model lacks a task or ran another form of the group, or where the value is no known mean.
        """
        sizes = {board.name: row.size for board in self.part.boards if (row := model.on(board))}
        if any(model.on(board) is None for board in self.part.boards) or not self.part.admits(model):
            return None
        if not self.part.definitions:
            return [sizes[board.name] / (sum(sizes.values()) or 1) or 1.0 for board in self.part.boards]
        group = max(self.part.definitions, key=lambda group: (self.key in group.values, len(group.values)))
        weights = self.weighting and group.weights(self.key, sizes, self.weighting)
        return [weights.get(board.name, 0.0) for board in self.part.boards] if weights else None

    def sample_mean(self, model: Model) -> SampleMean:
        """The mean behind `of`. It has no value unless the model has one on every board that enters it."""
        weights = self.weights(model)
        if weights is None:
            group = self.part.definition_for(model)
            if group is None or self.weighting or self.key not in group.values:
                return SampleMean(None)
            value, stderr, *_ = group.values[self.key]
            documents = sum(row.size for row in map(model.on, self.part.boards) if row)
            return SampleMean(value, stderr, documents, documents, bounds_of(self.key))
        entering = [(board, weight) for board, weight in zip(self.part.boards, weights, strict=True) if weight]
        means = [model.rows[id(board)].sample_mean(self.key_on(board)) for board, _ in entering]
        return combined(means, [weight for _, weight in entering])

    def of(self, model: Model) -> Estimate:
        """The model's value, with its interval."""
        first, *others = self.part.boards
        if first.is_probe and not others and (row := model.on(first)):
            return row.estimate(self.key)
        return self.sample_mean(model).estimate()


@dataclass(frozen=True, eq=False)
class Mean:
    """The mean of several columns, each with the same weight."""

    scores: Sequence[Score]

    @property
    def name(self) -> str:
        """Of its metric, or their family."""
        keys = {score.key_on(board) for score in self.scores for board in score.part.boards}
        return name_of(keys.pop()) if len(keys) == 1 else ACCURACY.title()

    @property
    def boards(self) -> list[Board]:
        """All that it covers."""
        return [board for score in self.scores for board in score.part.boards]

    def of(self, model: Model) -> Estimate:
        """Its value is None unless the model has one in every column."""
        if len(self.scores) == 1:
            return self.scores[0].of(model)
        return combined([score.sample_mean(model) for score in self.scores], [1] * len(self.scores)).estimate()

    def ranks(self, model: Model) -> bool:
        """Whether the model has a value, and no row with flawed answers enters it."""
        rows = [model.on(board) for board in self.boards]
        return self.of(model).value is not None and not any(row and row.flaw for row in rows)


@dataclass(frozen=True)
class Matrix:
    """Models by tasks.

    Attributes:
        models: Its rows, in the order of the first mean.
        scores: Its columns.
        means: One for each family of metrics, that with the most columns first. It may be of a single column.
    """

    models: Sequence[Model]
    scores: Sequence[Score]
    means: Sequence[Mean]

    @property
    def boards(self) -> list[Board]:
        """Each once."""
        return [board for part in self.parts for board in part.boards]

    @property
    def parts(self) -> list[Part]:
        """Each once."""
        return list(dict.fromkeys(score.part for score in self.scores))

    def by_task(self, part: Part) -> "Matrix":
        """The same models, with a column for each task of a group."""
        scores = []
        for board in part.boards:
            for score in (score for score in self.scores if score.part is part):
                key = score.key_on(board)
                scores.append(Score(Part(board.title, [board]), score.metric or (key if key in board.scores else None)))
        return replace(self, scores=scores, means=[])


def matrix_of(boards: Sequence[Board], metrics: Sequence[str] = ()) -> Matrix:
    """With a column for each part, or for each part and each of `metrics` that it has."""
    models = models_of(boards)
    scores = [score for part in parts_of(boards) for score in _scores_of(part, metrics, models)]
    if not scores:
        raise InputError(
            f"No task or group has a value of {listed(metrics)} for all its documents. Name other --columns."
        )
    families = grouped(scores, lambda score: score.metric or family_of(score.key))
    if not metrics:
        families.sort(key=len, reverse=True)
    means = [Mean(family) for family in families]
    sign = 1 if means[0].scores[0].higher_is_better is False else -1
    models.sort(key=lambda model: (not means[0].ranks(model), sign * (means[0].of(model).value or 0), model.label))
    return Matrix(models, scores, means)


def _scores_of(part: Part, metrics: Sequence[str], models: Sequence[Model]) -> Iterator[Score]:
    if not metrics and part.boards[0].is_probe:
        metrics = ("output_acc", "probe_acc", "probe_blind_acc")
    elif not metrics:
        yield Score(part, None)
    for metric in metrics:
        score = Score(part, metric)
        if any(score.of(model).value is not None for model in models):
            yield score
