"""A task's `causal:` section, and the options that reach it through `--metadata`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import lm_eval.tasks
from lm_eval.models.utils import normalize_gen_kwargs
from lm_eval.tasks._yaml_loader import load_yaml

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.options import Decoding, Options, nearest, require_count

_SCORING = [item.name for item in fields(Options)]
_HF_MAX_GEN_TOKS = 256
_NOT_THE_HARNESSES = ("class", "causal", "causal_data", "tag", "task_list")


@dataclass(frozen=True)
class Setup:
    """The keys under `causal:` in a task's YAML."""

    extends: str | None = None  # a stock task, whose configuration this one starts from
    data: str | None = None  # a name in `data.sources`; given as `causal_data`, since `include` merges no sections
    body: str | None = None  # the field to cut from a long prompt; by default the longest
    references: str | None = None  # the field to compute ROUGE-L, chrF and TER against
    cluster: str | None = None
    level: str | None = None
    cmrc: bool = False  # CMRC's EM and F1, TER by characters, and CCI by relative position
    variants: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # chat, seq2seq -> doc_to_text, until


@dataclass(frozen=True)
class TaskOptions:
    scoring: Options
    num_docs: int | str = 500
    data_file: str | None = None
    encoding: str | None = None
    coherence: bool = False
    embedding_model: str = "sentence-transformers/all-MiniLM-L6-v2"

    def __post_init__(self) -> None:
        if self.num_docs != "all":
            require_count('num_docs, unless it is "all",', self.num_docs)
        if not isinstance(self.coherence, bool):
            raise InputError(f"coherence must be true or false, not {self.coherence!r}.")
        for name in ("data_file", "encoding", "embedding_model"):
            if not isinstance(getattr(self, name), str | Path | None):
                raise InputError(f"{name} must be a string, not {getattr(self, name)!r}.")


def task_options(metadata: Mapping[str, Any]) -> TaskOptions:
    """Keys that are no near miss are let be: the metadata also holds the model's arguments and other tasks' options."""
    own = [item.name for item in fields(TaskOptions) if item.name != "scoring"]
    for key in metadata.keys() - {*_SCORING, *own}:
        if meant := nearest(key, [*_SCORING, *own], cutoff=0.6 if key.lower().startswith("pool") else 0.8):
            raise InputError(f"Unknown option {key!r}. Did you mean {meant}?")
    scoring = Options(**{key: metadata[key] for key in _SCORING if key in metadata})
    return TaskOptions(scoring, **{key: metadata[key] for key in own if key in metadata})


def split_config(config: Mapping[str, Any]) -> tuple[Setup, dict[str, Any]]:
    """Our section, and the rest as the harness's own task class takes it."""
    section, known = config.get("causal") or {}, [item.name for item in fields(Setup)]
    for key in section:
        if key not in known:
            raise InputError(f"{config['task']}: unknown key {key!r} under causal. Use {nearest(key, known) or known}.")
    setup = Setup(**{"data": config.get("causal_data"), **section})
    merged = dict(config)
    if setup.extends:
        stock = _stock_config(setup.extends)
        merged = stock | merged | {"metadata": {**stock.get("metadata", {}), **config.get("metadata", {})}}
    if merged.get("output_type", "generate_until") != "generate_until":
        raise InputError(
            f"{config['task']} has output_type {merged['output_type']}, so it generates no answer to score. "
            "Use a generate_until task."
        )
    if setup.data:
        merged |= {"test_split": "test", "fewshot_split": "test"}
    merged.setdefault("metric_list", None if setup.extends else [])
    return setup, {key: value for key, value in merged.items() if key not in _NOT_THE_HARNESSES}


def _stock_config(name: str) -> dict[str, Any]:
    """Found by its `task:` line, since indexing every stock task again would take seconds."""
    line = re.compile(rb"""^["']?task["']?: *["']?%s["']?\s*$""" % re.escape(name.encode()), re.MULTILINE)
    for path in Path(lm_eval.tasks.__file__).parent.rglob("*.yaml"):
        if line.search(path.read_bytes()):
            config = load_yaml(path)
            if "class" in config:
                raise InputError(f"{name} is a Python class, which cannot be extended. Describe the task in YAML.")
            return config
    raise InputError(f"The harness has no task {name!r} to extend. `lm_eval ls subtasks` lists them.")


def decoding_from(generation_kwargs: Mapping[str, Any], seed: int, think_end: str | int | None) -> Decoding:
    settings = dict(normalize_gen_kwargs(dict(generation_kwargs), _HF_MAX_GEN_TOKS))
    stops, length = tuple(stop for stop in settings.pop("until") if stop), settings.pop("max_gen_toks")
    if not settings["do_sample"]:  # these mean nothing then, and must not change the signature
        settings = {key: settings[key] for key in settings.keys() - {"do_sample", "temperature", "top_p", "top_k"}}
    if settings.get("num_beams") == 1:
        del settings["num_beams"]
    return Decoding(length, stops, settings, seed if settings.get("do_sample") else 0, think_end)
