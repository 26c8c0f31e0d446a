import csv
import re
from dataclasses import replace
from pathlib import Path

import pytest
from verdicts import kinds, probe_verdict

from lm_eval_causal import load_runs
from lm_eval_causal.analysis.findings.probe import probe_findings
from lm_eval_causal.analysis.findings.verdicts import findings_of
from lm_eval_causal.analysis.gathering import boards_of
from lm_eval_causal.core.description import Signature
from lm_eval_causal.report.page import write_report
from lm_eval_causal.report.probe.rankings import probe_tables
from lm_eval_causal.report.render.export import EXPORTS
from lm_eval_causal.report.sections.probe import sections
from lm_eval_causal.report.wording.verdict import verdict_of
from lm_eval_causal.stats.means import Estimate
from lm_eval_causal.store.runs import Run

STORED = Path(__file__).parents[1] / "fixtures" / "v1" / "probe"
(COMMAND,), (TASK,) = (load_runs([STORED / name]) for name in ("command", "harness"))
SOUND = {
    **dict.fromkeys(("probe_acc", "stated_acc", "reversed_acc", "evidence_acc", "reworded_acc", "nonsense_acc"), 0.9),
    **dict.fromkeys(("output_acc", "yes_rate", "answer_mass", "text_only_acc", "recalibrated_acc"), 0.5),
    **dict.fromkeys(("gap", "probe_minus_text", "probe_minus_recalibrated"), 0.4),
    "shuffled_acc": 0.5,
    "shuffled_p": 0.01,
}


def audit(name="org/model", base=COMMAND, model=None, **values):
    """Passes every control, but for `values`. Each interval is 0.05 either way."""
    found = {key: Estimate(value, 0.025, value - 0.05, value + 0.05, 100) for key, value in (SOUND | values).items()}
    description = replace(base.description, model=replace(base.model, name=name, **model or {}))
    return Run.of_probe(description, replace(base.probe, estimates={**base.probe.estimates, **found}))


@pytest.mark.parametrize(
    ("values", "answer", "reason", "control"),
    [
        ({"shuffled_p": 0.2}, "unclear", "shuffled", None),
        ({"probe_minus_text": 0.04, "text_only_acc": 0.86}, "unclear", "text_explains_probe", "text"),
        ({"probe_minus_text": 0.04, "probe_acc": 0.6}, "unclear", "not_beaten", "text"),
        ({"evidence_acc": 0.52, "reversed_acc": 0.14}, "unclear", "evidence", None),
        ({"reworded_acc": 0.3}, "no", "word_order", None),
        ({"reworded_acc": 0.53}, "unclear", "word_order", None),
        ({"gap": 0.04}, "unclear", "no_clear_gap", None),
        ({"gap": -0.08}, "no", "output_is_better", None),
        ({"probe_minus_recalibrated": 0.0}, "unclear", "explained", "recalibrated"),
        ({"probe_minus_text": 0.1}, "yes", "survives", "text"),
    ],
)
def test_the_verdict_says_which_control_decides(values, answer, reason, control):
    run = audit(**values)
    assert probe_verdict(run.probe) == (answer, reason, control)
    assert (
        verdict_of(findings_of(run)).cards[0].answers["Does it know more than it says?"][0].startswith(answer.title())
    )


@pytest.mark.parametrize(
    ("values", "kind"), [({"yes_rate": 0.98}, "output_is_one_sided"), ({"answer_mass": 0.02}, "output_avoids_answers")]
)
def test_an_output_that_does_not_really_answer_is_flagged(values, kind):
    assert kind in kinds(probe_findings(audit(**values).probe)) - kinds(probe_findings(audit().probe))


def test_one_group_allows_no_conclusion():
    alone = replace(COMMAND.probe, estimates={**COMMAND.probe.estimates, "gap": Estimate(0.5, None, None, None, 2)})
    assert probe_verdict(alone)[:2] == ("unclear", "too_few_groups")


def test_only_runs_of_one_signature_are_ranked_together_by_their_gap():
    audits = [
        audit("a/small", gap=0.1),
        audit("a/large"),
        audit("b/large", gap=0.2),
        replace(audit(), signature=Signature("z:1")),
    ]
    boards = boards_of(audits)
    assert sorted([row.run.model.name for row in board.rows] for board in boards) == [
        ["a/large", "b/large", "a/small"],
        ["org/model"],
    ]


def test_a_repeat_gives_way_to_the_fuller_run_and_a_variant_gets_its_own_row():
    (board,) = boards_of([COMMAND, TASK, replace(TASK, model=replace(TASK.model, prompt_variant="chat"))])
    runs = {row.label: row.run for row in board.rows}
    assert runs.keys() == {"tiny-llama (base)", "tiny-llama (chat)"}
    assert runs["tiny-llama (base)"] is COMMAND
    assert kinds(board.notices) == {"replaced_runs"}
    assert "mixed_chat_templates" in kinds(probe_tables(board))


def test_the_csv_holds_the_gap_with_its_interval_and_no_formula():
    (found,) = csv.DictReader(EXPORTS["csv"](probe_tables(*boards_of([audit("=1+1", gap=0.25)]))[:1]).splitlines())
    assert [float(found[key]) for key in ("gap", "gap_lo", "gap_hi")] == [0.25, 0.2, 0.3]
    assert float(found["text_only_acc"]) == 0.5
    assert not found["label"].startswith("=")


def test_the_page_has_every_figure_and_keeps_names_as_text(tmp_path):
    audits = [audit("<script>$x$ {{ 1 }}"), audit("large", TASK, {"parameters": 10**9})]
    figures = write_report(sections(*boards_of(audits), in_full=True), tmp_path / "page.html", tmp_path / "figures")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert [re.sub(r"^probe-\w+-|-script.*", "", figure.stem) for figure in figures] == [
        *("the-gap-by-model-size", "the-four-cells", "controls", "layers", "interventions", "ways-to-ask")
    ]
    assert "&lt;script&gt;$x$ {{ 1 }}: " in page
    assert "<script>$x$" not in page
    assert "For the layers of large, run the whole audit" in page
