"""`compare` tests every task and document of BASE, or does not exit with 0."""

import json
import math

import numpy as np
import pytest
import yaml
from lm_eval import simple_evaluate
from lm_eval.loggers import EvaluationTracker
from lm_eval.tasks import TaskManager
from report.plain_logs import Task, marked, store_plain
from report.suites import item, store_suite
from report.synthetic import record, records, store
from tiny import save_tiny

from lm_eval_causal import load_runs
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.report.leaderboard.selection import leaderboard

ERROR, WORSE = 1, 3


class Compared:
    """The exit code, the error's message, and the tests by their task and metric."""

    def __init__(self, exit_value, output):
        self.message = exit_value if isinstance(exit_value, str) else ""
        self.code = ERROR if self.message else exit_value
        tables = [table for table in json.loads(output or "{}").get("tables", ()) if table["kind"] == "comparison"]
        self.rows = {(table["task"], row["metric"]): row for table in tables for row in table["rows"]}


@pytest.fixture
def compare_folders(command, capsys):
    def run(base, new, *flags):
        capsys.readouterr()
        return Compared(command("compare", base, new, "--format", "json", *flags), capsys.readouterr().out)

    return run


@pytest.fixture
def compare(compare_folders, tmp_path_factory):
    """Stores two plain runs, and compares them."""

    def run(base, new, *flags, **options):
        folder = tmp_path_factory.mktemp("runs")
        stored = store_plain(folder / "base", base, **options), store_plain(folder / "new", new, **options)
        return compare_folders(*stored, *flags)

    return run


def texts(is_good):
    references = [f"the ferry number {n} leaves the harbour at noon" for n in range(60)]
    return [(text, text if is_good or n % 2 else "a bus is late") for n, text in enumerate(references)]


def labels(is_good):
    return [(n % 2, n % 2 if is_good or n % 3 else 1 - n % 2) for n in range(60)]


def log_likelihoods(is_good):
    return [(-(6.2 if is_good else 64) * (50 + n) - n % 7, 50 + n) for n in range(60)]


PARTS = {
    "perplexity": lambda is_good: [value / 500 for value, _ in log_likelihoods(is_good)],
    "weighted_perplexity": log_likelihoods,
    "bits_per_byte": log_likelihoods,
    "f1": labels,
    "matthews_corrcoef": labels,
    "brier_score": lambda is_good: [(right, [0.9 - 0.8 * one, 0.1 + 0.8 * one]) for right, one in labels(is_good)],
    "bleu": texts,
    "chrf": texts,
    "chrf++": texts,
    "ter": texts,
}


@pytest.mark.parametrize("aggregation", PARTS)
def test_a_metric_that_is_no_mean_fails_beside_an_unchanged_task(compare, tmp_path, aggregation):
    good, bad = (
        {"quiz": marked(30, 50), "other": Task({"m": (aggregation, PARTS[aggregation](one))})} for one in (1, 0)
    )
    reported = [load_runs(store_plain(tmp_path / str(n), run))[1].metrics["m"] for n, run in enumerate((good, bad))]
    for flags in ([], ["--metric", "m,acc"]):
        found = compare(good, bad, *flags)
        row = found.rows["other", "m"]
        assert (found.code, row["result"], row["n"]) == (WORSE, "worse", 60)
        assert [row["base"], row["new"]] == pytest.approx(reported)
    assert (compare(good, good).code, compare(bad, good).code) == (0, 0)
    assert compare(good, bad, "--metric", "acc").code == ERROR


def test_a_tasks_own_aggregation_is_tested_only_where_a_known_one_gives_its_values(compare):
    def share_right(pairs):
        return np.mean([right == predicted for right, predicted in pairs])

    assert compare(*({"t": Task({"m": (share_right, labels(one))})} for one in (1, 0))).code == WORSE
    spread = {"quiz": marked(30, 50), "t": Task({"m": (np.std, list(range(50)))})}
    found = compare(spread, spread)
    assert (found.code, found.rows["t", "m"]["result"]) == (ERROR, "not tested")


def test_a_perplexity_does_not_hide_the_accuracy_beside_it(compare):
    base, new = ({"t": Task({"ppl": ("perplexity", [-1, -2] * 25), **marked(n, 50).metrics})} for n in (40, 10))
    assert compare(base, new).rows["t", "acc"]["result"] == "worse"


def test_an_edited_sample_is_an_error_that_names_its_file(compare_folders, tmp_path):
    base = store_plain(tmp_path / "base", {"a": marked(30, 50), "b": marked(200, 200)})
    new = store_plain(tmp_path / "new", {"a": marked(30, 50), "b": marked(44, 200)})
    (file,) = new.glob("samples_b*")
    file.write_text(file.read_text().replace('"acc": 0.0', '"acc": 1.0', 1))
    found = compare_folders(base, new)
    assert found.code == ERROR
    assert str(file) in found.message


def test_our_own_records_must_give_the_value_in_their_table(compare_folders, tmp_path):
    base = store(tmp_path / "base", "m", records())
    new = store(tmp_path / "new", "m", records(), reported={"qaci_pool_share": 0.01})
    assert str(new) in compare_folders(base, new).message


@pytest.mark.parametrize(
    ("base", "new", "code"),
    [
        (marked(200, 200), marked(0, 5), ERROR),
        (marked(200, 200), marked(199, 199), ERROR),
        (marked(200, 200), marked(0, 50), WORSE),
        (marked(50, 50), marked(60, 200), 0),
        (marked(5, 5), marked(0, 5), ERROR),
        (marked(6, 6), marked(0, 6), WORSE),
        (marked(0, 200), marked(60, 200), 0),
    ],
)
def test_documents_that_new_lacks_or_that_are_too_few_never_pass_a_loss(compare, base, new, code):
    assert compare({"t": base}, {"t": new}).code == code


def test_too_few_documents_without_a_loss_cannot_tell(compare):
    found = compare({"t": marked(5, 5)}, {"t": marked(5, 5)})
    row = found.rows["t", "acc"]
    assert (found.code, row["result"], row["smallest_detectable_loss"]) == (0, "cannot tell", None)


def test_a_document_that_lost_its_value_is_not_tested(compare):
    base, new = ({"t": Task({"m": ("nanmean", [value, *np.linspace(0, 1, 30)])})} for value in (1.0, math.nan))
    assert (compare(base, new).code, compare(new, base).code) == (ERROR, 0)


@pytest.mark.parametrize(("right", "code"), [(90, ERROR), (20, WORSE)])
def test_a_task_that_new_lacks_is_an_error_unless_another_fails(compare, right, code):
    assert compare({"a": marked(90, 100), "b": marked(90, 100)}, {"b": marked(right, 100)}).code == code


def test_a_task_that_was_run_without_metrics_is_not_tested(compare):
    run = {"a": marked(90, 100), "b": Task({"bypass": ("bypass", [None] * 9)})}
    assert compare(run, run).code == ERROR


def test_the_printed_interval_decides(compare):
    base = {"a": marked(200, 200), "b": marked(100, 200)}
    results = set()
    for lost in range(4, 16):
        row = compare(base, base | {"a": marked(200 - lost, 200)}, "--tolerance", "0.01").rows["a", "acc"]
        assert (row["result"] == "worse") == (row["difference_hi"] < -0.01) == (row["p_holm"] < 0.05)
        results.add(row["result"])
    assert results == {"pass", "worse"}


def test_a_groups_pooled_test_is_of_the_groups_own_value(compare):
    base = {"small": marked(5, 20), "large": marked(300, 400)}
    new = {"small": marked(15, 20), "large": marked(296, 400)}
    row = compare(base, new, macro_group="exam").rows["exam", "acc"]
    assert (row["base"], row["new"]) == pytest.approx((0.5, 0.745))
    perfect = {"small": marked(20, 20), "large": marked(400, 400)}  # which every weighting gives
    assert compare(perfect, new, macro_group="exam").rows["exam", "acc"]["new"] == pytest.approx(0.745)


@pytest.mark.parametrize(
    ("responses", "right", "is_flawed"),
    [
        ([[math.nan] * 3] * 40, 40, True),
        ([[-math.inf] * 3] * 40, 40, True),
        ([[-1.0, math.nan, -2.0]] + [[-1.0, -3.0, -2.0]] * 39, 40, True),
        ([[-1.0, -math.inf, -2.0]] * 40, 40, False),
        ([""] * 40, 0, True),
        ([" \n"] * 30 + ["4"] * 10, 10, True),
        ([None] * 40, 0, True),
        (["Error 429: too many requests"] * 40, 0, True),
        (["A"] * 40, 12, False),
        (["A"] * 40, 0, False),
        (["The statement is not entailed."] * 40, 20, False),
        ([""] * 30 + ["4"] * 10, 35, False),
    ],
)
def test_which_plain_runs_have_no_rank_and_fail(compare_folders, tmp_path, responses, right, is_flawed):
    folder = store_plain(tmp_path / "m", {"t": marked(right, 40, responses=responses)})
    assert (leaderboard([folder])[0].rows[0]["rank"] is None) == is_flawed
    assert compare_folders(folder, folder).code == (WORSE if is_flawed else 0)


def test_a_broken_base_is_tested_by_the_tasks_metric_unless_that_rests_on_nan(compare):
    assert compare({"t": marked(0, 40, responses=[""] * 40)}, {"t": marked(12, 40)}).code == 0
    undefined, sound = ({"t": marked(40, 40, responses=[[value, -2.0]] * 40)} for value in (math.nan, -1.0))
    assert compare(undefined, sound).code == ERROR


@pytest.mark.parametrize("wordings", [1, 2, 5])
def test_format_3_runs_whose_clusters_are_wording_fail(compare_folders, tmp_path, wordings):
    for name, first_right in (("base", 0), ("new", 38)):
        rows = [item("b", number, number >= first_right) for number in range(200)]
        for number, row in enumerate(rows):
            row.context = f"Read the question and answer it, in wording {number * wordings // 200}."
            row.cluster = fingerprint(row.context)
        folder = store_suite(tmp_path / name, name, {"a": [item("a", n, n % 2) for n in range(50)], "b": rows})
        for file in folder.iterdir():
            file.write_text(file.read_text().replace('"format_version": 4', '"format_version": 3'))
    assert compare_folders(tmp_path / "base", tmp_path / "new").rows["b", "acc"]["result"] == "worse"


def test_a_loss_in_a_tasks_only_cluster_is_not_passed_by_the_pooled_test(compare_folders, tmp_path):
    for name, lift in (("base", 3), ("new", 0.5)):
        store(tmp_path / name / "a", name, records(30), task="a")
        store(tmp_path / name / "b", name, [record(n, lift=lift, cluster="one") for n in range(30)], task="b")
    assert compare_folders(tmp_path / "base", tmp_path / "new").code == ERROR


@pytest.fixture
def run_tiny(tmp_path, no_environment_survey):
    """Runs the task `quiz` on the tiny model of a seed, and returns the run's folder."""

    def run(rows, config, seed, name="quiz_causal"):
        folder = tmp_path / f"run {len(list(tmp_path.iterdir()))}"
        data = tmp_path / f"{fingerprint(rows)}.jsonl"
        data.write_text("\n".join(map(json.dumps, rows)))
        source = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(data)}}, "test_split": "test"}
        (tmp_path / "quiz.yaml").write_text(yaml.safe_dump({"task": "quiz", "doc_to_target": "gold"} | source | config))
        tracker = EvaluationTracker(output_path=str(folder))
        found = simple_evaluate(
            "hf" if name == "quiz" else "hf-causal",
            {"pretrained": save_tiny(tmp_path / str(seed), seed=seed)},
            [name],
            task_manager=TaskManager(include_path=str(tmp_path), include_defaults=False),
            evaluation_tracker=tracker,
            device="cpu",
            bootstrap_iters=0,
        )
        samples = found.pop("samples")
        tracker.save_results_aggregated(found, samples)
        tracker.save_results_samples(name, samples[name])
        return folder

    return run


def invented_rows(count):
    rng = np.random.default_rng(0)
    words = iter("".join(letters) for letters in rng.choice(list("abcdefgh"), (3 * count, 6)))
    instructions = ["Choose the best of the options.", "Pick the option that is the best."]
    return [
        {"instruction": instructions[n % 2], "ask": next(words), "options": [next(words), next(words)], "gold": 0}
        for n in range(count)
    ]


@pytest.mark.parametrize(
    ("prompt", "metric", "base_name"),
    [
        ("Which is true?", "acc", "quiz_causal"),
        ("{{instruction}}\n{{ask}}", "acc", "quiz_causal"),
        ("{{ask}}", "mcc", "quiz_causal"),
        ("{{ask}}", "f1", "quiz"),
    ],
)
def test_a_real_run_of_ours_that_falls_from_a_perfect_score_fails(run_tiny, compare_folders, prompt, metric, base_name):
    rows = invented_rows(60)
    config = {"output_type": "multiple_choice", "doc_to_text": prompt, "doc_to_choice": "options"}
    config["metric_list"] = [{"metric": metric}]
    (first,) = load_runs(run_tiny(rows, config, seed=0))
    assert len({one.cluster for one in first.records}) == 60
    rows = [rows[one.doc_id] | {"gold": one.chosen_option} for one in first.records]
    found = compare_folders(run_tiny(rows, config, 0, base_name), run_tiny(rows, config, 1))
    assert (found.code, [(row["metric"], row["base"]) for row in found.rows.values()]) == (WORSE, [(metric, 1)])


def test_a_generating_task_is_gated_by_its_own_metric(run_tiny, compare_folders):
    rows = [row | {"gold": "unknown"} for row in invented_rows(30)]
    config = {"output_type": "generate_until", "doc_to_text": "{{ask}}", "metric_list": [{"metric": "exact_match"}]}
    config["generation_kwargs"] = {"until": ["END"], "max_gen_toks": 2}
    (first,) = load_runs(run_tiny(rows, config, seed=1, name="quiz"))
    rows = [rows[one.doc_id] | ({"gold": one.answer} if one.doc_id < 12 else {}) for one in first.records]
    weak, strong = (run_tiny(rows, config, seed) for seed in (0, 1))
    found = compare_folders(weak, strong)
    assert (found.code, [row["metric"] for row in found.rows.values()]) == (0, ["exact_match"])
    assert compare_folders(strong, weak).code == WORSE


@pytest.mark.parametrize("prompt", ["{{passage}}\n{{ask}}", "{{instruction}}\n{{passage}}\n{{ask}}"])
def test_a_real_run_keeps_a_shared_passage_as_a_cluster(run_tiny, prompt):
    rows = [row | {"passage": f"The tale of town {n // 3}."} for n, row in enumerate(invented_rows(36))]
    config = {"output_type": "multiple_choice", "doc_to_text": prompt, "doc_to_choice": "options"}
    (run,) = load_runs(run_tiny(rows, config, seed=0))
    assert (
        len({(one.cluster, one.doc_id // 3) for one in run.records}) == len({one.cluster for one in run.records}) == 12
    )
