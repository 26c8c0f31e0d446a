import json
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.metrics.reference.cmrc import cmrc_scores

GOLDEN = json.loads(Path(__file__).with_name("cmrc.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("case", GOLDEN)
def test_official_scores(case):
    assert cmrc_scores(case["prediction"], case["references"]) == pytest.approx((case["em"], case["f1"]), abs=1e-6)


def test_third_annotator_against_the_first_two(data_dir):
    with (data_dir / "cmrc2018/validation.jsonl").open(encoding="utf-8") as lines:
        answers = [json.loads(line)["answers"]["text"] for line in lines]
    em, f1 = 100 * np.mean([cmrc_scores(texts[2], texts[:2]) for texts in answers], axis=0)
    assert (round(em, 3), round(f1, 3)) == (77.788, 93.440)


@given(st.text("甲乙丙", min_size=1), st.text("甲乙丁", min_size=1))
def test_f1_counts_the_longest_shared_run(a, b):
    run = SequenceMatcher(None, a, b, autojunk=False).find_longest_match().size
    assert cmrc_scores(a, [b])[1] == pytest.approx(2 * run / (len(a) + len(b)))


def test_no_references():
    with pytest.raises(InputError, match="references"):
        cmrc_scores("北京", [])
