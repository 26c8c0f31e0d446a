"""Reads the results and samples of a standard harness task, run with any model type, into our data structures."""

import ast
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

from lm_eval_causal.core.description import DataDescription, ModelDescription, RunDescription, Signature
from lm_eval_causal.core.hashing import document_ids, fingerprint
from lm_eval_causal.core.records import Record
from lm_eval_causal.core.secrets import without_secrets
from lm_eval_causal.store.folders import HARNESS_KEYS
from lm_eval_causal.store.logged_samples import logged_sample, prompt_text, requests_of
from lm_eval_causal.store.model_setup import NAMING_ARGUMENTS, engine_of, model_arguments, model_type
from lm_eval_causal.store.plain_options import add_logged_options
from lm_eval_causal.store.responses import response_texts
from lm_eval_causal.store.sample_metrics import add_sample_metrics
from lm_eval_causal.store.task_setup import DATA_FIELDS, read_task_setup

Json = Mapping[str, Any]

_WEIGHTS = ("name", "kind", "revision", "commit", "base_model", "dtype", "engine", "fingerprint")


def describe(results: Json, task: str, samples: Sequence[Json] = ()) -> RunDescription:
    """Build the `RunDescription` of one task in a harness results file."""
    config = results["configs"][task]
    model = _model(results, samples)
    setup = read_task_setup(results, task, model.prompt_variant == "chat")
    data_settings = {name: setup.pop(name, None) for name in DATA_FIELDS}
    has_options = config.get("output_type") in ("multiple_choice", "loglikelihood")
    parts = {
        "harness": results.get("versions", {}).get(task),
        "data": fingerprint(data_settings, digits=12),
        "prompt": fingerprint(setup, digits=12),
        "shots": setup["num_fewshot"],
        "max_new_tokens": "chosen" if has_options else "the task's",
    }
    sizes = results["n-samples"][task]
    limit = sizes["effective"] if sizes["effective"] < sizes["original"] else None
    data = DataDescription(config.get("dataset_path") or task, sizes["original"], limit=limit)
    about: dict[str, Any] = {"kind": "plain", "as_stock": True, "answers": "chosen" if has_options else "generated"}
    return RunDescription(
        task=task, signature=Signature.of(parts), date=results.get("date", 0), model=model, data=data, **about
    )


def _model(results: Json, samples: Sequence[Json]) -> ModelDescription:
    """Describe the model in a harness results file, preferring the weight details that any of our tasks recorded."""
    flags = results.get("config") or {}
    arguments = model_arguments(results)
    names = [str(arguments[name]) for name in NAMING_ARGUMENTS if name in arguments]
    added_weights = next((name for name in ("peft", "delta") if name in arguments), None)
    revision = flags.get("model_revision") or arguments.get("revision")
    dtype = str(flags.get("model_dtype") or arguments.get("dtype") or "").removeprefix("torch.")
    template = results.get("chat_template")
    is_chat = template is not None or bool(results.get("chat_template_sha")) or "chat" in model_type(results)
    is_chat = is_chat or any(logged_sample(sample).style == "messages" for sample in samples[:1])
    model = ModelDescription(
        name=without_secrets(str(results.get("model_name") or next(iter(names), model_type(results) or "unnamed"))),
        kind="unknown",
        revision=None if revision in (None, "main") else str(revision),
        commit=flags.get(f"{added_weights or 'model'}_sha") or None,
        base_model=arguments.get("pretrained") if added_weights else None,
        dtype=None if dtype in ("", "auto") else dtype,
        parameters=flags.get("model_num_parameters"),
        prompt_variant="chat" if is_chat else "base",
        chat_template=fingerprint(template, digits=12) if template else results.get("chat_template_sha"),
        engine=engine_of(results),
    )
    for config in results["configs"].values():
        for key in (config.get("metadata") or {}).keys() & HARNESS_KEYS.values():
            ours = config["metadata"][key]["model"]
            return replace(model, **{name: ours[name] for name in _WEIGHTS if name in ours})
    return model


def records_of(samples: Sequence[Json], table: Mapping[str, float | None], config: Json) -> list[Record]:
    """Build a `Record` per logged sample, with its values of the metrics in `table`. `config` is the task config."""
    docs = [sample["doc"] for sample in samples]
    ids = document_ids(docs)
    records = [Record(id=name, doc_id=sample["doc_id"], question="") for name, sample in zip(ids, samples, strict=True)]
    add_logged_options(records, samples, config)
    texts = [_texts_in(doc) for doc in docs]
    occurrences = Counter(chain.from_iterable(map(set, texts)))
    boilerplate = {text for text, times in occurrences.items() if times > max(1, len(docs) / 4)}
    for record, sample, own_texts in zip(records, samples, texts, strict=True):
        prompt = prompt_text(requests_of(sample)[0][0])
        options = record.options or ()
        record.question = _question(sample["doc"], own_texts, prompt, boilerplate, options)
        if options:
            others = [text for text in own_texts if " " in text and text not in options and text not in boilerplate]
            shown = [text for text in others if text not in record.question and text in prompt]
            record.context = "\n".join(dict.fromkeys(shown)) or None
        elif config.get("output_type", "generate_until") == "generate_until":
            record.answer = next(iter(response_texts(sample)), "")
            record.references = logged_targets(sample, config)
    add_sample_metrics(records, samples, table)
    return records


def _question(
    doc: Any, texts: Sequence[str], prompt: str, boilerplate: Collection[str], options: Collection[str]
) -> str:
    """Guess a document's question: its longest text that is in the prompt and is not an option or boilerplate."""
    candidates = [text for text in texts if text not in options] or texts
    candidates = [text for text in candidates if text in prompt and text not in boilerplate] or candidates
    if len(candidates) > 1 and isinstance(doc, dict):  # texts inside a list are usually lettered options
        fields = [value.strip() for value in doc.values() if isinstance(value, str) and len(value) > 1]
        candidates = [text for text in candidates if text in fields] or candidates
    return max(candidates, key=len, default=prompt)


def _texts_in(value: Any) -> list[str]:
    """All the texts in a document, at any depth."""
    values = [value]
    for item in values:
        if isinstance(item, dict):
            values += item.values()
        elif isinstance(item, list):
            values += item
    return [text for item in values if isinstance(item, str) and (text := item.strip())]


def logged_targets(sample: Json, config: Json) -> list[str]:
    """Return a generative task's gold answers for a sample. The target may be a list or a `doc_to_choice` index."""
    target = str(sample["target"])
    choices = config.get("doc_to_choice")
    if isinstance(choices, str) and isinstance(sample["doc"], dict):
        choices = sample["doc"].get(choices)
    if isinstance(choices, list) and target.isdecimal() and int(target) < len(choices):
        return [str(choices[int(target)])]
    if target.startswith(("['", '["')) and target not in _texts_in(sample["doc"]):
        with suppress(ValueError, SyntaxError):
            return [str(one) for one in ast.literal_eval(target)]
    return [target]
