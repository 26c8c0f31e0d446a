"""Where a generating task's points went, in NAME_causal and from the plain log of the same answers."""

import json
import re

import numpy as np
import pytest
from lm_eval import evaluate
from lm_eval.api.model import LM
from scipy import special

from lm_eval_causal import load_runs
from lm_eval_causal.analysis.findings.verdicts import board_findings
from lm_eval_causal.analysis.gathering import boards_of
from lm_eval_causal.backends.hf.decoder import DecoderPath
from lm_eval_causal.harness.model import CausalHFLM
from lm_eval_causal.report.closing import closing_findings
from tests.harness.scripted import LETTERED, Scripted, derived, items, listed_options, right_letter, run_scripted
from tests.harness.tasks import metrics, task
from tests.report.harness_logs import log
from tests.tiny import forward_greedy, forward_logprobs, tiny_model, tiny_tokenizer
from tests.verdicts import answers, of_kind

pytestmark = pytest.mark.usefixtures("no_environment_survey")

FILTERS = [
    {"name": name, "filter": [{"function": "regex", "regex_pattern": pattern}, {"function": "take_first"}]}
    for name, pattern in (("strict", r"answer is \(([A-D])\)"), ("loose", r"\b([A-D])\b"))
]
TEXTS = {
    "right": "The answer is ({right}).",
    "wrong": "The answer is ({wrong}).",
    "misread": "So it must be \\boxed{{{right}}}.",
    "miscredited": "The answer is ({right}). Wait, that is wrong. The answer is ({wrong}).",
    "cut_off": "We go through the options one after the other" + ", and look at each of them" * 3,
    "no_answer": "I do not know.",
}
KINDS = ["right", "right", "wrong", "misread", "misread", "miscredited", "cut_off", "no_answer"]


def written(rows=None, **changes):
    config = task(
        "quiz", rows or items(32), doc_to_text=LETTERED, doc_to_target="{{'ABCD'[gold]}}", filter_list=FILTERS
    )
    settings = {"generation_kwargs": {"until": ["#"], "max_gen_toks": 100}, "metric_list": metrics("exact_match")}
    return config | settings | {"process_results": None} | changes


def writer(kinds):
    def reply(prompt):
        right = right_letter(prompt) or "A"
        if prompt.rstrip("( ").endswith("answer is"):
            return right
        number = int((re.findall(r"Which is (\d+)", prompt) or [0])[0])
        return TEXTS[kinds[number % len(kinds)]].format(right=right, wrong="A" if right != "A" else "B")

    return reply


class Plain(LM):
    """Any other model type, which only writes."""

    def __init__(self, reply):
        super().__init__()
        self.reply = reply

    def generate_until(self, requests):
        return [self.reply(request.args[0])[:100] for request in requests]

    loglikelihood = loglikelihood_rolling = None


def plain_log(folder, kinds, config=None):
    return log(folder, config or written(), model=Plain(writer(kinds)), model_args=f"pretrained={folder.name}")


@pytest.mark.parametrize("kind", ["ours", "plain"])
def test_every_answer_has_its_outcome_under_every_filter(kind, tmp_path, tiny_folder):
    if kind == "ours":
        results, (run,) = run_scripted(tmp_path, tiny_folder, writer(KINDS), written())
        table = results["results"]["quiz_causal"]
        assert (table["lost_misread,strict"], table["lost_misread,loose"]) == (2 / 8, 0)
        assert table["exact_match_forced,strict"] == 6 / 8
        assert table["exact_match_guessed,strict"] == 4.5 / 8
        assert answers(run, "forcing_beats_guessing") == ["yes"]
        assert of_kind(closing_findings(results), "misreads_answers")[0].details["example"]["id"] == "q3"
    else:
        plain_log(tmp_path, KINDS)
        (run,) = load_runs(tmp_path)
    assert [record.outcome for record in run.records] == KINDS * 4
    expected = {"exact_match": 3, "exact_match_regraded": 4, "miscredited": 1, "lost_misread": 2, "lost_wrong": 1}
    expected |= {"lost_cut_off": 1, "lost_no_answer": 1, "exact_match,loose": 5, "lost_misread,loose": 0}
    assert {key: 8 * run.metrics[key] for key in expected} == expected
    record = run.records[3]
    assert (record.answer[slice(*record.stated_span)], record.extracted, record.references) == ("D", "[invalid]", ["D"])
    assert "--sort exact_match,loose" in of_kind(run, "misreads_answers")[0].remedy
    assert "max_gen_toks" in of_kind(run, "cuts_off_answers")[0].remedy
    assert of_kind(run, "loses_points")[0].details["is_judged_from_text"] == (kind == "plain")


@pytest.mark.parametrize("kind", ["ours", "plain"])
def test_answers_are_read_after_thinking_that_the_prompt_opened_and_the_harness_removed(kind, tmp_path, tiny_folder):
    config = written(items(8), doc_to_text=LETTERED + "\n<think>\n")
    kinds = ["right", "wrong", "misread", "cut_off"]
    if kind == "ours":

        def reply(prompt):
            text = writer(kinds)(prompt)
            return text if text == TEXTS["cut_off"] else f"Hm.</think>{text}"

        model = CausalHFLM(tiny_folder, think_end_token="</think>")
        model.causal_backend = Scripted(reply)
        model.causal_backend.fingerprint = lambda: "scripted"
        log(tmp_path, derived(config), model=model)
    else:
        log(tmp_path, config, model=Plain(writer(kinds)), model_args="pretrained=m,think_end_token=</think>")
    (run,) = load_runs(tmp_path)
    assert [record.outcome for record in run.records] == kinds * 2
    assert run.records[3].cause == "unclosed_thinking"
    assert run.metrics["exact_match_regraded"] == 0.5


@pytest.mark.parametrize(
    ("end", "outcome"),
    [
        ("Answer: A", "misread"),
        ("So \\boxed{A}", "misread"),
        ("Maybe the answer is A. Let me check, as the", "cut_off"),
    ],
)
def test_a_long_plain_answer_without_a_full_stop_is_not_taken_for_thinking(end, outcome, tmp_path):
    model = Plain(None)
    model.generate_until = lambda requests: ["We compare the options with care. " * 8 + end] * len(requests)
    config = written(items(4), doc_to_text=LETTERED + "\n<think>\n")
    log(tmp_path, config, model=model, model_args="pretrained=m,think_end_token=</think>")
    assert load_runs(tmp_path)[0].records[0].outcome == outcome


def test_free_text_is_not_regraded(tmp_path):
    plain_log(
        tmp_path,
        ["no_answer"],
        written(doc_to_text="{{ask}}", doc_to_target="the {{options[0]}} one", filter_list=None),
    )
    (run,) = load_runs(tmp_path)
    assert (run.metrics["exact_match_regraded"], run.metrics["lost_wrong"]) == (None, 1)
    assert of_kind(run, "loses_points")[0].details["not_regraded"]


def test_every_filter_can_be_ranked_and_regrading_may_change_the_order(tmp_path, command, capsys):
    plain_log(tmp_path / "tidy", ["right", "wrong"])
    plain_log(tmp_path / "boxed", ["misread", "misread", "misread", "right"])

    def ranking(*flags):
        capsys.readouterr()
        assert command("leaderboard", tmp_path, "--format", "json", *flags) == 0
        return json.loads(capsys.readouterr().out)["tables"][0]

    (holds,) = [one for one in ranking()["findings"] if one["kind"] == "ranking_holds"]
    assert (holds["answer"], holds["details"]["changes"]) == ("no", {"regraded": ["boxed", "tidy"]})
    for sort, first in (
        ("exact_match,strict", "tidy"),
        ("exact_match,loose", "boxed"),
        ("exact_match_regraded", "boxed"),
    ):
        assert ranking("--sort", sort)["rows"][0]["label"] == first
    assert {"exact_match,loose", "lost_misread"} <= ranking("--columns", "exact_match,loose,lost_misread")["rows"][
        0
    ].keys()


def test_a_tie_that_regrading_breaks_the_other_way_is_a_change_of_order(tmp_path):
    plain_log(tmp_path / "a", ["wrong"])
    plain_log(tmp_path / "b", ["misread"])
    assert answers(board_findings(boards_of(load_runs(tmp_path))[0]), "ranking_holds") == ["no"]


@pytest.mark.parametrize(("new", "answer"), [("misread", "yes"), ("cut_off", "yes"), ("wrong", "no")])
def test_compare_tells_a_loss_of_format_or_length(new, answer, tmp_path, command, capsys):
    plain_log(tmp_path / "base", ["right"])
    plain_log(tmp_path / "new", [new, "right"])
    capsys.readouterr()
    assert command("compare", tmp_path / "base", tmp_path / "new", "--format", "json") == 3
    tables = json.loads(capsys.readouterr().out)["tables"]
    assert [one["answer"] for one in tables[-1]["findings"] if one["kind"] == "loss_is_format"] == [answer]
    assert (tables[0]["rows"][0]["changed"], tables[0]["rows"][0]["right_to_wrong"]) == (
        0 if new == "misread" else 0.5,
        0.5,
    )
    assert command("compare", tmp_path / "base", tmp_path / "new", "--metric", "exact_match,loose") == (
        0 if new == "misread" else 3
    )


def by_letter(doc, results):
    return {"exact_match": float(results[0] == "ABCD"[doc["gold"]])}


@pytest.mark.parametrize("judged", [{}, {"process_results": by_letter}], ids=["by target", "by function"])
@pytest.mark.parametrize(("reads_options", "reordered"), [(True, 1), (False, 0)])
def test_blind_and_order_work_on_written_answers(reads_options, reordered, judged, tmp_path, tiny_folder):
    def reply(prompt):
        number = re.search(r"Which is (\d+)", prompt)
        assert len(listed_options(prompt)) == 4 or not number
        letter = right_letter(prompt) if reads_options else "ABCD"[int(number[1]) % 4] if number else "A"
        return f"The answer is ({letter if number else 'A'})."

    _, (run,) = run_scripted(tmp_path, tiny_folder, reply, written(metadata={"checks": "all"}, **judged))
    expected = {
        "exact_match": 1,
        "exact_match_blind": 0.25,
        "exact_match_gain": 0.75,
        "exact_match_reordered": reordered,
    }
    expected |= {"order_consistency": reordered, "exact_match_reordered,loose": reordered}
    assert {key: run.metrics[key] for key in expected} == expected
    assert answers(run, "needs_question") == ["yes"]


def test_a_model_that_always_gives_one_letter_is_noticed(tmp_path):
    log(tmp_path, written(), model=Plain(lambda _: "B. Something"), model_args="pretrained=one")
    assert [one.details["label"] for one in of_kind(load_runs(tmp_path), "favours_one_label", answer="yes")] == ["B"]


@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
@pytest.mark.parametrize("has_options", [True, False])
def test_forced_answers_equal_plain_passes_and_reuse_the_answer(architecture, has_options, monkeypatch):
    model, tokenizer = tiny_model(architecture), tiny_tokenizer()
    lm = CausalHFLM(model, tokenizer=tokenizer)
    changes = {} if has_options else {"doc_to_text": "{{ask}} Add them up.", "doc_to_target": "{{gold + 5}}"}
    built = derived(written(items(3), generation_kwargs={"until": [], "max_gen_toks": 60}, **changes))
    backend, calls, computed = lm.causal_backend, [], []
    for name in ("score", "generate"):
        monkeypatch.setattr(backend, name, _recording(getattr(backend, name), name, calls), raising=False)
    assert backend.takes_fast_path()
    inputs = DecoderPath._states, DecoderPath._run_for_keys
    for method in inputs:
        monkeypatch.setattr(
            DecoderPath,
            method.__name__,
            lambda path, step, *rest, run=method: (computed.append(len(step.tokens)), run(path, step, *rest))[1],
        )
    samples = evaluate(lm, {"tasks": {"quiz_causal": built}, "groups": {}}, bootstrap_iters=0)["samples"][
        "quiz_causal"
    ][:3]
    forced = [call for call in calls if len(call[1].prompt) > 80]
    assert len(forced) == 3 * (12 if has_options else 1)
    for name, request, result in forced:
        if name == "score":
            np.testing.assert_allclose(
                result, forward_logprobs(model, [list(request.prompt)], list(request.answer))[0], atol=1e-3
            )
        else:
            assert list(result) == list(forward_greedy(model, list(request.prompt), len(result)))
    for sample in samples if has_options else ():
        prompt = next(list(one.prompt) for _, one, _ in forced if sample["doc"]["ask"] in tokenizer.decode(one.prompt))
        options = zip("ABCD", sample["doc"]["options"], strict=True)
        spellings = [(f" {label}", f" ({label}", f" {text}") for label, text in options]
        nats = np.array(
            [[forward_logprobs(model, [prompt], tokenizer.encode(one)).sum() for one in own] for own in spellings]
        )
        votes = special.softmax(np.logaddexp(nats[:, 0], nats[:, 1])) + special.softmax(nats[:, 2])
        assert sample["forced_answer"] == "ABCD"[votes.argmax()]
    # Each prompt is read once, and each answer once more for its baseline. Reading it a third time would exceed this.
    prompts = sum(len(tokenizer.encode(sample["arguments"][0][0])) for sample in samples)
    answer_tokens = sum(sample["answer_tokens"] for sample in samples)
    assert answer_tokens > 150
    assert sum(computed) < prompts + answer_tokens + 3 * 55


def _recording(method, name, calls):
    def recorded(requests, *arguments, **options):
        for index, result in method(requests, *arguments, **options):
            calls.append((name, requests[index], result))
            yield index, result

    return recorded
