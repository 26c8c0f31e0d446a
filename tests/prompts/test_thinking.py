"""Stop strings wait for the thinking to end, and references never meet it."""

import json

import pytest
from fake import FakeBackend, fake_scorer
from harness_results import samples, table
from tiny import tiny_tokenizer
from transformers import AutoTokenizer

from lm_eval_causal import Record
from lm_eval_causal.text.thinking import split_thinking


@pytest.mark.parametrize(
    ("template", "written", "scored", "answer"),
    [
        ("{question}", "<think>\na\n\nb</think>\n\nParis\nmore", "<think>\na\n\nb</think>\n\nParis", "Paris"),
        ("{question} <think>\n", "a\n\nb</think>Paris\nmore", "a\n\nb</think>Paris", "Paris"),
        ("{question}", "[THINK]a\nb[/THINK]Paris</s>", "[THINK]a\nb[/THINK]Paris", "Paris"),
        ("{question} <think></think>", "Paris\nmore", "Paris", "Paris"),
        ("{question}", "<think>Paris\n\nor", "<think>Paris\n\nor", None),
        ("{question} <think>", "Paris\nor</s>", "Paris\nor", None),
        ("{question}", "Hm.</think>Paris\nmore", "Hm.</think>Paris", "Paris"),
        ("{question}", "Paris\nHm.</think>Rome", "Paris", "Paris"),
        ("{question}", "<pad><think>a</think><pad>Paris", "<pad><think>a</think><pad>Paris", "Paris"),
    ],
)
def test_the_usual_tags_need_no_option(template, written, scored, answer, caplog):
    (record,) = fake_scorer(answers=[written]).score(["Q:"], template=template, stop="\n", references=["Paris"])
    assert (tiny_tokenizer().decode(record.answer_ids), record.answer) == (scored, answer or "")
    assert record.scores["rougeL"] == (100 if answer else 0)
    assert "".join(record.token_texts[record.visible_start :]) == (answer or "")
    assert record.unfinished_thinking == (answer is None) == ("thinking is unfinished" in caplog.text)


@pytest.mark.parametrize(
    ("end", "written", "answer"),
    [
        ("</reason>", "<reason>7 parks\n\n", None),
        ("</reason>", "7 parks\n\nmore</s>", "7 parks"),
        ("ANSWER:", "a\n\nb ANSWER: 7 parks\n\nmore", "7 parks"),
        ("ANSWER:", "7 parks\n\nand on", None),
    ],
)
def test_a_named_end_of_thinking_is_counted_in_the_table(evaluate, end, written, answer):
    results = evaluate(limit=2, model_args={"think_end_token": end}, backend=FakeBackend([written]))
    assert {sample["resps"][0][0] for sample in samples(results).values()} == {answer or ""}
    assert table(results)["unfinished_thinking"] == (0 if answer else 2)


@pytest.mark.parametrize(
    ("text", "thinking", "visible"),
    [
        ("<think> Hm. </think> Paris", "Hm.", "Paris"),
        ("Hm.\n</think>\n\nparis", "Hm.", "paris"),
        ("let me see </think> Paris", "let me see", "Paris"),
        ("<think></think><think>Hm.</think>Paris", "</think><think>Hm.", "Paris"),
        ("<think>Hm.</think>It is </think>.", "Hm.", "It is </think>."),
        ("<|channel|>final<|message|>Paris", "", "Paris"),
        ("<think>Hm, Paris", "Hm, Paris", ""),
        ("Write </think> to end it.", None, None),
        ("The tag is `</think>`", None, None),
        ("Put it in <think>...</think> tags.", None, None),
    ],
)
def test_a_marker_is_told_from_a_mention_of_one(text, thinking, visible):
    split = split_thinking(text)
    found = (text[slice(*split.thinking)], text[split.visible_start :]) if split else (None, None)
    assert found == (thinking, visible)


@pytest.mark.parametrize("answer", ["<think>Maybe six.</think>\n\nAt noon.", "Maybe six.\n</think>\n\nAt noon."])
@pytest.mark.parametrize("name", ["bytes", "EleutherAI/pythia-70m", "google-t5/t5-small"])
def test_a_model_that_never_thinks_scores_a_logged_answer_with_thinking(name, answer):
    """T5's tokenizer has no "<", so the markers cannot be found again in its tokens."""
    tokenizer = tiny_tokenizer() if name == "bytes" else AutoTokenizer.from_pretrained(name)
    scorer = fake_scorer(tokenizer, vocabulary=len(tokenizer))
    (record,) = scorer.score(["When?"], [answer], references=["At noon."], chat=False)
    assert (record.answer, record.visible_answer, record.scores["rougeL"]) == (answer, "At noon.", 100)
    assert "".join(record.token_texts[record.visible_start :]).strip() == "At noon."
    assert "".join(record.token_texts)[slice(*record.thinking_span)].strip() == "Maybe six."


@pytest.mark.parametrize("added", [[], ["<think>", "</think>"]])
def test_a_question_opens_no_thinking(added):
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(added)
    scorer = fake_scorer(tokenizer, answers=["A marker.\nMore"], vocabulary=len(tokenizer))
    (generated,) = scorer.score(["What is the tag <think>"], stop="\n", chat=False)
    assert (generated.answer, generated.unfinished_thinking) == ("A marker.", False)
    scorer.score(["What is the tag <think>"], ["A marker."], chat=False)
    prompts = {request.prompt for request in scorer.language_model.backend.scored}
    assert max(prompts, key=len) == tuple(tiny_tokenizer().encode("What is the tag <think>"))


def test_the_parts_are_stored_and_a_record_without_them_opens():
    (record,) = fake_scorer().score(["When?"], ["<think>Hm.</think>At noon."])
    names = ("visible_start", "thinking_span", "closing_span", "answer_without_thinking")
    stored = json.loads(json.dumps(record.to_dict()))
    assert [getattr(Record.from_dict(stored), name) for name in names] == [18, (7, 10), (10, 18), "At noon."]
    older = Record.from_dict({name: value for name, value in stored.items() if name not in names})
    assert (older.visible_start, older.visible_answer) == (0, record.answer)
