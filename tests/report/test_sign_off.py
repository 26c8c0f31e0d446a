"""Is it still the same model? The changed answers, and the three outcomes of `compare`."""

import csv
import json

import numpy as np
import pytest
from scipy import special, stats

from lm_eval_causal import load_runs
from lm_eval_causal.analysis.gate.outcomes import Comparison, decide
from lm_eval_causal.analysis.gate.paired import Paired
from tests.report.plain_logs import Task, store_plain


def logprobs(seed, size=300, noise=0.0):
    base = np.random.default_rng(seed).normal(size=(size, 4)) + np.array([1, 0, 0, 0]) - 6
    return base + noise * np.random.default_rng(seed + 100).normal(size=base.shape)


def store(folder, **tasks):
    as_tasks = {
        name: Task({"acc": ("mean", (values.argmax(1) == 0).astype(float).tolist())}, values.tolist())
        for name, values in tasks.items()
    }
    return store_plain(folder, as_tasks)


def exported(command, capsys, *arguments, code=0):
    capsys.readouterr()
    assert command("compare", *arguments, "--format", "json") == code
    return json.loads(capsys.readouterr().out)["tables"]


def test_the_measures_equal_scipy_for_each_task_and_pooled(tmp_path, command, capsys):
    base, new = ({"a": logprobs(0, 300, noise), "b": logprobs(1, 100, noise)} for noise in (0, 0.5))
    tables = exported(
        command, capsys, store(tmp_path / "base", **base), store(tmp_path / "new", **new), "--tolerance", 0.2
    )
    rows = [table["rows"][0] for table in tables if table["kind"] == "comparison"]
    for row, names in zip(rows, ("a", "b", "ab"), strict=True):
        before, after = (np.concatenate([side[name] for name in names]) for side in (base, new))
        was, now = before.argmax(1), after.argmax(1)
        kl = stats.entropy(special.softmax(before, 1), special.softmax(after, 1), base=2, axis=1)
        shares = {
            "changed": was != now,
            "right_to_wrong": (was == 0) & (now != 0),
            "wrong_to_right": (was != 0) & (now == 0),
        }
        for name, values in (shares | {"kl_options_bits": kl}).items():
            assert row[name] == pytest.approx(values.mean())
        if len(names) == 1:
            wilson = stats.binomtest(int(shares["changed"].sum()), len(kl)).proportion_ci(method="wilson")
            assert (row["changed_lo"], row["changed_hi"]) == pytest.approx(wilson)
            interval = stats.ttest_1samp(kl, 0).confidence_interval()
            assert (row["kl_options_bits_lo"], row["kl_options_bits_hi"]) == pytest.approx(interval)
    (changed,) = [table["rows"] for table in tables if table["kind"] == "changed"]
    assert [row["kl_options_bits"] for row in changed] == pytest.approx(sorted(kl[was != now])[::-1][:5])
    assert all(row["base_choice"] != row["new_choice"] and row["new_probability"] > 0.25 for row in changed)


def test_the_right_options_logprob_is_a_metric_of_plain_logs(tmp_path, command):
    values = logprobs(0)
    base, new = store(tmp_path / "base", a=values), store(tmp_path / "new", a=values - 0.05)
    assert load_runs(base)[0].metrics["right_logprob_bits"] == pytest.approx(values[:, 0].mean() / np.log(2))
    assert command("compare", base, new) == 0
    assert command("compare", base, new, "--metric", "right_logprob_bits") == 3


@pytest.mark.parametrize(
    ("new", "tolerance", "code", "outcome"),
    [
        (logprobs(0), 0.03, 0, "within"),
        (logprobs(0, noise=0.3), 0.01, 4, "cannot tell"),
        (-logprobs(0) - 12, 0.01, 3, "worse"),
    ],
)
def test_three_outcomes(new, tolerance, code, outcome, tmp_path, command, capsys):
    folders = store(tmp_path / "base", a=logprobs(0)), store(tmp_path / "new", a=new)
    (row,) = exported(command, capsys, *folders, "--tolerance", tolerance, "--non-inferiority", code=code)[0]["rows"]
    assert row["outcome"] == outcome
    assert (row["documents_needed"] or 0) > 300 or outcome != "cannot tell"
    assert command("compare", *folders, "--tolerance", tolerance, "--output", tmp_path / "tests.csv") == code % 4
    with (tmp_path / "tests.csv").open(encoding="utf-8") as file:
        assert float(next(csv.DictReader(file))["changed"]) == row["changed"]
    assert (row["changed"] == row["kl_options_bits"] == 0) == (outcome == "within")


def test_non_inferiority_needs_a_tolerance(tmp_path, command):
    assert "Add --tolerance" in command("compare", tmp_path, tmp_path, "--non-inferiority")


def outcome_of(rng, size, flips, loss, tasks, tolerance):
    """The outcome that decides: of the one task, or pooled. `flips` is the share that turns right."""
    pairs = []
    for _ in range(tasks):
        kinds = rng.choice(3, size // tasks, p=[flips + loss, flips, 1 - 2 * flips - loss])
        pairs.append(Paired.of_values((kinds != 1) * 1.0, (kinds != 0) * 1.0, range(len(kinds))))
    pooled = [Comparison(Paired.pooled(pairs, [1] * tasks), 1, tolerance)] if tasks > 1 else []
    by_task, over_all = decide([[Comparison(one, 1, tolerance) for one in pairs], pooled])
    return (over_all or by_task)[0]


@pytest.mark.parametrize("tasks", [1, 5])
@pytest.mark.parametrize("flips", [0.002, 0.08])
def test_a_loss_of_the_tolerance_is_seldom_within_it(tasks, flips):
    rng = np.random.default_rng(0)
    within = [outcome_of(rng, size, flips, 0.02, tasks, 0.02).is_within for size in (150, 1000) for _ in range(150)]
    assert np.mean(within) <= 0.05


@pytest.mark.parametrize("tasks", [1, 5])
@pytest.mark.parametrize("flips", [0.005, 0.08])
def test_the_documents_asked_for_mostly_settle_a_harmless_change(tasks, flips):
    rng = np.random.default_rng(0)
    pilots = [outcome_of(rng, 200, flips, 0, tasks, 0.02) for _ in range(100)]
    asked = [pilot.documents_needed for pilot in pilots if not pilot.is_within]
    within = [outcome_of(rng, size, flips, 0, tasks, 0.02).is_within for size in asked]
    assert len(asked) > 50
    assert 0.7 <= np.mean(within) <= 0.92
