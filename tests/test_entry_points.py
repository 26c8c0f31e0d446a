"""Every way in loads the checkpoint's model, reads a setting alike, and gives the same record."""

import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import evaluate as hf_evaluate
import peft
import pytest
import torch
import transformers as tf
from fake import FakeBackend
from harness.tasks import task
from harness_results import about, assert_same_record, samples, table
from huggingface_hub import constants
from lm_eval import simple_evaluate
from lm_eval.tasks import TaskManager
from tiny import EOS, forward_logprobs, save_tiny, tiny_model, tiny_tokenizer
from verdicts import kinds

from lm_eval_causal import EVALUATE_MODULE, CausalCallback, CausalError, CausalTask, Record, Scorer
from lm_eval_causal.analysis.loading import load_runs
from lm_eval_causal.harness.model import CausalHFLM
from lm_eval_causal.report.leaderboard.selection import leaderboard

NEWS = [
    {"id": "0", "article": "The town of Ashby opened a new library on Monday. The library holds 40,000 books."},
    {"id": "1", "article": "A storm closed the harbour at Porto for two days. Ferries will run again on Friday."},
]
ARTICLES = [row["article"] for row in NEWS]
BASE, STOPS = "Article: {question}\n\nSummary:", ["\n\n", "\nArticle:"]
REAL_MODELS = {
    "EleutherAI/pythia-70m": {"template": BASE, "stop": STOPS},
    "distilbert/distilgpt2": {"template": BASE, "stop": STOPS},
    "google-t5/t5-small": {"template": "summarize: {question}"},
    "google/flan-t5-small": {"template": "summarize: {question}"},
    "facebook/bart-large-cnn": {"template": "summarize: {question}"},
    "HuggingFaceTB/SmolLM2-135M-Instruct": {
        "template": "{question}\n\nSummarize the article above in two or three sentences.",
        "chat": True,
    },
}


def flags_of(options):
    stops = [word for stop in options.get("stop", ()) for word in ("--stop", stop)]
    return ["--template", options["template"], *stops, *["--chat"] * options.get("chat", False)]


@pytest.mark.parametrize("name", REAL_MODELS)
def test_real_models_give_one_record_at_every_door_and_it_is_no_garbage(name, evaluate, command, tmp_path):
    options, chat = REAL_MODELS[name] | {"max_new_tokens": 12}, "chat" in REAL_MODELS[name]
    scorer = Scorer.from_pretrained(name, device="cpu")
    expected = scorer.score(ARTICLES, **options)
    for record in expected:
        assert len(set(record.answer.lower().split()) & set(record.question.lower().split())) >= 2, record.answer

    results = evaluate(
        rows=NEWS, model_args={"pretrained": name}, gen_kwargs={"max_gen_toks": 12}, apply_chat_template=chat
    )
    doors = [[Record.from_dict(samples(results)[row["id"]]) for row in NEWS]]
    flags = "--model", name, "--device", "cpu", "--max-new-tokens", 12, "--output", tmp_path / "score"
    assert command("score", tmp_path / "rows.jsonl", *flags, *flags_of(options)) == 0
    settings = tf.TrainingArguments(str(tmp_path / "training"), use_cpu=True, disable_tqdm=True)
    trainer = tf.Trainer(scorer.model, settings, processing_class=scorer.tokenizer)
    CausalCallback(trainer, ARTICLES, **options).on_train_begin(settings, trainer.state, trainer.control)
    doors += [load_runs(tmp_path / folder)[0].records for folder in ("score", "training")]
    written = ["".join(record.token_texts) for record in expected]
    doors.append(scorer.score(ARTICLES, written, **options))
    tolerance = 0.1 if "pythia" in name else 1e-3
    for records in doors:
        for record, other in zip(records, expected, strict=True):
            assert record.answer.strip() == other.answer
            assert_same_record(record, other, tolerance, apart_from=["answer"])
    module = hf_evaluate.load(EVALUATE_MODULE, cache_dir=str(tmp_path))
    computed = module.compute(questions=ARTICLES, predictions=written, model=scorer, **options)
    assert computed["qaci"] == pytest.approx([record.qaci for record in expected], abs=10 * tolerance)


@pytest.mark.parametrize("loaded", [False, True])
def test_a_head_of_the_checkpoints_own_is_kept_though_its_config_says_tied(tmp_path, loaded):
    model = tiny_model("t5")
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    head = model.lm_head.weight.clone()
    model.save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    lm = CausalHFLM(model, tokenizer=tiny_tokenizer()) if loaded else CausalHFLM(str(tmp_path), device="cpu")
    assert torch.equal(lm.model.lm_head.weight, head)
    assert "tie_weights" not in vars(lm.model)


@pytest.mark.parametrize("load", [Scorer.from_pretrained, CausalHFLM])
def test_a_checkpoint_without_a_head_is_refused(tmp_path, load):
    tiny_model().model.save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    with pytest.raises(CausalError, match="lacks 1 of the weights"):
        load(str(tmp_path), device="cpu")


def test_a_model_that_sees_later_tokens_is_refused():
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = tf.BertLMHeadModel(tf.BertConfig(vocab_size=260, initializer_range=0.2, **sizes)).eval()
    with pytest.raises(CausalError, match="sees the tokens that come later"):
        Scorer(model, tiny_tokenizer()).score(["Why?"], ["So."])


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The hub's cache, offline, with two revisions of org/tiny."""
    home = tmp_path / "hub/models--org--tiny"
    (home / "refs").mkdir(parents=True)
    for seed, revision in enumerate(("step8", "main")):
        save_tiny(home / "snapshots" / (str(seed) * 40), seed=seed)
        (home / "refs" / revision).write_text(str(seed) * 40)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


@pytest.mark.usefixtures("hub")
def test_a_revisions_name_and_commit_are_recorded(command, evaluate, write_rows, tmp_path):
    for revision in ("step8", "main"):
        flags = "--model", "org/tiny", "--revision", revision, "--max-new-tokens", 2
        assert command("score", write_rows(), *flags, "--output", tmp_path / "runs" / revision) == 0
    assert [(run.model.revision, run.model.commit) for run in load_runs(tmp_path / "runs")] == [
        (None, "1" * 40),
        ("step8", "0" * 40),
    ]
    assert len(leaderboard([tmp_path / "runs"])[0].rows) == 2
    model = about(evaluate(limit=1, model_args={"pretrained": "org/tiny", "revision": "step8"}))["model"]
    assert (model["revision"], model["commit"]) == ("step8", "0" * 40)


@pytest.mark.parametrize("own", ["template", "tokenizer", "tokens"])
def test_an_adapters_own_tokenizer_and_template_are_used(evaluate, tmp_path, own):
    base, folder = save_tiny(tmp_path / "base", vocab_size=262), str(tmp_path / "adapter")  # with padded embeddings
    model, tokenizer = tf.AutoModelForCausalLM.from_pretrained(base), tiny_tokenizer()
    tokenizer.chat_template = "OWN " + tokenizer.chat_template
    if own == "tokens":
        tokenizer.add_tokens(["library", "storm", "Porto"])
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    adapted = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)).eval()
    adapted.save_pretrained(folder, save_embedding_layers=own == "tokens")
    if own == "template":
        Path(folder, "chat_template.jinja").write_text(tokenizer.chat_template)
    else:
        tokenizer.save_pretrained(folder)
    options = REAL_MODELS["HuggingFaceTB/SmolLM2-135M-Instruct"] | {"max_new_tokens": 6}
    found = [Scorer.from_pretrained(folder, device="cpu").score(ARTICLES, **options)[0].to_dict()]
    for arguments in ({"pretrained": base, "peft": folder}, {"pretrained": folder}):
        found.append(samples(evaluate(rows=NEWS, model_args=arguments, apply_chat_template=True))["0"])
    turn = [{"role": "user", "content": options["template"].format(question=ARTICLES[0])}]
    prompt = tokenizer.apply_chat_template(turn, add_generation_prompt=True, return_dict=False)
    expected = forward_logprobs(adapted, [prompt], found[0]["answer_ids"]).sum() / math.log(2)
    assert [row["logp_with_question_bits"] for row in found] == pytest.approx([expected] * 3, abs=1e-3)


def test_tokenizers_are_told_apart_by_their_content(command, write_rows, tmp_path):
    def differ(*names):
        return "different_tokenizers" in kinds(leaderboard([tmp_path / "runs" / n for n in names]))

    for name in "abc":
        save_tiny(tmp_path / name, vocab_size=261)
    other = tiny_tokenizer()
    other.add_tokens(["Town"])
    other.save_pretrained(tmp_path / "c")
    for name in "abc":
        command(
            "score",
            write_rows(),
            "--model",
            tmp_path / name,
            "--max-new-tokens",
            2,
            "--output",
            tmp_path / "runs" / name,
        )
    assert (differ("a", "b"), differ("a", "c")) == (False, True)
    shutil.copy(tmp_path / "c/tokenizer.json", tmp_path / "a")
    again = command(
        "score", write_rows(), "--model", tmp_path / "a", "--max-new-tokens", 2, "--output", tmp_path / "runs/a"
    )
    assert "differs in its tokenizer" in again


@pytest.mark.parametrize(
    ("settings", "decoding", "length"),
    [
        ({"do_sample": False, "temperature": 0, "num_beams": 1, "top_p": 0.5}, "greedy", 128),
        ({"temperature": 0.7}, "do_sample=True,temperature=0.7,seed=1234", 128),
        ({"max_new_tokens": 512}, "greedy", 512),
        ({"max_gen_toks": 5}, "greedy", 5),
        ({"max_tokens": 7, "eos_token_id": 9}, "eos_token_id=9", 7),
    ],
)
def test_a_generation_setting_means_the_same_at_every_door(evaluate, settings, decoding, length):
    harness, python = FakeBackend(context_length=600), FakeBackend(context_length=600)
    rows, settings = [{"id": "0", "article": "x" * 700}], settings | {"until": ["\t"]}
    no_length = {"max_gen_toks": 128 if length == 128 else None}  # in place of the fixture's own
    signature = about(evaluate(rows=rows, backend=harness, gen_kwargs=no_length | settings))["signature"]
    Scorer.from_backend(python, tiny_tokenizer()).score(["x" * 700], template=BASE, gen_kwargs=settings, seed=1234)
    assert f"|decoding:{decoding},stop=%09|max_prompt_tokens:1024|max_new_tokens:{length}" in signature
    assert harness.decoding == replace(python.decoding, seed=harness.decoding.seed)
    assert len(harness.generated[0].prompt) == len(python.generated[0].prompt) == 600 - length


def test_a_named_end_token_ends_the_answer_and_is_not_scored():
    scorer = Scorer(tiny_model(), tiny_tokenizer())
    whole = scorer.score(["Why?"], max_new_tokens=6, chat=False)[0].answer_ids
    (record,) = scorer.score(["Why?"], max_new_tokens=6, chat=False, gen_kwargs={"eos_token_id": whole[3]})
    assert record.answer_ids == whole[:3]


def test_the_harness_models_arguments_reach_joint_logprobs(tiny_folder):
    lm, encode = CausalHFLM(tiny_folder, device="cpu", max_length=12, prefix_token_id=EOS), tiny_tokenizer().encode
    expected = forward_logprobs(tiny_model(), [encode("0123456"), [EOS]], encode(" ball")).sum(1) / math.log(2)
    assert lm.joint_logprobs([("0123456789", "ball")])[0] == pytest.approx(tuple(expected), abs=1e-3)


def test_evaluate_takes_references_and_a_device(tiny_folder, tmp_path):
    module = hf_evaluate.load(EVALUATE_MODULE, cache_dir=str(tmp_path))
    module.add(questions="Who?", prediction="a cat", reference=["a dog", "a cat"])
    module.add_batch(questions=["Why?"], predictions=["so"])
    found = module.compute(questions=["How?"], predictions=["no"], references=["yes"], model=tiny_folder, device="cpu")
    assert (found["rougeL"], found["mean_rougeL"]) == ([100, None, 0], 50)


def test_chat_template_arguments_reach_the_template_at_every_door(evaluate, command, write_rows, tmp_path):
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = "{{ mood }}" + tokenizer.chat_template
    tokenizer.save_pretrained(model := save_tiny(tmp_path / "model"))
    options = REAL_MODELS["HuggingFaceTB/SmolLM2-135M-Instruct"] | {"max_new_tokens": 6}
    scorer, arguments = Scorer.from_pretrained(model, device="cpu"), {"mood": "calm"}
    expected = scorer.score(ARTICLES, chat_template_args=arguments, **options)[0].qaci
    results = evaluate(
        rows=NEWS, model_args={"pretrained": model, "chat_template_args": arguments}, apply_chat_template=True
    )
    flags = "--chat-template-args", json.dumps(arguments), "--max-new-tokens", 6, "--output", tmp_path / "out"
    command("score", write_rows(NEWS), "--model", model, *flags_of(options), *flags)
    assert [samples(results)["0"]["qaci"], load_runs(tmp_path / "out")[0].records[0].qaci] == pytest.approx(
        [expected] * 2, abs=1e-3
    )
    assert scorer.score(ARTICLES, **options)[0].qaci != pytest.approx(expected)


def test_a_stock_corpus_metric_is_correlated_by_its_sentence_scores(evaluate):
    import sacrebleu
    from scipy import stats

    rows = [{"story": f"Story {n}", "ask": "Why?", "gold": "the cat sat down"} for n in range(6)]
    changes = {"metric_list": [{"metric": "chrf"}, {"metric": "bleu"}], "process_results": None, "filter_list": None}
    config = task(rows=rows, generation_kwargs={"until": []}, **changes, **{"class": CausalTask})
    answers = ["the cat", "cat sat", "a dog", "the cat sat", "down", "sat down"]
    results = evaluate(config, backend=FakeBackend(answers), bootstrap_iters=0)
    logged = results["samples"]["mine"]
    for name, score in (("chrf", sacrebleu.sentence_chrf), ("bleu", sacrebleu.sentence_bleu)):
        expected = stats.pearsonr(
            [s["qaci"] for s in logged], [score(s["answer"], [rows[0]["gold"]]).score for s in logged]
        )
        assert table(results, "mine")[f"pearson_qaci_{name}"] == pytest.approx(expected.statistic)
    assert table(results, "mine")["chrf"] == pytest.approx(
        sacrebleu.corpus_chrf(answers, [[rows[0]["gold"]] * 6]).score
    )


def test_a_group_over_an_undefined_mean_still_has_a_table(tiny_folder, write_rows, tmp_path, no_environment_survey):
    for name, stop in (("short", "b"), ("long", "z")):
        (tmp_path / f"{name}.yaml").write_text(
            f"task: {name}\nclass: !function lm_eval_causal.CausalTask\ncausal_data: cnn_dailymail\n"
            f"doc_to_text: article\ngeneration_kwargs: {{until: [{stop}]}}\n"
        )
    (tmp_path / "both.yaml").write_text("group: both\ntask: [short, long]\naggregate_metric_list: [{metric: cci}]\n")
    manager = TaskManager(include_defaults=False, include_path=tmp_path, metadata={"data_file": write_rows()})
    model = CausalHFLM(tiny_folder, device="cpu")
    model.causal_backend = FakeBackend(["abc"])
    results = simple_evaluate(model=model, tasks=["both"], task_manager=manager)
    assert table(results, "short")["cci"] is None
    assert results["groups"]["both"]["cci,none"] == pytest.approx(table(results, "long")["cci"])
