"""Which runs have a rank, fail a gate, or may be the standard of one."""

import json
import os
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from report.synthetic import WORDS, record, records, store, store_as_harness
from scipy import stats
from verdicts import models, of_kind

from lm_eval_causal.metrics.plain_copies import is_plain_copy
from lm_eval_causal.report.leaderboard.selection import leaderboard
from lm_eval_causal.report.render.latex import as_latex
from lm_eval_causal.report.render.tables import flat_rows

DATA = Path(os.environ.get("LM_EVAL_CAUSAL_DATA", "missing"))


def article(number):
    return WORDS[100 * number : 100 * number + 100]


def summaries(choose, references=None, **fields):
    """`choose` makes an answer's words from its article's. By default the references share no words with those."""
    rows = []
    for number in range(20):
        words = article(number)
        reference = "".join(references(words) if references else article(number + 20)[:20])
        text = {"question": "".join(words), "texts": choose(words), "references": [reference]}
        rows.append(record(number, **text | fields))
    return rows


def sound(**fields):
    return summaries(lambda words: words[::3], **fields)


# Each scores higher than `sound`.
FLAWED = {
    "the first 40 words": lambda: summaries(lambda words: words[:40], lift=9),
    "the last 15 words": lambda: summaries(lambda words: words[-15:], lift=9),
    "two long stretches": lambda: summaries(lambda words: words[10:25] + words[60:80], lift=9),
    "a copy, with a few copied references": lambda: (
        summaries(lambda words: words[:40], lift=9)[:15]
        + summaries(lambda words: words[:40], references=lambda words: words[50:60], lift=9)[15:]
    ),
    "the first 5 words": lambda: summaries(lambda words: words[:5], lift=9),
    "a canned reply": lambda: summaries(lambda words: [" I", " cannot", " help"], lift=9),
    "a loop": lambda: summaries(lambda words: words[::40] * 7, lift=9, answer_ids=[1, 2, 3] * 7),
    "unfinished thinking": lambda: sound(lift=9)[:9] + sound(lift=9, unfinished_thinking=True, answer="")[9:],
    "mostly empty": lambda: sound(lift=9)[:9] + summaries(lambda words: [])[9:],
}


def ranks(folder, sort=None):
    return {row["label"]: row["rank"] for row in leaderboard([folder], sort)[0].rows}


@pytest.fixture
def compare(command, capsys, tmp_path):
    """The exit code and whether NEW passes, or else the error's message."""

    def run(base, new, *flags, **options):
        folders = store(tmp_path / "base", "m", base, **options), store(tmp_path / "new", "m", new, **options)
        code = command("compare", *folders, "--format", "json", *flags)
        if isinstance(code, str):
            return code
        return code, json.loads(capsys.readouterr().out)["tables"][0]["findings"][0]["answer"]

    return run


@pytest.mark.parametrize("samples", [True, False])
@pytest.mark.parametrize("flaw", FLAWED)
def test_a_flawed_run_has_no_rank_under_any_metric(tmp_path, flaw, samples):
    store_as_harness(tmp_path / "a", "flawed", FLAWED[flaw](), samples=samples)
    store_as_harness(tmp_path / "b", "sound", sound(), samples=samples)
    for sort in (None, "qaci", "answer_tokens"):
        assert ranks(tmp_path, sort) == {"sound": 1, "flawed": None}
    ranking = leaderboard([tmp_path])[0]
    assert ranking.rows[1]["qaci_pool_share"].value > ranking.rows[0]["qaci_pool_share"].value
    assert models(ranking, "flawed_answers") == ["flawed"]


@pytest.mark.parametrize("flaw", FLAWED)
def test_a_flawed_run_fails_the_gate_and_is_never_its_standard(compare, flaw):
    flawed = FLAWED[flaw]()
    for base in (sound(), flawed):
        assert compare(base, flawed, "--tolerance", "100") == (3, "no")
    assert "not a usable baseline" in compare(flawed, sound())


def quotations(length, **fields):
    """Answers that quote a passage which stands beside the question."""
    return [record(n, context="".join(article(n)), texts=article(n)[30 : 30 + length], **fields) for n in range(20)]


def yes_or_no():
    return [record(n, texts=[" Yes"], references=["yes" if n % 3 else "no"]) for n in range(20)]


@pytest.mark.parametrize(
    "make",
    [
        lambda: summaries(lambda words: words[:40], references=lambda words: words[50:52]),
        lambda: summaries(lambda words: words[:40], references=lambda words: words[:20] + words[21:45]),
        lambda: summaries(lambda words: words[:20] + words[30:37] + words[50:58] + words[70:75]),
        lambda: summaries(lambda words: words[40:46]),
        lambda: quotations(3),
        lambda: quotations(18, references=["in other words"]),
        lambda: sound()[:10] + sound(unfinished_thinking=True, answer="")[10:],
        yes_or_no,
    ],
    ids=["spans", "edits", "shortened", "short", "extract", "sentence", "half finished", "labels"],
)
def test_what_only_resembles_a_flaw_stays_ranked_and_passes(tmp_path, compare, make):
    assert compare(make(), make()) == (0, "yes")
    assert ranks(tmp_path / "new") == {"m": 1}


@pytest.mark.parametrize("samples", [True, False])
@pytest.mark.parametrize("choose", [lambda words: words[:40], lambda words: [" A"]], ids=["option text", "letter"])
def test_multiple_choice_stays_ranked(tmp_path, choose, samples):
    (path,) = store_as_harness(tmp_path, "m", summaries(choose), samples=samples).glob("results*")
    assert ranks(tmp_path) == {"m": None}
    path.write_text(path.read_text().replace('"answers": "generated"', '"answers": "chosen"'))
    assert ranks(tmp_path) == {"m": 1}


@pytest.mark.parametrize("flaw", ["the first 40 words", "mostly empty"])
def test_a_run_that_stored_neither_samples_nor_counts_is_judged_by_its_table(tmp_path, flaw):
    store_as_harness(tmp_path / "a", "flawed", FLAWED[flaw](), samples=False, counts=False)
    store_as_harness(tmp_path / "b", "sound", sound(), samples=False, counts=False)
    assert ranks(tmp_path) == {"sound": 1, "flawed": None}


@settings(max_examples=60, derandomize=True, deadline=None)
@given(start=st.integers(0, 200), length=st.integers(130, 300), upper=st.booleans())
def test_any_long_slice_of_the_input_is_a_plain_copy(start, length, upper):
    text = "".join(article(0))
    piece = text[start : start + length]
    assert is_plain_copy(record(0, question=text, texts=[piece.upper() if upper else piece]))


@pytest.mark.skipif(not (DATA / "human_judgments").exists(), reason="needs LM_EVAL_CAUSAL_DATA")
def test_of_summevals_systems_only_the_extractive_ones_are_plain_copies():
    copies = Counter()
    for line in (DATA / "human_judgments/summeval.jsonl").read_text(encoding="utf-8").splitlines():
        row = json.loads(line)
        answer = record(0, length=1, question=row["source"], answer=row["summary"], references=[row["reference"]])
        copies[row["system"]] += is_plain_copy(answer)
    assert {system for system, of_100 in copies.items() if of_100 >= 90} == {"M0", "M1", "M2", "M5"}
    assert copies["M22"] < 30  # BART


@pytest.mark.parametrize("stored", [{}, {"samples": False}, {"samples": False, "counts": False}])
def test_a_baseline_worse_than_guessing_decides_no_ranking(tmp_path, stored):
    store_as_harness(tmp_path / "a", "inflated", records(baseline=-16, lift=9), **stored)
    store_as_harness(tmp_path / "b", "sound", records(baseline=-15), **stored)
    for sort in ("qaci", "qaci_per_token", "qaci_share", "logp_without_question_bits"):
        assert ranks(tmp_path, sort) == {"sound": 1, "inflated": None}
    assert ranks(tmp_path) == {"inflated": 1, "sound": 2}
    assert r"\textbf" not in as_latex(leaderboard([tmp_path], columns=["qaci"])[:1])


def test_a_baseline_worse_than_guessing_decides_no_gate(compare):
    inflated, plain = records(baseline=-16), records(baseline=-5)
    for pair in ((inflated, plain), (plain, inflated)):
        assert "worse than uniform guessing" in compare(*pair, "--metric", "qaci_share")
        assert compare(*pair)[0] == 0
    assert "worse than uniform guessing" in compare(records(pool=1, baseline=-16), records(pool=1, baseline=-5))


def test_intervals_are_equal_with_and_without_samples(tmp_path):
    rows = [record(n, cluster=f"topic {n % 3}", lift=n % 3 + 1, references=True) for n in range(30)]
    rows = [replace(row, cci=None) if row.cluster == "topic 0" else row for row in rows]
    found = []
    for samples in (True, False):
        found += flat_rows(leaderboard([store_as_harness(tmp_path / str(samples), "m", rows, samples=samples)])[0])
    ends = [key for key in found[0] if key.endswith(("_lo", "_hi"))]
    assert {key: found[1][key] for key in ends} == pytest.approx({key: found[0][key] for key in ends})
    # The topics are equally large, so the interval is that of their three means.
    means = [sum(row.qaci_pool_share for row in rows[topic::3]) / 10 for topic in range(3)]
    expected = tuple(stats.ttest_1samp(means, 0).confidence_interval())
    assert (found[1]["qaci_pool_share_lo"], found[1]["qaci_pool_share_hi"]) == pytest.approx(expected)


def test_runs_under_other_definitions_are_neither_ranked_nor_gated_together(tmp_path, command):
    new, old = store(tmp_path / "new", "a", records()), store(tmp_path / "old", "a", records())
    summary = json.loads((old / "summary.json").read_text())
    summary["signature"] = re.sub(r"^version:\d+|\|max_prompt_tokens:\w+", "", summary["signature"])
    (old / "summary.json").write_text(json.dumps(summary | {"signature": "version:1" + summary["signature"]}))
    rankings = [table for table in leaderboard([tmp_path]) if table.kind == "ranking"]
    assert [len(table.rows) for table in rankings] == [1, 1]
    assert all("version" in found.details["differences"] for found in of_kind(rankings, "ranked_apart"))
    assert len(of_kind(rankings, "ranked_apart")) == 2
    assert "CHANGELOG.md" in command("compare", old, new)


def test_checkpoints_of_one_training_run_give_a_correlation_no_interval(tmp_path):
    for step in range(6):
        point = {"run": "tuned", "step": step}
        store(tmp_path / str(step), "m", records(seed=step, references=True), training=point)
    (table,) = [table for table in leaderboard([tmp_path]) if table.kind == "correlations"]
    assert {(row["r"] is None, row["r_lo"], row["p"]) for row in flat_rows(table)} == {(False, None, None)}
