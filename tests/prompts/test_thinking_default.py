"""Qwen3 thinks unless it is told not to. Each way in tells it, unless the user or a stock task has decided."""

from importlib.metadata import distribution

import datasets
import pytest
from fake import FakeBackend
from tiny import save_tiny, tiny_model, tiny_tokenizer
from transformers import Trainer, TrainingArguments

from lm_eval_causal import CausalCallback, CausalTask, Scorer
from lm_eval_causal.harness.model import CausalHFLM

THINKING_ON = "<|im_start|>assistant\n"
THINKING_OFF = THINKING_ON + "<think>\n\n</think>\n\n"
CHOICES = [(None, THINKING_OFF), ({"enable_thinking": True}, THINKING_ON)]


@pytest.fixture(scope="module")
def qwen_tokenizer():
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = distribution("trl").locate_file("trl/chat_templates/qwen3.jinja").read_text("utf-8")
    return tokenizer


@pytest.fixture(scope="module")
def tiny_folder(tmp_path_factory, qwen_tokenizer):
    folder = save_tiny(tmp_path_factory.mktemp("qwen"))
    qwen_tokenizer.save_pretrained(folder)
    return folder


def prompt_endings(requests):
    prompts = [tiny_tokenizer().decode(request.prompt) for request in requests]
    return {prompt[prompt.rindex(THINKING_ON) :] for prompt in prompts}


@pytest.mark.parametrize(("arguments", "ending"), CHOICES)
def test_scorer(qwen_tokenizer, arguments, ending):
    backend = FakeBackend()
    Scorer.from_backend(backend, qwen_tokenizer).score(["Why?", "How?"], chat_template_args=arguments)
    assert prompt_endings(backend.generated + backend.scored) == {ending}


def test_the_score_command(command, tiny_folder, write_rows, tmp_path, scored):
    rows = write_rows([{"question": "Why?"}, {"question": "How?"}])
    assert not command("score", rows, "--model", tiny_folder, "--output", tmp_path / "run", "--max-new-tokens", 3)
    assert prompt_endings(scored) == {THINKING_OFF}


def test_the_callback(qwen_tokenizer, tmp_path, scored):
    rows = [{"input_ids": [5, 6], "labels": [5, 6]}]
    settings = TrainingArguments(str(tmp_path), max_steps=1, save_strategy="no", use_cpu=True, disable_tqdm=True)
    trainer = Trainer(tiny_model(), settings, train_dataset=rows, processing_class=qwen_tokenizer)
    trainer.add_callback(CausalCallback(trainer, ["Why?", "How?"], max_new_tokens=3))
    trainer.train()
    assert prompt_endings(scored) == {THINKING_OFF}


@pytest.mark.parametrize(
    ("model_args", "ending"),
    [
        ({}, THINKING_OFF),
        ({"think_end_token": "</think>"}, THINKING_ON),
        ({"enable_thinking": True, "think_end_token": "</think>"}, THINKING_ON),
    ],
)
def test_our_own_tasks_and_the_harness_models_scorer(evaluate, tiny_folder, model_args, ending):
    backend = FakeBackend()
    evaluate(limit=1, apply_chat_template=True, model_args=model_args, backend=backend)
    assert prompt_endings(backend.generated + backend.scored) == {ending}

    model = CausalHFLM(tiny_folder, **model_args)
    model.causal_backend = FakeBackend()
    model.scorer.score(["Why?"])
    assert prompt_endings(model.causal_backend.generated) == {ending}


def test_a_task_that_extends_a_stock_one_keeps_the_templates_default(evaluate, monkeypatch):
    rows = datasets.Dataset.from_list([{"question": f"What is {n} + 1?", "answer": f"#### {n + 1}"} for n in range(4)])
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, **__: datasets.DatasetDict(train=rows, test=rows))
    backend = FakeBackend()
    task = {"task": "ours", "class": CausalTask, "causal": {"extends": "gsm8k"}}
    evaluate(task, limit=1, num_fewshot=0, apply_chat_template=True, backend=backend)
    assert all(
        ending.startswith(THINKING_ON) and "</think>" not in ending
        for ending in prompt_endings(backend.generated + backend.scored)
    )
