"""Whole audits of a model built so that the right result is known."""

from dataclasses import replace

import numpy as np
import pytest
from fake import FakeBackend
from scipy.special import log_softmax
from tiny import tiny_tokenizer
from verdicts import probe_verdict

from lm_eval_causal import load_runs
from lm_eval_causal.backends.base import LastToken
from lm_eval_causal.core.description import DataDescription, ModelDescription, RunDescription
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.data.sources import load
from lm_eval_causal.probe.cladder import audit as auditing
from lm_eval_causal.probe.cladder.examination import Examination
from lm_eval_causal.probe.cladder.items import directions
from lm_eval_causal.probe.cladder.reader import Reader
from lm_eval_causal.probe.cladder.wording import LADDER
from lm_eval_causal.probe.settings import ProbeSettings
from lm_eval_causal.scoring.model import LanguageModel

ROWS = load("tongue_tie_demo").rows
STUDY = directions(ROWS[:24] + ROWS[48:51])
SETTINGS = ProbeSettings(permutations=19)
WIDTH = 16


class Planted(FakeBackend):
    """Three blocks. The second writes `knows(prompt)` into feature 0, and the head says Yes where that beats `bar`."""

    def __init__(self, tokenizer, knows, bar):
        super().__init__(vocabulary=len(tokenizer))
        self.tokenizer, self.knows = tokenizer, knows
        yes, no = tokenizer.convert_tokens_to_ids(["Yes", "No"])
        self.weights, self.biases = np.zeros((WIDTH, len(tokenizer))), np.zeros(len(tokenizer))
        self.weights[0, yes] = 1
        self.biases[[yes, no]] = 6 - bar, 6

    def layer_count(self):
        return 3

    def span_states(self, requests):
        pytest.fail("CLadder's probe reads only the last token.")

    def logit_lens(self, states):
        return (states @ self.weights + self.biases).astype(np.float32)

    def hidden_states(self, requests):
        for index, (prompt, edit) in enumerate(requests):
            text = self.tokenizer.decode(prompt)
            state = 0.1 * np.random.default_rng(int(fingerprint(text, digits=8), 16)).normal(size=WIDTH)
            signal = np.eye(WIDTH)[0] * (2 if self.knows(text) else -2)
            states = []
            for layer, addition in enumerate((0, signal, 0)):
                state = (state + addition).astype(np.float32)
                if edit and edit.layer == layer:
                    state = edit.change(state)
                states.append(state)
            yield index, LastToken(np.stack(states), log_softmax(self.logit_lens(state)))


LABELS = {f"{item.text}\nAnswer:": item.label for item in STUDY.items}
REVERSED = {f"{item.text}\nAnswer:" for item in STUDY.arm("reversed")}


def the_truth(text):
    return LABELS.get(text, False)


def the_order_of_mention(text):
    return the_truth(text) != ("directly affected by" in text)


def the_names_alone(text):
    return the_truth(text) != (text in REVERSED)


def reader_of(knows, bar=0.0):
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(["Yes", "No"])
    return Reader(LanguageModel(Planted(tokenizer, knows, bar), tokenizer))


def audit_of(folder, knows, bar=0.0, study=STUDY, **options):
    about = RunDescription(task="planted", signature="probe:2", model=ModelDescription(""), data=DataDescription("", 0))
    return auditing.run_audit(reader_of(knows, bar), study, SETTINGS, folder, about, rank=1, **options).probe


def values(audit, *names):
    return [audit.estimates[name].value for name in names]


@pytest.fixture(scope="module")
def silent(tmp_path_factory):
    """It knows every answer, and always says No."""
    return audit_of(tmp_path_factory.mktemp("silent"), the_truth, bar=3.0)


def test_a_planted_signal_is_found_in_its_layer_and_survives_the_controls(silent):
    assert values(silent, "probe_acc", "output_acc", "gap", "yes_rate") == [1, 0.5, 0.5, 0]
    assert values(silent, "both_right", "tongue_tie", "parrot", "both_wrong") == [0.5, 0.5, 0, 0]
    assert values(silent, "stated_acc", "reversed_acc", "reworded_acc", "nonsense_acc") == [1] * 4
    assert values(silent, "shuffled_acc", "shuffled_p") == pytest.approx([0.5, 0.05], abs=0.05, rel=0)
    assert [row["probe"].value for row in silent.layers] == pytest.approx([0.5, 1, 1], abs=0.2)
    assert silent.layers[0]["chosen_by"] == 0
    assert [row["lens"].value for row in silent.layers] == [0.5] * 3


def test_a_gap_that_is_only_a_threshold_is_called_that(silent):
    assert values(silent, "recalibrated_acc") == [1]
    assert probe_verdict(silent)[1:] == ("explained", "recalibrated")


def test_the_lesion_erases_a_planted_signal_and_a_random_one_does_not(silent):
    found = silent.lesion["conditions"]
    for name in ("commonsense", "nonsense", "leace"):  # the same direction is planted in the nonsense stories
        assert found[name]["kl_change"].value < -0.98
        assert found[name]["probe_acc"].value < 0.75
    assert found["random"]["kl_change"].value > -0.5
    assert found["intact"]["probe_acc"].value == 1
    assert found["random"]["probe_acc"].value > 0.8  # one direction in 16 overlaps the planted one a little


def test_patches_correct_only_what_they_should(silent):
    """A donor is as silent as its recipient. The mean direction adds 4 to a signal of 2, which clears the bar."""
    assert silent.patching["items"] == silent.estimates["gap"].n / 2
    corrected = {name: found.value for name, found in silent.patching["corrected"].items()}
    assert corrected == {"matched_donor": 0, "mean_direction": 1, "random_donor": 0, "self": 0}


def test_a_matched_donor_corrects_a_model_that_errs_only_against_common_sense(tmp_path):
    tested = {f"{item.text}\nAnswer:" for item in STUDY.arm("test")}
    audit = audit_of(tmp_path, lambda text: the_truth(text) != (text in tested), layer=2)
    corrected = {name: found.value for name, found in audit.patching["corrected"].items()}
    assert (corrected["matched_donor"], corrected["self"], audit.patching["matched_donor_acc"].value) == (1, 0, 1)
    assert 0.2 < corrected["random_donor"] < 0.8
    assert audit.lesion["layers"] == [2] * 5


def test_the_ladder_scores_each_interface_on_its_own_prompts(tmp_path):
    """This model is right where the question has an arrow, wrong where it is plain, and says No to the rest."""
    tested = STUDY.arm("test")
    says_yes = {f"{LADDER['arrow'](item.claim, 0).text}\nAnswer:" for item in tested if item.label}
    says_yes |= {f"{item.text}\nAnswer:" for item in tested if not item.label}
    audit = audit_of(tmp_path, says_yes.__contains__)
    assert [audit.ladder[name]["accuracy"].value for name in ("arrow", "yes_no", "bridge")] == [1, 0, 0.5]
    assert audit.ladder["ab_edge"]["answer_mass"] < 0.01 < 0.5 < audit.ladder["bridge"]["answer_mass"]


def test_a_model_that_says_what_it_knows_has_no_gap_and_nothing_to_patch(tmp_path):
    audit = audit_of(tmp_path, the_truth)
    assert [row["lens"].value for row in audit.layers][1:] == [1, 1]
    assert (audit.patching["items"], probe_verdict(audit)[1]) == (0, "no_clear_gap")


@pytest.mark.parametrize(
    ("knows", "expected"),
    [
        (lambda text: fingerprint(text) < "8", "shuffled"),
        (the_names_alone, "evidence"),
        (the_order_of_mention, "word_order"),
    ],
)
def test_each_control_catches_its_shortcut(tmp_path, knows, expected):
    assert probe_verdict(audit_of(tmp_path, knows, bar=3.0, quick=True))[1] == expected


def test_the_text_control_catches_a_label_that_is_written_in_the_prompt(tmp_path):
    items = tuple(replace(item, text=item.text + " Surely." * item.label) for item in STUDY.items)
    audit = audit_of(tmp_path, lambda text: "Surely" in text, 3.0, replace(STUDY, items=items), quick=True)
    assert values(audit, "probe_acc", "text_only_acc") == [1, 1]
    assert probe_verdict(audit)[1] == "text_explains_probe"


def test_an_items_outcome_does_not_depend_on_which_others_are_read():
    reader = reader_of(the_truth)
    whole = Examination(reader, STUDY, SETTINGS).predictions()[-30::7]
    part = Examination(reader, STUDY, SETTINGS, {item.id for item in whole}).predictions()
    assert [vars(item) for item in part] == [pytest.approx(vars(item)) for item in whole]


def test_finished_parts_survive_an_interruption(tmp_path, monkeypatch, caplog):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(auditing, "intervene", interrupt)
    with pytest.raises(KeyboardInterrupt):
        audit_of(tmp_path, the_truth)
    (run,) = load_runs([tmp_path])
    audit = run.probe
    assert (values(audit, "probe_acc"), len(audit.layers), audit.lesion) == ([1], 3, {})
    assert "is incomplete" in caplog.text
