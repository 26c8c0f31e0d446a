"""`lm-eval-causal probe`: tests whether a linear probe of a model's hidden states beats the model's own answers."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from lm_eval_causal.cli import shared
from lm_eval_causal.core.errors import NEEDS_STATES, InputError

Label = Literal["direction", "answer"]
_items = shared.panel("Items (by default, CLadder's stories)")
_task = shared.panel("A task of the harness")
_audit = shared.panel("Audit")


def _refuse_server(address: str | None) -> None:
    if address:
        raise InputError(f"The probe {NEEDS_STATES} Load the model here, with --model.")


def probe(
    model: shared.ModelName,
    output: Annotated[Path, typer.Option(help="The folder for items.jsonl and summary.json.")],
    chat: Annotated[
        bool | None,
        typer.Option(
            "--chat/--no-chat", help="Whether to use the model's chat template. By default it is, except with --task."
        ),
    ] = None,
    overwrite: shared.Overwrite = False,
    demo: Annotated[bool, _items("The bundled stories, which need no download.", "--demo")] = False,
    data_file: Annotated[Path | None, _items("Stories in a file with CLadder's columns.")] = None,
    items: Annotated[Path | None, _items("Your own: prompt and label, and any of options, group and split.")] = None,
    label: Annotated[Label, _items("What to predict: an edge's direction, or CLadder's answer.")] = "direction",
    encoding: shared.Encoding = None,
    task: Annotated[str | None, _task("Any multiple-choice task, group or tag of the harness.")] = None,
    limit: Annotated[int | None, _task("The documents to take of each task.")] = None,
    num_fewshot: Annotated[int | None, _task("Examples in each prompt. By default, the task's own number.")] = None,
    include_path: Annotated[Path | None, _task("A folder with your own tasks.")] = None,
    quick: Annotated[bool, _audit("Stop after the probe, its controls and the layers.", "--quick")] = False,
    layer: Annotated[int | None, _audit("Where to lesion and patch, from 1. By default, the probe's layer.")] = None,
    rank: Annotated[int | None, _audit("Directions that a lesion removes. By default 8.")] = None,
    permutations: Annotated[int, _audit("Shuffles of the labels.")] = 99,
    seed: Annotated[int, _audit("The seed for the folds, the shuffles and the random controls.")] = 0,
    revision: shared.Revision = None,
    dtype: shared.Dtype = None,
    device: shared.Device = None,
    trust_remote_code: shared.TrustRemoteCode = False,
    server: Annotated[str | None, typer.Option(hidden=True, callback=_refuse_server, is_eager=True)] = None,
) -> None:
    """Does the model know more than it says? Compares a probe of its hidden states with its answers, with controls."""
    from lm_eval_causal.cli import probing
    from lm_eval_causal.core.checks import require_count
    from lm_eval_causal.probe.settings import ProbeSettings

    if sum(source is not None for source in (task, data_file, items)) + demo > 1:
        raise InputError("--task, --demo, --data-file and --items each name the items. Give one of them.")
    if label == "answer" and (task or items):
        raise InputError("--task and --items bring their own labels. Leave out --label.")
    for flag, value in {"--limit": limit, "--num-fewshot": num_fewshot, "--include-path": include_path}.items():
        if value is not None and task is None:
            raise InputError(f"{flag} needs --task. Leave it out.")
    for flag, value in {"--layer": layer, "--rank": rank, "--limit": limit}.items():
        if value is not None:
            require_count(flag, value)
    if num_fewshot is not None:
        require_count("--num-fewshot", num_fewshot, least=0)

    loading = {"revision": revision, "dtype": dtype, "device": device, "trust_remote_code": trust_remote_code}
    request = probing.ProbeCommand(
        model, loading, chat, ProbeSettings(seed, permutations), output, overwrite, layer, rank, quick
    )
    if task:
        run = request.on_task(task, include_path, limit=limit, num_fewshot=num_fewshot)
    elif items:
        run = request.on_file(items, encoding)
    else:
        run = request.on_stories(demo, data_file, label, encoding)
    probing.show(run, output)
