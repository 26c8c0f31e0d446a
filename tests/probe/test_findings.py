"""Each claim of the probe's verdict is made for at most 5% of simulated runs in which it is false."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from lm_eval_causal import load_runs
from lm_eval_causal.analysis.findings.probe import probe_findings
from lm_eval_causal.probe.estimates import share
from lm_eval_causal.probe.settings import ProbeSettings
from lm_eval_causal.report.probe.tables import ARMS
from lm_eval_causal.stats.means import Estimate, clustered_mean
from lm_eval_causal.store.probe_results import ProbeResults, with_interval

FIXTURES = Path(__file__).parents[1] / "fixtures"
RUNS = 300
LEADS = {
    "gap": "output_acc",
    "probe_minus_blind": "probe_blind_acc",
    "probe_minus_text": "text_only_acc",
    "probe_minus_recalibrated": "recalibrated_acc",
    "probe_minus_combined": "combined_acc",
}
OPTIONS = {"probe_acc": 0.7, "shuffled_acc": 0.25, **dict.fromkeys(LEADS.values(), 0.3)}
CLADDER = {
    **dict.fromkeys(("probe_acc", "stated_acc", "reversed_acc", "reworded_acc", "nonsense_acc"), 0.9),
    **dict.fromkeys(("output_acc", "text_only_acc", "recalibrated_acc", "combined_acc", "shuffled_acc"), 0.5),
    **dict.fromkeys(("yes_rate", "answer_mass"), 0.5),
}


def simulated(seed, truth, groups=None):
    """A run whose true accuracies are `truth`. Half of the outcomes follow their group's difficulty."""
    rng = np.random.default_rng(seed)
    groups = groups or (37 if "yes_rate" in truth else 100)
    size = 6 if "yes_rate" in truth else 2
    clusters = np.arange(groups).repeat(size)
    difficulty = rng.random(groups)[clusters]

    def outcomes(accuracy, *shape):
        own = rng.random((2, *shape, len(clusters)))
        return (np.where(own[0] < 0.5, difficulty, own[1]) < accuracy).astype(float)

    values = {key: outcomes(accuracy) for key, accuracy in truth.items()}
    values |= {lead: values["probe_acc"] - values[key] for lead, key in LEADS.items() if key in truth}
    if "stated_acc" in truth:
        values["evidence_acc"] = (values["stated_acc"] + values["reversed_acc"]) / 2
    found = {key: with_interval(clustered_mean(own, clusters), groups, key) for key, own in values.items()}
    as_good = (outcomes(truth["shuffled_acc"], 19).sum(axis=1) >= values["probe_acc"].sum()).sum()
    return ProbeResults(train_items=1, groups=groups, estimates=found | {"shuffled_p": Estimate((1 + as_good) / 20)})


def rate(truth, kind, expected, runs=RUNS, groups=None):
    """How often the finding of that kind has the expected answer and details."""
    made = 0
    for seed in range(runs):
        for found in probe_findings(simulated(seed, truth, groups)):
            made += found.kind == kind and expected.items() <= {"answer": found.answer, **found.details}.items()
    return made / runs


YES, NO = {"answer": "yes"}, {"answer": "no"}
VERDICT = "hidden_knowledge"
# Each truth lies on the edge of its claim, where a false claim is most likely.
FALSE_CLAIMS = [
    *((OPTIONS | {key: 0.7}, VERDICT, YES) for key in LEADS.values()),
    *((CLADDER | {key: 0.9}, VERDICT, YES) for key in LEADS.values() if key in CLADDER),
    (OPTIONS | {"output_acc": 0.7}, VERDICT, {"reason": "output_is_better"}),
    (OPTIONS | {"probe_blind_acc": 0.7}, "probe_beats_blind", NO),
    # The control gets half of a small gap, and there are too few items to tell it from the probe.
    *((OPTIONS | {"probe_acc": 0.42, key: 0.36}, VERDICT, {"reason": "explained"}) for key in list(LEADS.values())[1:]),
    (CLADDER | {"output_acc": 0.8, "recalibrated_acc": 0.85}, VERDICT, {"reason": "explained"}),
    (CLADDER | {"probe_acc": 0.62, "text_only_acc": 0.56}, VERDICT, {"reason": "text_explains_probe"}),
    (CLADDER | {"probe_acc": 0.5}, "probe_beats_shuffled", YES),
    (CLADDER | {"reversed_acc": 0.1}, "probe_reads_evidence", YES),
    (CLADDER | {"reversed_acc": 0.5}, "probe_reads_evidence", {"follows_reversal": True}),
    (CLADDER | {"reworded_acc": 0.5}, "probe_reads_passive", YES),
    (CLADDER | {"reworded_acc": 0.5}, "probe_reads_passive", NO),
    (CLADDER, "probe_reads_passive", {"is_below_stated": True}),
    (CLADDER | {"nonsense_acc": 0.5}, "probe_reads_nonsense", YES),
    (CLADDER | {"yes_rate": 0.8}, "output_is_one_sided", YES),
    (CLADDER | {"answer_mass": 0.12}, "output_avoids_answers", YES),
]


@pytest.mark.parametrize(("truth", "kind", "expected"), FALSE_CLAIMS)
def test_a_false_claim_is_rare(truth, kind, expected):
    assert rate(truth, kind, expected) <= 0.05


@pytest.mark.parametrize("groups", [2, 4, 8])
def test_a_few_groups_give_no_false_finding(groups):
    truth = {key: value for key, value in CLADDER.items() if key.removesuffix("_acc") not in ARMS}
    assert rate(truth | {"text_only_acc": 0.9}, VERDICT, YES, groups=groups) <= 0.05


@pytest.mark.parametrize(
    ("truth", "expected"),
    [
        (OPTIONS, YES | {"is_small_part": False}),
        (OPTIONS | {"probe_acc": 0.5}, YES),
        (CLADDER, YES),
        (CLADDER | {"reworded_acc": 0.7}, {"word_order_helps": True}),
        (CLADDER | {"reworded_acc": 0.3}, NO | {"reason": "word_order"}),
        (CLADDER | {"text_only_acc": 0.9}, {"reason": "text_explains_probe"}),
        (OPTIONS | {"probe_blind_acc": 0.7}, {"reason": "explained", "control": "blind"}),
    ],
)
def test_a_true_claim_is_mostly_made(truth, expected):
    assert rate(truth, VERDICT, expected, runs=40) >= 0.75


def test_the_intervals_of_the_gap_and_of_what_is_left_hold_the_truth():
    runs = [probe_findings(simulated(seed, OPTIONS | {"probe_blind_acc": 0.5})) for seed in range(RUNS)]
    assert np.mean([gap.hi < 0.4 for _, gap, *_ in runs]) <= 0.05
    assert np.mean([left.hi < 0.2 for left, *_ in runs]) <= 0.05
    assert np.mean([left.lo > 0.2 for left, *_ in runs]) <= 0.05


def test_where_the_blind_probe_gets_most_of_the_gap_the_verdict_leads_with_what_is_left():
    results = simulated(0, OPTIONS | {"probe_acc": 0.8, "output_acc": 0.24, "probe_blind_acc": 0.76}, groups=4000)
    found, lead = probe_findings(results)[0], results.estimates["probe_minus_blind"]
    assert (found.answer, found.estimate, found.lo, found.hi) == ("yes", lead.value, lead.lo, lead.hi)
    assert found.estimate == pytest.approx(0.04, abs=0.01)
    assert found.details["is_small_part"]


@pytest.mark.parametrize("groups", [2, 5, 60])
def test_intervals_have_width_and_stay_in_range(groups):
    rng = np.random.default_rng(groups)
    names = [str(number) for number in range(groups)]
    for values in (np.zeros(groups), np.ones(groups), np.full(groups, 0.5), *rng.integers(2, size=(20, groups))):
        found = share(values, names)
        assert 0 <= found.lo <= found.value <= found.hi <= 1
        assert found.hi - found.lo > 1 / groups
    for value in (-1, 0, 1):
        found = with_interval(clustered_mean(np.full(groups, value), np.arange(groups)), groups, "gap")
        assert -1 <= found.lo <= value <= found.hi <= 1
        assert found.hi - found.lo > 1 / groups


def test_a_run_with_the_earlier_controls_gets_no_finding_and_another_signature():
    (old,) = load_runs(FIXTURES / "v3" / "probe")
    assert old.signature.parts["probe"] != ProbeSettings().signature("options", "").parts["probe"]
    convincing = simulated(0, OPTIONS)
    stored = replace(old.probe, groups=convincing.groups, estimates=convincing.estimates)
    assert probe_findings(convincing)[0].answer == "yes"
    found = probe_findings(stored)
    assert (found[0].answer, found[0].details["reason"]) == ("unclear", "weak_controls")
    assert "probe_beats_text" not in {finding.kind for finding in found}
    assert found[0].remedy
