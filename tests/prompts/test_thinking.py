"""Stop strings wait for the thinking to end, and references never meet it."""

import pytest
from fake import FakeBackend, fake_scorer
from harness_results import samples, table
from tiny import tiny_tokenizer


@pytest.mark.parametrize(
    ("prompt", "written", "scored", "answer"),
    [
        ("Q:", "<think>\na\n\nb</think>\n\nParis\nmore", "<think>\na\n\nb</think>\n\nParis", "Paris"),
        ("Q: <think>\n", "a\n\nb</think>Paris\nmore", "a\n\nb</think>Paris", "Paris"),
        ("Q:", "[THINK]a\nb[/THINK]Paris</s>", "[THINK]a\nb[/THINK]Paris", "Paris"),
        ("Q: <think></think>", "Paris\nmore", "Paris", "Paris"),
        ("Q:", "<think>Paris\n\nor", "<think>Paris\n\nor", None),
        ("Q: <think>", "Paris\nor</s>", "Paris\nor", None),
    ],
)
def test_the_usual_tags_need_no_option(prompt, written, scored, answer, caplog):
    (record,) = fake_scorer(answers=[written]).score([prompt], stop="\n", references=["Paris"])
    assert (tiny_tokenizer().decode(record.answer_ids), record.answer) == (scored, answer or "")
    assert record.scores["rougeL"] == (100 if answer else 0)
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
