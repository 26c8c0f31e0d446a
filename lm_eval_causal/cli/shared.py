"""Flags that several commands have."""

from __future__ import annotations

import json
from typing import Annotated, Any

import typer

from lm_eval_causal.core.errors import InputError

_MODEL = "Model"

Model = Annotated[str, typer.Option(help="A name on the hub, or a folder.", rich_help_panel=_MODEL)]
Revision = Annotated[str | None, typer.Option(help="A branch, tag or commit on the hub.", rich_help_panel=_MODEL)]
Dtype = Annotated[
    str | None,
    typer.Option(help="By default float32 on a CPU, and the checkpoint's own on a GPU.", rich_help_panel=_MODEL),
]
Device = Annotated[str | None, typer.Option(help="By default cuda where there is one.", rich_help_panel=_MODEL)]
TrustRemoteCode = Annotated[
    bool, typer.Option("--trust-remote-code", help="Run code that comes with the model.", rich_help_panel=_MODEL)
]
Encoding = Annotated[str | None, typer.Option(help="The file's text encoding, where the guess is wrong.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace another run that is in the output folder.")]


def json_object(flag: str, text: str, example: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise InputError(f"{flag} must be a JSON object, such as '{example}', not {text[:80]!r}.")
    return value
