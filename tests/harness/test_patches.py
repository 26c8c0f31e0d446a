"""What we change for the whole process is changed in the `lm_eval` command, and not in somebody's program."""

import gc
import sys
import weakref

import pytest

from lm_eval_causal.harness.model import CausalHFLM


@pytest.mark.parametrize(("program", "freezes"), [("lm_eval", True), ("train.py", False)])
def test_only_the_command_freezes_objects_and_never_its_model(monkeypatch, tiny_folder, program, freezes):
    monkeypatch.setattr(sys, "argv", [program])
    gc.unfreeze()
    try:
        model = weakref.ref(CausalHFLM(tiny_folder, device="cpu").model)
        assert (gc.get_freeze_count() > 0) == freezes
        gc.collect()
        assert model() is None
    finally:
        gc.unfreeze()
