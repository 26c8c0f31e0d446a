import json

import numpy as np
import pytest
import sacrebleu
from report.synthetic import record, records, store, store_as_harness
from scipy import stats
from verdicts import models, of_kind

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.report.leaderboard.selection import leaderboard
from lm_eval_causal.report.render.export import as_markdown
from lm_eval_causal.report.render.tables import flat_rows


def tables(folder, kind, **options):
    return [table for table in leaderboard([folder], **options) if table.kind == kind]


def rows(folder, kind="ranking", **options):
    (table,) = tables(folder, kind, **options)
    return flat_rows(table)


def warnings(folder, **options):
    return {one.kind for table in leaderboard([folder], **options) for one in table.findings if one.answer == "yes"} - {
        "depends_on_input",
        "has_score",
        "has_clear_winner",
        "few_documents",
    }


def shares(scored):
    return np.array([row.qaci_pool_share for row in scored])


def t_interval(values):
    return stats.t.interval(0.95, len(values) - 1, np.mean(values), stats.sem(values))


@pytest.mark.parametrize("samples", [True, False])
def test_rows_are_ranked_with_scipys_intervals(tmp_path, samples):
    weak, strong = records(lift=1), records(lift=4, seed=1)
    store_as_harness(tmp_path / "a", "org/weak", weak, samples=samples)
    store(tmp_path / "b", "org/strong", strong)
    ranking = rows(tmp_path)
    assert [(row["rank"], row["label"], row["model"]) for row in ranking] == [
        (1, "strong", "org/strong"),
        (2, "weak", "org/weak"),
    ]
    for row, scored in zip(ranking, (strong, weak), strict=True):
        assert (row["qaci_pool_share_lo"], row["qaci_pool_share_hi"]) == pytest.approx(t_interval(shares(scored)))
    assert ("without_samples" in warnings(tmp_path)) is not samples


def test_chrf_and_ter_are_corpus_scores_and_ter_sorts_lowest_first(tmp_path):
    runs = {name: records(seed=seed, references=True) for seed, name in enumerate("abc")}
    for name, scored in runs.items():
        store(tmp_path / name, name, scored)
    ranking = rows(tmp_path, sort="ter")
    assert [row["ter"] for row in ranking] == sorted(row["ter"] for row in ranking)
    for row in ranking:
        answers, references = zip(*((r.answer, r.references[0]) for r in runs[row["label"]]), strict=True)
        assert row["chrf"] == pytest.approx(sacrebleu.corpus_chrf(answers, [references]).score)
        assert row["chrf_lo"] < row["chrf"] < row["chrf_hi"]


def test_paired_tests_equal_scipys_and_are_corrected(tmp_path):
    runs = {"a": records(30, lift=6), "b": records(30, lift=1, seed=1), "c": records(30, lift=1, seed=2)}
    for name, scored in runs.items():
        store(tmp_path / name, name, scored[::-1] if name == "b" else scored)
    pairs = sorted(rows(tmp_path, "pairs"), key=lambda pair: pair["p"])
    for pair in pairs:
        assert pair["p"] == pytest.approx(stats.ttest_rel(*(shares(runs[pair[k]]) for k in ("first", "second"))).pvalue)
    assert [pair["p_holm"] for pair in pairs] == pytest.approx(
        np.maximum.accumulate([pair["p"] * times for pair, times in zip(pairs, (3, 2, 1), strict=True)])
    )
    assert [pair["real"] for pair in pairs] == ["yes", "yes", "unclear"]
    assert [row["ahead_of"] for row in rows(tmp_path)] == ["2–3", "none", "none"]


def test_seeds_are_averaged_and_paired_within_each_seed(tmp_path):
    runs = {}
    for seed in range(3):
        for name, lift in (("a", 3), ("b", 1)):
            runs[name, seed] = [record(10 * seed + n, lift=lift, seed=lift) for n in range(8)]
            store(tmp_path / f"{name}{seed}", name, runs[name, seed], pool_seed=seed)
    first = rows(tmp_path)[0]
    means = [shares(runs["a", seed]).mean() for seed in range(3)]
    assert (first["seeds"], first["qaci_pool_share"]) == (3, pytest.approx(np.mean(means)))
    assert rows(tmp_path, "seeds")[0]["qaci_pool_share_seed_sd"] == pytest.approx(np.std(means, ddof=1))
    a, b = (np.concatenate([shares(runs[name, seed]) for seed in range(3)]) for name in "ab")
    assert rows(tmp_path, "pairs")[0]["p"] == pytest.approx(stats.ttest_rel(a, b).pvalue)
    assert "different_documents" not in warnings(tmp_path)


def test_the_same_documents_under_more_seeds_are_no_more_evidence(tmp_path):
    a, b = records(lift=3), records(seed=1)
    for seed in range(3):
        store(tmp_path / f"a{seed}", "a", a, pool_seed=seed)
        store(tmp_path / f"b{seed}", "b", b, pool_seed=seed)
    first = rows(tmp_path)[0]
    assert (first["qaci_pool_share_lo"], first["qaci_pool_share_hi"]) == pytest.approx(t_interval(shares(a)))
    assert rows(tmp_path, "pairs")[0]["p"] == pytest.approx(stats.ttest_rel(shares(a), shares(b)).pvalue)


def test_runs_under_other_seeds_are_not_paired(tmp_path):
    store(tmp_path / "a", "a", records())
    store(tmp_path / "b", "b", records(seed=1), pool_seed=1)
    assert (rows(tmp_path, "pairs")[0]["n"], rows(tmp_path, "pairs")[0]["p"]) == (0, None)


def test_repeats_of_a_document_are_averaged(tmp_path):
    first, second = records(), records(seed=1, repeat=1)
    store_as_harness(tmp_path, "a", first + second)
    row = rows(tmp_path)[0]
    assert (row["qaci_pool_share_lo"], row["qaci_pool_share_hi"]) == pytest.approx(
        t_interval((shares(first) + shares(second)) / 2)
    )


def test_the_papers_six_models_give_the_right_correlations(tmp_path):
    keys = "cci", "cosine", "jaccard", "topic_js", "qaci", "rougeL", "chrf", "ter"
    table_1 = [
        (14.66, 0.72, 0.16, 0.80, 322.19, 26.43, 34.60, 90.41),
        (15.35, 0.56, 0.03, 0.93, 471.43, 24.14, 34.86, 95.64),
        (14.45, 0.50, 0.06, 0.70, 877.39, 30.63, 41.83, 88.91),
        (22.25, 0.62, 0.06, 0.65, 168.46, 17.21, 29.62, 162.01),
        (17.57, 0.86, 0.05, 0.62, 334.27, 25.24, 41.12, 122.18),
        (19.37, 0.66, 0.05, 0.63, 166.35, 19.63, 35.10, 168.16),
    ]
    for index, values in enumerate(table_1):
        store(tmp_path / str(index), f"m{index}", records(seed=index), reported=dict(zip(keys, values, strict=True)))
    found = {(row["x"], row["y"]): row for row in rows(tmp_path, "correlations") if row["method"] == "Pearson"}
    assert {row["n"] for row in found.values()} == {6}
    for y, expected in {
        "rougeL": (0.859, 0.15, 0.98),
        "chrf": (0.688, -0.28, 0.96),
        "ter": (-0.739, -0.97, 0.18),
    }.items():
        row = found["qaci", y]
        assert (round(row["r"], 3), round(row["r_lo"], 2), round(row["r_hi"], 2)) == expected
    assert [round(found["cci", y]["r"], 3) for y in keys[1:4]] == [0.177, -0.319, -0.598]


def test_three_models_are_too_few_to_correlate(tmp_path):
    for index in range(3):
        store(tmp_path / str(index), f"m{index}", records(seed=index, references=True))
    (table,) = tables(tmp_path, "correlations")
    assert not table.rows
    assert "at least 4 models" in table.notes[0]


def test_other_signatures_and_tasks_get_their_own_tables(tmp_path):
    store(tmp_path / "a", "a", records(pool=10))
    store(tmp_path / "b", "b", records(pool=5), baseline="none")
    store(tmp_path / "c", "c", records(), task="other")
    small, large, other = tables(tmp_path, "ranking")
    assert [[row["label"] for row in table.rows] for table in (small, large, other)] == [["b"], ["a"], ["c"]]
    assert of_kind(small, "ranked_apart")[0].details["differences"] == {
        "pool_size": ("5", "10"),
        "baseline": ("none", "template"),
    }


def test_a_rerun_replaces_the_older_run(tmp_path):
    newer = records(seed=1)
    store(tmp_path / "old", "a", records())
    store(tmp_path / "new", "a", newer)
    (row,) = rows(tmp_path)
    assert row["qaci_pool_share"] == pytest.approx(shares(newer).mean())
    assert str(tmp_path / "old") in of_kind(leaderboard([tmp_path]), "replaced_runs")[0].details["paths"][0]


@pytest.mark.parametrize(
    ("change", "labels"),
    [
        ({"model": {"dtype": "bfloat16"}}, {"a (float32)", "a (bfloat16)"}),
        ({"model": {"revision": "def456"}}, {"a (revision abc123)", "a (revision def456)"}),
        ({"model": {"prompt_variant": "t5"}}, {"a (plain)", "a (t5)"}),
        ({"model": {"chat_template": "f00"}}, {"a (chat template)", "a (no chat template)"}),
        ({"model": {"name": "other/a"}}, {"a (org/a)", "a (other/a)"}),
        ({"training": {"run": "tuned", "step": 5, "epoch": 1.0}}, {"a", "tuned epoch 1"}),
    ],
)
def test_a_variant_of_a_model_is_another_row(tmp_path, change, labels):
    store(tmp_path / "1", "org/a", records())
    store(tmp_path / "2", "org/a", records(seed=1), **change)
    assert {row["label"] for row in rows(tmp_path)} == labels


def test_two_files_of_given_answers_are_not_reruns(tmp_path):
    store(tmp_path / "monday", "a", records(), given=True)
    store(tmp_path / "tuesday", "a", records(seed=1), given=True)
    assert {row["label"] for row in rows(tmp_path)} == {"news.jsonl (monday)", "news.jsonl (tuesday)"}


@pytest.mark.parametrize("ids", ["shared", "their own", "row numbers in another order"])
def test_systems_are_paired_by_id_or_else_by_question(tmp_path, ids):
    a, b = records(system="A", lift=4), records(system="B", seed=1)
    for number, row in enumerate(b):
        row.id = {"shared": row.id, "their own": f"b{number}"}.get(ids, str(number * 5 % 12))
    store(tmp_path, "judge", a + b, given=True)
    assert [row["label"] for row in rows(tmp_path)] == ["A", "B"]
    assert rows(tmp_path, "pairs")[0]["p"] == pytest.approx(stats.ttest_rel(shares(a), shares(b)).pvalue)


def test_ratings_are_correlated_over_all_rows_and_within_questions(tmp_path):
    rng = np.random.default_rng(0)
    systems = [records(8, system=f"S{seed}", seed=seed) for seed in range(5)]
    everything = [row for system in systems for row in system]
    for row in everything:
        row.ratings = {"qaci": row.qaci_pool_share + rng.normal(0, 0.1)}  # a column named like a metric of ours
    store(tmp_path, "judge", everything, given=True)

    def spearman(scored):
        return stats.spearmanr(shares(scored), [row.ratings["qaci"] for row in scored]).statistic

    (found,) = [r for r in rows(tmp_path, "ratings") if (r["x"], r["method"]) == ("qaci_pool_share", "Spearman")]
    assert (found["n"], found["r"]) == (40, pytest.approx(spearman(everything)))
    assert found["within_r"] == pytest.approx(np.mean([spearman(same) for same in zip(*systems, strict=True)]))
    best = max(systems, key=lambda system: np.mean([row.ratings["qaci"] for row in system]))
    assert rows(tmp_path, sort="rating_qaci")[0]["label"] == best[0].system


LOOP = {"answer_ids": [1, 2, 3] * 7, "length": 21}


@pytest.mark.parametrize(
    ("expected", "fields", "options"),
    [
        ("mixed_architectures", {}, {"model": {"kind": "encoder-decoder"}}),
        ("different_tokenizers", {}, {"model": {"tokenizer": "other"}}),
        ("poor_baseline", {"baseline": -16}, {}),
        ("poor_baseline", {"baseline": -16}, {"samples": False}),
        ("truncated_prompts", {"truncated_prompt": True}, {"samples": False}),
        ("flawed_answers", {"length": 0}, {}),
        ("flawed_answers", LOOP, {}),
        ("answers_at_limit", {"length": 128}, {}),
        ("tracks_length", {"length": None, "lift": 9}, {}),
        ("different_documents", {"question": "Another?"}, {}),
    ],
)
def test_each_warning_comes_only_with_its_cause(tmp_path, expected, fields, options):
    store(tmp_path / "a", "a", records(length=20))
    store(tmp_path / "c", "c", records(length=20, baseline=-15))
    assert not warnings(tmp_path, sort="qaci")
    store_as_harness(tmp_path / "b", "b", records(**{"length": 20} | fields), **options)
    assert expected in warnings(tmp_path, sort="qaci")


def test_sorting_by_cci_warns_and_a_slip_is_named(tmp_path):
    store(tmp_path / "a", "a", records(references=True))
    store(tmp_path / "b", "a", records(), task="other")
    assert "describes_only" in warnings(tmp_path, sort="cci")
    assert "other_sort" in warnings(tmp_path, sort="rougeL")
    with pytest.raises(InputError, match="Did you mean rougeL"):
        leaderboard([tmp_path], "rouge")


def test_a_tasks_own_metric_sorts_in_the_tasks_direction(tmp_path):
    for name, wer in (("good", 0.1), ("bad", 0.9)):
        (path,) = store_as_harness(tmp_path / name, name, records(scores={"wer": wer})).glob("results_*")
        path.write_text(json.dumps(json.loads(path.read_text()) | {"higher_is_better": {"news": {"wer": False}}}))
    assert [row["label"] for row in rows(tmp_path, sort="wer")] == ["good", "bad"]


def test_a_mean_says_how_many_answers_it_covers(tmp_path):
    store(tmp_path, "a", [*records(8), record(8, baseline=0), record(9, baseline=0)])
    assert rows(tmp_path)[0]["qaci_share_n"] == 8
    assert of_kind(leaderboard([tmp_path], sort="qaci_share"), "has_score")[0].details["covered"] == 8
    assert "n=8" in as_markdown(tables(tmp_path, "ranking", sort="qaci_share"))


def test_runs_of_the_first_release_are_not_ranked_with_later_ones_unawares(tmp_path):
    store(tmp_path / "a", "a", records())
    summary = store(tmp_path / "b", "b", records(seed=1)) / "summary.json"
    assert "outdated_run" not in warnings(tmp_path)
    summary.write_text(json.dumps(json.loads(summary.read_text()) | {"format_version": 1}))
    assert models(leaderboard([tmp_path]), "outdated_run") == ["b"]
