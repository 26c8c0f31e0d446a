"""The text that `lm_eval` prints below its table: a verdict for each of our tasks, or one for a group of them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from lm_eval_causal.analysis.estimates import group_means
from lm_eval_causal.report.leaderboard.choice_verdict import choice_verdict
from lm_eval_causal.report.render.text import printable
from lm_eval_causal.store.folders import HARNESS_KEYS


def closing_text(results: Mapping[str, Any]) -> str:
    """From the results of `simple_evaluate`. Empty where none of our tasks ran."""
    members = {group: names for group, names in results.get("group_subtasks", {}).items() if names}
    in_a_group = {name for names in members.values() for name in names}
    paragraphs: list[str] = []
    for name in results["results"]:
        if name not in in_a_group:
            paragraphs += _paragraphs(name, results, members)
    explanations = (line for name in results["results"] for line in _description(name, results).get("explanation", ()))
    return "\n\n".join([*paragraphs, *dict.fromkeys(explanations)])


def _paragraphs(name: str, results: Mapping[str, Any], members: Mapping[str, list[str]]) -> Iterator[str]:
    if name not in members:
        description = _description(name, results)
        lines = description.get("verdict")
        name = description.get("task", name)  # that of its group, where the tasks of one share a probe
    else:
        lines = _group_verdict(name, results, members)
        if not lines:
            for member in members[name]:
                yield from _paragraphs(member, results, members)
    if lines:
        yield "\n  ".join([printable(name), *lines])


def _group_verdict(group: str, results: Mapping[str, Any], members: Mapping[str, list[str]]) -> list[str]:
    """Word the verdict on a group that aggregates the blind audit. It is empty for any other."""
    table = _table(group, results)
    if "acc_chance" not in table:
        return []
    tasks = []
    counts: Counter[str] = Counter()
    for task in _tasks_under(group, members):
        own_counts = _description(task, results).get("counts", {})
        tasks.append((_table(task, results) | {"documents": own_counts.get("answers")}, own_counts))
        counts.update(own_counts)
    keys = [key for key in table if not key.endswith("_stderr")]
    return [printable(line) for line in choice_verdict(keys, group_means(table, tasks), counts)]


def _table(name: str, results: Mapping[str, Any]) -> dict[str, float | None]:
    table = {key.partition(",")[0]: value for key, value in results["results"][name].items() if "," in key}
    return {key: value for key, value in table.items() if isinstance(value, int | float)}


def _tasks_under(name: str, members: Mapping[str, list[str]]) -> list[str]:
    if name not in members:
        return [name]
    return [task for member in members[name] for task in _tasks_under(member, members)]


def _description(task: str, results: Mapping[str, Any]) -> Mapping[str, Any]:
    metadata = results.get("configs", {}).get(task, {}).get("metadata") or {}
    return metadata.get(HARNESS_KEYS["causal"]) or metadata.get(HARNESS_KEYS["probe"]) or {}
