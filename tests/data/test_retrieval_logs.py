"""RAGAS, OpenAI and Alpaca logs, read with no column flags."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lm_eval_causal import CausalError, load_runs
from lm_eval_causal.data.columns import read_rows
from lm_eval_causal.data.printed import parse_printed

PASSAGES = ['It\'s 5 km.\nOr "so".', "北京 ] ', '", "C:\\new"]
RAGAS = {"user_input": "How far?", "retrieved_contexts": PASSAGES, "response": "5 km.", "reference": "Five."}
CHAT = [
    {"role": "system", "content": "Use this: 5 km."},
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "Hello"},
    {"role": "user", "content": [{"type": "text", "text": "How far?"}]},
    {"role": "assistant", "content": "5 km."},
]


def passages_of(row):
    return [row.context[start:end] for start, end in row.passages]


@pytest.mark.parametrize(
    "names",
    [
        list(RAGAS),
        ["user_input", "contexts", "response", "reference"],
        ["question", "contexts", "answer", "ground_truth"],
    ],
)
def test_ragas(write_rows, names):
    (row,) = read_rows(write_rows([dict(zip(names, RAGAS.values(), strict=True))]))
    assert (row.question, row.answer, row.references) == ("How far?", "5 km.", ("Five.",))
    assert row.context == "\n\n".join(PASSAGES)
    assert passages_of(row) == PASSAGES


@pytest.mark.parametrize("column", ["retrieved_contexts", "context"])
@pytest.mark.parametrize("printed", [list, np.array, json.dumps, lambda texts: list(np.array(texts))])
@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_a_printed_list_of_passages_is_a_list(write_rows, tmp_path, column, printed, suffix):
    rows = [{"user_input": "How far?", column: texts, "response": "5 km."} for texts in (PASSAGES, ["One."], [])]
    frame = pd.DataFrame([row | {column: str(printed(row[column]))} for row in rows])
    (frame.to_csv if suffix == ".csv" else frame.to_excel)(path := tmp_path / f"log{suffix}", index=False)
    assert read_rows(path) == read_rows(write_rows(rows))
    assert [row.context for row in read_rows(path)] == ["\n\n".join(PASSAGES), "One.", ""]


@given(st.lists(st.text("ab '\"\\\n,[]中😀", max_size=30), max_size=12))
def test_any_printed_list_is_read_back(texts):
    for printed in (repr(texts), json.dumps(texts), str(np.array(texts, dtype=object))):
        assert parse_printed(printed, "") == texts


@pytest.mark.parametrize("cell", ["['One.', 'Tw", "['One.' 'Two.' ... 'Nine.']"])
def test_a_list_that_was_cut_short_is_refused(tmp_path, cell):
    pd.DataFrame({"question": ["A?", "B?"], "contexts": ["['One.']", cell]}).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(CausalError, match=r"line 3, column 'contexts'.*not a whole one"):
        read_rows(tmp_path / "a.csv")


def test_a_text_that_only_looks_like_a_list_stays_text(write_rows, tmp_path):
    assert read_rows(write_rows([{"question": "A?", "context": '["a", "b"]'}]))[0].context == '["a", "b"]'
    for texts in (["['a' is a letter", "[1] Plain."], ['[{"a": 1}]', '[{"a": 2}]']):
        pd.DataFrame({"question": ["A?", "B?"], "context": texts}).to_csv(tmp_path / "a.csv", index=False)
        assert [row.context for row in read_rows(tmp_path / "a.csv")] == texts


@pytest.mark.parametrize("columns", [{}, {"question": "instruction"}])
def test_alpaca(write_rows, columns):
    rows = [{"instruction": "Shorten.", "input": text, "output": "Ok"} for text in ("A long text.", "")]
    found = read_rows(write_rows(rows), columns)
    assert [(row.question, row.context, row.answer) for row in found] == [
        ("Shorten.", "A long text.", "Ok"),
        ("Shorten.", None, "Ok"),
    ]


def test_a_column_that_the_first_release_read_keeps_its_meaning(write_rows, caplog):
    extra = {"instruction": "Be brief.", "user_input": "Hi", "input": "Text", "contexts": ["b"], "messages": CHAT}
    (row,) = read_rows(write_rows([{"prompt": "Why?", "passage": "a", "output": "So."} | extra]))
    assert (row.question, row.context, row.answer, row.turns) == ("Why?", "a", "So.", None)
    assert "'instruction', 'user_input', 'input', 'contexts', 'messages' is not used" in caplog.text
    assert len(read_rows(write_rows([{"messages": [{"question": "Why?"}, {"question": "How?"}]}]))) == 2


def test_a_template_without_a_place_for_a_logs_passages_still_runs(write_rows, command, tiny_folder, tmp_path, capsys):
    flags = "--model", tiny_folder, "--template", "Q: {question}", "--output", tmp_path / "out"
    assert command("score", write_rows([{"question": "Why?", "contexts": ["Ice."], "answer": "So."}]), *flags) == 0
    assert load_runs(tmp_path / "out")[0].records[0].context is None
    assert "'contexts' is not used" in capsys.readouterr().err


def test_a_conversation_in_any_format(write_rows, tmp_path):
    (row,) = read_rows(write_rows([{"messages": CHAT}]))
    assert (row.context, row.question, row.answer) == ("Use this: 5 km.", "How far?", "5 km.")
    assert row.turns == (("user", "Hi"), ("assistant", "Hello"))
    for printed in (CHAT, np.array(CHAT), json.dumps(CHAT)):
        pd.DataFrame({"messages": [str(printed)]}).to_csv(tmp_path / "a.csv")
        assert read_rows(tmp_path / "a.csv") == [row]
    for messages in (CHAT, CHAT[:-1]):
        assert read_rows(write_rows([{"messages": messages, "response": "5 km."}])) == [row]


def test_beside_passages_a_system_prompt_is_an_earlier_turn(write_rows):
    (row,) = read_rows(write_rows([{"messages": CHAT, "contexts": PASSAGES}]))
    assert passages_of(row) == PASSAGES
    assert row.turns[0] == ("system", "Use this: 5 km.")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"messages": CHAT}, {"messages": CHAT[:1]}], "line 2.*no user's turn"),
        ([{"messages": CHAT}, {"messages": "Hi"}], "line 2.*expected a list of messages"),
        ([{"messages": CHAT, "response": "Other"}], "answer is unclear"),
        ([{"messages": [CHAT[1], {"role": "critic", "content": "5"}, CHAT[2]]}], "the role 'critic' is unknown"),
        ([{"messages": [CHAT[1], {"role": "assistant", "tool_calls": [{"id": "1"}]}]}], "ends in a tool call"),
        ([{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}], "not text .'image_url'"),
        ([RAGAS | {"retrieved_contexts": [{"url": "a", "words": "b"}]}], "keys 'url', 'words'.*COLUMN.KEY"),
        ([{"custom_id": "1", "response": {"body": {}}}], "without their questions"),
        ([RAGAS | {"contexts": ["a"]}], "could each be the context"),
    ],
)
def test_an_unclear_log_is_refused(write_rows, rows, message):
    with pytest.raises(CausalError, match=message):
        read_rows(write_rows(rows))
