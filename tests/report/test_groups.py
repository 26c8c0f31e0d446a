"""A group has the value that it defines."""

import random
from unittest.mock import Mock

import numpy as np
import pytest
from lm_eval.api.group import Group
from lm_eval.api.task import ConfigurableTask, Task
from lm_eval.config.group import AggMetricConfig
from report.harness_logs import ROWS, edit_results, log, quiz
from scipy import stats

from lm_eval_causal.core.keys import Key
from lm_eval_causal.harness.derived import DerivedGroup
from lm_eval_causal.metrics.registry import keys_of, task_key
from lm_eval_causal.report.leaderboard.selection import leaderboard
from lm_eval_causal.store.groups import read_groups

SIZES = {"big": 60, "middle": 24, "small": 12}


def group(name, members, **by_size):
    """`by_size` has the `weight_by_size` of each of its metrics."""
    found = Group(name, aggregate_metric_list=[AggMetricConfig(key, weight_by_size=by_size[key]) for key in by_size])
    for member in members:
        if isinstance(member, str):
            rows = [ROWS[number % 12] | {"ask": f"{member} {number}?"} for number in range(SIZES[member])]
            member = ConfigurableTask(config=quiz(member, rows))
        found.add(member)
    return found


def matrix(folder, **options):
    (table,) = leaderboard([folder], kind="matrix", **options)
    return {row["label"]: row for row in table.rows}


def accuracies(results, task, key):
    return np.array([sample[key] for sample in results["samples"][task]])


def test_its_metric_weights_and_interval_are_its_own(tmp_path):
    stored = {name: log(tmp_path / name, group("pack", SIZES, acc_norm=False, acc=True)) for name in "ab"}
    for name, results in stored.items():
        found = matrix(tmp_path)[name]["pack"]
        assert found.value == pytest.approx(results["results"]["pack"]["acc_norm,none"])
        errors = [stats.sem(accuracies(results, task, "acc_norm")) for task in SIZES]
        assert found.stderr == pytest.approx(np.linalg.norm(errors) / 3)
        assert found.hi - found.lo == pytest.approx(2 * 1.96 * found.stderr, rel=0.1)
        for options in ({"sort": "acc"}, {"columns": ["acc"]}):
            assert matrix(tmp_path, **options)[name]["pack"].value == pytest.approx(
                results["results"]["pack"]["acc,none"]
            )


def test_nested_groups_and_a_group_that_only_collects_others(tmp_path):
    inner = group("inner", ["big", "small"], acc=False)
    results = log(tmp_path / "with/a", group("outer", [inner, "middle"], acc=True))["results"]
    assert matrix(tmp_path / "with")["a"]["outer"].value == pytest.approx(results["outer"]["acc,none"])
    assert matrix(tmp_path / "with", task="inner")["a"]["inner"].value == pytest.approx(results["inner"]["acc,none"])
    log(tmp_path / "without/a", group("outer", [inner, "middle"]))
    row = matrix(tmp_path / "without")["a"]
    assert [row[name].value for name in ("inner", "middle")] == pytest.approx(
        [results[name]["acc,none"] for name in ("inner", "middle")]
    )


@pytest.mark.parametrize(
    "second", [(["big", "middle", "small"], True), (["big", "middle"], True), (["big", "small"], False)]
)
def test_a_group_whose_members_or_weighting_changed_is_kept_apart(tmp_path, second):
    stored = {
        name: log(tmp_path / name, group("pack", members, acc=by_size))["results"]["pack"]["acc,none"]
        for name, (members, by_size) in (("old", (["big", "small"], True)), ("new", second))
    }
    for name, row in matrix(tmp_path).items():
        cells = [cell.value for key, cell in row.items() if key.startswith("pack") and not key.endswith("_link")]
        assert len(cells) == 2
        assert [value for value in cells if value is not None] == [pytest.approx(stored[name])]


def test_a_value_that_is_no_known_mean_is_shown_as_reported(tmp_path):
    for name, value in (("a", 0.123), ("b", 0.456)):
        log(tmp_path / name, group("pack", ["middle", "small"], acc=True))
        edit_results(
            tmp_path / name, lambda results, value=value: results["results"]["pack"].update({"acc,none": value})
        )
    assert {name: row["pack"].value for name, row in matrix(tmp_path).items()} == {"a": 0.123, "b": 0.456}


def test_the_weights_of_any_tree_of_groups_are_recovered():
    rng = random.Random(0)
    for _ in range(100):
        results = {name: {} for name in ("configs", "results", "n-samples", "group_subtasks")}
        expected = {}

        def build(name, depth, results=results, expected=expected):
            if depth == 2 or (depth and rng.random() < 0.5):
                results["configs"][name] = {}
                results["n-samples"][name] = {"effective": rng.randint(5, 500)}
                results["results"][name] = {"acc,none": rng.random()}
                return [name]
            members = results["group_subtasks"][name] = [f"{name}{number}" for number in range(rng.randint(2, 4))]
            tasks = [task for member in members for task in build(member, depth + 1)]
            weights = np.array([results["n-samples"][task]["effective"] for task in tasks]) ** rng.randint(0, 1)
            expected[name] = dict(zip(tasks, weights / weights.sum(), strict=True))
            values = [results["results"][task]["acc,none"] for task in tasks]
            results["results"][name] = {"acc,none": float(np.average(values, weights=weights))}
            return tasks

        build("g", 0)
        sizes = {task: size["effective"] for task, size in results["n-samples"].items()}
        for found in read_groups(results):
            assert found.weights(Key("acc"), sizes) == pytest.approx(expected[found.name])


def test_a_derived_group_weights_a_blind_score_as_it_does_that_accuracy():
    own = [AggMetricConfig("acc", weight_by_size=True), AggMetricConfig("acc_norm", weight_by_size=False)]
    names = ("acc_blind", "acc_norm_blind", "same_choice")
    keys = keys_of(dict.fromkeys(names), {name: task_key(name, True) for name in ("acc", "acc_norm")})
    group = DerivedGroup("g", None, own)
    tables = {}
    for name, size, value in (("a", 10, 1.0), ("b", 30, 0.0)):
        tables[name] = {f"{key}{end},none": value for key in (*names, "acc", "acc_norm") for end in ("", "_stderr")}
        tables[name]["sample_len"] = size
        group.add(Mock(Task, task_name=name, keys=keys, means={}))
    assert [group.aggregate(tables)[f"{name},none"] for name in names] == [0.25, 0.5, 0.25]
