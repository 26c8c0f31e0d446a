"""`lm-eval-causal score`: the metrics for a file of questions, with answers or without."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import astuple
from pathlib import Path
from typing import Annotated, Any

import typer

from lm_eval_causal.cli import shared

log = logging.getLogger(__name__)


def _column(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Columns", metavar="NAME")


def _scoring(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Scoring")


def _generating(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Generating, where the file has no answers")


def score(
    file: Annotated[Path, typer.Argument(help="JSON Lines, JSON, CSV, TSV, xlsx, Parquet, or a question a line.")],
    model: shared.Model,
    output: Annotated[Path, typer.Option(help="The folder for records.jsonl and summary.json.")],
    overwrite: shared.Overwrite = False,
    encoding: shared.Encoding = None,
    question_column: Annotated[str | None, _column("By default question, prompt, source or article.")] = None,
    answer_column: Annotated[str | None, _column("By default answer, response, summary or output.")] = None,
    id_column: Annotated[str | None, _column("By default id, or else the row's number.")] = None,
    context_column: Annotated[str | None, _column("A passage that goes with the question.")] = None,
    reference_column: Annotated[list[str] | None, _column("For ROUGE-L, chrF and TER. Repeatable.")] = None,
    system_column: Annotated[str | None, _column("Whose answer a row holds.")] = None,
    rating_column: Annotated[list[str] | None, _column("Numbers to correlate the metrics with. Repeatable.")] = None,
    template: Annotated[str | None, _scoring("The prompt around {question} and {context}. \\n breaks a line.")] = None,
    chat: Annotated[bool, _scoring("Put the prompt into the model's chat template.", "--chat")] = False,
    pool_size: Annotated[int, _scoring("Questions that CCI averages over. QACI needs only 1.")] = 10,
    pool_seed: Annotated[int, _scoring("Decides which questions share a pool.")] = 0,
    baseline: Annotated[str, _scoring("'none' for no prompt, or 'template' for one with empty fields.")] = "none",
    max_prompt_tokens: Annotated[int | None, _scoring("By default, as many as the model takes.")] = None,
    max_new_tokens: Annotated[int, _generating("The longest answer.")] = 128,
    stop: Annotated[list[str] | None, _generating("Text that ends an answer. Repeatable.")] = None,
    gen_kwargs: Annotated[str, _generating('Settings of `generate`, such as {"num_beams": 4}.')] = "{}",
    seed: Annotated[int, _generating("For sampling.")] = 0,
    revision: shared.Revision = None,
    dtype: shared.Dtype = None,
    device: shared.Device = None,
    trust_remote_code: shared.TrustRemoteCode = False,
    token_budget: Annotated[int | None, _scoring("The most tokens in a batch. Lower it to save memory.")] = None,
) -> None:
    """Score a file of questions and answers. After an interruption, the same command goes on where it stopped."""
    from lm_eval_causal.core.decoding import Decoding
    from lm_eval_causal.core.hashing import fingerprint
    from lm_eval_causal.core.options import Options, require_count
    from lm_eval_causal.data.columns import Columns, read_rows
    from lm_eval_causal.prompts.codec import Codec
    from lm_eval_causal.scoring.pipeline import Pipeline
    from lm_eval_causal.scoring.results import save_results
    from lm_eval_causal.scoring.rows import job_from_rows
    from lm_eval_causal.store.files import read_json
    from lm_eval_causal.store.folders import SUMMARY_FILE
    from lm_eval_causal.store.progress import progress_in

    options = Options(pool_size, pool_seed, baseline, max_prompt_tokens)
    settings = shared.json_object("--gen-kwargs", gen_kwargs, '{"num_beams": 4}')
    decoding = Decoding.read(settings, max_new_tokens, map(_unescape, stop or ()), seed)
    if token_budget is not None:
        require_count("--token-budget", token_budget)
    references, ratings = tuple(reference_column or ()), tuple(rating_column or ())
    columns = Columns(question_column, answer_column, id_column, context_column, references, system_column, ratings)
    rows = read_rows(file, columns, encoding=encoding)
    job = job_from_rows(rows, str(file), options, decoding, template and _unescape(template), chat)
    identity = {"rows": fingerprint(list(map(astuple, rows))), "options": f"{job.signature}|chat:{chat}"}

    with progress_in(output, overwrite) as progress:
        progress.holds_finished(identity)

        from lm_eval_causal.backends.hf.backend import TOKEN_BUDGET, TransformersBackend
        from lm_eval_causal.backends.hf.generation import check_settings
        from lm_eval_causal.backends.hf.loading import load

        check_settings(decoding)
        network, tokenizer = load(
            model, revision=revision, dtype=dtype, device=device, trust_remote_code=trust_remote_code
        )
        backend = TransformersBackend(network, tokenizer, token_budget or TOKEN_BUDGET)
        identity["model"] = backend.fingerprint()
        if progress.holds_finished(identity):
            log.info("%s holds this run already.", output)
        else:
            progress.begin(identity)
            if progress.has_work():
                log.info("Going on from the work saved in %s.", output)
            pipeline = Pipeline(backend, Codec(tokenizer, backend.info), job, progress)
            save_results(output, job, pipeline.describe(), pipeline.run(), identity=identity)
    _show(read_json(output / SUMMARY_FILE), output)


def _unescape(text: str) -> str:
    """A shell passes `\\n` as two characters."""
    return "\\".join(part.replace("\\n", "\n").replace("\\t", "\t") for part in text.split("\\\\"))


def _show(summary: Mapping[str, Any], output: Path) -> None:
    from rich.box import SIMPLE_HEAD
    from rich.console import Console
    from rich.table import Column, Table

    def number(value: float | None) -> str:
        return "" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:,.3f}"

    def interval(found: Mapping[str, Any] | None) -> str:
        if found is None or found["r"] is None:
            return "-"
        return f"{found['r']:.2f}" + ("" if found["lo"] is None else f" [{found['lo']:.2f}, {found['hi']:.2f}]")

    def table(*headers: str) -> Table:
        return Table(headers[0], *(Column(header, justify="right") for header in headers[1:]), box=SIMPLE_HEAD)

    console, values = Console(markup=False, highlight=False, emoji=False), summary["metrics"]
    means = table("Metric", "Value", "Standard error")
    for key, value in values.items():
        if not key.endswith("_stderr") and not key.startswith(("pearson_", "spearman_")):
            means.add_row(key, number(value) or "-", number(values.get(f"{key}_stderr")))
    console.print(means)
    for rating, by_metric in summary["correlations"].items():
        ranks = table(f"Spearman with {rating!r}", "Over all rows", "Within each question")
        for key, found in by_metric.items():
            ranks.add_row(key, interval(found["spearman"]), interval(found.get("spearman_within")))
        console.print(ranks)
    typer.echo(f"Signature: {summary['signature']}")
    command = "leaderboard" if summary["systems"] else "report"
    typer.echo(f"Stored in {output}. Next: lm-eval-causal {command} {output}")
