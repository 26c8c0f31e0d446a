"""What vllm-causal makes of its arguments, with a stand-in for the harness's class, which needs vLLM itself."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

import pytest

from lm_eval_causal import CausalError


class DropsTheSwitch:
    """Treats `enable_thinking` as lm-eval 0.4.13's `VLLM` does."""

    lora_request = add_bos_token = custom_prefix_token_id = None

    think_end_token = None

    def __init__(self, chat_template_args=None, enable_thinking=None):
        self.chat_template_args = chat_template_args or {}
        self.chat_template_args.pop("enable_thinking", None)
        self.enable_thinking = enable_thinking


@pytest.fixture
def model_class(monkeypatch):
    for name, attribute in ("vllm", "SamplingParams"), ("lm_eval.models.vllm_causallms", "VLLM"):
        module = ModuleType(name)
        module.__spec__ = ModuleSpec(name, None)
        setattr(module, attribute, DropsTheSwitch)
        monkeypatch.setitem(sys.modules, name, module)
    name = "lm_eval_causal.harness.vllm_model"
    monkeypatch.delitem(sys.modules, name, raising=False)
    yield importlib.import_module(name).CausalVLLM
    del sys.modules[name]


@pytest.mark.parametrize("thinking", [False, True])
def test_the_switch_for_thinking_is_honoured_among_the_templates_arguments(model_class, thinking):
    lm = model_class(chat_template_args={"enable_thinking": thinking, "style": "brief"})
    assert lm.enable_thinking is thinking  # which the harness's class renders its own prompts with
    assert lm.prompt_settings()["chat_template_args"] == {"enable_thinking": thinking, "style": "brief"}


def test_a_task_option_is_sent_to_metadata(model_class):
    with pytest.raises(CausalError, match=r"given pool_size\. In place of --model_args, use --metadata"):
        model_class(pool_size=3)
