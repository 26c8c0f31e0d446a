"""The harness's flags, with our tasks."""

import math

import pytest
import torch
from fake import FakeBackend
from harness_results import about, assert_same_scores, prompt, samples, table
from tiny import forward_logprobs, save_tiny, tiny_model, tiny_tokenizer

from lm_eval_causal import CausalError

SAMPLING = {"do_sample": True, "temperature": 1.5}


@pytest.mark.parametrize("gen_kwargs", [None, SAMPLING])
def test_an_interrupted_run_loses_nothing_and_ends_the_same(evaluate, tmp_path, gen_kwargs):
    flags, backend = {"use_cache": str(tmp_path / "cache"), "gen_kwargs": gen_kwargs}, FakeBackend()
    with pytest.raises(KeyboardInterrupt):
        evaluate(backend=FakeBackend(lasts=25), **flags)
    assert table(evaluate(backend=backend, **flags)) == table(evaluate(backend=FakeBackend(), gen_kwargs=gen_kwargs))
    assert (len(backend.generated), len(backend.scored)) == (4, 12 * 5 - 25)


def test_other_weights_or_options_miss_the_cache(evaluate, tmp_path, scored):
    def misses(**changes):
        scored.clear()
        arguments = {"pretrained": str(folder)} | changes.pop("model_args", {})
        evaluate(limit=2, use_cache=str(tmp_path / "cache"), model_args=arguments, **changes)
        return bool(scored)

    folder = tmp_path / "model"
    save_tiny(folder)
    assert (misses(), misses()) == (True, False)
    assert misses(metadata={"baseline": "none"})
    assert misses(metadata={"pool_size": 5})
    assert misses(model_args={"dtype": "bfloat16"})
    assert misses(apply_chat_template=True)
    assert misses(gen_kwargs=SAMPLING)
    assert misses(gen_kwargs=SAMPLING, torch_random_seed=7)
    save_tiny(folder, seed=1)
    assert misses()


def test_cache_requests_does_not_hide_a_changed_option(evaluate):
    evaluate(limit=1, cache_requests=True)
    assert table(evaluate(limit=1, cache_requests=True, metadata={"pool_size": 2}))["pool_size"] == 2


def test_unsorted_samples_keep_their_labels(evaluate):
    whole, picked = samples(evaluate()), samples(evaluate(samples={"cnn_dm_causal": [9, 2, 5]}))
    assert {name: sample["doc_id"] for name, sample in picked.items()} == {list(whole)[n]: n for n in (9, 2, 5)}
    assert_same_scores(picked, whole)
    with pytest.raises(CausalError, match="from 0 to 11"):
        evaluate(samples={"cnn_dm_causal": [12]})


def test_shots_and_system_instruction_reach_the_pool_and_no_document_is_its_own_shot(evaluate):
    flags = {"num_fewshot": 2, "system_instruction": "Be brief.", "apply_chat_template": True}
    whole = samples(evaluate(**flags))
    for sample in whole.values():
        assert prompt(sample).startswith("<s>[system]Be brief.")
        assert (prompt(sample).count("[user]"), prompt(sample).count(sample["question"])) == (3, 1)
    block = list(whole.values())[:4]
    prompts = [tiny_tokenizer().encode(prompt(sample)) for sample in block]
    expected = forward_logprobs(tiny_model(), prompts, block[0]["answer_ids"]) / math.log(2)
    assert block[0]["pool_logprobs_bits"] == pytest.approx(expected, abs=1e-3)
    assert_same_scores(samples(evaluate(samples={"cnn_dm_causal": [7]}, **flags)), whole)
    reseeded = samples(evaluate(limit=1, fewshot_random_seed=5, **flags))
    assert prompt(*reseeded.values()) != prompt(block[0])


def test_shots_are_refused_where_there_are_no_answers_to_show(evaluate):
    with pytest.raises(CausalError, match="Lower --num_fewshot"):
        evaluate("openended_length", num_fewshot=1)


def test_predict_only_logs_answers_and_no_metrics(evaluate):
    predicted, whole = evaluate(predict_only=True), samples(evaluate())
    assert set(table(predicted)) == {"bypass", "bypass_stderr"}
    assert {name: s["resps"] for name, s in samples(predicted).items()} == {
        name: s["resps"] for name, s in whole.items()
    }


def test_without_log_samples_the_table_is_the_same(evaluate):
    assert table(evaluate(log_samples=False, write_out=True)) == table(evaluate())


@pytest.mark.parametrize("model", ["hf-causal", "server-causal"])
def test_a_task_option_among_the_models_arguments_is_sent_to_metadata(evaluate, model):
    with pytest.raises(CausalError, match=r"""use --metadata '{"baseline": "none", "pool_size": 3}'"""):
        evaluate(model=model, model_args={"baseline": "none", "pool_size": 3})


def test_plain_hf_is_told_to_use_hf_causal(evaluate):
    with pytest.raises(CausalError, match="Use --model hf-causal"):
        evaluate(model="hf")


def test_seeded_sampling_and_repeats(evaluate, write_rows):
    def run(**flags):
        task = {"task": "cnn_dm_causal", "repeats": 3}
        group = {"group": "repeated", "task": [task]}
        return evaluate(group, metadata={"data_file": write_rows()}, gen_kwargs=SAMPLING, **flags)

    whole = samples(run(limit=4))
    for sample in whole.values():
        assert len({tuple(repeat["answer_ids"]) for repeat in sample["repeats"]}) == 3
        assert sample["qaci"] == pytest.approx(sum(repeat["qaci"] for repeat in sample["repeats"]) / 3)
    assert_same_scores(samples(run(samples={"cnn_dm_causal": [2]})), whole)
    ((name, reseeded),) = samples(run(limit=1, torch_random_seed=1)).items()
    assert reseeded["answer_ids"] != whole[name]["answer_ids"]


def test_beams_are_those_of_generate(evaluate):
    results = evaluate(limit=2, gen_kwargs={"num_beams": 3})
    assert "num_beams=3" in about(results)["signature"]
    for sample in samples(results).values():
        ids = torch.tensor([tiny_tokenizer().encode(prompt(sample))])
        assert (
            sample["answer_ids"]
            == tiny_model().generate(ids, num_beams=3, max_new_tokens=6)[0, ids.shape[1] :].tolist()
        )


def test_a_peft_adapter_is_scored_and_named(evaluate, tmp_path):
    import peft

    config = peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(tiny_model(), config).eval()
    adapted.save_pretrained(tmp_path / "adapter")
    results = evaluate(limit=1, model_args={"peft": str(tmp_path / "adapter")})
    (sample,) = samples(results).values()
    expected = forward_logprobs(adapted, [tiny_tokenizer().encode(prompt(sample))], sample["answer_ids"])
    assert sample["logp_with_question_bits"] == pytest.approx(expected.sum() / math.log(2), abs=1e-3)
    assert about(results)["model"]["name"].endswith("adapter")
