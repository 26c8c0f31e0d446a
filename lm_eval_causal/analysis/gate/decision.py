"""Chooses and runs the regression tests of a new run (NEW), covering every task and document of a baseline (BASE)."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from lm_eval_causal.analysis.boards import POOL_SHARE, Board
from lm_eval_causal.analysis.gate.checks import Check, check_pooled, check_task, has_usable_base, not_tested
from lm_eval_causal.analysis.gate.matching import matched
from lm_eval_causal.analysis.gate.movement import Moves
from lm_eval_causal.analysis.gate.outcomes import decide, is_accounted_for
from lm_eval_causal.analysis.gathering import boards_of
from lm_eval_causal.analysis.grouping import grouped
from lm_eval_causal.analysis.metric_names import known_metric, known_metrics
from lm_eval_causal.analysis.pairing import Pairs
from lm_eval_causal.analysis.table import Part
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.findings import Finding
from lm_eval_causal.store.runs import Run
from lm_eval_causal.text.phrases import listed

ALL_TASKS = "all tasks"


@dataclass(frozen=True)
class Decision:
    """The results of all the tests of whether a new run (NEW) is worse than a baseline run (BASE)."""

    by_task: Sequence[Check]
    pooled: Sequence[Check] = ()  # the test over all tasks first, and then one for each task group
    unchecked: Sequence[Finding] = ()  # why each untested task or run was not tested

    @property
    def fails(self) -> bool:
        """Whether any test finds that the new run is worse than the baseline run, or has broken or copied answers."""
        return any(check.fails for check in (*self.pooled, *self.by_task))

    @property
    def gaps(self) -> list[Finding]:
        """A warning for each task or document left untested. The new run passes only with none, and no failed test."""
        return [*self.unchecked, *(check.gap for check in self.by_task if check.gap)]

    @cached_property
    def widest(self) -> list[Check]:
        """The regression tests that no test pooled over more tasks includes.
        These alone decide whether the new run's drop from the baseline run is within the tolerance.
        """
        covered = [set(wide.members) for wide in self.pooled]
        return [
            check
            for check in (*self.pooled, *self.by_task)
            if not any(set(check.members or [(check.boards[0], check.key.name)]) < members for members in covered)
        ]

    @property
    def is_within(self) -> bool:
        """Whether the new run is shown to be within the allowed tolerance of the baseline run, and fails no test."""
        return not self.fails and not self.gaps and all(check.is_within for check in self.widest)


def gate(
    base: Sequence[Run], new: Sequence[Run], metrics: Sequence[str] = (), tolerances: Mapping[str, float] | None = None
) -> Decision:
    """Test whether the runs `new` are worse than the runs `base`: per task, per task group, and over all tasks.

    Args:
        base: The runs to measure against.
        new: The runs to test.
        metrics: The metrics to test, as the user typed them. By default, each task's main metrics.
        tolerances: The loss to allow, by the name of a metric, and under "" for every other.
    """
    boards, unchecked = matched(boards_of(base), boards_of(new))
    if not boards:
        return Decision((), (), unchecked)
    named = known_metrics(metrics, boards, "compare")
    allowed = {name and known_metric(name, boards, "tolerate"): value for name, value in (tolerances or {}).items()}
    keys = [[key for key in named if _has(board, key)] if named else _default_metrics(board) for board in boards]
    chosen = {key for own in keys for key in own}
    if unused := allowed.keys() - {"", *chosen}:
        raise InputError(f"--tolerance names {listed(sorted(unused))}, which is not tested. Add it with --metric.")
    if absent := [key for key in named if key not in chosen]:
        unchecked.append(not_tested("unknown_metric", "Choose another --metric.", metrics=absent))

    checks = []
    for board, own in zip(boards, keys, strict=True):
        pairs = Pairs(*board.rows)
        moves = Moves(pairs)
        checks += [
            check_task(board, pairs, moves, board.key(key), allowed.get(key, allowed.get("", 0.0))) for key in own
        ]
        if not own and (chosen or not named):
            add = "".join(f"Add --metric {key}, or name" for key in _default_metrics(board)[:1]) or "Name"
            unchecked.append(not_tested("no_metric", f"{add} a narrower folder.", board.title))
    checks, pooled = _tested(checks, list(_pooled(checks, by_family=not named)))
    return Decision([_accounted_for(check, pooled) for check in checks], pooled, unchecked)


def _has(board: Board, key: str) -> bool:
    """Whether the baseline run has the metric `key`, even if its value is NaN."""
    base = board.rows[0]
    return base.value(key) is not None or key in base.run.metric_parts


def _default_metrics(board: Board) -> list[str]:
    """Choose the metrics to test by default: the ranking metric, and the first reference or task metric."""
    own = _own_metrics(board)
    keys = {
        "probe": ["output_acc", "probe_acc"],
        "retrieval": ["unsupported", *own],
        "written": [POOL_SHARE, *own] if board.share == POOL_SHARE else own,
    }.get(board.kind, own)
    keys = keys or ([board.share] if all(run.kind == "causal" for run in board.runs) else [])
    return [key for key in keys if has_usable_base(board, key)] or keys


def _own_metrics(board: Board) -> list[str]:
    """Choose the task's first metric that declares whether higher is better.
    If that metric is not a mean over documents, as perplexity is not, also choose the first metric that is.
    """
    base = board.rows[0]
    parts = base.run.metric_parts
    # Take the metric names from the baseline run, since `board.quality` omits a metric that is NaN in both runs.
    keys = [key for key in base.keys if key in parts or key in board.quality] if base.run.as_stock else board.quality
    keys = [key for key in keys if board.key(key).higher_is_better is not None and _has(board, key)]
    means = [key for key in keys if key not in parts or parts[key].is_mean][:1] if base.run.as_stock else []
    return list(dict.fromkeys([*keys[:1], *(key for key in means if key in parts)]))


def _pooled(checks: Sequence[Check], by_family: bool) -> Iterator[Check]:
    """Yield regression tests pooled over tasks that share a metric. `by_family` treats all accuracies as one metric.

    Perplexities are not pooled: they are tested as logarithms, whose mean is not a group's mean perplexity.
    """
    poolable = [one for one in checks if one.comparison and not one.comparison.paired.aggregation.is_exponential]
    for family in grouped(poolable, lambda check: (check.key.family if by_family else check.key.name, check.sign)):
        by_board = {check.boards[0]: check for check in family}
        definitions = grouped(
            (one for board in by_board for run in board.runs for one in run.group_definitions), lambda one: one.name
        )
        parts = [
            Part(
                same[0].shown_name,
                [board for board in by_board if board.name in same[0].tasks],
                list(dict.fromkeys(same)),
            )
            for same in definitions
        ]
        if not any(len(part.boards) == len(family) for part in parts):
            parts.insert(0, Part(ALL_TASKS, list(by_board)))
        for part in sorted(parts, key=lambda part: -len(part.boards)):
            weights = part.weights(family[0].key, {board: len(by_board[board].changes) for board in part.boards})
            if len({board.name for board in weights}) > 1:
                yield check_pooled(part.name, [by_board[board] for board in weights], list(weights.values()))


def _tested(*families: Sequence[Check]) -> list[list[Check]]:
    outcomes = decide([[check.comparison for check in family] for family in families])
    return [
        [replace(check, outcome=outcome) for check, outcome in zip(family, own, strict=True)]
        for family, own in zip(families, outcomes, strict=True)
    ]


def _accounted_for(check: Check, pooled: Sequence[Check]) -> Check:
    """Mark a task as untested if no regression test of it, alone or pooled, had enough documents to detect a drop."""
    board = check.boards[0]
    holding = [
        other.outcome
        for other in pooled
        if other.outcome and other.key.family == check.key.family and board in other.boards
    ]
    if check.gap or (check.comparison and is_accounted_for(check.comparison, check.outcome, holding)):
        return check
    clusters = check.comparison.paired.cluster_count if check.comparison else 0
    details = {"units": clusters, "noun": "document" if clusters == len(check.changes) else "cluster"}
    gap = not_tested("too_few", "Use more documents, or another --metric.", check.subject, **details)
    return replace(check, gap=gap.about(check.key))
