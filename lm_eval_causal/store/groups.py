"""Reads task groups from a harness results file, and infers how each group weights its tasks' scores.

A results file holds a group's members and its values, but not its `aggregate_metric_list`. So each known way to average
is tried, and only those that give the reported value are kept.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from lm_eval_causal.core.description import DERIVED_SUFFIX, RunDescription
from lm_eval_causal.core.keys import Key
from lm_eval_causal.store.legacy.descriptions import migrate_description

Json = Mapping[str, Any]


class Weighting(NamedTuple):
    """How a task group averages its tasks' scores: weighted by size or not, and with subgroups nested or flattened."""

    by_size: bool  # as `weight_by_size`
    nested: bool  # whether a subgroup enters with its own value, rather than with its tasks


WEIGHTINGS = (Weighting(True, False), Weighting(False, False), Weighting(True, True), Weighting(False, True))


class GroupValue(NamedTuple):
    """A task group's reported value for one metric, with the task weightings that reproduce that value."""

    value: float
    stderr: float | None
    tasks: frozenset[str]  # the tasks that have the metric
    weightings: Sequence[Weighting]  # the averages that reproduce `value` from the tasks' values, likeliest first


@dataclass(frozen=True, eq=False)
class GroupDefinition:
    """A task group in one harness results file. Task names are given without any `_causal` suffix.

    Attributes:
        name: Its name, likewise without `_causal`.
        shown_name: Its name in the file.
        members: Its tasks and subgroups.
        stored_tasks: The names of all its tasks in the file, which may hold both `NAME` and `NAME_causal`.
        values: By metric, in the group's own order. Empty for a group that only collects tasks.
    """

    name: str
    shown_name: str
    members: Sequence["str | GroupDefinition"]
    stored_tasks: frozenset[str]
    values: Mapping[str, GroupValue] = field(default_factory=dict)

    @cached_property
    def subgroups(self) -> list["GroupDefinition"]:
        """All the groups nested in this one, at any depth."""
        direct = [member for member in self.members if isinstance(member, GroupDefinition)]
        return [group for member in direct for group in (member, *member.subgroups)]

    @cached_property
    def tasks(self) -> frozenset[str]:
        """The names of all the group's tasks, including those of nested subgroups."""
        return frozenset(
            member for group in (self, *self.subgroups) for member in group.members if isinstance(member, str)
        )

    @property
    def metric(self) -> str | None:
        """The name of the first metric that the group reports."""
        return next(iter(self.values), None)

    def weightings(self, key: Key) -> Sequence[Weighting]:
        """List the task weightings that reproduce the group's value of metric `key`. If the group does not report
        `key`, use those of its base metric (`acc` for `acc_blind`), or else of the group's first metric.
        """
        if key.name in self.values:
            return self.values[key.name].weightings
        known = {name: reported.weightings for name, reported in self.values.items() if reported.weightings}
        return known.get(key.source or "") or next(iter(known.values()), WEIGHTINGS[:1])

    def weights(
        self, key: Key, sizes: Mapping[str, int], weighting: Weighting | None = None
    ) -> dict[str, float] | None:
        """Return each task's weight in the group's score, summing to 1. None if no known weighting gives that score.

        Args:
            key: The metric.
            sizes: The number of documents, for each task that has a value.
            weighting: One of `weightings`. By default the first.
        """
        weighting = weighting or next(iter(self.weightings(key)), None)
        if weighting is None:
            return None
        tasks = self.values[key.name].tasks if key.name in self.values else self.tasks
        sizes = {task: size for task, size in sizes.items() if task in tasks}
        weights: dict[str, float] = {}
        for member in self.members if weighting.nested else sizes:
            shares = {member: 1.0} if isinstance(member, str) else member.weights(key, sizes)
            if shares is None:
                return None
            shares = {task: share for task, share in shares.items() if task in sizes}
            weight = sum(sizes[task] for task in shares) if weighting.by_size else 1
            for task, share in shares.items():
                weights[task] = weights.get(task, 0) + weight * share
        total = sum(weights.values())
        return {task: weight / total for task, weight in weights.items() if total}


def read_groups(results: Json) -> list[GroupDefinition]:
    """Read the task groups in a harness results file, with parent groups before their subgroups."""
    names = {}
    for task, config in results["configs"].items():
        names[task] = task
        if ours := (config.get("metadata") or {}).get("causal_run"):
            migrate_description(ours, "causal")
            names[task] = RunDescription.from_dict(ours).task_name
    listed = {group: members for group, members in (results.get("group_subtasks") or {}).items() if members}
    groups: dict[str, GroupDefinition] = {}

    def read(name: str, above: Sequence[str]) -> str | GroupDefinition:
        if name not in listed or name in above:
            return names.get(name, name)
        if name not in groups:
            members = [read(member, (*above, name)) for member in listed[name]]
            below = [one.stored_tasks for one in members if isinstance(one, GroupDefinition)]
            stored_tasks = frozenset(member for member in listed[name] if member not in listed).union(*below)
            is_derived = any(names.get(task, task) != task for task in stored_tasks)
            group = GroupDefinition(
                name.removesuffix(DERIVED_SUFFIX) if is_derived else name, name, members, stored_tasks
            )
            groups[name] = replace(group, values=_values(group, results, names))
        return groups[name]

    for name in listed:
        read(name, ())
    return list(reversed(groups.values()))


def _values(group: GroupDefinition, results: Json, names: Mapping[str, str]) -> dict[str, GroupValue]:
    """Read the group's reported metrics, and find which ways of averaging its tasks reproduce each."""
    reported = results["results"].get(group.shown_name) or (results.get("groups") or {}).get(group.shown_name) or {}
    present = group.stored_tasks & names.keys()
    tables = {names[task]: results["results"].get(task, {}) for task in present}
    sizes = {names[task]: results["n-samples"].get(task, {}).get("effective", 0) for task in present}
    values: dict[str, GroupValue] = {}
    for key, value in reported.items():
        metric, comma, filter_name = key.partition(",")
        if not comma or metric.endswith("_stderr") or not _is_number(value):
            continue
        own = {task: tables[task][key] for task in group.tasks if _is_number(tables.get(task, {}).get(key))}
        weightings = []
        # Only test weightings for the tasks' first filter, since loaded runs take their scores from that filter.
        if all(_first_filter(tables[task]) == filter_name for task in own):
            for weighting in WEIGHTINGS:
                weights = group.weights(Key(metric), {task: sizes[task] for task in own}, weighting)
                if weights and math.isclose(sum(weights[task] * own[task] for task in weights), value, abs_tol=1e-7):
                    weightings.append(weighting)
        if metric not in values or (weightings and not values[metric].weightings):
            stderr = reported.get(f"{metric}_stderr,{filter_name}")
            tasks = frozenset(own) or group.tasks
            values[metric] = GroupValue(value, stderr if _is_number(stderr) else None, tasks, weightings)
    return values


def _first_filter(table: Json) -> str:
    return next(key.partition(",")[2] for key in table if "," in key)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
