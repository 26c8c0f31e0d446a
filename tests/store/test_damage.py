"""A run is whole, or is named as incomplete, wherever one of its files is cut."""

import json
import random
import re
import shutil
from pathlib import Path

import pytest
from report.plain_logs import marked, store_plain

from lm_eval_causal import CausalError
from lm_eval_causal.analysis.loading import load_runs
from lm_eval_causal.store.reading import find_runs

V1 = Path(__file__).parents[1] / "fixtures" / "v1"
V3 = V1.with_name("v3")
FILES = {
    "records": "score/records.jsonl",
    "summary": "score/summary.json",
    "samples": "harness/samples_*",
    "results": "harness/results_*",
    "checkpoint": "training/step-0/records.jsonl",
    "audit": "probe/command/summary.json",
}


def cuts(data, spread=12):
    """At each line's end and just before it, and evenly between; never so late that only white space is lost."""
    ends = [match.end() for match in re.finditer(b"\n", data)][:8]
    places = {0, *ends, *(end - 2 for end in ends), *range(1, len(data), len(data) // spread), len(data) - 2}
    return sorted(place for place in places if 0 <= place < len(data.rstrip()))


@pytest.fixture
def runs(tmp_path):
    return shutil.copytree(V1, tmp_path / "runs", ignore=shutil.ignore_patterns("interrupted", "model"))


@pytest.mark.parametrize("name", FILES)
def test_a_cut_run_is_left_out_and_named_and_the_others_are_shown(runs, name):
    (path,) = runs.glob(FILES[name])
    data, whole = path.read_bytes(), find_runs(runs)
    others = [one.path for one in whole.runs if one.path.parent != path.parent]
    for place in cuts(data):
        path.write_bytes(data[:place])
        found = find_runs(runs)
        assert [one.path for one in found.runs] == others
        (problem,) = set(found.problems) - set(whole.problems)
        assert str(path.parent) in problem
        assert "incomplete" in problem


@pytest.mark.parametrize("name", ["records", "samples"])
def test_every_reader_names_a_run_that_is_cut_at_a_lines_end(runs, name, command, capsys, caplog, tmp_path):
    (path,) = runs.glob(FILES[name])
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:2]))
    with pytest.raises(CausalError, match=r"incomplete: .* has 2 of"):
        load_runs(path.parent)
    assert "incomplete" in command("leaderboard", path.parent)
    assert command("leaderboard", runs, "--format", "json") == 0
    assert "has 2 of" in capsys.readouterr().out
    assert command("report", path.parent, runs / "training", "--output", tmp_path / "report.html") == 0
    assert "has 2 of" in (tmp_path / "report.html").read_text()
    if name == "samples":
        assert command("score", path, "--model", V1 / "model", "--output", tmp_path / "again") == 0
        assert "has 2 of its run's 4 documents" in caplog.text


def test_an_unfinished_run_and_another_tools_summary_are_named(runs):
    shutil.copytree(V1 / "interrupted", runs / "interrupted")
    (runs / "training/step-0/summary.json").unlink()
    (runs / "summary.json").write_text('{"accuracy": 0.9}')
    found = find_runs(runs)
    assert {run.path.parent.name for run in found.runs} == {"score", "harness", "command"}
    for expected in ("interrupted is incomplete", "step-0 is incomplete", "summary.json is not a run"):
        assert any(expected in problem for problem in found.problems)


@pytest.mark.parametrize("name", ["records.jsonl", "summary.json"])
def test_score_repairs_its_own_cut_run_and_leaves_anothers_alone(command, tmp_path, write_rows, name):
    flags = "--model", V1 / "model", "--pool-size", 2, "--output", tmp_path / "out"
    command("score", V1 / "answers.csv", *flags)
    expected, path = [run.metrics for run in load_runs(tmp_path / "out")], tmp_path / "out" / name
    for place in cuts(path.read_bytes(), spread=2)[::3]:
        path.write_bytes(path.read_bytes()[:place])
        assert "holds another run" in command("score", write_rows(), *flags)
        assert command("score", V1 / "answers.csv", *flags) == 0
        assert [run.metrics for run in load_runs(tmp_path / "out")] == expected


def test_cut_unfinished_work_is_resumed_or_named(command, tmp_path):
    data, expected = (V1 / "interrupted/progress.sqlite").read_bytes(), load_runs(V1 / "score")[0].metrics["qaci"]
    for place in range(0, len(data), len(data) // 7):
        (folder := tmp_path / str(place)).mkdir()
        (folder / "progress.sqlite").write_bytes(data[:place])
        flags = "--model", V1 / "model", "--pool-size", 2, "--rating-column", "stars", "--output", folder
        flags += "--baseline", "none", "--no-chat"
        if ended := command("score", V1 / "answers.csv", *flags):
            assert "delete it to start again" in ended
        else:
            assert load_runs(folder)[0].metrics["qaci"] == pytest.approx(expected, abs=1e-3)


def test_a_sweep_runs_again_what_is_cut_or_was_edited(command, tmp_path, caplog, no_environment_survey):
    (tmp_path / "tasks/inner").mkdir(parents=True)
    text = "task: mine\nclass: !function lm_eval_causal.CausalTask\ncausal_data: news_demo\n"
    text += "doc_to_text: '{{article[:9]}}'\n"
    (tmp_path / "tasks/inner/mine.yaml").write_text(text)
    flags = "--tasks", "mine", "--include-path", tmp_path / "tasks", "--limit", 3, "--gen-kwargs", "max_gen_toks=2"

    def runs_again():
        caplog.clear()
        assert command("sweep", *flags, "--models", V1 / "model", "--output", tmp_path / "runs") == 0
        return "finished already" not in caplog.text

    assert (runs_again(), runs_again()) == (True, False)
    (samples,) = tmp_path.glob("runs/*/*/samples_*")
    samples.write_bytes(samples.read_bytes().splitlines(keepends=True)[0])
    assert runs_again()
    assert len(load_runs(tmp_path / "runs")[0].records) == 3
    (tmp_path / "tasks/inner/mine.yaml").write_text(text.replace("9", "8"))
    assert runs_again()


def edit(path, change):
    """Apply `change` to a JSON file, or to the first row of a JSON Lines file."""
    first, newline, rest = path.read_text().partition("\n") if path.suffix == ".jsonl" else (path.read_text(), "", "")
    content = json.loads(first)
    change(content)
    path.write_text(json.dumps(content) + newline + rest)


@pytest.mark.parametrize(
    ("file", "change", "named"),
    [
        ("harness/results_*", lambda content: content.update(results=None), "results"),
        ("score/records.jsonl", lambda row: row.update(qaci="high"), "qaci"),
        ("score/summary.json", lambda content: content["metrics"].update(qaci="high"), "metrics"),
        ("harness/samples_choice_demo_causal*", lambda row: row.update(right_options=[9]), "right_options"),
        ("probe/items.jsonl", lambda row: row.update(probe=9), "probe"),
    ],
)
def test_a_wrong_value_is_named_with_its_file(tmp_path, file, change, named):
    (path,) = shutil.copytree(V3, tmp_path / "runs").glob(file)
    edit(path, change)
    problems = find_runs(path.parent).problems
    assert any(str(path.parent) in problem and named in problem for problem in problems)


def replace_a_value(content, rng):
    """Walk down from the top, and put a value of another type at the place reached."""
    key = rng.choice(list(content) if isinstance(content, dict) else range(len(content)))
    if isinstance(content[key], dict | list) and content[key] and rng.random() < 0.7:
        replace_a_value(content[key], rng)
    else:
        content[key] = rng.choice([None, "text", 99, [], [9], {}])


@pytest.mark.parametrize("kind", ["harness", "score", "probe", "plain"])
def test_no_wrong_value_ends_in_a_traceback(command, tmp_path, kind):
    source = tmp_path / "plain" if kind == "plain" else V3 / kind
    store_plain(tmp_path / "plain", {"sums": marked(6, 10, responses=[[-1.0, -2.0]] * 10)})
    rng = random.Random(0)
    for trial in range(40):
        folder = shutil.copytree(source, tmp_path / str(trial))
        edit(rng.choice(sorted(folder.iterdir())), lambda content: replace_a_value(content, rng))
        ended = command("leaderboard", folder)
        assert ended == 0 or str(folder) in ended
