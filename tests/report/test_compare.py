"""The regression gate."""

import json
from dataclasses import replace

import numpy as np
import pytest
from report.synthetic import record, records, store, store_as_harness
from scipy import stats

from lm_eval_causal import load_runs
from lm_eval_causal.analysis.gate.decision import gate


@pytest.fixture
def compare(command, capsys, tmp_path):
    """Stores two lists of records, and returns the exit code with the table, or the error's message."""

    def run(base, new, *flags, **new_options):
        folders = store(tmp_path / "base", "m", base), store(tmp_path / "new", "m", new, **new_options)
        code = command("compare", *folders, "--format", "json", *flags)
        return code if isinstance(code, str) else (code, json.loads(capsys.readouterr().out)["tables"][0])

    return run


def test_a_loss_fails_with_scipys_interval_and_holms_correction(compare):
    base, new = records(20, references=True), records(20, lift=0.5, seed=1, references=True)
    code, table = compare(base, new)
    assert (code, [row["metric"] for row in table["rows"]]) == (3, ["qaci_pool_share", "rougeL"])
    test, row = stats.ttest_rel(*([r.qaci_pool_share for r in side] for side in (new, base))), table["rows"][0]
    assert (row["difference_lo"], row["difference_hi"]) == pytest.approx(tuple(test.confidence_interval(0.975)))
    assert row["p_holm"] == pytest.approx(2 * test.pvalue, rel=0.01)
    assert table["verdict"][0].startswith("FAIL")


@pytest.mark.parametrize(
    ("lift", "flags", "code"),
    [(2, [], 0), (4, [], 0), (1, [], 3), (1, ["--tolerance", "0.5"], 0), (1, ["--tolerance=0.01"], 3)],
)
def test_exit_codes(compare, lift, flags, code):
    assert compare(records(20), records(20, lift=lift), *flags)[0] == code


def test_a_metric_where_lower_is_better_fails_when_it_rises(compare):
    good, bad = (
        [record(n, scores={"topic_js": level + n % 3 * step}) for n in range(9)]
        for level, step in ((0.3, 0.01), (0.6, 0.02))
    )
    assert compare(good, bad, "--metric", "topic_js")[0] == 3


def test_answers_that_became_empty_count_against_new(compare):
    base = records(20)
    worst = sorted(base, key=lambda row: row.qaci_pool_share)[:8]  # leaving these out would lift the mean
    code, table = compare(base, [record(int(row.id), length=0) if row in worst else row for row in base])
    assert (code, table["rows"][0]["became_empty"], table["rows"][0]["n"]) == (3, 8, 20)


def test_a_model_that_fell_silent_fails(compare):
    assert compare(records(), records(length=0))[0] == 3


@pytest.mark.parametrize(
    ("new", "flags", "options", "message"),
    [
        (records(), [], {"baseline": "none"}, "baseline is template in BASE and none in NEW"),
        (records(), [], {"task": "other"}, "NEW has no run of news"),
        (records(), [], {"pool_seed": 1}, "share 0 documents"),
        ([record(n) for n in range(11, 30)], [], {}, "share 1 document"),
        (records(), ["--metric", "qaci_pool_shar"], {}, "Did you mean qaci_pool_share"),
        (records(), ["--metric", "cci"], {}, "Neither a higher nor a lower"),
        (records(), ["--tolerance", "nan"], {}, "must be a number"),
        (records(), ["--tolerance=-1"], {}, "must be a number"),
    ],
)
def test_what_cannot_be_compared_is_an_error(compare, new, flags, options, message):
    assert message in compare(records(), new, *flags, **options)


def test_a_run_without_samples_or_cut_short_never_passes(command, tmp_path):
    base = store(tmp_path / "base", "m", records())
    assert "--log_samples" in command(
        "compare", base, store_as_harness(tmp_path / "means", "m", records(), samples=False)
    )
    cut = store(tmp_path / "cut", "m", records()) / "records.jsonl"
    cut.write_text("".join(cut.read_text().splitlines(keepends=True)[:5]))
    assert "incomplete" in command("compare", base, cut.parent)


@pytest.fixture
def failure_rate(tmp_path):
    """Of simulated pairs of runs. Documents differ in how hard they are, and the noise is skewed."""
    (run,) = load_runs(store(tmp_path, "m", records(30, length=3, references=True)))

    def simulate(loss, trials):
        rng, failures, smallest = np.random.default_rng(0), 0, []
        for _ in range(trials):
            hard, sides = rng.uniform(0, 0.3, 30), []
            for shift in (0, loss):
                values = zip(run.records, hard + rng.beta(5, 1.5, 30) - shift, rng.gamma(3, 8, 30), strict=True)
                changed = [
                    replace(row, qaci_pool_share=share, scores={"rougeL": rouge}) for row, share, rouge in values
                ]
                sides.append([replace(run, records=changed, path=None)])
            checks = gate(*sides).by_task
            failures += any(check.worse for check in checks)
            smallest.append(checks[0].smallest_loss)
        return failures / trials, float(np.mean(smallest))

    return simulate


def test_no_real_change_seldom_fails_and_the_stated_loss_mostly_does(failure_rate):
    rate, smallest = failure_rate(0, 600)
    assert 0 < rate <= 0.05
    assert 0.72 < failure_rate(smallest, 200)[0] < 0.88
