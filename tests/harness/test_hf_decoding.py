"""A generating NAME_causal against stock `hf` on NAME: the same responses, whatever the model's generation_config."""

from datetime import datetime

import pytest
from fake import FakeBackend
from harness.against_hf import VOWELS, logged, pair, responses, run
from harness.tasks import ROWS, metrics
from harness_results import about
from lm_eval.tasks import TaskManager
from tiny import CHAT_TEMPLATE, EOS, tiny_model, tiny_tokenizer

from lm_eval_causal import CausalError
from lm_eval_causal.backends.hf import generation_loop
from lm_eval_causal.core.description import Signature
from studies import hf_parity


def assert_as_hf(models, *arguments, **options):
    expected = responses(run(models[0], "stock", *arguments, **options))
    assert responses(run(models[1], "derived", *arguments, **options)) == expected
    return expected


@pytest.fixture(scope="module")
def plain():
    """The responses with no defaults, and the first answer's tokens."""
    results = run(pair()[1], "derived")
    return responses(results), logged(results)[0]["answer_ids"]


DEFAULTS = {
    "penalty": lambda ids: {"repetition_penalty": 1.6, "do_sample": True, "temperature": 0.7, "top_k": 20},
    "ngrams": lambda ids: {"no_repeat_ngram_size": 1},
    "bad words": lambda ids: {"bad_words_ids": [ids[1:3]]},
    "suppressed": lambda ids: {"suppress_tokens": ids[2:4], "begin_suppress_tokens": ids[:1]},
    "bias": lambda ids: {"sequence_bias": [[[ids[1]], -9.0]]},
    "ordinary end tokens": lambda ids: {"eos_token_id": [EOS, *ids[3:7]]},
    "least new tokens": lambda ids: {"eos_token_id": ids[:6], "min_new_tokens": 4},
    "least length": lambda ids: {"eos_token_id": ids[:6], "min_length": 40},
    "forced end": lambda ids: {"forced_eos_token_id": 70},
    "beams": lambda ids: {"num_beams": 3, "length_penalty": 2.0, "early_stopping": True},
    "own length": lambda ids: {"max_new_tokens": 20, "max_length": 5},
}


@pytest.mark.parametrize("defaults", DEFAULTS.values(), ids=DEFAULTS)
def test_a_models_default_changes_the_answers_as_under_hf(plain, defaults):
    assert assert_as_hf(pair(defaults=defaults(plain[1]))) != plain[0]


@pytest.mark.parametrize("name", ["llama", "bloom", "t5", "bart"])
@pytest.mark.parametrize("defaults", [{}, {"repetition_penalty": 1.6}, {"num_beams": 2, "min_new_tokens": 3}], ids=str)
def test_each_path_stops_as_hf_does(name, defaults):
    models = pair(name, defaults)
    for until in (VOWELS, ["#"]):
        assert_as_hf(models, {"until": until}, rows=ROWS[:2], doc_to_text="ask")


@pytest.mark.parametrize("steps", [1, 8], ids=["drafts", "as on a GPU"])
@pytest.mark.parametrize("penalty", [0.5, 1.1])
def test_a_repetition_penalty_stays_in_the_fast_loop(monkeypatch, steps, penalty):
    stock, ours = pair(defaults={"repetition_penalty": penalty})
    expected = responses(run(stock, "stock", {"max_gen_toks": 60}))
    monkeypatch.setattr(generation_loop, "steps_between_reads", lambda _: steps)
    monkeypatch.setattr(type(ours.model), "generate", None)
    assert responses(run(ours, "derived", {"max_gen_toks": 60})) == expected


def test_a_task_can_turn_a_default_off_and_its_signature_says_so(plain):
    models = pair(defaults={"repetition_penalty": 1.6})
    assert assert_as_hf(models, gen_kwargs={"repetition_penalty": 1.0}) == plain[0]
    on, off = (about(run(models[1], "derived", one), "mine_causal") for one in ({}, {"repetition_penalty": 1.0}))
    assert on["model"]["generation_defaults"] == {"repetition_penalty": 1.6}
    assert off["model"]["generation_defaults"] == {}
    assert on["signature"] == about(run(pair()[1], "derived"), "mine_causal")["signature"] != off["signature"]
    assert Signature(on["signature"]).parts["decoding_rule"] == "hf"


def test_sampling_takes_the_models_defaults(plain):
    sampled = {"do_sample": True, "temperature": 5.0}
    assert assert_as_hf(pair(defaults={"top_k": 1}), sampled, repeats=2) == [answer * 2 for answer in plain[0]]


def test_a_length_under_another_name_is_passed_over_as_by_hf(plain):
    assert assert_as_hf(pair(), gen_kwargs={"max_new_tokens": 3}) == plain[0]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("llama", {"max_length": 24}),
        ("t5", {"max_length": 9}),
        ("llama", {"add_bos_token": False}),
        ("llama", {"truncation": True}),
        ("bloom", {}),  # it states no length, so `hf` takes the tokenizer's or 2,048
    ],
)
def test_a_prompt_is_encoded_and_cut_as_by_hf(name, arguments):
    tokenizer = tiny_tokenizer(adds_bos=True)
    tokenizer.model_max_length = 20
    assert_as_hf(pair(name, tokenizer=tokenizer, **arguments))


def test_a_model_without_any_length_is_cut_at_that_of_hf():
    stock, ours = pair("bloom")
    ours.causal_backend = backend = FakeBackend(context_length=None)
    run(ours, "derived", rows=[row | {"story": "long " * 500} for row in ROWS[:2]])
    assert {len(request.prompt) for request in backend.generated} == {stock.max_length - 12}


def test_a_length_that_leaves_no_room_is_refused():
    with pytest.raises(CausalError, match="max_gen_toks"):
        run(pair(max_length=12)[1], "derived")


def test_a_chat_prompt_is_the_harnesss_own_with_its_date_its_prefix_and_its_control_tokens():
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = "{{ strftime_now('%Y') }}" + CHAT_TEMPLATE
    rows = [row | {"story": f"It ends </s> at {number}"} for number, row in enumerate(ROWS[:3])]
    flags = {"apply_chat_template": True, "fewshot_as_multiturn": True, "system_instruction": "Be brief."}
    options = {"rows": rows, "flags": flags, "gen_prefix": "Well,", "num_fewshot": 1}
    models = pair(tokenizer=tokenizer)
    assert_as_hf(models, **options)
    assert logged(run(models[1], "derived", **options))[0]["arguments"][0][0].startswith(str(datetime.now().year))


@pytest.mark.parametrize(
    ("written", "until", "think_end", "derived", "own"),
    [
        ("\nParis\n", "\n", None, "", "Paris"),
        ("<think>Hm.</think>Paris\n", "\n", None, "<think>Hm.</think>Paris", "Paris"),
        ("<think>Hm.</think> Paris\n", "\n", "</think>", "Paris", "Paris"),
        ("<think>Hm.\nSo.</think>Paris\n", "\n", "</think>", "<think>Hm.", "Paris"),
    ],
)
def test_only_a_derived_task_stops_and_thinks_as_hf(written, until, think_end, derived, own):
    class Stopping(FakeBackend):
        def generate(self, requests, decoding, stop):
            return ((index, ids[: stop.first_end(ids)]) for index, ids in super().generate(requests, decoding, stop))

    lm = pair(think_end_token=think_end)[1]
    lm.causal_backend = Stopping([written])
    settings = {"until": [until], "max_gen_toks": 40}
    assert [responses(run(lm, kind, settings))[0] for kind in ("derived", "own")] == [[derived], [own]]


def test_our_own_task_leaves_the_models_defaults_aside():
    with_defaults, without = (run(pair(defaults=one)[1], "own") for one in ({"repetition_penalty": 1.6}, {}))
    assert responses(with_defaults) == responses(without)
    assert "decoding_rule" not in Signature(about(with_defaults, "mine")["signature"]).parts


def test_a_cache_serves_no_answer_that_was_decoded_in_another_way():
    stock, ours = pair()
    ours.causal_cache = {}
    run(ours, "own")
    entries = len(ours.causal_cache)
    before = assert_as_hf([stock, ours])
    assert len(ours.causal_cache) >= entries + len(before)
    ours.model.generation_config.repetition_penalty = 1.6
    assert assert_as_hf([stock, ours]) != before


@pytest.mark.parametrize(
    ("changes", "references"),
    [
        ({}, ["a"]),
        ({"doc_to_target": "{{[gold, 'other']}}"}, ["a", "other"]),
        ({"doc_to_target": 1, "doc_to_choice": ["no", "yes"]}, ["yes"]),
    ],
)
def test_a_record_holds_the_targets_and_gains_no_overlap_metric(changes, references):
    results = run(pair()[1], "derived", process_results=None, metric_list=metrics("exact_match"), **changes)
    sample = logged(results)[0]
    assert (sample["references"], "rougeL" in sample["scores"]) == (references, False)
    assert not any("rougeL" in key for key in results["results"]["mine_causal"])


@pytest.fixture(scope="module")
def manager(data_dir):
    if not (data_dir / "hub").is_dir():
        pytest.skip("LM_EVAL_CAUSAL_DATA has no copies of the benchmarks")
    return TaskManager()


@pytest.mark.parametrize("name", hf_parity.TASKS)
def test_a_benchmark_on_its_real_rows(manager, name):
    found = list(hf_parity.compare(tiny_model(), tiny_tokenizer(), manager, name, documents=2, tokens=12, penalty=1.6))
    assert [one.ours for one in found] == [one.stock for one in found]
    assert found[0].stock != found[1].stock or found[2].stock != found[3].stock  # so the penalty has mattered
