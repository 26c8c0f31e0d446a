"""The default ranking, and the plain lines that go with it."""

import re

import pytest
from report.synthetic import record, records, store, store_as_harness

from lm_eval_causal.report.leaderboard.selection import leaderboard
from lm_eval_causal.stats.means import mean


def canned_replies():
    certain = {"qaci_share": 0.99, "qaci_pool_share": 0.001}
    return [record(n, texts=[" I", " cannot", " help"], references=["a cat"], **certain) for n in range(24)]


def test_the_verdict_names_the_winner_and_a_canned_reply(tmp_path):
    real = records(24, lift=4)
    store(tmp_path / "real", "real", real)
    store(tmp_path / "weak", "weak", records(24, lift=1))
    store(tmp_path / "canned", "canned", canned_replies())
    ranking = leaderboard([tmp_path])[0]
    above = [(row["label"], row.get("significantly_above")) for row in ranking.rows]
    assert above == [("real", "#2"), ("weak", "none"), ("canned", None)]
    found = mean([row.qaci_pool_share for row in real])
    assert ranking.verdict[:2] == [
        f"real depends most on its input: Pool share {found.value:.2f} "
        f"(95% interval {found.lo:.2f} to {found.hi:.2f}) over 24 documents. Its lead over weak is significant.",
        "Not ranked, for the reasons below: canned.",
    ]
    assert "which is not quality" in ranking.notes[0]
    assert ranking.verdict[-1].startswith("Keep in mind: for canned, the answers look broken: nearly all are alike")


def test_one_lucky_answer_among_empty_ones_does_not_win(tmp_path):
    store(tmp_path / "real", "real", records())
    store(tmp_path / "silent", "silent", [record(0, lift=30), *records(length=0)[1:]])
    assert [(row["label"], row["rank"]) for row in leaderboard([tmp_path])[0].rows] == [("real", 1), ("silent", None)]


@pytest.mark.parametrize(("rouge", "expected"), [(10, "in the same way."), (90, "differently, and puts b first.")])
def test_it_says_whether_the_reference_metric_agrees(tmp_path, rouge, expected):
    store(tmp_path / "a", "a", records(lift=4, scores={"rougeL": 50}))
    store(tmp_path / "b", "b", records(lift=1, scores={"rougeL": rouge}))
    assert f"ROUGE-L orders the models {expected}" in leaderboard([tmp_path])[0].verdict


def test_varied_answers_that_ignore_their_question_are_flagged(tmp_path):
    ranking = leaderboard([store(tmp_path, "deaf", records(24, qaci_pool_share=0.01))])[0]
    assert ranking.verdict[-1] == "Keep in mind: the answers hardly depend on their question."


def test_copying_is_flagged(tmp_path):
    rows = [record(n, question=f"See{row.answer}", length=8) for n, row in enumerate(records(24, length=8))]
    ranking = leaderboard([store(tmp_path, "copier", rows)])[0]
    assert ranking.verdict[-1] == "Keep in mind: the answers mostly copy their input, which scores high."
    assert any("copier (100%)" in warning for warning in ranking.warnings)


@pytest.mark.parametrize(("references", "first"), [(True, "rougeL"), (False, "qaci_share")])
def test_a_pool_of_one_falls_back_and_says_so(tmp_path, references, first):
    ranking = leaderboard([store(tmp_path, "a", records(pool=1, references=references))])[0]
    assert ranking.columns[2].key == first
    assert any("a pool of 1 has no other questions" in warning for warning in ranking.warnings)


def test_pools_without_an_unrelated_question_fall_back_and_say_so(tmp_path):
    ranking = leaderboard([store(tmp_path, "a", records(qaci_pool_share=None, references=True))])[0]
    assert (ranking.columns[2].key, ranking.rows[0]["rank"]) == ("rougeL", 1)


def test_means_that_the_release_stored_without_samples_fall_back(tmp_path):
    (path,) = store_as_harness(tmp_path, "old", records(references=True), samples=False).glob("results*")
    text = path.read_text().replace("qaci_pool", "unknown")
    path.write_text(re.sub(r'"format_version": \d+', '"format_version": 1', text))
    ranking = leaderboard([tmp_path])[0]
    assert ranking.columns[2].key == "rougeL"
    assert any("without --log_samples" in warning for warning in ranking.warnings)


def test_given_answers_are_named_for_their_file(tmp_path):
    ranking, *_, models = leaderboard([store(tmp_path, "org/judge", records(), given=True, task="score")])
    assert ranking.title.startswith("news.jsonl, scored by judge")
    assert (ranking.rows[0]["label"], models.columns[0].title) == ("news.jsonl", "Scorer")
