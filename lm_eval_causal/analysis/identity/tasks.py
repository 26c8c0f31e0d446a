"""Decides whether two runs can be ranked together as one task, which needs equal data, prompts and scoring.

`NAME` and `NAME_causal` can be one task. The signatures and the harness's configs say whether they are, and the logged
samples must then confirm it.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from lm_eval_causal.analysis.identity.items import paired_records
from lm_eval_causal.store.logged_samples import LoggedSample
from lm_eval_causal.store.runs import Run
from lm_eval_causal.store.task_setup import DATA_FIELDS, FEWSHOT_FIELDS, MULTITURN

Differences = dict[str, tuple[str, str]]  # maps each setting that differs to its values in the two runs

UNSET = "unset"
# Parts of the logged samples that can differ despite equal task configs. `Differences` then holds where, not values.
IN_SAMPLES = ("documents", "targets", "prompts")

_PARTS_THAT_MAY_DIFFER = ("pool_seed",)
_FIELDS_IN_THE_PROMPT_PART = (
    *("doc_to_text", "doc_to_choice", "doc_to_target", "description", "gen_prefix", "target_delimiter"),
    *("num_fewshot", "system_instruction", *FEWSHOT_FIELDS),
)


def board_key(run: Run) -> Hashable:
    """Return a grouping key that is equal for all runs of one task name, whatever their settings."""
    # Group probe runs by their settings signature, since the CLI and the harness name one set of items differently.
    if run.kind == "probe":
        return "probe", run.signature
    return run.task_name


def task_differences(first: Run, second: Run) -> Differences:
    """List the settings that differ between two runs and make their scores incomparable. Empty if there are none."""
    if board_key(first) != board_key(second) and not (first.kind == second.kind == "probe"):
        return {"task": (first.task, second.task)}
    ours, theirs = _conditions(first, second), _conditions(second, first)
    found = {
        name: (ours.get(name, UNSET), theirs.get(name, UNSET))
        for name in ours | theirs
        if ours.get(name) != theirs.get(name)
    }
    if "num_fewshot" in found:
        found = {name: values for name, values in found.items() if name not in (*FEWSHOT_FIELDS, MULTITURN)}
    # If a prompt-related config field differs, report that field and drop the less informative hash of the prompt.
    if any(name in found for name in _FIELDS_IN_THE_PROMPT_PART):
        found.pop("prompt", None)
    if "dataset_path" in found and first.logged_samples and second.logged_samples:
        short, long = sorted(found["dataset_path"], key=len)
        # Treat "name" and "owner/name" as one data set that the Hub renamed. The logged samples are still compared.
        if long.partition("/")[2] == short:
            del found["dataset_path"]
    return found or _differences_in_samples(first, second)


def _conditions(run: Run, other: Run) -> dict[str, str]:
    """Collect `run`'s task settings to compare with the run `other`. Which ones count depends on both runs' kinds."""
    parts = {name: value for name, value in run.signature.parts.items() if name not in _PARTS_THAT_MAY_DIFFER}
    if run.kind == "probe" or not (run.task_setup and other.task_setup):
        return parts
    setup = dict(run.task_setup)
    if MULTITURN not in other.task_setup:  # a base model has no chat turns, but is ranked beside chat models
        setup.pop(MULTITURN, None)
    # Skip the config's data and generation fields: the run's signature has a data hash and the real decoding settings.
    if run.kind == other.kind == "causal":
        return parts | {name: text for name, text in setup.items() if name not in (*DATA_FIELDS, "generation_kwargs")}
    as_hf = {"max_prompt_tokens": "model"} | ({} if run.answers == "chosen" else {"decoding_rule": "hf"})
    return setup | (as_hf if run.kind == "plain" else {name: parts.get(name, "our own") for name in as_hf})


def _differences_in_samples(first: Run, second: Run) -> Differences:
    """Compare the logged samples of two runs with equal task configs, to catch a change in the data or task code."""
    has_plain = "plain" in (first.kind, second.kind)
    if not (first.logged_samples and second.logged_samples):
        rows = (first.data.rows, second.data.rows)
        return {"documents": (f"{rows[0]} and {rows[1]} rows",) * 2} if has_plain and rows[0] != rows[1] else {}
    pairs = [(first.logged_samples[a.id], second.logged_samples[b.id], a, b) for a, b in paired_records(first, second)]
    if has_plain:
        unpaired = [
            {sample.doc_id for sample in run.logged_samples.values()} - {pair[side].doc_id for pair in pairs}
            for side, run in enumerate((first, second))
        ]
        if replaced := unpaired[0] & unpaired[1]:
            return {"documents": _at(min(replaced))}
    if not (first.as_stock and second.as_stock):
        return {}  # our own tasks word their prompts for each kind of model
    for ours, theirs, our_record, their_record in pairs:
        if ours.target != theirs.target:
            return {"targets": _at(ours.doc_id)}
        is_cut = our_record.truncated_prompt or their_record.truncated_prompt
        if ours.requests != theirs.requests and not is_cut and _must_have_one_prompt(first, ours, second, theirs):
            return {"prompts": _at(ours.doc_id)}
    return {}


def _at(doc_id: int) -> tuple[str, str]:
    return (f"first at doc_id {doc_id}",) * 2


def _must_have_one_prompt(first: Run, ours: LoggedSample, second: Run, theirs: LoggedSample) -> bool:
    """Whether two runs of an unchanged task would have to give this item an identical prompt."""
    if ours.style != theirs.style:
        return False
    if ours.style == "text" and "chat" in (first.model.prompt_variant, second.model.prompt_variant):
        return False  # a chat template belongs to the model, and may include the date
    if first.shots and '"first_n"' not in first.task_setup.get("fewshot_config", ""):
        return ours.doc_id == theirs.doc_id == 0  # later few-shot draws depend on the number of processes
    return True


def by_task(runs: Sequence[Run]) -> list[list[Run]]:
    """Group runs by task and settings. A run that fits several groups joins the group with the newest run,
    preferring runs of this package's tasks to runs of unmodified harness tasks.
    """
    copies: dict[Hashable, list[Run]] = defaultdict(list)
    for run in sorted(runs, key=_precedence, reverse=True):
        copies[_all_that_is_compared(run)].append(run)
    found: dict[Hashable, list[list[list[Run]]]] = defaultdict(list)
    for alike in copies.values():
        candidates = found[board_key(alike[0])]
        for candidate in candidates:
            if not any(task_differences(others[0], alike[0]) for others in candidate):
                candidate.append(alike)
                break
        else:
            candidates.append([alike])
    place = {id(run): index for index, run in enumerate(runs)}
    return [
        sorted((run for alike in candidate for run in alike), key=lambda run: place[id(run)])
        for candidates in found.values()
        for candidate in candidates
    ]


def _precedence(run: Run) -> tuple[bool, bool, float]:
    return run.kind != "plain", bool(run.logged_samples), run.date


def _all_that_is_compared(run: Run) -> Hashable:
    """Build a hashable summary of a run's task settings and samples, so equal runs can skip the full comparison."""
    is_chat = run.model.prompt_variant == "chat"
    samples = tuple(
        (one.doc_id, *one.fields.values(), one.target, None if is_chat and one.style == "text" else one.requests)
        for one in run.logged_samples.values()
    )
    return board_key(run), run.signature, frozenset(run.task_setup.items()), run.data.rows, is_chat, hash(samples)
