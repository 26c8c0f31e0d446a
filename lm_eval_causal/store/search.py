"""Everything that is stored under some folders, of both kinds."""

from pathlib import Path
from typing import Any, NamedTuple

from lm_eval_causal.store import folders
from lm_eval_causal.store.audits import Audit, read_audit
from lm_eval_causal.store.runs import Run, read_runs


class Contents(NamedTuple):
    runs: list[Run]
    audits: list[Audit]
    problems: list[str]  # about what was left out


def search(paths: folders.Paths) -> Contents:
    found: folders.Found[Any] = folders.find(paths, {"causal": read_runs, "probe": read_audit})
    runs = [run for run in found.runs if isinstance(run, Run)]
    return Contents(runs, [audit for audit in found.runs if isinstance(audit, Audit)], found.problems)


def is_whole(path: Path) -> bool:
    """Whether the folder or summary holds at least one run, and nothing that is incomplete."""
    runs, audits, problems = search(path) if path.exists() else Contents([], [], [])
    return bool(runs or audits) and not problems
