"""Each claim of a verdict, on simulated runs: at most 5% of those on which it is false, and most of the others."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from verdicts import declared

from lm_eval_causal.analysis import ranking
from lm_eval_causal.analysis.findings import choice, written
from lm_eval_causal.analysis.findings.verdicts import orders_alike
from lm_eval_causal.analysis.pairing import mean_difference
from lm_eval_causal.metrics.flags import signs_of_breakage
from lm_eval_causal.stats.intervals import SampleMean, combined, sample_mean
from lm_eval_causal.stats.means import Estimate

TRIALS = 400
# The size of each cluster.
DESIGNS = {
    "5 items": [1] * 5,
    "20 items": [1] * 20,
    "100 items": [1] * 100,
    "1000 items": [1] * 1000,
    "4 passages": [50] * 4,
    "40 passages": [5] * 40,
    "one large passage": [100] + [1] * 50,
}
every_design = pytest.mark.parametrize("design", DESIGNS)


class Sample:
    """Draws one simulated run. Most items of a cluster share their luck."""

    def __init__(self, design, rng):
        self.rng = rng
        self.clusters = np.repeat(np.arange(len(DESIGNS[design])), DESIGNS[design])
        self.n = len(self.clusters)

    def uniform(self):
        shared = self.rng.random(self.n)[self.clusters]
        return np.where(self.rng.random(self.n) < 0.8, shared, self.rng.random(self.n))

    def right(self, accuracy):
        return (self.uniform() < accuracy).astype(float)

    def flips(self, gains, losses):
        luck = self.uniform()
        return (luck < gains).astype(float) - (luck > 1 - losses)

    def normal(self, mean, spread):
        return mean + spread * (0.8 * self.rng.normal(size=self.n)[self.clusters] + 0.6 * self.rng.normal(size=self.n))

    def mean(self, key, values):
        return sample_mean(values, self.clusters, declared(key).bounds, declared(key).is_outcome)

    def means(self, columns):
        """A number stands for a baseline, which is the same for every item."""
        found = {
            key: SampleMean(values, n=self.n) if np.isscalar(values) else self.mean(key, values)
            for key, values in columns.items()
        }
        return SimpleNamespace(mean=lambda key: found.get(key, SampleMean(None)), keys={}, counts=Counter())


def rate(design, is_claimed, trials=TRIALS):
    sample = Sample(design, np.random.default_rng(0))
    return np.mean([bool(is_claimed(sample)) for _ in range(trials)])


def power(is_claimed, design="1000 items"):
    return rate(design, is_claimed, trials=40)


def question(sample, gains, losses, tests=1):
    return choice.needs_question("acc", sample.means({"acc_gain": sample.flips(gains, losses)}), tests)


@every_design
@pytest.mark.parametrize("flips", [0.02, 0.5])
def test_a_question_that_adds_nothing_is_not_said_to_help_or_to_harm(design, flips):
    assert rate(design, lambda sample: question(sample, flips, flips).answer == "yes") <= 0.05
    assert rate(design, lambda sample: question(sample, flips, flips).details["lowers"]) <= 0.05


@every_design
@pytest.mark.parametrize("losses", [0, 0.2])
def test_a_question_that_adds_five_points_is_not_said_to_add_less(design, losses):
    assert rate(design, lambda sample: question(sample, losses + choice.MARGIN, losses).answer == "no") <= 0.05


def test_what_the_question_adds_is_found():
    assert power(lambda sample: question(sample, 0.3, 0.05).answer == "yes", "100 items") >= 0.9
    assert power(lambda sample: question(sample, 0.05, 0.15).details["lowers"]) >= 0.9
    assert power(lambda sample: question(sample, 0.04, 0.04).answer == "no") >= 0.9


def test_a_suite_allows_for_its_number_of_tasks():
    def helps_on_some_task(sample):
        return any(question(sample, 0.2, 0.2, tests=10).answer == "yes" for _ in range(10))

    assert rate("100 items", helps_on_some_task, trials=200) <= 0.05


def blind(sample, options, skew, habit, knowledge=0.0):
    """The key favours option 0 by `skew`, and the model by `habit`. It also knows a share of the answers."""
    key, guess = (
        np.where(sample.uniform() < lean, 0, (options * sample.uniform()).astype(int)) for lean in (skew, habit)
    )
    right = np.maximum(key == guess, sample.right(knowledge))
    commonest = max(np.bincount(key).max() / sample.n, 1 / options)
    means = sample.means(
        {"acc": right, "acc_blind": right, "same_choice": 1.0, "acc_chance": 1 / options, "acc_majority": commonest}
    )
    return choice.beats_guessing_blind("acc", means)


@every_design
@pytest.mark.parametrize(("options", "skew", "habit"), [(2, 0.25, 1), (2, 0.6, 0.9), (4, 0, 0), (200, 0, 0)])
def test_a_blind_guess_is_not_said_to_beat_guessing(design, options, skew, habit):
    assert rate(design, lambda sample: blind(sample, options, skew, habit).answer == "yes", trials=200) <= 0.05


def test_a_shortcut_in_the_options_is_found():
    assert power(lambda sample: blind(sample, 2, 0.25, 1, knowledge=0.3).answer == "yes") >= 0.9


@every_design
@pytest.mark.parametrize("chance", [0.005, 0.1, 0.5])
def test_an_accuracy_at_chance_is_not_said_to_beat_it(design, chance):
    def beats(sample):
        means = sample.means({"acc": sample.right(chance), "acc_chance": chance})
        return choice.beats_baselines("acc", means).answer == "yes"

    assert rate(design, beats) <= 0.05


def test_an_accuracy_must_beat_the_longest_option_by_more_than_the_noise_of_both():
    def beats(sample, accuracy):
        means = sample.means({"acc": sample.right(accuracy), "acc_chance": 0.25, "acc_longest": sample.right(0.4)})
        return choice.beats_baselines("acc", means).answer == "yes"

    assert rate("1000 items", lambda sample: beats(sample, 0.4)) <= 0.05
    assert power(lambda sample: beats(sample, 0.5)) >= 0.9


def habits(sample, share):
    times, clusters = int(sample.right(share).sum()), sample.mean("acc", np.zeros(sample.n)).clusters
    counts = {"chose A": times, "answers": sample.n, "alike_answers": times, "questions": sample.n}
    return choice.favours_one_label(counts, clusters).answer, written.gives_one_answer(counts, clusters).answer


@every_design
def test_two_times_in_three_is_not_nearly_always(design):
    assert rate(design, lambda sample: "yes" in habits(sample, 2 / 3)) <= 0.05


def test_a_habit_is_found():
    assert power(lambda sample: habits(sample, 0.98) == ("yes", "yes"), "20 items") >= 0.9


def dependence(sample, share):
    return written.depends_on_input(sample.mean("qaci_pool_share", sample.normal(share, 0.05))).answer


def needs_steps(sample, share):
    return written.needs_reasoning(sample.mean("reasoning_dependence", share * 2 * sample.uniform()), []).answer


def copies(sample, share):
    return written.copies_input(sample.mean("copied_share", sample.right(share))).answer


@every_design
@pytest.mark.parametrize(("decide", "boundary"), [(dependence, written.HARDLY_ANY), (needs_steps, 0.1), (copies, 0.5)])
def test_a_mean_on_the_boundary_is_put_on_neither_side(design, decide, boundary):
    sample = Sample(design, np.random.default_rng(0))
    answers = [decide(sample, boundary) for _ in range(TRIALS)]
    assert max(answers.count("yes"), answers.count("no")) <= 0.05 * TRIALS


@pytest.mark.parametrize(
    ("decide", "low", "high"), [(dependence, 0, 0.5), (needs_steps, 0.02, 0.4), (copies, 0.1, 0.9)]
)
def test_a_mean_far_from_the_boundary_is_put_on_its_side(decide, low, high):
    assert power(lambda sample: (decide(sample, low), decide(sample, high)) == ("no", "yes"), "100 items") >= 0.9


def tracks(sample, correlation):
    lengths = sample.normal(0, 1)
    values = correlation * lengths + np.sqrt(1 - correlation**2) * sample.normal(0, 1)
    return written.tracks_length(values, lengths, sample.clusters).answer == "yes"


@pytest.mark.parametrize("design", ["20 items", "4 passages"])
def test_a_middling_correlation_is_not_said_to_track_the_length(design):
    assert rate(design, lambda sample: tracks(sample, 0.5), trials=100) <= 0.05
    assert power(lambda sample: tracks(sample, 0.95), "100 items") >= 0.9


def board_has_winner(key, columns, clusters):
    columns = sorted(columns, key=np.mean, reverse=True)

    def difference(first, second):
        differences = columns[first] - columns[second]
        return mean_difference(declared(key), differences, clusters), differences

    return wins(ranking.pair_tests(range(len(columns)), difference), len(columns), key)


def wins(tests, rows, key="acc"):
    return ranking.has_clear_winner(list(map(str, range(rows))), tests, declared(key), Estimate(None)).answer == "yes"


@every_design
def test_of_two_equal_models_neither_is_named_the_winner(design):
    def by_accuracy(sample):
        return board_has_winner("acc", [sample.right(0.5), sample.right(0.5)], sample.clusters)

    def by_share(sample):
        return board_has_winner("qaci_pool_share", [sample.normal(0.3, 0.1), sample.normal(0.3, 0.1)], sample.clusters)

    assert rate(design, by_accuracy) <= 0.05
    # For normal values the t test's rate is 5% exactly, so allow two standard errors of the simulation.
    assert rate(design, by_share, trials=2000) <= 0.06


def test_two_documents_that_both_differ_name_no_winner():
    assert not board_has_winner("acc", [np.ones(2), np.zeros(2)], None)
    assert not board_has_winner("rougeL", [np.full(3, 30.0), np.full(3, 20.0)], None)
    assert board_has_winner("acc", [np.ones(8), np.zeros(8)], None)


def suite_leads(sample, lead):
    tasks = [mean_difference(declared("acc"), sample.flips(0.2 + lead, 0.2), sample.clusters) for _ in range(3)]
    return wins(ranking.pair_tests(range(2), lambda *_: (combined(tasks, [1, 1, 1]), np.empty(0))), 2)


@every_design
def test_a_suite_names_no_leader_among_equal_models(design):
    assert rate(design, lambda sample: suite_leads(sample, 0), trials=200) <= 0.05


def test_a_better_model_is_named():
    def is_named(sample):
        return board_has_winner("acc", [sample.right(one) for one in (0.6, 0.5, 0.5)], sample.clusters)

    assert power(is_named) >= 0.9
    assert power(lambda sample: suite_leads(sample, 0.2), "100 items") >= 0.9


@pytest.mark.parametrize("rows", [4, 8, 30])
def test_an_unrelated_metric_is_not_said_to_order_the_models_alike(rows):
    def agrees(sample):
        entries = [SimpleNamespace(label="", value=lambda _, one=one: one) for one in sample.rng.random(rows)]
        return next(orders_alike(entries, declared("rougeL"))).answer == "yes"

    assert rate("5 items", agrees, trials=200) <= 0.05


@pytest.mark.parametrize("answers", [5, 20, 100])
def test_sound_answers_with_some_repeats_and_gaps_do_not_look_broken(answers):
    def looks_broken(sample):
        alike, empty, loops = sample.rng.binomial(answers, [0.2, 0.1, 0.2])
        counts = {"alike_answers": alike, "empty_answers": empty, "repetitive_answers": loops}
        return signs_of_breakage(counts | {"answers": answers, "questions": answers})

    assert rate("5 items", looks_broken, trials=2000) <= 0.05
