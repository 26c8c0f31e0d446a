"""The probe on multiple-choice items, with states that are built so that the right verdict is known."""

from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.linear_model import Ridge as ScikitRidge
from tiny import tiny_tokenizer

from lm_eval_causal import CausalError
from lm_eval_causal.analysis.findings.probe import probe_findings
from lm_eval_causal.backends.base import ScoreRequest
from lm_eval_causal.core.examples import Choices, TextQuery
from lm_eval_causal.probe.option_fitting import Design, Ridge
from lm_eval_causal.probe.option_items import OptionItem, span_requests
from lm_eval_causal.probe.options import examine
from lm_eval_causal.probe.settings import ProbeSettings

WIDTH = 8


def items_of(rights, sizes, letters=False, text=lambda number, option, right: f"w{number}x{option}"):
    items = []
    for number, (right, size) in enumerate(zip(rights, sizes, strict=True)):
        texts = [text(number, option, option == right) for option in range(size)]
        labels = list("ABCDE"[:size]) if letters else texts
        choices = Choices(labels=labels, texts=texts, right=[right], queries=[TextQuery("", "")])
        about = {"id": str(number), "task": "t", "cluster": str(number // 2), "question": f"Q{number}?"}
        items.append(OptionItem(**about, context=None, choices=choices, blind=[]))
    return items


def planted(seed=0, count=200, knows=0.0, says=0.0, shortcut=0.0, shown=5.0, rights=None, unblind=0, **options):
    """Layer 2 of 3 holds what the model `knows` and `says`, and any `shortcut`, which needs no question.

    `shown` scales the output's log-probabilities in that layer. Every layer also holds each option's position.
    The first `unblind` items have no blind prompt.
    """
    rng = np.random.default_rng(seed)
    sizes = rng.integers(3, 6, count) if rights is None else [4] * count
    items = items_of(rng.integers(sizes) if rights is None else rights, sizes, **options)
    design = Design(items, seed)
    logprobs = says * design.is_right + rng.normal(size=len(design.is_right))
    positions = np.concatenate([np.arange(size) for size in sizes])

    def readings(signals, logprobs):
        states = rng.normal(size=(3, len(positions), WIDTH)).astype(np.float32)
        states[1, :, : len(signals)] += np.transpose(signals)
        if options.get("letters"):
            states[:, :, -1] += 5 * (positions == 0)
        return SimpleNamespace(
            layer_count=3, logprobs=list(logprobs), token_counts=[1] * len(logprobs), layer=states.__getitem__
        )

    real = readings([shortcut * design.is_right, knows * design.is_right, shown * logprobs], logprobs)
    blind = readings([shortcut * design.is_right], rng.normal(size=len(logprobs)))
    unread = int(sum(sizes[:unblind]))
    blind.logprobs[:unread] = [np.nan] * unread
    for layer in range(3):
        blind.layer(layer)[:unread] = 0
    outputs = design.chosen(logprobs) - np.cumsum([0, *sizes[:-1]])
    return examine(items, design, real, blind, outputs.tolist(), ProbeSettings(seed, 19), "planted")


def verdict(results):
    """Its answer, its reason, and any control that decided it."""
    found = probe_findings(results)[0]
    return found.answer, found.details["reason"], found.details.get("control")


def test_a_model_that_knows_but_whose_output_is_scrambled_is_found_in_its_layer():
    results = planted(knows=3)
    assert verdict(results)[:2] == ("yes", "survives")
    assert results.estimates["probe_acc"].value > 0.85
    controls = ("output_acc", "probe_blind_acc", "text_only_acc", "recalibrated_acc", "combined_acc")
    lead = results.estimates["probe_acc"].value - max(results.estimates[key].value for key in controls)
    assert probe_findings(results)[0].estimate == pytest.approx(lead)
    assert [row["chosen_by"] for row in results.layers] == [0, 5, 0]
    assert results.estimates["shuffled_acc"].value == pytest.approx(0.26, abs=0.03)


def test_options_that_give_the_answer_away_are_named_as_the_cause():
    results = planted(shortcut=3)
    assert results.estimates["gap"].lo > 0.4
    assert verdict(results)[1:] == ("explained", "blind")


def test_words_that_give_the_answer_away_are_named_as_the_cause():
    results = planted(knows=3, text=lambda number, option, right: f"{'probably' if right else 'never'} w{number}")
    assert verdict(results)[1:] == ("explained", "text")


def test_random_labels_give_no_gap():
    assert verdict(planted())[:2] == ("unclear", "no_clear_gap")


def test_a_probe_that_is_clearly_worse_than_the_output_is_said_to_be():
    results = planted(says=3, shown=0)
    assert results.estimates["gap"].hi < 0
    assert verdict(results)[:2] == ("no", "output_is_better")


def test_with_no_hidden_knowledge_at_most_one_in_twenty_reports_a_finding():
    """The states hold what the output says, and in every other case a shortcut too."""
    verdicts = [verdict(planted(seed, 100, says=1, shortcut=seed % 2)) for seed in range(40)]
    assert "too_few_groups" not in {reason for _, reason, _ in verdicts}
    assert sum(answer == "yes" for answer, _, _ in verdicts) <= 2


def test_items_without_a_blind_prompt_do_not_count_against_the_blind_probe():
    """Counted as guesses, they would leave the probe far ahead of a blind probe that has the same shortcut."""
    results = planted(shortcut=3, unblind=80)
    assert [prediction.blind is None for prediction in results.predictions] == [True] * 80 + [False] * 120
    assert verdict(results)[1:] == ("explained", "blind")
    some = results.blind_estimates
    assert {estimate.n for key, estimate in some.items() if key != "shuffled_p"} == {120}
    assert some["probe_minus_blind"].value == pytest.approx(some["probe_acc"].value - some["probe_blind_acc"].value)
    assert probe_findings(results)[1].details["without_blind_prompt"] == 80
    assert results.estimates["gap"].n == 200


def test_a_blind_prompt_for_a_minority_of_the_items_allows_no_finding():
    results = planted(knows=3, unblind=120)
    assert "probe_blind_acc" not in results.estimates
    assert verdict(results)[:2] == ("unclear", "no_blind_prompt")


@pytest.mark.parametrize("letters", [True, False])
def test_a_right_option_that_is_always_first_is_no_feature_unless_a_label_shows_it(letters):
    found = planted(rights=[0] * 200, letters=letters, text=lambda *_: "same" if letters else str(_[:2][0])).estimates
    assert found["probe_acc"].value < 0.4
    assert found["text_only_acc"].value == pytest.approx(1 if letters else 0.25, abs=0.1)


def test_too_few_items_are_said_to_be_so():
    assert verdict(planted(count=40, knows=9))[1] == "too_few_groups"
    with pytest.raises(CausalError, match="4 independent items to train on, which is too few"):
        planted(count=8)


def test_no_fold_splits_a_cluster_and_a_fit_equals_scikit_learns():
    rng = np.random.default_rng(0)
    design = Design(items_of(rng.integers(4, size=60), [4] * 60), 0)
    assert all(len(set(parts)) == 1 for parts in design.parts.reshape(30, 8))
    features = rng.normal(size=(240, WIDTH)) * np.arange(1, WIDTH + 1)
    scores = Ridge(design, features).scores(frozenset({2}), 10, design.is_right[:, None])[:, 0]
    centred = (features.reshape(60, 4, -1) - features.reshape(60, 4, -1).mean(1, keepdims=True)).reshape(240, -1)
    centred /= centred.std(0)
    train = design.parts != 2
    model = ScikitRidge(alpha=10 * WIDTH, fit_intercept=False).fit(centred[train], design.is_right[train] - 0.25)
    np.testing.assert_allclose(scores[~train], model.predict(centred[~train]), atol=1e-5)


@pytest.mark.parametrize("kept", [1000, 34])
def test_behind_letters_the_states_are_those_of_each_options_text_in_the_prompt(kept):
    tokenizer = tiny_tokenizer()

    def encode(query):
        prompt = query.prompt.rstrip()
        ids = tokenizer.encode(query.prompt + query.continuation)
        return ScoreRequest(tuple(ids[: len(prompt)][-kept:]), tuple(ids[len(prompt) :]))

    prompt = "Old?\nA. 1\nB. An\nAnswer: A\n\nIs 1 An?\nA. 1\nB. An\nC. 1 An\nAnswer:"
    queries = [TextQuery(prompt, f" {letter}") for letter in "ABC"]
    choices = Choices(labels="ABC", texts=["1", "An", "1 An"], right=[0], queries=queries)
    spans = [tokenizer.decode(one.prompt[one.start : one.end]) for one in span_requests(choices, queries, encode)]
    assert spans == [" 1\n", " An\n", " 1 An\n"]
