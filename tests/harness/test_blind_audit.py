"""The blind audit, against plain forward passes over prompts that are written out here."""

import ast
import math

import numpy as np
import pytest
from harness.tasks import CHOICE_ROWS, choice_task, metrics
from harness_results import about, table
from scipy import stats
from tiny import forward_logprobs, tiny_model, tiny_tokenizer

from lm_eval_causal import CausalTask

MODEL, TOKENIZER = tiny_model(), tiny_tokenizer()
LETTERED = [
    {"q": f"Is {n} big?", "passage": f"We saw {n * n}.", "choices": [f"x{n}", "y" * (n % 5), "zz z"], "gold": n % 4 % 3}
    for n in range(1, 13)
]
SHOWN = "A. {{choices[0]}}\nB. {{choices[1]}}\nC. {{choices[2]}}\nAnswer:"


@pytest.fixture
def audit(evaluate):
    def run(config, **flags):
        results = evaluate(config | {"class": CausalTask}, metadata={"pool_size": 1}, **flags)
        return table(results, "mine"), results["samples"]["mine"], about(results, "mine")

    return run


def bits(prompt, options):
    totals = [forward_logprobs(MODEL, [TOKENIZER.encode(prompt)], TOKENIZER.encode(f" {one}")).sum() for one in options]
    return np.array(totals) / math.log(2)


def lettered(wording="{{q}}\n" + SHOWN, **changes):
    return choice_task(LETTERED, doc_to_text=wording, doc_to_choice=["A", "B", "C"], **changes)


def shown(doc):
    return "A. {}\nB. {}\nC. {}\nAnswer:".format(*doc["choices"])


def test_every_key_follows_its_definition(audit):
    found, samples, _ = audit(choice_task(description="Quiz.\n", metric_list=metrics("acc", "acc_norm")))
    for sample in samples:
        options, gold = sample["doc"]["options"], sample["doc"]["gold"]
        real, blind = bits(f"Quiz.\nQ: {sample['doc']['ask']}\nA:", options), bits("Quiz.\nQ: \nA:", options)
        lengths = np.array([len(option) for option in options])
        assert (sample["options"], sample["right_options"]) == (options, [gold])
        assert sample["option_logprobs_bits"] == pytest.approx(real, abs=1e-3)
        assert sample["blind_logprobs_bits"] == pytest.approx(blind, abs=1e-3)
        assert sample["acc_blind"] == (blind.argmax() == gold)
        assert sample["acc_norm_blind"] == ((blind / lengths).argmax() == gold)
        assert sample["acc_gain"] == sample["acc"] - sample["acc_blind"]
        assert sample["same_choice"] == (real.argmax() == blind.argmax())
        qaci = real - blind
        assert sample["qaci_margin"] == pytest.approx(qaci[gold] - np.delete(qaci, gold).mean(), abs=1e-3)
        assert (sample["acc_chance"], sample["acc_longest"]) == (1 / len(options), lengths.argmax() == gold)
    gains = [sample["acc_norm"] - sample["acc_norm_blind"] for sample in samples]
    assert (found["acc_norm_gain"], found["acc_norm_gain_stderr"]) == pytest.approx((np.mean(gains), stats.sem(gains)))
    assert {key for key in found if not key.endswith("_stderr")} == {
        *("acc", "acc_norm", "acc_blind", "acc_norm_blind", "acc_gain", "acc_norm_gain"),
        *("same_choice", "qaci_margin", "acc_chance", "acc_longest"),
    }


def test_options_behind_letters_and_the_examples_stay_in_the_blind_prompt(audit):
    found, samples, _ = audit(lettered(fewshot_split="test"), num_fewshot=2)
    for sample in samples:
        prompt, doc = sample["arguments"][0][0], sample["doc"]
        examples = prompt.removesuffix(f"{doc['q']}\n{shown(doc)}")
        assert examples.count("Answer:") == 2
        assert sample["blind_logprobs_bits"] == pytest.approx(bits(f"{examples}\n{shown(doc)}", "ABC"), abs=1e-3)
        assert (sample["question"], sample["options"]) == (doc["q"], doc["choices"])
    assert found["acc_majority"] == 0.5  # A is right for 6 of the 12


def test_each_of_two_text_fields_is_emptied_in_turn(audit):
    _, samples, _ = audit(lettered("{{passage}} {{q}}\n" + SHOWN))
    for sample in samples:
        doc = sample["doc"]
        for field, start in ("passage", f" {doc['q']}"), ("q", f"{doc['passage']} "):
            assert sample[f"acc_without_{field}"] == (bits(f"{start}\n{shown(doc)}", "ABC").argmax() == doc["gold"])


def test_the_blind_prompt_keeps_the_chat_template(audit):
    _, samples, _ = audit(choice_task(target_delimiter=" "), apply_chat_template=True, limit=2)
    for sample in samples:
        prompt, continuation = sample["arguments"][0]
        blind = prompt.replace(sample["doc"]["ask"], "")
        scored = blind[len(blind.rstrip()) :] + continuation  # the harness counts the last blanks as the option's
        expected = forward_logprobs(MODEL, [TOKENIZER.encode(blind.rstrip())], TOKENIZER.encode(scored)).sum()
        expected /= math.log(2)
        assert "[user]" in prompt
        assert sample["blind_logprobs_bits"][0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "changes",
    [
        {"doc_to_text": lambda doc: doc["gold"], "doc_to_target": "ask", "doc_to_choice": lambda doc: doc["options"]},
        {"doc_to_text": "", "doc_to_choice": "{{[ask + ' yes', ask + ' no']}}"},
    ],
    ids=["as in WinoGrande", "as in XNLI"],
)
def test_where_the_options_hold_the_question_the_blind_keys_are_null_and_the_run_says_why(audit, evaluate, changes):
    found, samples, described = audit(choice_task(**changes))
    assert found["acc"] == table(evaluate(choice_task(**changes), model="hf"), "mine")["acc"]
    assert all(sample["acc_blind"] is None and sample["blind_logprobs_bits"] is None for sample in samples)
    assert "acc_blind" not in found
    assert "the options contain the question" in " ".join(described["verdict"])


def test_a_field_that_only_selects_a_wording_and_a_printed_list_of_options_stay(audit):
    rows = [row | {"kind": "ab"[n % 2], "listed": str(row["options"])} for n, row in enumerate(CHOICE_ROWS)]

    def wording(doc):
        return f"{doc['ask']} {'/'.join(ast.literal_eval(doc['listed']))} " + {"a": "because", "b": "so"}[doc["kind"]]

    _, samples, _ = audit(choice_task(rows, doc_to_text=wording))
    for sample in samples:
        blind = wording(sample["doc"] | {"ask": ""})
        assert sample["blind_logprobs_bits"] == pytest.approx(bits(blind, sample["doc"]["options"]), abs=1e-3)
        assert "acc_without_kind" not in sample


def test_a_right_option_that_is_always_first_is_no_majority_baseline(audit):
    found, _, _ = audit(choice_task([row | {"gold": 0} for row in CHOICE_ROWS]))
    assert "acc_majority" not in found


def test_the_verdict_names_a_favourite_letter_and_the_baseline_that_is_not_beaten(audit):
    found, samples, described = audit(lettered())
    (letter,) = {sample["answer"] for sample in samples}  # the tiny model is random, and has a favourite
    verdict = " ".join(described["verdict"])
    assert f"Accuracy is {found['acc']:.0%}" in verdict
    assert f"against {found['acc_blind']:.0%} without the question and 33% by chance" in verdict
    assert f'nearly always answers "{letter}"' in verdict
    assert "always giving the commonest right answer (50%)" in verdict
