"""The text-only control finds whatever the prompt's surface gives away, so an untrained model gets no finding."""

import json
import random
from string import ascii_lowercase

import numpy as np
import pytest
import yaml
from sklearn.linear_model import Ridge

from lm_eval_causal import load_runs
from lm_eval_causal.analysis.findings.probe import probe_findings
from lm_eval_causal.probe import text_control
from lm_eval_causal.probe.text_control import text_scores
from lm_eval_causal.probe.text_features import Sparse, TextItem

RNG = random.Random(0)
WORDS = ["".join(RNG.choices(ascii_lowercase, k=RNG.randint(3, 7))) for _ in range(200)]
KEYWORDS, FILLER = WORDS[:12], WORDS[12:]
COLOURS = ["red", "blue", "green", "pink", "grey", "black", "white", "brown", "gold", "teal"]


def among(rng, inserted, count=30, filler=FILLER, space=" "):
    words = rng.choices(filler, k=count)
    for word in inserted:
        words.insert(rng.randrange(len(words) + 1), word)
    return space.join(words)


def either_word(rng, right):
    first = rng.randrange(2)
    return among(rng, [KEYWORDS[first], KEYWORDS[2 + (first ^ right)]], 10)


CUES = {
    "keyword": (2, lambda rng, right: among(rng, [KEYWORDS[right]], 80)),
    "ten keywords": (10, lambda rng, right: among(rng, [KEYWORDS[right]], 15)),
    "chinese": (4, lambda rng, right: among(rng, "红蓝绿黄"[right], 30, [chr(0x4E00 + n) for n in range(99)], "")),
    "thai": (4, lambda rng, right: among(rng, [["แมว", "หมา", "นก", "ปลา"][right]], 9, ["ไป", "มา", "กิน", "ดี"], "")),
    "no spaces": (4, lambda rng, right: among(rng, [KEYWORDS[right]], 10, space="")),
    "suffix": (3, lambda rng, right: among(rng, [rng.choice(FILLER) + ["ing", "ed", "ly"][right]], 8)),
    "capitals": (2, lambda rng, right: among(rng, [KEYWORDS[0].upper() if right else KEYWORDS[0]], 10)),
    "punctuation": (3, lambda rng, right: among(rng, [], 10) + ".?!"[right]),
    "length": (3, lambda rng, right: among(rng, [], 6 + 5 * right + rng.randrange(4))),
    "count": (4, lambda rng, right: among(rng, [KEYWORDS[0]] * (right + 1), 12 - right)),
    "last word": (2, lambda rng, right: f"{among(rng, [KEYWORDS[1 - right]], 10)} {KEYWORDS[right]}"),
    "order": (2, lambda rng, right: f"{among(rng, [KEYWORDS[right]], 5)} {among(rng, [KEYWORDS[1 - right]], 5)}"),
    "exclusive or": (2, either_word),
}


def accuracy(items, rights):
    count = len(items[0].options)
    is_right = np.eye(count, dtype=bool)[rights].ravel()
    scores = text_scores(items, is_right, np.arange(len(items)) % 5).reshape(-1, count)
    return np.mean(scores.argmax(axis=1) == rights)


@pytest.mark.parametrize("cue", CUES)
def test_a_cue_in_the_text_is_found(cue):
    rng = random.Random(cue)
    count, write = CUES[cue]
    rights = [rng.randrange(count) for _ in range(150)]
    texts = [write(rng, right) for right in rights]
    assert accuracy([TextItem(text, text, COLOURS[:count], COLOURS[:count]) for text in texts], rights) > 0.9


@pytest.mark.parametrize("place", ["behind letters", "in a longer option", "outside the document", "copied"])
def test_a_keyword_is_tied_to_an_option_wherever_each_stands(place):
    rng = random.Random(place)
    items, rights = [], []
    for _ in range(150):
        options = rng.sample(FILLER if place == "copied" else COLOURS[:4], 4)
        rights.append(rng.randrange(4))
        answer = options[rights[-1]]
        prompt = among(rng, [answer if place == "copied" else KEYWORDS[COLOURS.index(answer)]], 10)
        if place == "in a longer option":
            options = [among(rng, [option], 3) for option in options]
        document = "Which?" if place == "outside the document" else prompt
        items.append(TextItem(document, prompt, "ABCD" if place == "behind letters" else options, options))
    assert accuracy(items, rights) > 0.9


def test_an_items_score_does_not_depend_on_the_answers_of_its_part():
    rng = random.Random(0)
    rights = np.array([rng.randrange(2) for _ in range(60)])
    items = [TextItem(text := among(rng, [KEYWORDS[right]], 5), text, "AB", "AB") for right in rights]
    parts = np.arange(60) % 5
    before, after = (
        text_scores(items, np.eye(2, dtype=bool)[own].ravel(), parts).reshape(-1, 2)
        for own in (rights, rights ^ (parts == 0))
    )
    np.testing.assert_allclose(before[parts == 0], after[parts == 0], atol=0.02)
    assert np.abs(before - after).max() > 0.5


def test_the_solver_equals_scikit_learns_ridge():
    rng = np.random.default_rng(0)
    rows = text_control._Rows([3] * 20)
    features = rng.normal(size=(60, 5)).astype(np.float32)
    centred = rows.centred(features)
    is_trained = (np.arange(20) < 15).astype(np.float32)[:, None]
    targets = rows.centred(np.eye(3, dtype=np.float32)[rng.integers(3, size=20)].reshape(-1, 1)) * is_trained[rows.item]
    spread = (centred[:45] ** 2).sum(axis=0)[:, None]
    found = text_control._ridge(Sparse(features), np.ones((5, 1)), spread, rows, is_trained, targets)
    model = Ridge(alpha=0.5 * spread.sum() / 45, fit_intercept=False).fit(centred[:45], targets[:45, 0])
    np.testing.assert_allclose(found[:, 0], model.predict(centred), atol=1e-3)


@pytest.fixture
def probe(command, tiny_folder, tmp_path, no_environment_survey):
    def probe(*flags):
        assert command("probe", "--model", tiny_folder, "--permutations", 19, "--output", tmp_path / "out", *flags) == 0
        return load_runs(tmp_path / "out")[0].probe

    return probe


def test_an_untrained_model_gets_no_finding_from_a_keyword_in_the_passage(probe, tmp_path):
    rng = random.Random(0)
    rights = [rng.randrange(2) for _ in range(120)]
    rows = [
        {"passage": among(rng, [["zzzzzzzz", "qqqqqqqq"][right]], 2), "question": among(rng, [], 1), "gold": right}
        for right in rights
    ]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    config = {"task": "cued", "dataset_path": "json", "test_split": "test", "output_type": "multiple_choice"}
    config |= {"dataset_kwargs": {"data_files": {"test": str(tmp_path / "rows.jsonl")}}, "doc_to_target": "gold"}
    config |= {"doc_to_text": "{{passage}}\nQ: {{question}}?\nA:", "doc_to_choice": ["no", "yes"]}
    (tmp_path / "cued.yaml").write_text(yaml.safe_dump(config))
    details = probe_findings(probe("--task", "cued", "--include-path", tmp_path))[0].details
    assert (details["reason"], details["control"]) == ("explained", "text")


def test_an_untrained_model_gets_no_finding_from_a_keyword_with_four_labels(probe, write_rows):
    rng = random.Random(0)
    rights = [rng.randrange(4) for _ in range(120)]
    rows = [
        {"prompt": among(rng, ["zqxj"[right] * 8], 2), "options": COLOURS[:4], "label": COLOURS[right]}
        for right in rights
    ]
    details = probe_findings(probe("--items", write_rows(rows)))[0].details
    assert (details["reason"], details["control"]) == ("explained", "text")


def test_an_untrained_model_gets_no_finding_from_near_duplicates_with_random_labels(probe, write_rows):
    rng = random.Random(0)
    questions = [(among(rng, [], 4), rng.choice(["yes", "no"])) for _ in range(60)]
    rows = [
        {"prompt": f"{opening}{question}?", "label": label}
        for number, (question, label) in enumerate(questions)
        for opening in (f"{number}. ", f"{number + 60}. ", "")
    ]
    results = probe("--items", write_rows(rows))
    assert results.groups == 60
    assert results.estimates["probe_acc"].lo < 0.5
    assert probe_findings(results)[0].answer != "yes"
