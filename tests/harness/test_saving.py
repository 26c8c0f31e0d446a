"""With one of our models, a run that could not be stored whole is a failure."""

import resource
import signal
import sys
from contextlib import contextmanager

import pytest
from lm_eval.loggers import EvaluationTracker

from lm_eval_causal import CausalError, load_runs


@contextmanager
def room_for(size):
    """No file may grow past `size` bytes, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("output_path", ["runs", "runs/mine.json"])
def test_a_cut_file_is_an_error_and_the_command_still_prints_its_scores(
    evaluate, tmp_path, monkeypatch, capsys, caplog, output_path
):
    tracker = EvaluationTracker(output_path=str(tmp_path / output_path))
    results = evaluate(evaluation_tracker=tracker)
    samples = results.pop("samples")
    monkeypatch.setattr(sys, "argv", ["lm_eval"])
    caplog.set_level("ERROR", "lm_eval")  # the test's own log is a file too

    with room_for(1000), pytest.raises(CausalError, match=r"results could not be written to .*runs"):
        tracker.save_results_aggregated(results, samples)
    assert "qaci_pool_share" in capsys.readouterr().out

    tracker.save_results_aggregated(results, samples)
    with room_for(1000), pytest.raises(CausalError, match="12 of the 12 samples"):
        tracker.save_results_samples("cnn_dm_causal", [dict(sample) for sample in samples["cnn_dm_causal"]])

    tracker.output_path = str(tmp_path / "again" / output_path)
    tracker.save_results_aggregated(results, samples)
    tracker.save_results_samples("cnn_dm_causal", samples["cnn_dm_causal"])
    assert len(load_runs(tmp_path / "again")[0].records) == 12
