"""Reading the harness's results, in tests."""

import numpy as np
import pytest


def table(results, task="cnn_dm_causal", filter_name="none"):
    suffix = f",{filter_name}"
    return {key.removesuffix(suffix): value for key, value in results["results"][task].items() if key.endswith(suffix)}


def samples(results, task="cnn_dm_causal"):
    return {sample["id"]: sample for sample in results["samples"][task]}


def about(results, task="cnn_dm_causal"):
    return results["configs"][task]["metadata"]["causal_run"]


def prompt(sample):
    return sample["arguments"][0][0]


def assert_same_scores(part, whole):
    assert part
    for name, sample in part.items():
        for key in ("answer_ids", "pool_ids", "signature"):
            assert sample[key] == whole[name][key]
        np.testing.assert_allclose(sample["pool_logprobs_bits"], whole[name]["pool_logprobs_bits"], atol=1e-3)
        assert sample["qaci"] == pytest.approx(whole[name]["qaci"], abs=1e-3)


def assert_same_record(one, other, tolerance=1e-3, apart_from=()):
    """In every field but `doc_id` and `ending`, which a given answer lacks."""
    assert one.to_dict().keys() == other.to_dict().keys()
    for name, value in one.to_dict().items():
        expected = other.to_dict()[name]
        if name in (*apart_from, "doc_id", "ending") or value == expected:
            continue
        assert value is not None, name
        np.testing.assert_allclose(value, expected, atol=tolerance, rtol=tolerance / 10, err_msg=name)
