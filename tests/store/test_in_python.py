"""Stored runs, as a notebook reads them."""

import subprocess
import sys
from pathlib import Path

import pytest
from bs4 import BeautifulSoup
from report.synthetic import record, records, store, store_as_harness

from lm_eval_causal import CausalError, load_runs


def test_a_table_has_a_row_for_each_record(tmp_path):
    rows = [
        *records(3, references=True, ratings={"qaci": 2}),
        record(3, length=0, references=True, ratings={"qaci": None}),
    ]
    table = load_runs(store(tmp_path, "m", rows))[0].to_pandas()
    assert list(table.answer) == [row.answer for row in rows]
    assert list(table.qaci[:3]) == [row.qaci for row in rows[:3]]
    assert list(table.rougeL) == [row.scores["rougeL"] for row in rows]
    assert (table.rating_qaci.mean(), table.qaci.isna().sum()) == (2, 1)


def test_what_is_missing_is_named(tmp_path):
    with pytest.raises(CausalError, match="Found no run"):
        load_runs(tmp_path)
    with pytest.raises(CausalError, match="--log_samples"):
        load_runs(store_as_harness(tmp_path, "m", records(), samples=False))[0].to_pandas()


def test_it_needs_no_torch():
    script = (
        "import sys; from lm_eval_causal import load_runs; run = load_runs(sys.argv[1])[0]; run.to_pandas();"
        "run.records[0]._repr_html_(); print(run.metrics['qaci_pool_share'] < 1, 'torch' in sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, Path(__file__).parents[1] / "fixtures/v1"], capture_output=True, check=True
    )
    assert done.stdout.split() == [b"True", b"False"]


@pytest.mark.parametrize("pool", [1, 5])
def test_a_record_shows_its_tokens_as_text(pool):
    markup = '<img src="x" onerror="alert(1)">'
    row = record(0, texts=[markup, "", "龘"], question=markup, id=markup, pool=pool)
    page = BeautifulSoup(row._repr_html_(), "html.parser")
    assert page.find("img") is None
    assert [token.text for token in page.select("span[title]")] == [markup, "龘"]
    assert f"QACI {sum(row.qaci_trace[1:]):.2f} bits" in page.select("span[title]")[1]["title"].splitlines()
    assert "The answer is empty" in record(0, length=0, pool=pool)._repr_html_()
