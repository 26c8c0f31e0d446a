"""A run that is built in memory is the same once it is saved and loaded."""

from dataclasses import replace

import pytest
from report.synthetic import about, records

from lm_eval_causal import CausalError, load_runs
from lm_eval_causal.analysis.gathering import boards_of
from lm_eval_causal.core.description import RunDescription
from lm_eval_causal.core.records import by_document
from lm_eval_causal.metrics.registry import keys_of
from lm_eval_causal.metrics.summary import Layout, summarize
from lm_eval_causal.store.reading import load_saved
from lm_eval_causal.store.runs import Run


def two_systems():
    by_system = {name: records(system=name, lift=lift, references=True) for name, lift in (("a", 1), ("b", 4))}
    rows = by_system["a"] + by_system["b"]
    description = RunDescription.from_dict(about("judge", rows, given=True))
    systems = {name: summarize(by_document(own), Layout()) for name, own in by_system.items()}
    table = summarize(by_document(rows), Layout())
    extras = {"template": "{question}"}
    return Run.of(description, metrics=table, records=rows, keys=keys_of(table, {}), systems=systems, extras=extras)


def test_a_saved_run_loads_as_it_was_built(tmp_path):
    built = two_systems()
    assert (built.path, built.save(tmp_path).path) == (None, tmp_path / "summary.json")
    loaded = load_saved(tmp_path)
    for name in ("description", "metrics", "systems", "extras", "keys", "counts"):
        assert getattr(loaded, name) == getattr(built, name)
    assert [record.to_dict() for record in loaded.records] == [record.to_dict() for record in built.records]
    assert [(run.system, run.metrics["qaci"], len(run.records)) for run in load_runs(tmp_path)] == [
        (name, table["qaci"], 12) for name, table in built.systems.items()
    ]


def test_a_run_is_ranked_without_being_saved():
    (board,) = boards_of(two_systems().by_system())
    assert [row.label for row in board.rows] == ["b", "a"]


def test_a_run_without_records_cannot_be_saved(tmp_path):
    built = two_systems()
    with pytest.raises(CausalError, match="only means"):
        replace(built, records=None).save(tmp_path)
    assert not list(tmp_path.iterdir())
