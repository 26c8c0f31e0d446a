"""Flags that several commands have."""

import json
from collections.abc import Callable
from typing import Annotated, Any

import typer

from lm_eval_causal.core.errors import InputError


def panel(title: str, **settings: Any) -> Callable[..., Any]:
    """Return a function that builds Typer options, from a help text and any flag names, under one --help heading."""
    return lambda text, *names: typer.Option(*names, help=text, rich_help_panel=title, **settings)


_model = panel("Model")
ModelName = Annotated[str, _model("A name on the hub, or a folder.")]
ModelOrServed = Annotated[str | None, _model("A name on the hub, or a folder. With --server, one of its models.")]
Revision = Annotated[str | None, _model("A branch, tag or commit on the hub.")]
Dtype = Annotated[str | None, _model("By default float32 on a CPU. On a GPU, the checkpoint's own if it is exact.")]
Device = Annotated[str | None, _model("By default cuda where there is one. auto spreads the model over all GPUs.")]
TrustRemoteCode = Annotated[bool, _model("Run code that comes with the model.", "--trust-remote-code")]
Encoding = Annotated[str | None, typer.Option(help="The file's text encoding, such as cp1252. By default UTF-8.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace another run that is in the output folder.")]


def json_object(flag: str, text: str, example: str) -> dict[str, Any]:
    """Parse a flag's value as a JSON object. `example` is a valid value to show in the error message."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise InputError(f"{flag} must be a JSON object, such as '{example}', not {text[:80]!r}.")
    return value
