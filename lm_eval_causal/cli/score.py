"""`lm-eval-causal score`: computes the metrics for a file of questions, generating answers if the file has none."""

from pathlib import Path
from typing import Annotated

import typer

from lm_eval_causal.cli import shared
from lm_eval_causal.cli.settings_flags import with_settings_flags
from lm_eval_causal.core.settings import Settings

_column = shared.panel("Columns", metavar="NAME")
_model = shared.panel("Model")
_served = shared.panel("A served model")


@with_settings_flags
def score(
    file: Annotated[Path, typer.Argument(help="JSON Lines, JSON, CSV, TSV, xlsx, Parquet, or a question a line.")],
    output: Annotated[Path, typer.Option(help="The folder for records.jsonl and summary.json.")],
    model: shared.ModelOrServed = None,
    overwrite: shared.Overwrite = False,
    encoding: shared.Encoding = None,
    question_column: Annotated[str | None, _column("By default question, prompt, source or article.")] = None,
    answer_column: Annotated[str | None, _column("By default answer, response, summary or output.")] = None,
    reasoning_column: Annotated[
        str | None, _column("The answer's thinking. By default reasoning_content or the like.")
    ] = None,
    id_column: Annotated[str | None, _column("By default id, or else the row's number.")] = None,
    context_column: Annotated[
        str | None, _column("A text or a list of passages. By default context, contexts or the like.")
    ] = None,
    reference_column: Annotated[list[str] | None, _column("For ROUGE-L, chrF and TER. Repeatable.")] = None,
    system_column: Annotated[str | None, _column("Whose answer a row holds.")] = None,
    rating_column: Annotated[list[str] | None, _column("Numbers to correlate the metrics with. Repeatable.")] = None,
    revision: shared.Revision = None,
    dtype: shared.Dtype = None,
    device: shared.Device = None,
    trust_remote_code: shared.TrustRemoteCode = False,
    token_budget: Annotated[int | None, _model("The most tokens in a batch. Lower it to save memory.")] = None,
    server: Annotated[list[str] | None, _served("The address of SGLang or vLLM. Repeat it for replicas.")] = None,
    tokenizer: Annotated[str | None, _served("By default, the one that the server names.")] = None,
    num_concurrent: Annotated[int | None, _served("The most requests in flight. By default 64.")] = None,
    max_retries: Annotated[int | None, _served("Retries per request. By default 10, over four minutes.")] = None,
    timeout: Annotated[float | None, _served("Seconds for one request. By default 600.")] = None,
    *,
    settings: Settings,
) -> None:
    """Score a file of questions and answers. After an interruption, the same command resumes."""
    from rich.console import Console

    from lm_eval_causal.cli.models import model_loader
    from lm_eval_causal.data.columns import read_rows
    from lm_eval_causal.report.render.terminal import print_tables
    from lm_eval_causal.report.summary import summary_tables
    from lm_eval_causal.scoring.resumable import score_into_folder
    from lm_eval_causal.scoring.row_prompts import slots

    source = {"revision": revision, "trust_remote_code": trust_remote_code}
    local = {"dtype": dtype, "device": device, "token_budget": token_budget}
    served = {"num_concurrent": num_concurrent, "max_retries": max_retries, "timeout": timeout, "tokenizer": tokenizer}
    open_model = model_loader(model, server, source, local, served)
    columns = {
        "question": question_column,
        "answer": answer_column,
        "id": id_column,
        "context": context_column,
        "system": system_column,
        "reasoning": reasoning_column,
        "reference": reference_column,
        "rating": rating_column,
    }
    wants_context = not settings.template or "context" in slots(settings.template)
    rows = read_rows(file, columns, encoding=encoding, wants_context=wants_context)
    run = score_into_folder(rows, str(file), settings, lambda: open_model(settings.decoding), output, overwrite)
    print_tables(summary_tables(run), Console(), signatures=False)
    typer.echo(f"Stored in {output}. Next: lm-eval-causal {'leaderboard' if run.systems else 'report'} {output}")
