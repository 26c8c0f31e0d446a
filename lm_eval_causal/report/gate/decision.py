"""The gate: which tests to run, so that every task and document of BASE is accounted for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from lm_eval_causal.analysis.gate.outcomes import decide, is_accounted_for
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.report.gate.checks import Check, check_pooled, check_task, has_usable_base
from lm_eval_causal.report.gate.matching import matched
from lm_eval_causal.report.leaderboard.boards import Board, boards_of, known_metric
from lm_eval_causal.report.leaderboard.grouping import grouped
from lm_eval_causal.report.render.text import count, listed, name_of
from lm_eval_causal.report.suite.layout import family_of
from lm_eval_causal.store.runs import Run

ALL_TASKS = "all tasks"


@dataclass(frozen=True)
class Decision:
    """The outcome of all the tests."""

    by_task: Sequence[Check]
    pooled: Sequence[Check] = ()  # over all the tasks first, and then over each group's
    unchecked: Sequence[str] = ()  # for each task or run that got no check: why, with the remedy

    @property
    def fails(self) -> bool:
        """Whether NEW is worse or flawed anywhere."""
        return any(check.fails for check in (*self.pooled, *self.by_task))

    @property
    def gaps(self) -> list[str]:
        """All that was not tested. NEW passes only where it does not fail, and this is empty."""
        return list(dict.fromkeys([*self.unchecked, *(check.gap for check in self.by_task if check.gap)]))


def gate(
    base: Sequence[Run], new: Sequence[Run], metrics: Sequence[str] = (), tolerances: Mapping[str, float] | None = None
) -> Decision:
    """Test each task of `base` against `new`, then each group, and then all the tasks together.

    Args:
        base: The runs to measure against.
        new: The runs to test.
        metrics: The user's names for the keys to test. By default each board's own.
        tolerances: The loss to allow, by the name of a metric, and under "" for every other.
    """
    boards, unchecked = matched(boards_of(base), boards_of(new))
    if not boards:
        return Decision((), (), unchecked)
    named = list(dict.fromkeys(known_metric(name, boards, "compare") for name in metrics))
    allowed = {name and known_metric(name, boards, "tolerate"): value for name, value in (tolerances or {}).items()}
    keys = [[key for key in named if _has(board, key)] if named else _default_metrics(board) for board in boards]
    chosen = {key for own in keys for key in own}
    if unused := allowed.keys() - {"", *chosen}:
        raise InputError(f"--tolerance names {listed(sorted(unused))}, which is not tested. Add it with --metric.")
    if absent := [name_of(key) for key in named if key not in chosen]:
        unchecked.append(f"No task of BASE has a value of {listed(absent)}. Choose another --metric.")

    checks = []
    for board, own in zip(boards, keys, strict=True):
        checks += [check_task(board, key, allowed.get(key, allowed.get("", 0.0))) for key in own]
        if not own and chosen:
            unchecked.append(_about_no_metric(board))
    if not named and not chosen:
        unchecked += map(_about_no_metric, boards)
    checks, pooled = _tested(checks, list(_pooled(checks, by_family=not named)))
    return Decision([_accounted_for(check, pooled) for check in checks], pooled, unchecked)


def _has(board: Board, key: str) -> bool:
    """Whether BASE has the metric, even if its value there is NaN."""
    base = board.rows[0]
    return base.value(key) is not None or key in base.run.metric_parts


def _default_metrics(board: Board) -> list[str]:
    """The ranking's metric, and the first reference metric or the task's own first."""
    if board.is_probe:
        return ["output_acc", "probe_acc"]
    own = _own_metrics(board)
    if board.is_retrieval_log:
        keys = ["unsupported", *own]
    elif board.is_plain or (own and (board.ranks_by_own_metric or board.without_pool_share)):
        keys = own
    else:
        keys = [board.share, *own]
    return [key for key in keys if has_usable_base(board, key)] or keys


def _own_metrics(board: Board) -> list[str]:
    """The first that has a direction. Where that is no mean, as LAMBADA's perplexity is not, also the first mean."""
    base = board.rows[0]
    # A metric whose value is NaN in both runs is not among the board's.
    candidates = [key for key in base.scores if key in base.run.metric_parts or key in board.quality]
    keys = [key for key in candidates if board.higher_is_better(key) is not None and _has(board, key)]
    if not board.ranks_by_own_metric:
        return [key for key in board.quality if key in keys][:1]
    parts = base.run.metric_parts
    first_mean = next((key for key in keys if key not in parts or parts[key].is_mean), None)
    return list(dict.fromkeys([*keys[:1], *([first_mean] if first_mean in parts else [])]))


def _about_no_metric(board: Board) -> str:
    if own := _default_metrics(board):
        return f"{board.title} has none of the named metrics. Add --metric {own[0]}, or name a narrower folder."
    return f"{board.title} has no metric that says whether higher is better. Name a narrower folder."


def _pooled(checks: Sequence[Check], by_family: bool) -> Iterator[Check]:
    """Tasks are pooled where they have the same metric, or with `by_family`, each its own kind of accuracy.

    Perplexities are not: they are tested as logarithms, whose mean is not a group's mean perplexity.
    """
    poolable = [one for one in checks if one.comparison and not one.comparison.paired.aggregation.is_exponential]
    for family in grouped(poolable, lambda check: (family_of(check.key) if by_family else check.key, check.sign)):
        subjects = dict(_groups(family))
        if not any(len(members) == len(family) for members in subjects.values()):
            subjects = {ALL_TASKS: [(check, float(len(check.changes))) for check in family], **subjects}
        for subject, members in sorted(subjects.items(), key=lambda item: -len(item[1])):
            if len({check.boards[0].name for check, _ in members}) > 1:
                yield check_pooled(subject, [check for check, _ in members], [weight for _, weight in members])


def _groups(checks: Sequence[Check]) -> Iterator[tuple[str, list[tuple[Check, float]]]]:
    """Each group's checks, with their weights in its own value. A group that defines no value weighs documents."""
    definitions = {group.name: group for check in checks for group in check.boards[0].group_definitions}
    for group in definitions.values():
        members = [check for check in checks if check.boards[0].name in group.tasks]
        sizes = {check.boards[0].name: len(check.changes) for check in members}
        if not members:
            continue
        key = members[0].key
        # Where BASE's tasks all have one value, only NEW's shows how the group weighs them.
        in_new = [one for one in members[0].boards[0].rows[1].run.group_definitions if one.name == group.name]
        confirmed = (way for way in group.weightings(key) if all(way in one.weightings(key) for one in in_new))
        weights = group.weights(key, sizes, next(confirmed, None))
        if weights:
            found = [(check, weights[check.boards[0].name]) for check in members if weights.get(check.boards[0].name)]
            yield group.shown_name, found
    undefined = [check for check in checks if not check.boards[0].group_definitions]
    for name in dict.fromkeys(name for check in undefined for name in check.boards[0].groups):
        yield name, [(check, len(check.changes)) for check in undefined if name in check.boards[0].groups]


def _tested(*families: Sequence[Check]) -> list[list[Check]]:
    outcomes = decide([[check.comparison for check in family] for family in families])
    return [
        [replace(check, outcome=outcome) for check, outcome in zip(family, own, strict=True)]
        for family, own in zip(families, outcomes, strict=True)
    ]


def _accounted_for(check: Check, pooled: Sequence[Check]) -> Check:
    """Give the check a gap where neither its own test nor a pooled one could have failed it."""
    board = check.boards[0]
    holding = [
        other.outcome
        for other in pooled
        if other.outcome and family_of(other.key) == family_of(check.key) and any(one is board for one in other.boards)
    ]
    if check.gap or (check.comparison and is_accounted_for(check.comparison, check.outcome, holding)):
        return check
    clusters = check.comparison.paired.cluster_count if check.comparison else 0
    units = count(clusters, "document" if clusters == len(check.changes) else "cluster")
    gap = (
        f"{name_of(check.key)} has a value in both runs of {check.subject} for {units}, which cannot tell "
        "a loss from chance. Use more documents, or another --metric."
    )
    return replace(check, gap=gap)
