"""Input that would fill the memory or the stack is refused, with its limit, before it does."""

import bz2
import gzip
import json
import lzma
import tracemalloc

import openpyxl
import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data.columns import read_rows
from lm_eval_causal.data.formats import limits
from lm_eval_causal.data.lists import rows_from_lists

LONG = "word " * 180_000


@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".bz2", bz2), (".xz", lzma)])
def test_unpacking_stops_at_the_limit(tmp_path, monkeypatch, suffix, module):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 3_000_000)
    path = tmp_path / f"log.jsonl{suffix}"
    path.write_bytes(module.compress(b" " * 1_000_000) * 4000)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="unpacks to more than 3 MB"):
            read_rows(path)
        assert tracemalloc.get_traced_memory()[1] < 40_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("packed", "limit"), [(1000, 32_000_000), (1_000_000, 100_000_000), (4_000_000, 256_000_000)])
def test_the_limit_grows_with_the_file_up_to_a_maximum(tmp_path, packed, limit):
    (tmp_path / "a.gz").write_bytes(bytes(packed))
    assert limits.unpacked_limit(tmp_path / "a.gz") == limit


@pytest.mark.parametrize("shape", ["rows", "list", "objects"])
def test_a_parquet_file_that_repeats_one_long_text_is_refused(tmp_path, shape):
    texts = pyarrow.DictionaryArray.from_arrays([0] * 5000, [LONG])
    if shape == "objects":
        texts = pyarrow.StructArray.from_arrays([texts], ["text"])
    if shape != "rows":
        texts = pyarrow.ListArray.from_arrays([0, 5000], texts)
    pyarrow.parquet.write_table(pyarrow.table({"contexts": texts}), tmp_path / "a.parquet", store_schema=False)
    with pytest.raises(InputError, match="unpacks to more than 32 MB"):
        read_rows(tmp_path / "a.parquet")


def test_a_workbook_that_repeats_one_long_text_is_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["question"])
    for number in range(2, 500):
        book.active.append([LONG[:32_000] if number == 2 else None, *[None] * 4, "x"])
    for column in "BCDE":
        book.active[f"{column}2"] = LONG[:32_000]
    for column in "ABCDE":
        book.active.merge_cells(f"{column}2:{column}499")
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="unpacks to more than"):
        read_rows(tmp_path / "a.xlsx")


def test_a_row_of_many_long_texts_is_refused(write_rows):
    turns = [{"role": role, "content": LONG} for role in ("user", "assistant") * 2]
    for row in ({"question": "Why?", "contexts": [LONG] * 30}, {"messages": turns}):
        with pytest.raises(InputError, match=r"line 1: .*limit of 2,000,000 for a row"):
            read_rows(write_rows([row]))
    for lists in ({"contexts": [[{"text": LONG}] * 30]}, {"references": [[LONG] * 30]}):
        with pytest.raises(InputError, match=r"Row 0: .*limit of 2,000,000 for a row"):
            rows_from_lists(["Why?"], **lists)


@pytest.mark.parametrize("depth", [65, 600, 20_000])
@pytest.mark.parametrize("column", ["messages", "contexts", "references", "outputs", "response"])
@pytest.mark.parametrize(
    ("opening", "closing"), [("[", "]"), ('[{"content": ', "}]"), ("[{'a': ", "}]"), ("[Document(a=", ")]")]
)
def test_a_printed_cell_that_is_nested_too_deeply_is_refused(tmp_path, write_rows, column, depth, opening, closing):
    row = {"user_input": "Why?", column: opening * depth + "1" + closing * depth}
    pd.DataFrame([row]).to_csv(tmp_path / "a.csv", index=False)
    for path in (tmp_path / "a.csv", write_rows([row])):
        with pytest.raises(InputError, match="nested deeper than the limit of 64"):
            read_rows(path, {"question": "messages" if column == "messages" else "user_input"})


def test_logged_messages_and_python_objects_that_are_nested_too_deeply_are_refused(write_rows):
    prompt = '[{"role": "user", "content": ' + "[" * 600 + "]" * 600 + "}]"
    sample = {"doc_id": 0, "target": "", "resps": [["So."]], "arguments": [[prompt, {}]]}
    with pytest.raises(InputError, match="nested deeper"):
        read_rows(write_rows([sample]))
    with pytest.raises(InputError, match="nested deeper"):
        rows_from_lists(["Why?"], contexts=[json.loads("[" * 600 + "]" * 600)])
