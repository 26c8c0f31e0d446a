"""The checks `order` and `format`: their values against stock `hf`, and the documents that they cover."""

import math

import numpy as np
import pytest
from lm_eval import evaluate
from lm_eval.api.task import ConfigurableTask
from lm_eval.models.huggingface import HFLM

from lm_eval_causal import CausalError
from lm_eval_causal.harness.model import CausalHFLM
from lm_eval_causal.items import reasons
from lm_eval_causal.report.closing import closing_findings
from tests.harness.scripted import derived, items, lettered, right_letter, run_scripted
from tests.harness.tasks import metrics
from tests.tiny import CHAT_TEMPLATE, forward_logprobs, tiny_model, tiny_tokenizer
from tests.verdicts import of_kind

pytestmark = pytest.mark.usefixtures("no_environment_survey")

ROWS = items(4)
EXAMPLES = [row | {"ask": "An example?"} for row in items(6)[4:]]
FEW_SHOT = {"num_fewshot": 2, "fewshot_config": {"sampler": "first_n", "samples": EXAMPLES}}
AS_TEXTS = {"doc_to_text": "{{ask}}\nAnswer:", "doc_to_choice": "options"}
CHAT = {"apply_chat_template": True, "fewshot_as_multiturn": True}


def samples_of(config, ours, adds_bos=False, **flags):
    tokenizer = tiny_tokenizer(adds_bos=adds_bos)
    tokenizer.chat_template = CHAT_TEMPLATE
    lm = (CausalHFLM if ours else HFLM)(tiny_model(), tokenizer=tokenizer)
    config = config | {"metric_list": metrics("acc", "acc_norm")}
    built = derived(config) if ours else ConfigurableTask(config=config)
    built.set_fewshot_seed(0)
    (samples,) = evaluate(lm, {"tasks": {built.config.task: built}, "groups": {}}, bootstrap_iters=0, **flags)[
        "samples"
    ].values()
    return samples


def bits(sample):
    return [logprob / math.log(2) for logprob, _ in sample["filtered_resps"]]


@pytest.mark.parametrize("shots", [{}, FEW_SHOT], ids=["zero-shot", "few-shot"])
@pytest.mark.parametrize(
    ("variant", "key", "own", "changed"),
    [
        ("bos", "with_bos_changed", ({}, {}), ({}, {"adds_bos": True})),
        ("bos", "with_bos_changed", ({}, {"adds_bos": True}), ({}, {})),
        ("chat", "with_chat_changed", ({}, {}), ({}, CHAT)),
        ("chat", "with_chat_changed", ({}, CHAT), ({}, {})),
        ("delimiter", "with_delimiter_changed", ({}, {}), ({"target_delimiter": ""}, {})),
        ("delimiter", "with_delimiter_changed", ({"target_delimiter": ""}, {}), ({}, {})),
        ("texts", "as_texts", ({}, {}), (AS_TEXTS, {})),
        ("texts", "as_texts", ({}, CHAT), (AS_TEXTS, CHAT)),
        ("letters", "as_letters", (AS_TEXTS, {}), ({}, {})),
    ],
)
def test_a_format_equals_stock_hf_with_that_change(variant, key, own, changed, shots):
    ours = samples_of(lettered(ROWS, **shots, **own[0]), True, **own[1])
    stock = samples_of(lettered(ROWS, **shots, **changed[0]), False, **changed[1])
    for sample, expected in zip(ours, stock, strict=True):
        assert sample["variants"][variant]["logprobs_bits"] == pytest.approx(bits(expected), abs=1e-3)
        assert not np.allclose(sample["option_logprobs_bits"], bits(expected), atol=1e-3)
        for name in ("acc", "acc_norm"):
            assert sample[f"{name}_{key}"] == expected[name]
            assert sample[f"{name}_{key}_gain"] == expected[name] - sample[name]


@pytest.mark.parametrize("scored", [{}, {"doc_to_choice": "options"}], ids=["letters", "texts"])
@pytest.mark.parametrize("flags", [{}, CHAT], ids=["plain", "chat"])
def test_each_order_equals_stock_hf_on_rotated_rows(scored, flags):
    shots = {} if scored else FEW_SHOT
    ours = samples_of(lettered(ROWS, **shots, **scored), True, **flags)
    marks, chosen = [], []
    for shift in (1, 2, 3):
        rows = [
            row | {"options": np.roll(row["options"], shift).tolist(), "gold": (row["gold"] + shift) % 4}
            for row in ROWS
        ]
        stock = samples_of(lettered(rows, **shots, **scored), False, **flags)
        marks.append([sample["acc"] for sample in stock])
        chosen.append([(np.argmax(bits(sample)) - shift) % 4 for sample in stock])
        for sample, expected in zip(ours, stock, strict=True):
            found = sample["variants"][f"order {shift}"]["logprobs_bits"]
            assert found == pytest.approx(np.roll(bits(expected), -shift).tolist(), abs=1e-3)
    for sample, own_marks, own_chosen in zip(ours, np.transpose(marks), np.transpose(chosen), strict=True):
        assert sample["acc_reordered"] == pytest.approx(own_marks.mean())
        assert sample["acc_order_drop"] == pytest.approx(sample["acc"] - own_marks.mean())
        assert sample["acc_every_order"] == min(sample["acc"], *own_marks)
        assert sample["order_consistency"] == (set(own_chosen) == {sample["chosen_option"]})
        assert sample["label_mass"] == (
            None if scored else pytest.approx(np.exp2(sample["option_logprobs_bits"]).sum(), rel=1e-4)
        )


def test_options_that_point_at_each_other_are_left_out():
    rows = [ROWS[0] | {"options": ["red", "blue", "green", "both A and B"]}, *ROWS[1:]]
    first, second, *_ = samples_of(lettered(rows), True)
    assert first["acc_reordered"] is None
    assert first["left_out"]["order"] == first["left_out"]["texts"] == reasons.OPTIONS_POINT
    assert second["acc_reordered"] is not None


def checked(runs):
    return {record.id for run in runs for record in run.records if record.scores.get("acc_reordered") is not None}


def test_a_group_shares_its_checked_documents_and_pools_them(tmp_path, tiny_folder):
    rows = items(60)
    tasks = [
        lettered(rows[start : start + 6], f"part{start}", metadata={"check_docs": 12}) for start in range(0, 60, 6)
    ]
    results, runs = run_scripted(tmp_path / "a", tiny_folder, lambda _: "A", tasks)
    _, others = run_scripted(tmp_path / "b", tiny_folder, right_letter, tasks)
    assert len(checked(runs)) == 12
    assert checked(runs) == checked(others)
    assert all(record.scores["acc_blind"] is not None for run in runs for record in run.records)
    drops = [record.scores["acc_order_drop"] for run in runs for record in run.records if record.id in checked(runs)]
    table = results["results"]["whole_causal"]
    assert table["acc_order_drop,none"] == pytest.approx(np.mean(drops))
    assert table["acc_order_drop_stderr,none"] == pytest.approx(np.std(drops, ddof=1) / math.sqrt(12))
    (found,) = of_kind(closing_findings(results), "survives_reordering")
    assert (found.details["items"], found.estimate) == (12, pytest.approx(np.mean(drops)))


def test_checks_can_be_chosen():
    (sample, *_) = samples_of(lettered(ROWS, metadata={"checks": ["order"]}), True)
    assert sample["acc_reordered"] is not None
    assert not {"acc_blind", "acc_as_texts"} & sample.keys()


@pytest.mark.parametrize("metadata", [{"checks": ["orders"]}, {"checks": 3}, {"check_docs": 0}, {"check_docs": "many"}])
def test_a_bad_option_is_named(metadata):
    with pytest.raises(CausalError, match=next(iter(metadata))):
        derived(lettered(ROWS, metadata=metadata))


def test_an_items_examples_are_computed_once_for_its_blind_baseline_and_reordered_prompts():
    rows = [row | {"ask": f"{number} " + "long " * 40 + row["ask"]} for number, row in enumerate(items(12))]
    lm, fed = CausalHFLM(tiny_model(), tokenizer=tiny_tokenizer()), []
    built = derived(lettered(rows, num_fewshot=5, metadata={"checks": ["blind", "order"]}))
    built.set_fewshot_seed(0)
    assert lm.causal_backend.takes_fast_path()
    with lm.model.get_input_embeddings().register_forward_pre_hook(lambda _, args: fed.append(args[0].numel())):
        results = evaluate(lm, {"tasks": {built.config.task: built}, "groups": {}}, bootstrap_iters=0)
    (samples,) = results["samples"].values()
    assert all(sample["acc_blind"] is not None and sample["acc_reordered"] is not None for sample in samples)
    assert sum(fed) < 1.5 * sum(len(sample["arguments"][0][0]) for sample in samples)


def test_reordered_prompts_start_where_a_prompt_that_is_too_long_does():
    model, tokenizer = tiny_model(), tiny_tokenizer()
    built = derived(lettered(ROWS, **FEW_SHOT))
    built.set_fewshot_seed(0)
    lm = CausalHFLM(model, tokenizer=tokenizer, max_length=90)
    (samples,) = evaluate(lm, {"tasks": {built.config.task: built}, "groups": {}}, bootstrap_iters=0)[
        "samples"
    ].values()
    for sample in samples:
        prompt, options, variant = sample["arguments"][0][0], sample["doc"]["options"], sample["variants"]["order 1"]
        real, moved = (
            "\n".join(f"{label}. {options[index]}" for label, index in zip("ABCD", order, strict=True))
            for order in (range(4), variant["order"])
        )
        before, found, after = prompt.rpartition(real)
        cut = len(tokenizer.encode(prompt)) - 89
        assert found
        assert 0 < cut < len(before)
        ids = tokenizer.encode(before + moved + after)[cut:]
        expected = [forward_logprobs(model, [ids], tokenizer.encode(f" {label}")).sum() for label in "ABCD"]
        assert sorted(variant["logprobs_bits"]) == pytest.approx(np.sort(expected) / math.log(2), abs=1e-3)
