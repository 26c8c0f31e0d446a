"""Our tasks' tables, samples and options."""

import json
import math

import numpy as np
import pytest
import sacrebleu
from fake import FakeBackend
from harness_results import about, assert_same_record, assert_same_scores, prompt, samples, table
from rouge_score.rouge_scorer import RougeScorer
from scipy import stats
from tiny import EOS, forward_logprobs, save_tiny, tiny_model, tiny_tokenizer
from typer.testing import CliRunner

from lm_eval_causal import CausalError
from lm_eval_causal.analysis.loading import load_runs
from lm_eval_causal.cli.main import app
from lm_eval_causal.core.records import SCALAR_KEYS, Record
from lm_eval_causal.metrics.registry import CAUSAL_KEYS


def test_the_table_follows_from_the_samples(evaluate):
    results = evaluate(
        backend=FakeBackend(["7 parks a", "so it is", "opened 7 parks a b c"]), gen_kwargs={"max_gen_toks": 20}
    )
    found, logged = table(results), list(samples(results).values())
    do_not_apply = {name for name, key in CAUSAL_KEYS.items() if key.needs}
    assert set(SCALAR_KEYS) - found.keys() == do_not_apply
    for key in (*set(SCALAR_KEYS) - do_not_apply, "rougeL"):
        values = [sample[key] for sample in logged if sample[key] is not None]
        assert (found[key], found[f"{key}_stderr"]) == pytest.approx((np.mean(values), stats.sem(values)))
    answers, references = [s["answer"] for s in logged], [[s["doc"]["highlights"] for s in logged]]
    assert found["chrf"] == pytest.approx(sacrebleu.corpus_chrf(answers, references).score)
    assert found["ter"] == pytest.approx(sacrebleu.corpus_ter(answers, references).score)
    qaci, chrf = zip(*((s["qaci"], s["chrf"]) for s in logged if s["qaci"] is not None), strict=True)
    pearson = stats.pearsonr(qaci, chrf)
    assert [found[f"pearson_qaci_chrf{end}"] for end in ("", "_lo", "_hi")] == pytest.approx(
        [pearson.statistic, *pearson.confidence_interval()]
    )
    assert found["spearman_qaci_chrf"] == pytest.approx(stats.spearmanr(qaci, chrf).statistic)
    assert (found["pool_size"], found["truncated_prompts"]) == (4, 0)
    json.dumps(results["results"], allow_nan=False)


def test_a_sample_holds_its_pool_scored_under_the_other_documents_prompts(evaluate):
    logged = list(samples(evaluate(limit=4)).values())
    prompts = [tiny_tokenizer().encode(prompt(sample)) for sample in logged]
    for place, sample in enumerate(logged):
        expected = forward_logprobs(tiny_model(), prompts, sample["answer_ids"]) / math.log(2)
        np.testing.assert_allclose(sample["pool_logprobs_bits"], expected, atol=1e-3)
        assert sample["own_index"] == place
        assert sample["resps"][0][0].strip() == sample["answer"]
        assert len(sample["cci_trace"]) == len(sample["token_texts"]) == sample["answer_tokens"]


def test_scores_stay_across_limit_num_docs_batch_size_and_row_order(evaluate):
    whole = samples(evaluate())
    rows = [sample["doc"] for sample in whole.values()]
    for results in (
        evaluate(limit=1),
        evaluate(limit=0.5),
        evaluate(metadata={"num_docs": 5}),
        evaluate(batch_size=5, model_args={"token_budget": 64}),
        evaluate(batch_size="auto"),
        evaluate(rows=rows[::-1]),
    ):
        assert_same_scores(samples(results), whole)


def test_models_share_a_signature_though_their_prompts_differ(evaluate, tmp_path):
    t5 = {"pretrained": save_tiny(tmp_path / "t5", "t5")}
    runs = evaluate(limit=1), evaluate(limit=1, apply_chat_template=True), evaluate(limit=1, model_args=t5)
    assert len({about(run)["signature"] for run in runs}) == 1
    assert [about(run)["model"]["prompt_variant"] for run in runs] == ["base", "chat", "seq2seq"]
    openings = ("Article: Town", "<s>[user]Town", "summarize: Town")
    assert all(prompt(*samples(run).values()).startswith(start) for run, start in zip(runs, openings, strict=True))
    assert about(runs[2])["model"]["baseline_ids"] == [*tiny_tokenizer().encode("summarize: "), EOS]


def test_each_option_changes_the_signature(evaluate):
    options = [{}, {"pool_size": 2}, {"pool_seed": 1}, {"baseline": "none"}, {"max_prompt_tokens": 30}]
    runs = [evaluate(limit=2, metadata=metadata) for metadata in options]
    runs += [evaluate(limit=2, gen_kwargs={"max_gen_toks": 3}), evaluate(limit=2, system_instruction="Be brief.")]
    assert len({about(run)["signature"] for run in runs}) == len(runs)
    assert table(runs[4])["truncated_prompts"] == 2
    assert about(runs[0])["model"]["baseline_ids"] == tiny_tokenizer().encode("Article: \n\nSummary:")


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"poolsize": 5}, "Did you mean pool_size"),
        ({"numdocs": 5}, "Did you mean num_docs"),
        ({"num_docs": "some"}, 'unless it is "all"'),
        ({"pool_size": 2000}, "1,024"),
        ({"coherence": "yes"}, "true or false"),
        ({"data_file": "nowhere.csv"}, "nowhere.csv"),
    ],
)
def test_bad_options_name_the_remedy(evaluate, metadata, message):
    with pytest.raises(CausalError, match=message):
        evaluate(metadata=metadata)


def test_empty_answers_are_counted_and_leave_the_table_printable(evaluate):
    from lm_eval.utils import make_table

    results = evaluate(backend=FakeBackend(["</s>"]))
    assert [table(results)[key] for key in ("empty_answers", "qaci", "rougeL", "pearson_qaci_ter")] == [
        12,
        None,
        0,
        None,
    ]
    assert "empty_answers" in make_table(results)


def test_reference_metrics_do_not_see_the_thinking(evaluate):
    written = tiny_tokenizer().encode(text := "<think>x</think>7 big parks")
    (sample,) = samples(
        evaluate(limit=1, model_args={"think_end_token": "</think>"}, backend=FakeBackend([text]))
    ).values()
    expected = RougeScorer(["rougeL"], use_stemmer=True).score(sample["doc"]["highlights"], "7 big parks")
    assert (sample["answer"], sample["answer_ids"]) == ("7 big parks", written)
    assert sample["rougeL"] == pytest.approx(100 * expected["rougeL"].fmeasure)


def test_cmrc_scores_chinese_and_clusters_by_passage(evaluate, write_rows):
    backend = FakeBackend(["\n\n北京市\n问题"])
    rows = [
        {"context": f"第{n // 3}篇文章", "question": f"问{n}？", "answers": {"text": ["北京市" if n < 3 else "南京市"]}}
        for n in range(12)
    ]
    results = evaluate("cmrc2018_causal", metadata={"data_file": write_rows(rows)}, backend=backend)
    found = table(results, "cmrc2018_causal")
    assert (found["em"], found["f1"], found["ter"]) == pytest.approx((25, 75, 25))
    assert found["em_stderr"] == pytest.approx(stats.sem([100, 0, 0, 0]))  # four passages, not twelve questions
    bands = [found[f"cci_band_{start}_{start + 20}"] for start in range(0, 100, 20)]
    assert (bands, found["cci_rising"]) == (sorted(bands), 1)
    assert -1 <= found["pearson_qaci_f1"] <= 1


@pytest.mark.parametrize("task", ["openended_difficulty", "openended_length"])
def test_open_ended_tasks_report_each_level_and_the_trend(evaluate, task):
    results = evaluate(task, limit=24)
    found, logged = table(results, task), [s for s in samples(results, task).values() if s["qaci"] is not None]
    assert found["qaci_level2"] == pytest.approx(np.mean([s["qaci"] for s in logged if s["level"] == 2]))
    trend = stats.spearmanr([s["qaci"] for s in logged], [s["level"] for s in logged]).statistic
    assert found["spearman_qaci_level_lo"] < found["spearman_qaci_level"] == pytest.approx(trend)
    assert "partial_spearman_cci_level_hi" in found
    assert "rougeL" not in found
    assert len({sample["level"] for sample in logged[:4]}) > 1  # a pool mixes the levels


def test_coherence_adds_the_three_baselines(evaluate):
    texts = ["Town opened parks. The parks opened today.", "One sentence only."]
    results = evaluate(limit=2, metadata={"coherence": True}, backend=FakeBackend(texts))
    two, one = samples(results).values()
    assert two["jaccard"] == table(results)["jaccard"] == pytest.approx(2 / 5)
    assert 0 < two["cosine"] < 1
    assert (one["cosine"], one["jaccard"], one["topic_js"]) == (None, None, None)
    assert "spearman_cci_topic_js_lo" in table(results)


def test_every_task_runs_on_the_real_data(evaluate, data_dir, tmp_path):
    model = {"pretrained": save_tiny(tmp_path / "long", max_position_embeddings=2048)}
    tasks = "causal_suite", "openended_difficulty_zh", "openended_length_zh"
    results = evaluate(*tasks, limit=2, model_args=model, metadata={"pool_size": 2})
    rows = {task: about(results, task)["data"]["rows"] for task in results["configs"]}
    assert sorted(rows.values()) == [200, 200, 344, 500, 1000, 3219]
    assert all(table(results, task)["answer_tokens"] > 0 for task in rows)


@pytest.mark.parametrize(
    ("name", "template"), [("llama", "Article: {question}\n\nSummary:"), ("t5", "summarize: {question}")]
)
def test_the_harness_and_score_give_the_same_record_for_the_same_prompt(evaluate, tmp_path, name, template):
    model = save_tiny(tmp_path / "model", name)
    logged = samples(evaluate(model_args={"pretrained": model}))
    flags = "--model", model, "--template", template, "--pool-size", "4", "--max-new-tokens", "6"
    stops = ["--stop", "\n\n", "--stop", "\nArticle:"] * (name == "llama")
    CliRunner().invoke(app, ["score", str(tmp_path / "rows.jsonl"), *flags, *stops, "--output", str(tmp_path / "out")])
    (run,) = load_runs(tmp_path / "out")
    assert len(run.records) == len(logged) == 12
    for record in run.records:
        assert_same_record(record, Record.from_dict(logged[record.id]))
