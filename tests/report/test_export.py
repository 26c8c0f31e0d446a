import csv
import io
import json
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from report.synthetic import records, store
from rich.cells import cell_len
from rich.console import Console

from lm_eval_causal.report.leaderboard.selection import leaderboard
from lm_eval_causal.report.render.export import EXPORTS, as_csv, as_json, as_markdown
from lm_eval_causal.report.render.latex import as_latex
from lm_eval_causal.report.render.tables import Column, Table
from lm_eval_causal.report.render.terminal import print_tables
from lm_eval_causal.report.render.text import printable
from lm_eval_causal.stats.means import Estimate

NASTY = st.text("=+-@|\\`*_[]()<>!&#$%^~{};,\"' a中\n\r\t\x1b\x9b\u202e", min_size=1, max_size=12)


def table_of(text):
    columns = [Column("label", "Model"), Column("value", "Value", "mean")]
    return Table(
        "ranking", text, columns, [{"label": text, "value": Estimate(-1.5, lo=-2, hi=-1)}], notes=[f"On {text}"]
    )


def terminal(tables, width=200):
    print_tables(tables, Console(file=(file := io.StringIO()), width=width, color_system=None))
    return file.getvalue()


@given(NASTY)
@example("=1+1")
@example(" @SUM(A1)")
def test_csv_holds_no_formula_and_keeps_numbers(text):
    (row,) = csv.DictReader(io.StringIO(as_csv([table_of(text)])))
    assert not row["label"].lstrip().startswith(tuple("=+-@"))
    assert row["label"] in (printable(text), f"'{printable(text)}")
    assert [float(row[key]) for key in ("value", "value_lo", "value_hi")] == [-1.5, -2, -1]


@given(NASTY)
def test_json_keeps_text_exactly(text):
    assert json.loads(as_json([table_of(text)]))["tables"][0]["rows"][0]["label"] == text


@given(NASTY)
@example("<b>[a](b)|**c**")
def test_markdown_is_read_back_as_the_same_text(text):
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(as_markdown([table_of(text)]))
    inlines = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inlines for child in children} == {"text"}
    assert ["".join(child.content for child in cell) for cell in inlines[3:5]] == [
        printable(text).strip(),
        "-1.50 ±0.50",
    ]


def test_latex_escapes_its_special_characters():
    text = as_latex([table_of("[a]_$&%#{}~^^M\\input\nx")])
    expected = r"{[}a{]}\_\$\&\%\#\{\}\textasciitilde{}\textasciicircum{}\textasciicircum{}M\textbackslash{}input"
    assert expected + r"\textbackslash{}nx & $-$1.50 $\pm$0.50 \\" in text.splitlines()
    assert "^^" not in text


@given(NASTY)
def test_no_format_lets_a_control_character_through(text):
    for output in (terminal([table_of(text)]), *(export([table_of(text)]) for export in EXPORTS.values())):
        assert not re.search("[\r\t\x1b\x9b\u202e]", output)


def test_the_terminal_shows_rich_markup_as_text():
    assert terminal([table_of("[bold]a[/x] :smile:")]).count("[bold]a[/x] :smile:") == 3


@pytest.mark.parametrize("width", [80, 100, 120])
def test_the_terminal_fits_and_loses_no_number(tmp_path, width):
    for index, name in enumerate(["SmolLM2-135M-Instruct", "通义千问", "x" * 90, "a", "b", "c"]):
        store(tmp_path / str(index), name, records(seed=index, references=True))
    tables = leaderboard([tmp_path])
    text = terminal(tables, width)
    assert max(cell_len(line) for line in text.splitlines() if not line.startswith("version:")) <= width
    assert "…" not in text
    assert sorted(re.findall(r"±[\d.]+", text)) == sorted(re.findall(r"±[\d.]+", terminal(tables, 400)))
