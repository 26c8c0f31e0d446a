"""Harness runs of models whose behaviour a test writes down, on lettered items."""

import re

import numpy as np
from lm_eval.api.group import Group
from lm_eval.api.task import ConfigurableTask
from lm_eval.config.group import AggMetricConfig

from lm_eval_causal import load_runs
from lm_eval_causal.harness.derived import derive
from lm_eval_causal.harness.model import CausalHFLM
from tests.fake import FakeBackend
from tests.harness.tasks import choice_task, metrics
from tests.report.harness_logs import log
from tests.tiny import EOS, tiny_tokenizer

LETTERED = "{{ask}}\n{% for one in options %}{{'ABCD'[loop.index0]}}. {{one}}\n{% endfor %}Answer:"


def items(size, key=lambda number: number % 4):
    """The right option of item N is the only one that starts with "r"."""
    return [
        {
            "id": f"q{number}",
            "ask": f"Which is {number}?",
            "options": [f"{'r' if place == key(number) else 'w'}{number}x{place}" for place in range(4)],
            "gold": key(number),
        }
        for number in range(size)
    ]


def lettered(rows, name="quiz", **changes):
    config = choice_task(rows=rows, task=name, doc_to_text=LETTERED, doc_to_choice=list("ABCD"))
    return config | {"metric_list": metrics("acc")} | changes


def listed_options(prompt):
    """The last four options of a prompt, by their letters."""
    return dict(re.findall(r"^([A-D])\. (.*)$", prompt, re.M)[-4:])


def right_letter(prompt):
    return next((letter for letter, text in listed_options(prompt).items() if text.startswith("r")), None)


class Scripted(FakeBackend):
    """`reply` turns a prompt, with its special tokens, into the model's favourite option or its text."""

    def __init__(self, reply):
        super().__init__()
        self.reply = reply

    def score(self, requests):
        for index, request in enumerate(requests):
            prompt, answer = map(tiny_tokenizer().decode, request[:2])
            total = -0.1 if answer.strip() == self.reply(prompt) else -5.0
            yield index, np.full(len(request.answer), total / len(request.answer))

    def generate(self, requests, decoding, stop):
        for index, request in enumerate(requests):
            ids = (*tiny_tokenizer().encode(self.reply(tiny_tokenizer().decode(request.prompt))), EOS)
            yield index, ids[: decoding.max_new_tokens]


def derived(config):
    """NAME_causal, for a task's configuration or for a list of them, which form the group `whole`."""
    if not isinstance(config, list):
        return derive(f"{config['task']}_causal", lambda _: ConfigurableTask(config=dict(config)))
    group = Group("whole", None, [AggMetricConfig(metric="acc", weight_by_size=True)])
    for one in config:
        group.add(ConfigurableTask(config=one))
    return derive("whole_causal", lambda _: group)


def run_scripted(folder, tiny_folder, reply, config, **flags):
    """Run NAME_causal, store it in `folder`, and return the harness's results with the stored runs."""
    model = CausalHFLM(tiny_folder)
    model.causal_backend = Scripted(reply)
    model.causal_backend.fingerprint = lambda: folder.name
    return log(folder, derived(config), model=model, **flags), load_runs(folder)
