"""`--columns` and LaTeX."""

import csv
import re
import shutil
import subprocess

import pytest
from report.synthetic import records, store


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for seed, (name, lift) in enumerate([("weak_&_%", 0.5), ("strong", 4), ("[mid]#1", 2)]):
        store(folder / str(seed), name, records(lift=lift, seed=seed, references=True))
    return folder


def test_the_best_value_of_each_column_is_bold(runs, command, tmp_path):
    for name in ("a.tex", "a.csv"):
        flags = "--columns", "qaci_pool_share,rougeL,ter,cci", "--output", tmp_path / name
        assert command("leaderboard", runs, *flags) == 0
    text, rows = (tmp_path / "a.tex").read_text(), list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert text.count(r"\begin{tabular}") == text.count(r"\label{tab:news-ranking}") == 1
    assert "qaci" not in rows[0]
    body = [line.split(" & ")[2:] for line in re.search(r"\\midrule\n(.*)\n\\bottomrule", text, re.S)[1].splitlines()]
    bold = [[row for row, cells in enumerate(body) if r"\textbf" in cells[column]] for column in range(4)]
    best = [("qaci_pool_share", max), ("rougeL", max), ("ter", min)]
    assert bold == [*([pick(range(3), key=lambda row: float(rows[row][key]))] for key, pick in best), []]


def test_an_unknown_column_names_the_nearest(runs, command):
    assert "rougeL" in command("leaderboard", runs, "--columns", "rouge_l")


@pytest.mark.skipif(shutil.which("pdflatex") is None, reason="pdflatex is not on PATH")
def test_the_table_compiles_and_fits_the_line(runs, command, tmp_path):
    assert command("leaderboard", runs, "--output", tmp_path / "table.tex") == 0
    paper = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    (tmp_path / "paper.tex").write_text(paper)
    line = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
    assert "Overfull" not in done.stdout
