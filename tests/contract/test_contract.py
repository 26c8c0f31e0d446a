"""A program written against a release keeps working. Things may be added; nothing may be dropped or changed."""

import json
from pathlib import Path

import pytest
from contract.observe import PARTS, observe

RELEASE = json.loads(Path(__file__).with_name("release.json").read_text("utf-8"))


def breaks(promised, found, where=""):
    """A line for each thing in `promised` that `found` lacks or has changed."""
    if isinstance(promised, dict):
        found = found if isinstance(found, dict) else {}
        for key, item in promised.items():
            yield from breaks(item, found[key], f"{where}/{key}") if key in found else [f"{where}/{key} is gone"]
    elif isinstance(promised, list) and isinstance(found, list) and len(promised) == len(found):
        for index, pair in enumerate(zip(promised, found, strict=True)):
            yield from breaks(*pair, f"{where}/{index}")
    elif found != (pytest.approx(promised, abs=1e-3) if isinstance(promised, float) else promised):
        yield f"{where} was {promised!r}, and is {found!r}"


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:  # these two take a second a run
        patch.setattr("lm_eval.evaluator.add_env_info", lambda results: None)
        patch.setattr("lm_eval.models.huggingface.HFLM.get_model_info", lambda self: {})
        return observe(tmp_path_factory.mktemp("contract"))


@pytest.mark.parametrize("part", PARTS)
def test_all_that_the_release_offered_is_still_there(today, part):
    assert list(breaks(RELEASE[part], today[part])) == []


def test_a_dropped_key_or_a_changed_value_is_a_break_and_an_added_key_is_none():
    later = json.loads(json.dumps(RELEASE))
    later["tasks"]["cnn_dm_causal"]["keys"]["new,none"] = {}
    del later["tasks"]["cnn_dm_causal"]["keys"]["qaci_stderr,none"]
    later["records"]["decoder, sampled"][0]["answer_ids"][2] += 1
    assert [line.split(" ")[0] for line in breaks(RELEASE, later)] == [
        "/tasks/cnn_dm_causal/keys/qaci_stderr,none",
        "/records/decoder,",
    ]
