"""The regression gate: chooses the tests to run, so that every task and document of BASE is accounted for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from lm_eval_causal.analysis.boards import POOL_SHARE, Board, boards_of, known_metric, known_metrics
from lm_eval_causal.analysis.gate.checks import Check, check_pooled, check_task, has_usable_base, not_tested
from lm_eval_causal.analysis.gate.matching import matched
from lm_eval_causal.analysis.gate.movement import Moves
from lm_eval_causal.analysis.gate.outcomes import decide, is_accounted_for
from lm_eval_causal.analysis.grouping import grouped
from lm_eval_causal.analysis.pairing import Pairs
from lm_eval_causal.analysis.table import Part
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.findings import Finding
from lm_eval_causal.store.runs import Run
from lm_eval_causal.text.phrases import listed

ALL_TASKS = "all tasks"


@dataclass(frozen=True)
class Decision:
    """The results of all the regression gate's tests."""

    by_task: Sequence[Check]
    pooled: Sequence[Check] = ()  # the test over all tasks first, and then one for each task group
    unchecked: Sequence[Finding] = ()  # why each untested task or run was not tested

    @property
    def fails(self) -> bool:
        """Whether NEW is worse, or has flawed answers, in any test."""
        return any(check.fails for check in (*self.pooled, *self.by_task))

    @property
    def gaps(self) -> list[Finding]:
        """The findings about everything that was not tested. NEW passes only if it does not fail and this is empty."""
        return [*self.unchecked, *(check.gap for check in self.by_task if check.gap)]

    @cached_property
    def widest(self) -> list[Check]:
        """The tests that are not part of a broader pooled test. They decide whether NEW is within the tolerance."""
        covered = [set(wide.members) for wide in self.pooled]
        return [
            check
            for check in (*self.pooled, *self.by_task)
            if not any(set(check.members or [(check.boards[0], check.key.name)]) < members for members in covered)
        ]

    @property
    def is_within(self) -> bool:
        """Whether NEW is shown to be within the tolerance, and fails nowhere."""
        return not self.fails and not self.gaps and all(check.is_within for check in self.widest)


def gate(
    base: Sequence[Run], new: Sequence[Run], metrics: Sequence[str] = (), tolerances: Mapping[str, float] | None = None
) -> Decision:
    """Test each task of `base` against `new`, then each group, and then all the tasks together.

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
    """Whether BASE has the metric, even if its value there is NaN."""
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
    """Choose the task's first metric that has a better direction. If it is not a mean (perplexity), add one that is."""
    base = board.rows[0]
    parts = base.run.metric_parts
    # A metric that is NaN in both runs is missing from `board.quality`, so take the names from BASE.
    keys = [key for key in base.keys if key in parts or key in board.quality] if base.run.as_stock else board.quality
    keys = [key for key in keys if board.key(key).higher_is_better is not None and _has(board, key)]
    means = [key for key in keys if key not in parts or parts[key].is_mean][:1] if base.run.as_stock else []
    return list(dict.fromkeys([*keys[:1], *(key for key in means if key in parts)]))


def _pooled(checks: Sequence[Check], by_family: bool) -> Iterator[Check]:
    """Yield pooled tests over the tasks that share a metric. With `by_family`, all accuracies count as one metric.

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
    """Mark a task as untested if neither its own test nor a pooled one had enough documents to fail it."""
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
