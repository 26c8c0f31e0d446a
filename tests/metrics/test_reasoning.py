"""The answer's curve over its reasoning, against plain forward passes over texts that are written out here."""

import base64
import gzip
import json
import math
from dataclasses import replace

import numpy as np
import pytest
from bs4 import BeautifulSoup
from fake import FakeBackend, fake_scorer
from harness.tasks import task
from harness_results import table
from hypothesis import given
from hypothesis import strategies as st
from report.synthetic import about
from tiny import forward_logprobs, tiny_model, tiny_tokenizer

from lm_eval_causal import CausalError, CausalTask, Scorer, load_runs
from lm_eval_causal.analysis.findings.written import needs_reasoning
from lm_eval_causal.core.description import RunDescription
from lm_eval_causal.data.columns import read_rows
from lm_eval_causal.metrics.reasoning import holds_answer
from lm_eval_causal.metrics.summary import Layout, summarize
from lm_eval_causal.report.page import report_sections, write_report
from lm_eval_causal.report.render.reasoning import curve_view
from lm_eval_causal.stats.intervals import SampleMean
from lm_eval_causal.store.folders import save

PATTERN = r"answer is (\d+)"


def steps_of(record):
    text = "".join(record.token_texts)
    return [text[start:end] for start, end in record.step_spans]


def score(answer, **options):
    return fake_scorer(context_length=100_000).score(["Why?"], [answer], pool_size=1, **options)[0]


@pytest.mark.parametrize("name", ["llama", "mistral", "bloom", "t5", "bart"])
@pytest.mark.parametrize(
    ("answer", "pattern", "pieces", "cue", "final"),
    [
        (
            "Add 2 and 5.\n2+5=7\nDouble it. So the answer is 14, yes.",
            PATTERN,
            ["", "Add 2 and 5.", "\n2+5=7", "\nDouble it."],
            " So the answer is ",
            "14",
        ),
        ("<think>One. Two.</think> It is 3.", None, ["<think>", "One.", " Two."], "</think> ", "It is 3."),
        (
            "<think>The answer is 1. No.</think>Well. The answer is 2.",
            PATTERN,
            ["<think>", "The answer is 1.", " No."],
            "</think>Well. The answer is ",
            "2",
        ),
    ],
    ids=["a pattern", "thinking", "both"],
)
def test_the_curve_equals_plain_passes_and_the_keys_follow_from_it(name, answer, pattern, pieces, cue, final):
    model = tiny_model(name)
    tokenizer = tiny_tokenizer(adds_eos=model.config.is_encoder_decoder)
    (record,) = Scorer(model, tokenizer, token_budget=24).score(["Why?\n"], [answer], chat=False, final_answer=pattern)
    curve = []
    for kept in range(len(pieces)):
        ids = tokenizer.encode("".join(pieces[: kept + 1]) + cue + final, add_special_tokens=False)
        curve.append(forward_logprobs(model, [tokenizer.encode("Why?\n")], ids)[0, -len(final) :].sum() / math.log(2))
    assert record.answer_curve == pytest.approx(curve, abs=1e-3)
    assert (steps_of(record), record.final_answer) == ([piece.strip() for piece in pieces[1:]], final)
    assert record.reasoning_gain == pytest.approx(curve[-1] - curve[0], abs=1e-3)
    if curve[-1] < -10 - 4 * (len(final) - 1):  # a random model would not give most answers
        assert (record.reasoning_dependence, record.settled_step) == (None, None)
        return
    expected = np.mean([1 - min(1, 2 ** (bits - curve[-1])) for bits in curve[:-1]])
    assert record.reasoning_dependence == pytest.approx(expected, abs=1e-3)
    is_settled = [all(bits >= curve[-1] - 1 for bits in curve[first:]) for first in range(len(curve))]
    assert record.settled_step == is_settled.index(True)


class ScriptedBackend(FakeBackend):
    """Gives an answer's last `length` tokens the probability `curve[k]` together, after k steps that end in "!"."""

    def __init__(self, curve, length):
        super().__init__()
        self.curve, self.length = curve, length

    def score(self, requests):
        for index, request in enumerate(requests):
            steps = tiny_tokenizer().decode([*request.prompt, *request.answer]).count("!")
            yield index, np.full(len(request.answer), math.log(self.curve[steps]) / self.length)


def scripted_run(curve, final="7"):
    scorer = Scorer.from_backend(ScriptedBackend(curve, len(final)), tiny_tokenizer())
    answer = "Go on!\n" * (len(curve) - 1) + f"The answer is {final}."
    return scorer.score(["Why?"], [answer], pool_size=1, final_answer=PATTERN)


def bar_widths(record):
    return [step["width"] for step in curve_view(record)["steps"]]


@pytest.mark.parametrize(("final", "is_measured"), [("7", False), ("1234", False), ("1234567890" * 2, True)])
def test_an_answer_that_the_model_would_not_give_keeps_its_curve_and_has_no_dependence(final, is_measured):
    (record,) = scripted_run([2**-28] * 4, final)
    assert record.answer_curve == pytest.approx([-28] * 4)
    assert (record.reasoning_dependence, record.settled_step) == ((0, 0) if is_measured else (None, None))
    assert bar_widths(record) == [100 * is_measured] * 4
    assert summarize([[record]], Layout.for_records([record]))["unlikely_answers"] == (not is_measured)
    assert needs_reasoning(SampleMean(None), [record]).details["settled_at_once"] == [record.id] * is_measured


def test_a_falling_curve_is_settled_before_any_reasoning_and_its_bars_fall():
    (record,) = scripted_run([0.67, 0.03, 0.04, 0.02])
    assert (record.reasoning_dependence, record.settled_step) == (0, 0)
    assert bar_widths(record) == [100, 4, 6, 3]


def test_a_run_of_format_3_gets_the_current_definitions_and_means_as_it_is_read(tmp_path):
    curves = [[2**-28] * 3, [0.67, 0.03, 0.02], [0.01, 0.01, 0.9]]
    records = [replace(scripted_run(curve)[0], id=str(number)) for number, curve in enumerate(curves)]
    expected = [(record.reasoning_dependence, record.settled_step) for record in records]
    records[0].reasoning_dependence, records[0].settled_step, records[1].settled_step = 0.0, 0, 1
    table = summarize([[record] for record in records], Layout.for_records(records))
    del table["unlikely_answers"]
    described = RunDescription.from_dict(about("old", records, given=True) | {"format_version": 3})
    save(tmp_path, described, {"metrics": table}, [one.to_dict() | {"format_version": 3} for one in records])
    (run,) = load_runs(tmp_path)
    assert [(record.reasoning_dependence, record.settled_step) for record in run.records] == expected
    assert (run.metrics["unlikely_answers"], run.metrics["settled_step"]) == (1, 1)
    assert run.metrics["reasoning_dependence"] == pytest.approx((1 - 0.01 / 0.9) / 2)


@pytest.mark.parametrize(
    ("answer", "pattern"),
    [
        ("The answer is 4.", PATTERN),
        ("One. Two.", PATTERN),
        ("One. The answer is 4.", None),
        ("<think>One. The answer is 4.", PATTERN),
        ("<think></think>Four.", None),
        ("<think>One.</think>", None),
        ("", PATTERN),
    ],
)
def test_an_answer_without_a_step_or_a_final_answer_has_no_curve(answer, pattern):
    record = score(answer, final_answer=pattern)
    assert (record.answer_curve, record.reasoning_dependence, record.settled_step, record.step_spans) == (None,) * 4


@given(st.integers(1, 120))
def test_beyond_32_steps_neighbours_are_merged_evenly_and_none_is_lost(count):
    sentences = [f"Step {number} holds." for number in range(count)]
    record = score(" ".join([*sentences, "The answer is 7."]), final_answer=PATTERN)
    sizes = [step.count("holds") for step in steps_of(record)]
    assert (len(sizes), len(record.answer_curve)) == (min(count, 32), min(count, 32) + 1)
    assert " ".join(steps_of(record)) == " ".join(sentences)
    assert max(sizes) - min(sizes) <= 1


def test_the_stated_step_needs_the_whole_number_or_word():
    assert score("Take 15. Halve 2.5 of 5,000. That gives 5. The answer is 5.", final_answer=PATTERN).stated_step == 3
    assert score("<think>它是首都。就是北京市。</think>北京。").stated_step == 2
    assert [holds_answer(text, "Paris.") for text in ("It is paris!", "A Parisian.")] == [True, False]


def test_a_pattern_that_is_none_is_an_error():
    with pytest.raises(CausalError, match="final_answer is no regular expression"):
        score("So.", final_answer="(")


def test_a_long_chain_is_read_once_within_the_budget():
    model, lengths = tiny_model(max_position_embeddings=8192), []
    scorer = Scorer(model, tiny_tokenizer(), token_budget=256)
    scorer.score(["Why?"], ["So."])  # which runs the self-check
    model.get_input_embeddings().register_forward_pre_hook(lambda _, args: lengths.append(args[0].numel()))
    answer = " ".join(f"{'AZ'[number % 2]} step that is number {number:03} holds, as ever." for number in range(100))
    (record,) = scorer.score(["Why?"], [f"{answer} The answer is 7."], final_answer=PATTERN, pool_size=1, chat=False)
    assert (record.answer_tokens > 4000, len(record.answer_curve)) == (True, 33)
    assert max(lengths) <= 256
    assert sum(lengths) < 2 * record.answer_tokens + 33 * 25  # once under the prompt, and once under the baseline


@pytest.mark.parametrize(
    "row",
    [
        {"question": "Q", "reasoning_content": "Hm.", "answer": "A"},
        {"messages": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A", "reasoning": "Hm."}]},
        {
            "question": "Q",
            "response": {"choices": [{"message": {"role": "assistant", "content": "A", "reasoning_content": "Hm."}}]},
        },
        {
            "messages": [
                {"role": "user", "content": "Q"},
                {
                    "role": "assistant",
                    "content": [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "A"}],
                },
            ]
        },
    ],
    ids=["a column", "a message", "a response", "a part"],
)
def test_a_logs_reasoning_field_is_its_thinking(write_rows, row):
    (read,) = read_rows(write_rows([row]))
    record = score(read.answer)
    assert (steps_of(record), record.final_answer, record.visible_answer) == (["Hm."], "A", "A")


def test_a_task_takes_its_first_regex_filter_and_counts_the_answers_without_a_curve(evaluate):
    filters = [
        {"name": "strict", "filter": [{"function": "regex", "regex_pattern": PATTERN}, {"function": "take_first"}]}
    ]
    config = task(filter_list=filters, generation_kwargs={"until": ["Q:"]}, **{"class": CausalTask})
    backend = FakeBackend(answers=["One. Two. The answer is 3.", "No idea."])
    results = evaluate(config, backend=backend, gen_kwargs={"max_gen_toks": 40})
    values = [sample["reasoning_dependence"] for sample in results["samples"]["mine"] if sample["answer_curve"]]
    found = table(results, "mine", "strict")
    assert (len(values), found["answers_without_curve"]) == (4, 4)
    assert found["reasoning_dependence"] == pytest.approx(np.mean(values))


def test_the_report_and_a_notebook_draw_each_curve_with_the_settled_ones_first(
    command, tiny_folder, write_rows, tmp_path
):
    rows = [
        {"question": f"<b>{n}?", "reasoning": f"Take {n}. It is {n + 1}. Done.", "answer": str(n + 1), "reference": "4"}
        for n in range(2, 9)
    ]
    assert command("score", write_rows(rows), "--model", tiny_folder, "--output", tmp_path / "run") == 0
    (run,) = load_runs(tmp_path / "run")
    write_report(report_sections([tmp_path / "run"]), tmp_path / "page.html", tmp_path / "figures")
    measured = [record for record in run.records if record.settled_step is not None]
    measured.sort(key=lambda record: (record.settled_step > 0, record.reasoning_dependence))
    expected = measured + [record for record in run.records if record not in measured]
    option = BeautifulSoup((tmp_path / "page.html").read_text(), "html.parser").select_one(".cards option")
    cards = json.loads(gzip.decompress(base64.b64decode(option["data-packed"])))
    for html in ("".join(card["html"] for card in cards), run.records._repr_html_()):
        curves = BeautifulSoup(html, "html.parser").select(".curve")
        assert [curve.div.text for curve in curves] == [record.question for record in expected]
        for curve, record in zip(curves, expected, strict=True):
            marks = {
                mark.text: place for place, step in enumerate(curve.select(".step")) for mark in step.select(".mark")
            }
            assert (marks.get("settled"), marks["first stated"]) == (record.settled_step, 2)
    (figure,) = (tmp_path / "figures").glob("*answer-curve*")
    wrong = sum(record.final_answer != "4" for record in measured)
    assert f"Wrong answers ({wrong})" in figure.read_text()
    assert ("Right answers (1)" in figure.read_text()) == (wrong < len(measured))
    assert json.loads((tmp_path / "run/summary.json").read_text())["metrics"]["answers_without_curve"] == 0
