"""Decides when two runs have the same model: equal weights, loaded and prompted in the same way.

Every argument counts, except those that are known to change no score. Kinds of run record different facts about a
model, and a fact that either run lacks is ignored.
"""

import posixpath
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import combinations

from lm_eval_causal.analysis.identity.tasks import board_key
from lm_eval_causal.analysis.identity.weights import options_agree, weights_differ
from lm_eval_causal.store.config_values import setting_text
from lm_eval_causal.store.model_setup import OUR_SERVER
from lm_eval_causal.store.probe_results import DEFAULT_RANK
from lm_eval_causal.store.runs import Run

Facts = dict[str, str | None]  # a model's properties by name, with None for those that a run did not record

# Model properties to compare only between runs of one task, since a task can change them (by turning thinking off).
_FACTS_OF_ONE_TASK = ("prompt_variant", "chat_template", "think_end_token", "generation_defaults", "layers", "rank")


def model_facts(run: Run) -> Facts:
    """Collect the properties that distinguish a run's model, such as dtype and revision.
    Model arguments and weight fingerprints are compared elsewhere.
    """
    model = run.model
    is_ours = run.kind != "plain"
    lesion = run.probe.lesion if run.probe else {}
    defaults = model.generation_defaults
    return {
        "step": str(run.training.step) if run.training else "",
        "training": run.training.run if run.training else "",
        "name": _path(model.name),
        "engine": None if model.engine == OUR_SERVER else (model.engine or "").partition(" ")[0].lower(),
        "has_engine": str(model.engine is not None),
        "dtype": model.dtype,
        "prompt_variant": model.prompt_variant if is_ours else None,
        "chat": str(model.prompt_variant == "chat"),
        "chat_template": (model.chat_template or "") if is_ours else None,
        "revision": model.revision or "main",
        "commit": model.commit,
        "base_model": _path(model.base_model or ""),
        "context_length": str(model.context_length) if is_ours else None,
        "tokenizer": _path(model.tokenizer) if model.tokenizer else None,
        "think_end_token": str(model.think_end_token) if is_ours else None,
        "generation_defaults": None if defaults is None else setting_text(defaults),
        "layers": ",".join(map(str, sorted(set(lesion["layers"])))) if lesion.get("fixed") else "",
        "rank": str(lesion.get("rank", DEFAULT_RANK)),
        **run.model_setup.facts,
    }


def _path(name: str) -> str:
    return posixpath.normpath(name) if name else ""


def compared_arguments(run: Run, others: Sequence[Run]) -> dict[str, str]:
    """Return a run's `model_args` to compare with other runs. `dtype` is omitted if all recorded their real dtype."""
    arguments = dict(run.model_setup.arguments)
    if all(one.model.dtype for one in (run, *others)):
        arguments.pop("dtype", None)
    return arguments


def same_model(first: Run, second: Run) -> bool:
    """Whether two runs used the same model, as far as their recorded settings and weights show."""
    ours, theirs = model_facts(first), model_facts(second)
    is_one_task = board_key(first) == board_key(second)
    for name in ours.keys() & theirs.keys():
        is_comparable = None not in (ours[name], theirs[name]) and (is_one_task or name not in _FACTS_OF_ONE_TASK)
        if is_comparable and ours[name] != theirs[name]:
            return False
    if compared_arguments(first, [second]) != compared_arguments(second, [first]):
        return False
    return not weights_differ(first, second)


def by_model(runs: Sequence[Run]) -> list[list[Run]]:
    """Group runs of any tasks by model. A run that matches several models is assigned to the one run most recently."""
    files: dict[Hashable, list[Run]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: (_has_known_weights(run), run.date), reverse=True):
        files[run.path or id(run), run.model.name, run.model.dtype, run.model.prompt_variant == "chat"].append(run)
    models: dict[str, list[list[list[Run]]]] = defaultdict(list)
    for file in files.values():
        candidates = models[_path(file[0].model.name)]
        for model in candidates:
            if all(_files_agree(other, file) for other in model):
                model.append(file)
                break
        else:
            candidates.append([file])
    place = {id(run): index for index, run in enumerate(runs)}
    found = [
        sorted((run for file in model for run in file), key=lambda run: place[id(run)])
        for candidates in models.values()
        for model in candidates
    ]
    return sorted(found, key=lambda model: place[id(model[0])])


def _files_agree(first: Sequence[Run], second: Sequence[Run]) -> bool:
    """Whether two results files used one model, judged on the tasks both have, or else on each file's first run."""
    by_key = {board_key(run): run for run in second}
    pairs = [(run, by_key[board_key(run)]) for run in first if board_key(run) in by_key]
    return all(same_model(*pair) for pair in pairs or [(first[0], second[0])])


def _has_known_weights(run: Run) -> bool:
    return bool(run.model.commit or run.model.fingerprint)


def may_be_several_checkpoints(runs: Sequence[Run]) -> bool:
    """Whether runs under one model name could have used different weights, as far as their files show."""
    files = list({run.path: run for run in runs}.values())
    if not any(run.model_setup.names_files for run in files) or all(map(_has_known_weights, files)):
        return False
    linked = {run.path: {run.path} for run in files}
    known = {run.path for run in files if _has_known_weights(run)}
    linked |= dict.fromkeys(known, known)
    for first, second in combinations(runs, 2):
        if second.path not in linked[first.path] and options_agree(first, second):
            both = linked[first.path] | linked[second.path]
            linked |= dict.fromkeys(both, both)
    return len(linked[files[0].path]) < len(files)
