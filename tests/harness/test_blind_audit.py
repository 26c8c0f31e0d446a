"""The blind audit, against plain forward passes over prompts that are written out here."""

import ast
import json
import math
import re

import numpy as np
import pytest
from fake import FakeBackend
from harness.tasks import CHOICE_ROWS, choice_task, metrics
from harness_results import about, table
from lm_eval.evaluator import evaluate as evaluate_tasks
from lm_eval.tasks import TaskManager
from scipy import special, stats
from tiny import forward_logprobs, tiny_model, tiny_tokenizer
from verdicts import of_kind

from lm_eval_causal import CausalError, CausalTask
from lm_eval_causal.core.errors import InputError, LeftOut
from lm_eval_causal.core.examples import TextQuery
from lm_eval_causal.harness.model import CausalHFLM
from lm_eval_causal.items import reasons
from lm_eval_causal.items.tokens import check_tokens
from lm_eval_causal.report.closing import closing_findings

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
    assert {key for key in found if not key.endswith("_stderr") and "_changed" not in key and "_as_" not in key} == {
        *("acc", "acc_norm", "acc_blind", "acc_norm_blind", "acc_gain", "acc_norm_gain"),
        *("same_choice", "qaci_margin", "acc_chance", "acc_longest", "right_logprob_bits"),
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
    by_kind = {one["kind"]: one for one in reversed(described["findings"])}
    assert (by_kind["has_score"]["estimate"], by_kind["has_score"]["details"]["chance"]) == pytest.approx(
        (found["acc"], 1 / 3)
    )
    assert by_kind["needs_question"]["details"]["without_question"] == found["acc_blind"]
    assert (by_kind["favours_one_label"]["answer"], by_kind["favours_one_label"]["details"]["label"]) == ("yes", letter)
    assert "acc_majority" in by_kind["beats_baselines"]["details"]["unbeaten"]


def test_every_accuracy_is_that_of_stock_hf_on_the_task_without_its_question(audit, evaluate):
    names = ("acc", "acc_norm", "acc_bytes", "acc_mutual_info", "exact_match")
    rows = [row | {"options": [*row["options"], "ééé"]} for row in CHOICE_ROWS]
    changes = {"metric_list": metrics(*names), "target_delimiter": ""}
    _, samples, _ = audit(choice_task(rows, **changes))
    stock = evaluate(choice_task(rows, doc_to_text="Q: \nA:", **changes), model="hf")["samples"]["mine"]
    for sample, blind in zip(samples, stock, strict=True):
        for name in names:
            assert (sample[f"{name}_blind"], sample[f"{name}_gain"]) == (blind[name], sample[name] - blind[name])


def test_exact_match_without_the_question_asks_what_greedy_decoding_would_write(evaluate):
    class WritesAnythingBlind(FakeBackend):
        def score_with_best(self, requests):
            for index, logprobs in self.score(requests):
                is_blind = TOKENIZER.decode(requests[index].prompt) == "Q: \nA:"
                yield index, np.stack([logprobs, logprobs if is_blind else 0 * logprobs])

    config = choice_task(metric_list=metrics("exact_match"), **{"class": CausalTask})
    found = table(evaluate(config, metadata={"pool_size": 1}, backend=WritesAnythingBlind()), "mine")
    assert (found["exact_match"], found["exact_match_blind"], found["exact_match_gain"]) == (0, 1, -1)


def test_a_tasks_own_accuracy_is_audited_and_its_other_scores_are_not(audit):
    def judge(doc, results):
        nats = np.array([logprob for logprob, _ in results])
        mass = special.softmax(nats)[doc["gold"]]
        return {"mc2": mass, "margin": nats[0] - nats[1], "error": 1 - mass}

    listed = [*metrics("mc2", "margin"), {"metric": "error", "aggregation": "mean", "higher_is_better": False}]
    found, samples, _ = audit(choice_task(process_results=judge, metric_list=listed))
    for sample in samples:
        blind = special.softmax(bits("Q: \nA:", sample["doc"]["options"]) * math.log(2))[sample["doc"]["gold"]]
        assert (sample["mc2_blind"], sample["mc2_gain"]) == pytest.approx((blind, sample["mc2"] - blind), abs=1e-4)
    assert {key for key in found if key.endswith("_blind")} == {"mc2_blind"}


def test_a_document_among_its_own_examples_is_reported_and_its_blind_prompt_lacks_that_example(audit):
    found, samples, _ = audit(choice_task(CHOICE_ROWS[:3]), num_fewshot=2)
    leaks = []
    for sample in samples:
        *examples, _ = sample["arguments"][0][0].split("\n\n")
        others = [example for example in examples if sample["doc"]["ask"] not in example]
        leaks.append(len(others) < 2)
        blind = "\n\n".join([*others, "Q: \nA:"])
        assert sample["blind_logprobs_bits"] == pytest.approx(bits(blind, sample["doc"]["options"]), abs=1e-3)
    assert [sample["own_example"] for sample in samples] == leaks
    assert 0 < found["own_example"] == pytest.approx(np.mean(leaks))


def test_items_and_tasks_without_a_blind_prompt_leave_the_others_in_a_table_and_a_group(tmp_path, write_rows):
    rows = [CHOICE_ROWS[0] | {"options": ["alone"]}, *CHOICE_ROWS[1:]]
    data = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": write_rows(rows)}}}
    configs = [
        choice_task(task="some", **data),
        choice_task(task="none", doc_to_text="", doc_to_choice="{{[ask + ' yes', ask + ' no']}}", **data),
        {"group": "both", "task": ["some", "none"], "aggregate_metric_list": [{"metric": "acc"}]},
    ]
    for number, config in enumerate(configs):
        config.pop("custom_dataset", None)
        (tmp_path / f"{number}.yaml").write_text(json.dumps(config))
    loaded = TaskManager(include_defaults=False, include_path=str(tmp_path)).load(["both_causal"])
    results = evaluate_tasks(CausalHFLM(MODEL, tokenizer=TOKENIZER), loaded, bootstrap_iters=0)
    first, *audited = results["samples"]["some_causal"]
    assert (first["acc_blind"], first["acc_gain"], first["left_out"]["blind"]) == (None, None, reasons.ONE_OPTION)
    found = table(results, "some_causal")
    assert found["acc_blind"] + found["acc_gain"] == pytest.approx(np.mean([sample["acc"] for sample in audited]))
    left_out = of_kind(closing_findings(results), "needs_question")[0].details["left_out"]
    assert left_out.keys() == {reasons.ONE_OPTION, reasons.QUESTION_IN_OPTIONS}


@pytest.mark.parametrize("option", [")", ")x"])
def test_an_option_that_merges_with_the_blind_prompt_alone_leaves_the_item_out(option):
    def encode(query):
        prompt, whole = (tuple(re.findall(r"\(\)|.", text)) for text in (query.prompt, "".join(query)))
        if len(whole) == len(prompt):
            raise InputError("no tokens")
        return prompt, whole[len(prompt) :], ()

    real = [TextQuery("print(a", option), TextQuery("print(a", ";")]
    check_tokens("print[", real, encode)
    with pytest.raises(LeftOut, match=reasons.OPTION_MERGES):
        check_tokens("print(", real, encode)


def test_an_item_whose_question_is_truncated_away_is_left_out(audit):
    rows = [row | {"choices": ["x" * 40, "y" * 40, "z" * 40] if row["gold"] else list("xyz")} for row in LETTERED]
    _, samples, _ = audit(
        choice_task(rows, doc_to_text="{{q}}\n" + SHOWN, doc_to_choice=list("ABC")), model_args={"max_length": 100}
    )
    for sample in samples:
        assert sample["left_out"].get("blind") == (reasons.QUESTION_TRUNCATED if sample["doc"]["gold"] else None)


def with_options(options, **changes):
    return choice_task([*CHOICE_ROWS[:2], CHOICE_ROWS[2] | {"options": options}, CHOICE_ROWS[3]], **changes)


@pytest.mark.parametrize(
    ("options", "changes"),
    [
        (None, {}),
        (None, {"doc_to_text": "{{ask}} {{options|join}}"}),
        ([], {}),
        (["a", None], {}),
        (["a", ""], {"target_delimiter": ""}),
    ],
)
def test_missing_options_are_an_error_that_names_the_document(audit, options, changes):
    with pytest.raises(CausalError, match="document 2 of mine"):
        audit(with_options(options, **changes))
    assert len(audit(with_options(options, **changes), limit=2)[1]) == 2


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("accuracy", ["acc", "acc_norm"])
def test_an_empty_option_is_scored_as_by_stock_hf(audit, evaluate, accuracy):
    config = with_options(["", "a long one"], metric_list=metrics(accuracy))
    _, samples, _ = audit(config)
    stock = evaluate(config, model="hf")["samples"]["mine"]
    assert [sample[accuracy] for sample in samples] == [sample[accuracy] for sample in stock]
    assert samples[2]["chosen_option"] == (accuracy == "acc_norm")


@pytest.mark.parametrize("options", [[], ["a", None], ["a", ""]])
def test_bad_options_in_the_first_document_are_an_error_that_names_it(audit, options):
    with pytest.raises(CausalError, match="document 0 of mine"):
        audit(choice_task([CHOICE_ROWS[0] | {"options": options}, *CHOICE_ROWS[1:]]))


def test_a_chosen_options_score_under_a_prompt_that_is_too_long_is_that_of_the_harness(audit):
    _, samples, _ = audit(lettered(fewshot_split="test"), num_fewshot=4, model_args={"max_length": 100})
    for sample in samples:
        assert sample["truncated_prompt"]
        chosen = sample["option_logprobs_bits"][sample["chosen_option"]]
        assert sample["logp_with_question_bits"] == pytest.approx(chosen, abs=1e-6)


@pytest.mark.parametrize(
    "config",
    [
        lettered(fewshot_split="test"),
        choice_task(LETTERED, doc_to_text="{{q}}\nA:", doc_to_choice="choices", fewshot_split="test"),
    ],
)
def test_a_blind_prompt_shows_no_more_of_the_examples_than_a_prompt_that_is_too_long(audit, config):
    _, samples, _ = audit(config, num_fewshot=6, model_args={"max_length": 90})
    for sample in samples:
        expected = []
        for prompt, option, *_ in sample["arguments"]:
            before, _, after = prompt.rpartition(sample["doc"]["q"])
            answer = TOKENIZER.encode(option)
            cut = len(TOKENIZER.encode(prompt)) + len(answer) - 91
            assert 0 < cut < len(before)
            expected.append(forward_logprobs(MODEL, [TOKENIZER.encode(before + after)[cut:]], answer).sum())
        assert sample["blind_logprobs_bits"] == pytest.approx(np.array(expected) / math.log(2), abs=1e-3)
