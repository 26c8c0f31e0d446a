"""Loads stored runs with their findings, and selects the runs of one task or group."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from lm_eval_causal.analysis.findings.verdicts import findings_of
from lm_eval_causal.core.checks import nearest
from lm_eval_causal.core.description import DERIVED_SUFFIX
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.store.folders import Found
from lm_eval_causal.store.reading import NO_RUN_ADVICE, find_runs
from lm_eval_causal.store.runs import Run
from lm_eval_causal.text.phrases import listed


def load_runs(paths: str | Path | Iterable[str | Path]) -> list[Run]:
    """Load stored runs of every kind, in the order of their paths. This needs no torch.

    A file of several systems' answers gives a run for each. An incomplete run is left out, with a warning.

    Args:
        paths: A folder or a run's file, or several. Folders are searched to any depth.

    Raises:
        CausalError: If there is no complete run.
    """
    found = stored_under([paths] if isinstance(paths, str | Path) else list(paths))
    return [replace(run, findings=findings_of(run)) for run in found.announced()]


def stored_under(paths: Sequence[str | Path], task: str | None = None) -> Found[Run]:
    """Read the runs under `paths`, or those of one task or group. Raises `InputError` if there are none."""
    found = find_runs(paths)
    if not found.runs:
        raise InputError("\n".join([f"Found no run in {listed(map(str, paths))}. {NO_RUN_ADVICE}", *found.problems]))
    if task is None:
        return found
    names = list(dict.fromkeys(name for run in found.runs for name in (*run.groups, run.task)))
    known = {*names, *(name for run in found.runs for name in _shared_names(run))}
    name = next((name for name in (task, f"{task}_causal", f"{task}_tongue_tie") if name in known), None)
    name = name or (task.removesuffix(DERIVED_SUFFIX) if task.removesuffix(DERIVED_SUFFIX) in known else None)
    if name is None:
        remedy = f"Did you mean {meant}?" if (meant := nearest(task, names)) else f"They have {listed(names, 12)}."
        raise InputError(f"These runs have no task or group {task!r}. {remedy}")
    for run in found.runs:  # selecting NAME_causal also selects the runs of NAME
        if name in (*run.groups, run.task):
            name = _shared_names(run)[[*run.groups, run.task].index(name)]
            break
    runs = []
    for run in found.runs:
        if name == run.task_name:
            runs.append(replace(run, groups=(), group_definitions=()))
        for named in (group for group in run.group_definitions if group.name == name):
            groups = [group for group in run.group_definitions if group is named or group in named.subgroups]
            runs.append(replace(run, groups=[group.shown_name for group in groups], group_definitions=groups))
    return replace(found, runs=runs)


def _shared_names(run: Run) -> list[str]:
    """List a run's group and task names as the unmodified harness has them, without this package's `_causal` suffix."""
    return [*(group.name for group in run.group_definitions), run.task_name]
