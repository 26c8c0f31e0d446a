"""The default ranking, and the findings that go with it."""

import re

import pytest
from report.synthetic import record, records, store, store_as_harness
from verdicts import answers, kinds, models, of_kind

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
    (winner,) = of_kind(ranking, "has_clear_winner")
    assert (winner.answer, winner.details["ranked"]) == ("yes", ["real", "weak"])
    assert (winner.estimate, winner.lo, winner.hi) == pytest.approx((found.value, found.lo, found.hi))
    assert models(ranking, "flawed_answers") == ["canned"]


def test_one_lucky_answer_among_empty_ones_does_not_win(tmp_path):
    store(tmp_path / "real", "real", records())
    store(tmp_path / "silent", "silent", [record(0, lift=30), *records(length=0)[1:]])
    assert [(row["label"], row["rank"]) for row in leaderboard([tmp_path])[0].rows] == [("real", 1), ("silent", None)]


@pytest.mark.parametrize(("rouge", "expected"), [(10, (True, "a")), (90, (False, "b"))])
def test_it_says_whether_the_reference_metric_agrees(tmp_path, rouge, expected):
    store(tmp_path / "a", "a", records(lift=4, scores={"rougeL": 50}))
    store(tmp_path / "b", "b", records(lift=1, scores={"rougeL": rouge}))
    (found,) = of_kind(leaderboard([tmp_path])[0], "orders_alike")
    assert (found.answer, (found.details["same_order"], found.details["first"])) == ("unclear", expected)


def test_varied_answers_that_ignore_their_question_are_flagged(tmp_path):
    ranking = leaderboard([store(tmp_path, "deaf", records(24, qaci_pool_share=0.01))])[0]
    assert answers(ranking, "depends_on_input") == ["no"]


def test_copying_is_flagged(tmp_path):
    rows = [record(n, question=f"See{row.answer}", length=8) for n, row in enumerate(records(24, length=8))]
    ranking = leaderboard([store(tmp_path, "copier", rows)])[0]
    assert [(one.answer, one.estimate) for one in of_kind(ranking, "copies_input")] == [("yes", 1)]


@pytest.mark.parametrize(("references", "first"), [(True, "rougeL"), (False, "qaci_share")])
def test_a_pool_of_one_falls_back_and_says_so(tmp_path, references, first):
    ranking = leaderboard([store(tmp_path, "a", records(pool=1, references=references))])[0]
    assert ranking.columns[2].key == first
    assert "no_pool_share" in kinds(ranking)


def test_pools_without_an_unrelated_question_fall_back_and_say_so(tmp_path):
    ranking = leaderboard([store(tmp_path, "a", records(qaci_pool_share=None, references=True))])[0]
    assert (ranking.columns[2].key, ranking.rows[0]["rank"]) == ("rougeL", 1)


def test_means_that_the_release_stored_without_samples_fall_back(tmp_path):
    (path,) = store_as_harness(tmp_path, "old", records(references=True), samples=False).glob("results*")
    text = path.read_text().replace("qaci_pool", "unknown")
    path.write_text(re.sub(r'"format_version": \d+', '"format_version": 1', text))
    ranking = leaderboard([tmp_path])[0]
    assert ranking.columns[2].key == "rougeL"
    assert "no_pool_share" in kinds(ranking)


def test_given_answers_are_named_for_their_file(tmp_path):
    ranking, *_, models = leaderboard([store(tmp_path, "org/judge", records(), given=True, task="score")])
    assert ranking.title.startswith("news.jsonl, scored by judge")
    assert (ranking.rows[0]["label"], models.columns[0].title) == ("news.jsonl", "Scorer")
