import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from lm_eval_causal.data.sources import load
from lm_eval_causal.probe.cladder.controls import shuffled_labels
from lm_eval_causal.probe.cladder.fitting import Fitter, Folds, cross_fit
from lm_eval_causal.probe.cladder.interventions import pair_kl_bits
from lm_eval_causal.probe.cladder.items import ProbeItem, Study, directions
from lm_eval_causal.probe.cladder.subspaces import leace, pair_subspace
from lm_eval_causal.probe.estimates import ratio

STUDY = directions(load("tongue_tie_demo").rows)


@pytest.mark.parametrize("width", [5, 200])
def test_the_fit_equals_scikit_learns_plain_pipeline(width):
    rng = np.random.default_rng(width)
    states, labels = rng.normal(3, rng.uniform(0.1, 9, width), (60, width)), rng.random(60) < 0.4
    states[:, 0] = 7
    plain = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10, max_iter=1000)).fit(states[:40], labels[:40])
    found = Fitter(states[:40]).fit(labels[:40]).margin(states[40:])
    np.testing.assert_allclose(found, plain.decision_function(states[40:]), atol=1e-3)


def test_no_probe_sees_the_story_that_it_is_tested_on():
    folds, train = Folds(STUDY, seed=0), STUDY.arm("train")
    assert len(folds.held_out) == 5
    for item in STUDY.arm("test"):
        seen = {train[row].group for row in np.flatnonzero(folds.rows(folds.held_out[folds.of(item.group)]))}
        assert item.group not in seen
        assert len(seen) >= 19
    assert list(Folds(STUDY, seed=1).parts) != list(folds.parts)


def test_a_folds_own_stories_affect_neither_its_probe_nor_its_layer():
    folds, rng = Folds(STUDY, seed=0), np.random.default_rng(0)
    states = rng.normal(size=(len(folds.labels), 4, 6))
    before = cross_fit(states, folds)[0]
    states[folds.parts == 0, (before.layer + 1) % 4] += 50 * folds.labels[folds.parts == 0, None]
    after = cross_fit(states, folds)[0]
    assert after.layer == before.layer
    np.testing.assert_array_equal(after.probe.weights, before.probe.weights)


def test_shuffles_flip_whole_stories():
    shuffled = shuffled_labels(STUDY, 50, seed=0)
    items = [item for item in STUDY.items if item.id in shuffled]
    flips = {(item.group, tuple(shuffled[item.id] ^ item.label)) for item in items}
    assert len(flips) == len({pattern for _, pattern in flips}) == 24


def test_shuffles_of_unpaired_items_keep_each_splits_share_of_yes_and_each_groups_likeness():
    items = [ProbeItem(str(n), "train" if n < 24 else "test", str(n // 2), str(n), n % 8 < 2) for n in range(40)]
    shuffled = np.array(list(map(shuffled_labels(Study("own", tuple(items)), 30, 0).get, map(str, range(40)))))
    assert set(shuffled[:24].sum(axis=0)) == {6}
    assert set(shuffled[24:].sum(axis=0)) == {4}
    assert (shuffled[::2] == shuffled[1::2]).all()
    assert len({tuple(column) for column in shuffled.T}) > 20


def test_the_subspace_is_that_of_the_differences_within_pairs():
    rng = np.random.default_rng(0)
    states = np.repeat(rng.normal(0, 100, (20, 6)), 2, axis=0)
    states[::2, 4] += rng.uniform(1, 2, 20)
    np.testing.assert_allclose(np.abs(pair_subspace(states, rank=3)), np.eye(6)[[4]], atol=1e-9)


def test_leace_leaves_both_labels_with_one_mean():
    labels = np.arange(40) % 2 == 0
    states = np.random.default_rng(0).normal(size=(40, 64)) + labels[:, None]
    erased = leace(states, labels)(states)
    assert np.abs(erased[::2].mean(0) - erased[1::2].mean(0)).max() < 1e-5


def test_counterfactual_kl_equals_scipys():
    from scipy.stats import entropy

    p = torch.tensor([[0.5, 0.5, 0.0], [0.1, 0.6, 0.3]])
    assert pair_kl_bits(p.log().numpy())[0] == pytest.approx(entropy(p[0], p[1], base=2))


def test_intervals_take_stories_as_the_unit():
    values = [1, 0, 1, 1, 0, 1]
    once = ratio(values, [1] * 6, list("abcdef"))
    tenfold = ratio(values * 10, [1] * 60, list("abcdef") * 10)
    assert once.stderr == pytest.approx(np.std(values, ddof=1) / 6**0.5)
    assert (tenfold.lo, tenfold.hi) == pytest.approx((once.lo, once.hi))
    assert ratio([0, 0], [0, 0], "ab").value is None
