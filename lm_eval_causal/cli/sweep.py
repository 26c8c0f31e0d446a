"""`lm-eval-causal sweep`: runs tasks on several models, checkpoints or revisions, then prints the leaderboard."""

from pathlib import Path
from typing import Annotated

import typer

from lm_eval_causal.cli import shared
from lm_eval_causal.cli.leaderboard import leaderboard
from lm_eval_causal.core.errors import CausalError, InputError

_which = shared.panel("Which models")
_harness = shared.panel("As in lm_eval")


def sweep(
    tasks: Annotated[list[str], typer.Option(help="Task names or YAML files, separated by commas.")],
    output: Annotated[Path, typer.Option(help="The folder for the runs.")],
    models: Annotated[list[str] | None, _which("Names on the hub or folders, separated by commas.")] = None,
    revisions: Annotated[list[str] | None, _which("Revisions of each model, such as step1000,step2000.")] = None,
    checkpoints: Annotated[Path | None, _which("A folder of checkpoints, such as a Trainer's output_dir.")] = None,
    server: Annotated[list[str] | None, _which("An SGLang or vLLM address, that --models are on. Repeatable.")] = None,
    seeds: Annotated[str, typer.Option(help="Values of pool_seed, separated by commas.")] = "0",
    limit: Annotated[int | None, _harness("Documents for each task.")] = None,
    metadata: Annotated[str, _harness('Task options as JSON, such as {"pool_size": 25}.')] = "{}",
    model_args: Annotated[str, _harness("Arguments for every model, such as dtype=bfloat16,device=cpu.")] = "",
    gen_kwargs: Annotated[str, _harness("Generation settings, such as num_beams=4.")] = "",
    apply_chat_template: Annotated[bool, _harness("Use each model's chat template.", "--apply-chat-template")] = False,
    num_fewshot: Annotated[int | None, _harness("Examples in each prompt.")] = None,
    include_path: Annotated[Path | None, _harness("A folder of your own tasks.")] = None,
) -> None:
    """Run tasks over several models. What is finished is skipped, and one failure does not stop the rest."""
    from lm_eval_causal.core.checks import require_count
    from lm_eval_causal.training.checkpoints import in_folder, on_servers, on_the_hub

    if revisions and not models:
        raise InputError("--revisions needs the model that they belong to. Name it with --models.")
    if revisions and server:
        raise InputError("A server has the revision that it was started with. Leave out --revisions.")
    found = on_servers(server, _split(models)) if server else on_the_hub(_split(models), _split(revisions))
    found += in_folder(checkpoints) if checkpoints else []
    if not found or not _split(tasks):
        raise InputError("There is nothing to run. Give --tasks, and --models, --checkpoints or --server.")
    if limit is not None:
        require_count("--limit", limit)
    try:
        pool_seeds = list(dict.fromkeys(int(seed) for seed in seeds.split(",")))
    except ValueError:
        raise InputError(f"--seeds must be whole numbers separated by commas, such as 0,1,2, not {seeds!r}.") from None
    options = shared.json_object("--metadata", metadata, '{"pool_size": 25}')

    from lm_eval_causal.harness.evaluation import parse_arguments
    from lm_eval_causal.training.sweep import Sweep

    flags = {
        "limit": limit,
        "gen_kwargs": parse_arguments(gen_kwargs),
        "apply_chat_template": apply_chat_template,
        "num_fewshot": num_fewshot,
    }
    plan = Sweep(_split(tasks), output, pool_seeds, options, parse_arguments(model_args), flags, include_path)
    outcomes = plan.run(found)
    if finished := [outcome.folder for outcome in outcomes if not outcome.error]:
        leaderboard(finished)
    if failed := [f"  {outcome.label}: {outcome.error}" for outcome in outcomes if outcome.error]:
        heading = f"{len(failed)} of {len(outcomes)} runs failed. The same command tries those again."
        raise CausalError("\n".join([heading, *failed]))


def _split(values: list[str] | None) -> list[str]:
    return list(dict.fromkeys(part.strip() for value in values or [] for part in value.split(",") if part.strip()))
