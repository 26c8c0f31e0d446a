import json
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from tiny import BOS, EOS, forward_logprobs, tiny_model, tiny_tokenizer

import lm_eval_causal
from lm_eval_causal import CausalError, Record, Scorer

GOLDEN = json.loads(Path(__file__).with_name("golden").joinpath("scores.json").read_text())
QUESTIONS = [f"What is {n} times {n + 3}?" + " Say why." * (n % 3) for n in range(7)]


@pytest.fixture
def scorer():
    return Scorer(tiny_model(), tiny_tokenizer())


@pytest.mark.parametrize("case", GOLDEN, ids=lambda case: case["model"])
def test_real_models_give_the_golden_values(case):
    scorer = Scorer.from_pretrained(case["model"], device="cpu")
    tolerance = 0.05 if "pythia" in case["model"] else 1e-3  # pythia-70m is ill-conditioned in float32
    answers = case["answers"]
    matrices = scorer.token_logprobs([*case["prompt_ids"], case["baseline_ids"]], [a["answer_ids"] for a in answers])
    texts = [answer["answer"] for answer in answers]
    records = scorer.score(case["prompts"], texts, pool_size=3, baseline="none", chat=False)
    for matrix, record, answer in zip(matrices, records, answers, strict=True):
        np.testing.assert_allclose(matrix, [*answer["pool_logprobs"], answer["baseline_logprobs"]], atol=tolerance)
        assert record.answer_ids == answer["answer_ids"]
        assert "".join(record.token_texts).strip() == answer["answer"]
        for key in ("cci_trace", "pmi_trace", "cci", "qaci"):
            assert getattr(record, key) == pytest.approx(answer[key], abs=2 * tolerance)


def test_one_token_has_both_scores_and_no_cci(scorer):
    (record,) = scorer.score(["Is it?\n"], ["Y"], chat=False)
    ids = scorer.tokenizer.encode("Y")
    with_question, without = forward_logprobs(scorer.model, [scorer.tokenizer.encode("Is it?\n"), [BOS]], ids)[:, 0]
    assert record.qaci == pytest.approx((with_question - without) / math.log(2), abs=1e-4)
    assert (record.cci, record.pmi, record.cci_trace) == (None, None, [0])


@pytest.mark.parametrize(("in_config", "start"), [(3, 3), (None, EOS)])
def test_where_the_tokenizer_has_no_bos_the_baseline_starts_from_the_configs_or_else_from_eos(in_config, start):
    model = tiny_model(bos_token_id=in_config)
    (record,) = Scorer(model, tiny_tokenizer(bos=False)).score(["Why?"], ["So."], baseline="none", chat=False)
    expected = forward_logprobs(model, [[start]], record.answer_ids).sum() / math.log(2)
    assert record.logp_without_question_bits == pytest.approx(expected, abs=1e-3)


def test_the_default_baseline_is_the_whole_chat_prompt_with_empty_fields(scorer):
    options = {"contexts": ["Ice."], "template": "C:{context} Q:{question}", "chat": True}
    (record,) = scorer.score(["Why?"], ["So."], **options)
    prompts = [scorer.tokenizer.encode(f"<s>[user]{text}</s>[assistant]\n") for text in ("C:Ice. Q:Why?", "C: Q:")]
    expected = forward_logprobs(scorer.model, prompts, scorer.tokenizer.encode("So.")).sum(1) / math.log(2)
    assert [record.logp_with_question_bits, record.logp_without_question_bits] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("options", "prompt", "baseline"),
    [
        ({}, "<s>[user]Why?</s>[assistant]\n", "<s>[user]</s>[assistant]\n"),
        ({"chat": False}, "Why?", "<s>"),
        ({"template": "Q: {question}\n"}, "Q: Why?\n", "Q: \n"),
    ],
)
def test_the_chat_template_is_used_unless_it_is_declined_or_a_template_is_given(scorer, options, prompt, baseline):
    (record,) = scorer.score(["Why?"], ["So."], **options)
    prompts = [scorer.tokenizer.encode(text) for text in (prompt, baseline)]
    expected = forward_logprobs(scorer.model, prompts, record.answer_ids).sum(1) / math.log(2)
    assert [record.logp_with_question_bits, record.logp_without_question_bits] == pytest.approx(expected, abs=1e-3)


def test_a_model_that_ignores_its_prompt_has_no_qaci():
    model = tiny_model("t5")
    for block in model.decoder.block:
        block.layer[1].EncDecAttention.o.weight.data.zero_()
    records = Scorer(model, tiny_tokenizer(adds_eos=True)).score(QUESTIONS, ["Because."] * 7)
    assert [record.qaci for record in records] == pytest.approx([0] * 7, abs=1e-4)
    assert [record.cci_minus_pmi for record in records] == pytest.approx([0] * 7, abs=1e-4)


@pytest.mark.parametrize("gen_kwargs", [None, {"do_sample": True, "temperature": 2.0}, {"num_beams": 2}])
def test_scores_do_not_depend_on_batches_or_row_order(gen_kwargs):
    model = tiny_model("gpt2")
    options = {"pool_size": 3, "max_new_tokens": 6, "gen_kwargs": gen_kwargs, "chat": False}
    together = Scorer(model, tiny_tokenizer()).score(QUESTIONS, **options)
    apart = Scorer(model, tiny_tokenizer(), token_budget=1).score(QUESTIONS[::-1], **options)[::-1]
    for one, other in zip(together, apart, strict=True):
        assert (one.pool_ids, one.answer_ids) == (other.pool_ids, other.answer_ids)
        raw = forward_logprobs(model, [tiny_tokenizer().encode(one.question)], one.answer_ids)[0] / math.log(2)
        np.testing.assert_allclose(one.pool_logprobs_bits[one.own_index], raw, atol=1e-4)
        np.testing.assert_allclose(one.pool_logprobs_bits, other.pool_logprobs_bits, atol=1e-4)


def test_sampling_differs_by_seed_and_by_copy_and_leaves_the_global_generator_alone(scorer):
    state, options = torch.get_rng_state(), {"gen_kwargs": {"do_sample": True}, "max_new_tokens": 8}
    answers = [tuple(r.answer_ids) for seed in (0, 1) for r in scorer.score(["Why?"] * 2, seed=seed, **options)]
    assert len(set(answers)) == 4
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("name", ["llama", "bart"])
def test_the_models_own_generation_defaults_are_set_aside(name):
    model, options = tiny_model(name), {"max_new_tokens": 12, "gen_kwargs": {"num_beams": 2}}
    before = Scorer(model, tiny_tokenizer()).score(QUESTIONS[:1], **options)[0].answer_ids
    model.generation_config.suppress_tokens = before
    assert Scorer(model, tiny_tokenizer()).score(QUESTIONS[:1], **options)[0].answer_ids == before
    assert model.generation_config.suppress_tokens == before


def test_empty_answers_have_null_metrics_and_still_meet_their_references(scorer):
    empty, blank, full = scorer.score(QUESTIONS[:3], ["", " \n", "a cat"], references=["a cat"] * 3)
    assert (empty.qaci, empty.cci, blank.qaci, blank.answer_tokens) == (None, None, None, 0)
    assert (empty.scores["rougeL"], full.scores["rougeL"]) == (0, 100)
    assert Record.from_dict(json.loads(json.dumps(empty.to_dict(), allow_nan=False))).pool_logprobs_bits.shape == (3, 0)


@pytest.mark.parametrize("name", ["llama", "t5"])
@pytest.mark.parametrize("answers", [["So."] * 7, None])
def test_each_prompt_is_processed_once(name, answers):
    model, questions = tiny_model(name), [f"{question:-<200}" for question in QUESTIONS]
    lengths = []
    embeddings = model.encoder.embed_tokens if name == "t5" else model.get_input_embeddings()
    embeddings.register_forward_hook(lambda _, args, __: lengths.append(args[0].shape[1]))
    scorer = Scorer(model, tiny_tokenizer(adds_eos=True))
    scorer.score(["Why?"], ["So."])  # which runs the self-check
    lengths.clear()
    scorer.score(questions, answers, pool_size=7, max_new_tokens=4, chat=False)
    assert 6 * 200 < sum(lengths) < 9 * 200  # the answers add a few tokens under each prompt


@pytest.mark.parametrize("name", ["llama", "gemma2", "bloom"])
def test_no_logits_for_prompt_positions(name):
    class Largest(torch.overrides.TorchFunctionMode):
        rows = 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if isinstance(result, torch.Tensor) and result.shape[-1:] == (150_000,):
                self.rows = max(self.rows, result.numel() // 150_000)
            return result

    scorer = Scorer(tiny_model(name, vocab_size=150_000, max_position_embeddings=4096), tiny_tokenizer())
    with Largest() as largest:
        scorer.score(["x" * 2000], ["four"])
        scorer.score(["x" * 2000], max_new_tokens=2)
    assert 0 < largest.rows <= 36  # the fast path's trial has that many answer tokens


@pytest.mark.parametrize("answers", [["So.", "So so."], None])
def test_a_nan_is_an_error_that_names_the_document(answers):
    model, tokenizer = tiny_model(), tiny_tokenizer()
    model.get_input_embeddings().weight.data[tokenizer.encode("!")] = math.nan
    with pytest.raises(CausalError, match=r"document 'bad'.*float32"):
        Scorer(model, tokenizer).score(
            ["Why?", "Why! Well?"], answers, ids=["good", "bad"], pool_size=1, max_new_tokens=2
        )


@pytest.mark.parametrize("name", ["gpt2", "t5"])
def test_the_model_is_left_as_it_was_even_after_an_error(name):
    def state():
        return [
            (sorted(vars(m)), m.training, len(m._forward_hooks), len(m._forward_pre_hooks)) for m in model.modules()
        ]

    model = tiny_model(name).train()
    scorer = Scorer(model, tiny_tokenizer(adds_eos=True))
    model.get_input_embeddings().eval()
    before, attention = state(), model.config._attn_implementation
    first = scorer.score(["Why?"], ["So."])[0].qaci
    model.get_output_embeddings().weight.data *= 2
    assert scorer.score(["Why?"], ["So."])[0].qaci != pytest.approx(first)  # no stale packed weights
    model.get_output_embeddings().weight.data *= math.nan
    with pytest.raises(CausalError):
        scorer.score(["Why?"])
    assert (state(), model.config._attn_implementation) == (before, attention)
    assert pickle.loads(pickle.dumps(model)).training


def test_bfloat16_keeps_the_fast_path_and_a_float32_softmax(caplog):
    model = tiny_model().bfloat16()
    (found,) = Scorer(model, tiny_tokenizer()).token_logprobs([[5, 6, 7]], [[8, 9, 10]])
    np.testing.assert_allclose(found, forward_logprobs(model, [[5, 6, 7]], [8, 9, 10]), atol=0.1)
    assert not np.array_equal(found, torch.tensor(found).bfloat16().double())
    assert "plain path" not in caplog.text


def test_notices_of_a_small_pool_and_a_useless_baseline(scorer, caplog):
    scorer.score(QUESTIONS[:2], ["Random weights are sure of the wrong tokens."] * 2)
    assert "only 2 distinct questions" in caplog.text
    assert "worse than uniform guessing" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"questions": "Why?"}, "must be a list"),
        ({"answers": ["a", "b"]}, "1 questions but 2 answers"),
        ({"answers": [None]}, r"answers\[0\] must be a string"),
        ({"questions": [" "]}, "is empty"),
        ({"questions": ["x" * 1_000_001]}, "1,000,000"),
        ({"pool_size": 1025}, "1,024"),
        ({"pool_size": 0}, "at least 1"),
        ({"baseline": "empty"}, "'none' or 'template'"),
        ({"template": "Q: {q}"}, "has no {question}"),
        ({"contexts": ["Ice."], "template": "{question}"}, "no {context}"),
        ({"gen_kwargs": {"num_beam": 2}}, "Did you mean num_beams"),
        ({"gen_kwargs": {"do_sample": True, "temperature": 0}}, "above 0"),
        ({"answers": ["x" * 2000]}, "leaves no room"),
        ({"template": "A long instruction: {question}", "max_prompt_tokens": 8}, "Raise max_prompt_tokens"),
    ],
)
def test_bad_arguments_name_the_cause(scorer, arguments, message):
    with pytest.raises(CausalError, match=message):
        scorer.score(**{"questions": ["Why?"]} | arguments)


@pytest.mark.parametrize(
    ("prompts", "message"), [([[]], "is empty"), ([[999]], "outside 0 to 259"), ([1], "lists"), ([[5] * 1100], "1,024")]
)
def test_bad_ids_name_the_cause(prompts, message):
    with pytest.raises(CausalError, match=message):
        Scorer(tiny_model("gpt2"), tiny_tokenizer()).token_logprobs(prompts, [[5]])


def test_the_evaluate_module_agrees_with_the_scorer(scorer, tmp_path):
    import evaluate

    module = evaluate.load(lm_eval_causal.EVALUATE_MODULE, cache_dir=str(tmp_path))
    result = module.compute(questions=QUESTIONS[:2], predictions=["So.", "No."], model=scorer, pool_size=2)
    expected = [record.qaci for record in scorer.score(QUESTIONS[:2], ["So.", "No."], pool_size=2)]
    assert (result["qaci"], result["mean_qaci"]) == (pytest.approx(expected), pytest.approx(np.mean(expected)))
