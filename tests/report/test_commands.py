import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
from report.synthetic import records, store

from lm_eval_causal.cli.main import main

WATCHED = """
import sys
from lm_eval_causal.cli.main import main
try:
    main()
finally:
    print("loaded:", *sorted({"torch", "lm_eval", "transformers", "matplotlib"} & set(sys.modules)))
"""


@pytest.fixture
def runs(tmp_path):
    store(tmp_path / "runs/a", "a", records(pool=1, lift=3), model={"tokenizer": "other"})
    store(tmp_path / "runs/b", "b", records(pool=1, length=1))
    return tmp_path / "runs"


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["lm-eval-causal", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    return run


@pytest.mark.parametrize(
    ("arguments", "loaded"),
    [
        (["--help"], "loaded:"),
        (["leaderboard", "runs"], "loaded:"),
        (["report", "runs", "--figures", "figures", "--figure-format", "pdf"], "loaded: matplotlib"),
    ],
)
def test_the_commands_load_no_torch(runs, arguments, loaded):
    done = subprocess.run([sys.executable, "-c", WATCHED, *arguments], cwd=runs.parent, capture_output=True, check=True)
    assert done.stdout.decode().splitlines()[-1] == loaded
    if "report" in arguments:
        assert (runs.parent / "report.html").exists()
        assert (runs.parent / "figures/news-means.pdf").read_bytes().startswith(b"%PDF")


def test_the_probe_joins_the_leaderboard_and_the_report(command, runs, tmp_path):
    audit = Path(__file__).parents[1] / "fixtures" / "v1" / "probe" / "command"
    _, printed, _ = command("leaderboard", runs, audit, "--format", "json")
    assert {"ranking", "probe", "probe_controls"} <= {table["kind"] for table in json.loads(printed)["tables"]}
    assert not command("report", audit)[0]
    assert "Does it know more than it says?" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_csv_is_one_rectangle_and_its_warnings_go_to_stderr(command, runs):
    store(runs / "c", "c", records(references=True), task="other")
    code, out, err = command("leaderboard", runs, "--format", "csv")
    rows = list(csv.DictReader(out.splitlines()))
    assert (code, [(row["task"], row["label"]) for row in rows]) == (0, [("news", "a"), ("news", "b"), ("other", "c")])
    assert [bool(row["rougeL"]) for row in rows] == [False, False, True]
    assert "tokenizers differ" in err
    (pair,) = csv.DictReader(command("leaderboard", runs, "--format", "csv", "--table", "pairs")[1].splitlines())
    assert (pair["first"], pair["second"]) == ("a", "b")


def test_the_outputs_suffix_chooses_the_format(command, runs):
    for name in ("out.json", "out.txt", "out.tex", "out.md"):
        assert command("leaderboard", runs, "--output", name)[:2] == (0, "")
    text = {path.suffix: path.read_text(encoding="utf-8") for path in runs.parent.glob("out.*")}
    assert [table["kind"] for table in json.loads(text[".json"])["tables"]] == ["ranking", "pairs", "models"]
    assert text[".txt"].startswith("news: 12 documents")
    assert text[".md"].startswith("## news")
    assert r"\begin{tabular}" in text[".tex"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["leaderboard", "nowhere"], "nowhere does not exist"),
        (["leaderboard", "empty"], "Found no run"),
        (["report", "empty"], "Found no run"),
        (["leaderboard", "runs", "--sort", "QACI"], "Did you mean qaci?"),
        (["leaderboard", "runs", "--table", "ratings"], "one of: ranking, pairs, models"),
        (["leaderboard", "runs", "--output", "."], "is a folder"),
        (["leaderboard", "runs", "--output", "runs/a/summary.json"], "a run's own file"),
        (["report", "runs", "--figure-format", "pdf"], "Add --figures"),
        (["report", "runs", "--figures", "runs/a/summary.json"], "is a file"),
    ],
)
def test_a_mistake_gets_one_message(command, runs, arguments, message):
    (runs.parent / "empty").mkdir()
    assert message in command(*arguments)[0]
