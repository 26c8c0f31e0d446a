import logging
import re
import subprocess
import sys

import pandas as pd
import pytest

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data.cells import text, texts
from lm_eval_causal.data.columns import read_rows
from lm_eval_causal.data.rows import Row


@pytest.fixture
def read(tmp_path):
    def read(content, name="a.csv", **columns):
        (tmp_path / name).write_text(content, "utf-8")
        return read_rows(tmp_path / name, columns)

    return read


def test_usual_names_are_found_in_any_case_and_said(read, caplog):
    caplog.set_level(logging.INFO)
    rows = read("ID,Prompt,PASSAGE,Response,Target,System,Score\n007,q,c,1.50,r,s,4\n", rating=("score",))
    assert rows == [Row("007", "q", "c", "1.50", ("r",), "s", {"score": 4.0})]
    assert "question from 'Prompt'; answer from 'Response'" in caplog.text


def test_flags_name_columns_and_find_the_header(read):
    rows = read("Titel\nFrage;Antwort;A;B\nq;a;x;y\n", question="frage", answer="Antwort", reference=("B", "A"))
    assert rows == [Row("1", "q", None, "a", ("y", "x"), None, {})]


def test_a_column_named_by_a_flag_has_no_second_role(read):
    (row,) = read("article,question,summary\nc,q,r\n", context="article", reference=("summary",))
    assert (row.context, row.question, row.answer, row.references) == ("c", "q", None, ("r",))


def test_an_absent_answer_column_differs_from_an_empty_cell(read, caplog):
    assert [row.answer for row in read("question,answer\nq,\nr, \n")] == ["", ""]
    assert not caplog.text
    assert [row.answer for row in read("question,reply\nq,a\n")] == [None]
    assert "Unused columns: 'reply'" in caplog.text


def test_json_cells_are_text_as_typed(read):
    (row,) = read('{"id": 7, "question": "a\\r\\nb", "answer": 1.50, "references": [2.0, " ", "x"]}', "a.jsonl")
    assert (row.id, row.question, row.answer, row.references) == ("7", "a\nb", "1.50", ("2.0", "x"))


@pytest.mark.parametrize("column", ["references", "reference", "target"])
@pytest.mark.parametrize(
    "printed",
    [
        "['Paris', 'City of Paris']",
        '[""Paris"",""City of Paris""]',
        "['Paris' 'City of Paris']",
        "{'text': ['Paris', 'City of Paris'], 'answer_start': [0, 9]}",
        "{'text': array(['Paris', 'City of Paris'], dtype=object), 'answer_start': array([0, 9], dtype=int32)}",
    ],
)
def test_references_printed_into_a_cell_are_a_list(read, column, printed):
    rows = read(f'question,answer,{column}\nq,Paris,"{printed}"\nr,Rome,Rome\ns,None,[]\n')
    assert [row.references for row in rows] == [("Paris", "City of Paris"), ("Rome",), ()]


def test_a_reference_that_is_a_list_as_its_answer_is_stays_text(read):
    assert read("question,answer,reference\nSplit it,\"['a', 'c']\",\"['a', 'b']\"\n")[0].references == ("['a', 'b']",)
    assert read("question,answer,reference\nAn empty list?,list(),[]\n")[0].references == ("[]",)


@pytest.mark.parametrize(
    ("column", "flag"),
    [
        ("expected_output", "--reference-column"),
        ("Gold Answer", "--reference-column"),
        ("retrieved_chunks", "--context-column"),
        ("model_name", "--system-column"),
        ("reference_contexts", None),
        ("notes", None),
    ],
)
def test_an_unused_column_is_named_with_the_flag_that_fits_it(read, caplog, column, flag):
    read(f"question,answer,{column}\nWhy?,So.,Some words\n")
    assert f"the text in '{column}' is not used" in caplog.text
    assert re.findall(r"--\w+-column", caplog.text) == ([flag] if flag else [])


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_a_flag_may_name_a_path_into_an_object(tmp_path, name):
    row = {"q": "Why?", "a": {"b": "So.", "n": [{"stars": 4}]}, "hits": [{"words": "One."}, {"words": "Two."}]}
    frame = pd.DataFrame([row])
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    columns = {"question": "q", "answer": "a.b", "context": "hits.words", "rating": ("a.n[0].stars",)}
    (read,) = read_rows(tmp_path / name, columns)
    assert (read.answer, read.context, read.ratings) == ("So.", "One.\n\nTwo.", {"a.n[0].stars": 4})
    with pytest.raises(InputError, match=r"no column 'a\.c'"):
        read_rows(tmp_path / name, {"question": "q", "answer": "a.c"})


def test_a_column_with_a_dot_in_its_name_is_not_a_path(read):
    assert read('{"question": "q", "a.b": "flat", "a": {"b": "nested"}}', "a.jsonl", answer="a.b")[0].answer == "flat"


def test_an_id_may_repeat_across_systems(read):
    assert [row.system for row in read("id,system,question\n1,a,q\n1,b,q\n")] == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("question,source\nq,s\n", {}, "'question', 'source' could each be the question.*--question-column"),
        ("question,answer,Answer\nq,a,b\n", {}, "--answer-column"),
        ("text,answer\nq,a\n", {}, "no question column.*'text', 'answer'.*--question-column"),
        ("question,answer\nq,a\n", {"rating": ("stars",)}, "--rating-column: .*'stars'.*'question', 'answer'"),
        ("question,answer\nq,a\n ,b\n", {}, "line 3, column 'question': the question is empty"),
        ("id,question\n,q\n", {}, "line 2, column 'id': the id is empty"),
        ("id,question\n1,q\n1,r\n", {}, "line 3: the id '1' is also at a.csv, line 2.*--system-column"),
        ("id,system,question\n1,a,q\n1,a,r\n", {}, "line 3: the id '1'"),
        ('{"question": {"role": "user"}}\n{"question": "q"}', {}, "line 1, column 'question': .*an object"),
    ],
)
def test_a_fault_names_its_place_and_remedy(read, content, columns, message):
    with pytest.raises(InputError, match=message):
        read(content, **columns)


def ratings(read, cells):
    rows = read("question;r\n" + "".join(f"q;{cell}\n" for cell in cells), rating=("r",))
    return [row.ratings["r"] for row in rows]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["3,5", "1,250", "4", ""], [3.5, 1.25, 4.0, None]),
        (["0,125"], [0.125]),
        (["1.250", "1e-2", " −2 ", "３．５", "NA", "TRUE"], [1.25, 0.01, -2.0, 3.5, None, 1.0]),
    ],
)
def test_ratings(read, cells, values):
    assert ratings(read, cells) == values


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,250", "4"], "line 2.*ambiguous"),
        (["1.250", "3,5"], "line 3.*ambiguous"),
        (["good"], "'good' is not a number"),
        (["1_0"], "not a number"),
        (["10²"], "not a number"),
        (["1e999"], "finite"),
    ],
)
def test_a_doubtful_rating_is_refused(read, cells, message):
    with pytest.raises(InputError, match=message):
        ratings(read, cells)


def test_cells_as_text_and_as_references():
    assert [text(cell, "here") for cell in (None, float("nan"), 3, b"a\rb", ["a"])] == ["", "", "3", "a\nb", "a"]
    assert texts({"text": ["a", "b"], "answer_start": [0, 1]}, "here") == ("a", "b")
    assert texts([{"text": "a"}, None], "here") == texts("a", "here") == ("a",)
    assert texts(None, "here") == ()
    with pytest.raises(InputError, match="here: expected text but found a list"):
        text(["a", "b"], "here")


def test_summeval_needs_only_rating_flags(data_dir):
    rows = read_rows(data_dir / "human_judgments/summeval.jsonl", {"rating": ("coherence", "fluency")})
    assert (len(rows), len({row.question for row in rows}), len({row.system for row in rows})) == (1600, 100, 16)
    assert all(row.answer and row.references and 1 <= row.ratings["coherence"] <= 5 for row in rows)


def test_importing_the_readers_loads_nothing_heavy():
    code = "import sys, lm_eval_causal.data.sources; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "datasets", "pyarrow", "openpyxl", "charset_normalizer"} & set(modules)
