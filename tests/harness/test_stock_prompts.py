"""A document's prompt is the stock `hf` model's, id for id, and its question is only what reaches that prompt."""

import random
import sys
from functools import partial
from unittest.mock import Mock

import datasets
import pytest
from fake import FakeBackend
from harness.tasks import task
from harness_results import about, prompt
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from lm_eval.evaluator import evaluate as evaluate_tasks
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from tiny import tiny_model, tiny_tokenizer

from lm_eval_causal import CausalError, CausalTask
from lm_eval_causal.harness.model import CausalHFLM

NO_METRICS = {"process_results": lambda doc, results: {}, "metric_list": [], "filter_list": None}


def stand_in(n):
    """The columns of many stock tasks. Every gold answer holds the word GOLD."""
    return {
        **{name: f"{name.title()} number {n}? " for name in ("question", "passage", "story", "problem", "input")},
        **{"translation": {"fr": f"Le chat {n}", "en": f"GOLD cat {n}"}, "target": "GOLD", "answer_number": n},
        **{"questions": {"input_text": [f"Who {k}?" for k in range(n % 3 + 1)]}, "category": "biology"},
        **{"answers": {"input_text": [*(f"Ann {k}" for k in range(n % 3)), "GOLD"]}, "cot_content": "So GOLD."},
        **{"options": [f"option {k + n}" for k in range(2 + n % 3)], "solution": "\\boxed{GOLD}", "answer": "GOLD"},
    }


STOCK_TASKS = {  # what each needs beside the stand-in's columns
    "gsm8k": {},
    "gsm8k_cot": {},
    "triviaqa": {"answer": {"aliases": ["GOLD", "GOLD too"]}},
    "nq_open": {"answer": ["GOLD"]},
    "wmt14-fr-en": {},
    "babi": {},
    "hendrycks_math_algebra": {},
    "mgsm_direct_zh": {"answer": None},
    "bbh_cot_fewshot_boolean_expressions": {},
    "mmlu_pro_biology": {},
    "mmlu_anatomy_generative": {"choices": list("wxyz"), "answer": 2},
    "arc_challenge_chat": {"choices": {"text": list("wxyz"), "label": list("ABCD")}, "answerKey": "B"},
}
FLAGS = {
    "plain": {},
    "chat": {"apply_chat_template": True, "fewshot_as_multiturn": True, "system_instruction": "Be brief."},
    "one turn": {"apply_chat_template": True, "fewshot_as_multiturn": False},
}


class RecordingHF(HFLM):
    def _model_generate(self, context, **_):
        self.seen.append(tuple(context[0].tolist()))
        return context


def both_prompts(stock, ours, shots, tokenizer=None, model_args=None, **flags):
    """The ids that each model is given to continue, and our samples."""
    arguments = {"tokenizer": tokenizer or tiny_tokenizer(adds_bos=True), "max_length": 20_000, **(model_args or {})}
    theirs, mine = RecordingHF(tiny_model(), **arguments), CausalHFLM(tiny_model(), **arguments)
    theirs.seen, mine.causal_backend = [], FakeBackend(["x"], context_length=20_000)
    for lm, loaded in ((theirs, stock), (mine, ours)):
        for one in loaded["tasks"].values():
            one.set_config("num_fewshot", shots)
            one.set_fewshot_seed(7)
        results = evaluate_tasks(lm, loaded, bootstrap_iters=0, **flags)
    (samples,) = results["samples"].values()
    return set(theirs.seen), {request.prompt for request in mine.causal_backend.generated}, samples


@pytest.fixture(scope="module")
def manager():
    return TaskManager(metadata={"pool_size": 2, "shared_examples": False, "checks": []})


@pytest.mark.parametrize(("flags", "shots"), [("plain", 0), ("plain", 2), ("chat", 2), ("one turn", 1)])
@pytest.mark.parametrize("name", STOCK_TASKS)
def test_real_stock_tasks(manager, monkeypatch, name, flags, shots):
    def split(start):
        return datasets.Dataset.from_list([stand_in(n) | STOCK_TASKS[name] for n in range(start, start + 4)])

    splits = {"test": split(0), "train": split(10), "dev": split(20), "validation": split(30), "valid": split(40)}
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, **__: datasets.DatasetDict(splits))
    monkeypatch.setitem(sys.modules, "transformers.data.metrics.squad_metrics", Mock())  # CoQA's, gone from version 5
    ours = manager.load([{"task": "ours", "class": CausalTask, "causal": {"extends": name}} | NO_METRICS])
    stock = manager.load([name])
    for one in stock["tasks"].values():
        one.process_results = NO_METRICS["process_results"]
    expected, found, samples = both_prompts(stock, ours, shots, **FLAGS[flags])
    assert found == expected
    assert len(found) == 4
    assert not any("GOLD" in f"{sample['question']}{sample['context']}" for sample in samples)


def _formats(doc):
    return "{story} ".format(**doc) + doc["ask"]


def _pops(doc):
    return " ".join(str(value) for key, value in dict(doc).items() if key in ("story", "ask"))


TEMPLATES = [
    *(_formats, _pops, partial(_formats), "story", "{{story|upper}}{{ask[:3]}}", "{{pair['fr']}} {{turns[:-1]}}"),
    *("{% if n > 2 %}{{story}}{% else %}{{ask}}{% endif %}!", "{{turns[:-1]|join(' ')}} {{n}}"),
    "{% for one in sources %}[{{one.text}}]{% endfor %}{{ask}}",
    lambda doc: f"{doc['pair']['fr']} {len(doc['gold']) > 0}",
]
WORDS = st.text("ab é\n{}", min_size=1, max_size=4)


def generated_row(story, ask, turns, n):
    sources = [{"text": text, "verdict": "GOLD"} for text in turns]
    nested = {"pair": {"fr": story, "en": "GOLD"}, "turns": [*turns, "GOLD"], "sources": sources}
    return {"story": story, "ask": ask, "n": n, "gold": f"GOLD {n}", **nested}


@settings(max_examples=60, suppress_health_check=[HealthCheck.too_slow])
@given(
    rows=st.lists(
        st.builds(generated_row, WORDS, WORDS, st.lists(WORDS, min_size=1, max_size=3), st.integers(0, 5)),
        min_size=3,
        max_size=5,
    ),
    template=st.sampled_from(TEMPLATES),
    extras=st.fixed_dictionaries(
        {}, optional={"gen_prefix": st.just("So {{n}}:"), "description": st.just("On {{ask}}. ")}
    ),
    examples=st.sampled_from([None, "first_n", "default"]),
    flags=st.sampled_from(list(FLAGS.values())),
    wrapping=st.sampled_from([{}, {"adds_bos": True}, {"adds_bos": True, "adds_eos": True}]),
    add_bos_token=st.sampled_from([None, False]),
)
def test_generated_tasks(rows, template, extras, examples, flags, wrapping, add_bos_token):
    splits = {"test": rows, "train": [generated_row(f"s{n}", "why", ["t"], n) for n in range(3)]}
    config = task(
        doc_to_text=template, fewshot_split="train", fewshot_config={"sampler": examples or "default"}, **extras
    )
    config |= NO_METRICS | {"custom_dataset": lambda **_: {k: datasets.Dataset.from_list(v) for k, v in splits.items()}}
    manager = TaskManager(include_defaults=False, metadata={"pool_size": 2, "shared_examples": examples != "default"})
    loaded = (manager.load([one]) for one in (config, config | {"class": CausalTask}))
    arguments = 2 * bool(examples), tiny_tokenizer(**wrapping), {"add_bos_token": add_bos_token}
    expected, found, samples = both_prompts(*loaded, *arguments, **flags)
    assert found == expected
    assert not any("GOLD" in f"{sample['question']}{sample['context']}" for sample in samples)


def run(evaluate, rows, template, metadata=None, **changes):
    config = task(rows=rows, doc_to_text=template, **{"class": CausalTask}, **NO_METRICS, **changes)
    return evaluate(config, metadata=metadata, backend=FakeBackend())


@pytest.mark.parametrize(
    ("value", "template", "expected"),
    [
        (["one two", "three four", "five six"], "{{body|join('|')}} {{ask}}", "one two|three fo Who?"),
        (["one two", "three four", "five"], "{{body[0]}}|{{body[1]}}|{{body[2]}} {{ask}}", "one two|three f| Who?"),
        (
            {"title": "T", "text": "one two three four five"},
            "{{body.title}}|{{body.text}} {{ask}}",
            "T|one two three  Who?",
        ),
        (
            [{"t": "one two"}, {"t": "three four five"}],
            "{% for p in body %}{{p.t}}|{% endfor %}{{ask}}",
            "one two|three fo|Who?",
        ),
    ],
)
def test_a_long_prompt_loses_the_end_of_its_passages_however_they_are_held(evaluate, value, template, expected):
    results = run(evaluate, [{"body": value, "ask": "Who?", "gold": "x"}], template, {"max_prompt_tokens": 21})
    assert prompt(*results["samples"]["mine"]) == expected


def test_each_document_loses_its_own_longest_field(evaluate):
    rows = [{"a": "x" * 90, "b": "keep", "gold": ""}, {"a": "keep", "b": "y" * 30, "gold": ""}]
    results = run(evaluate, rows, "{{a}} {{b}}", {"max_prompt_tokens": 10})
    assert sorted(map(prompt, results["samples"]["mine"])) == ["keep yyyyy", "xxxxx keep"]


def test_a_prompt_that_changes_at_random_is_refused(evaluate):
    with pytest.raises(CausalError, match="another prompt each time"):
        run(evaluate, [{"q": "Why?", "gold": ""}], lambda doc: f"{doc['q']} {random.random()}")


def test_a_partial_function_has_the_same_signature_in_every_process(evaluate):
    def signature():
        kept.append(function := lambda doc, end: doc["q"] + end)  # alive, so that the next has another address
        return about(run(evaluate, [{"q": "Why", "gold": ""}], partial(function, end="?")), "mine")["signature"]

    kept = []
    assert signature() == signature()


def test_a_chat_templates_date_is_pinned(evaluate):
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = (
        "{% if strftime_now is defined %}{{ strftime_now('%d %b %Y') }}{% endif %}" + tokenizer.chat_template
    )
    results = evaluate(limit=1, apply_chat_template=True, model_args={"tokenizer": tokenizer}, backend=FakeBackend())
    assert prompt(*results["samples"]["cnn_dm_causal"]).startswith("26 Jul 2024<s>[user]")
