"""Generates a flag for each field of `Settings`, so that a new setting appears on the command line automatically."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import Field, fields
from functools import wraps
from inspect import Parameter, signature
from typing import Annotated, Any

import typer

from lm_eval_causal.cli.shared import json_object
from lm_eval_causal.core.settings import Settings

_JSON_OBJECT = Mapping[str, Any] | None
_TEXTS = str | Iterable[str]


def with_settings_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate a command so that its `settings` argument becomes one CLI flag per field of `Settings`."""
    setting_fields = [item for item in fields(Settings) if item.init]

    @wraps(command)
    def with_flags(**arguments: Any) -> None:
        values = {item.name: _value(item, arguments.pop(item.name)) for item in setting_fields}
        command(**arguments, settings=Settings(**values))

    own = signature(command)
    parameters = [parameter for parameter in own.parameters.values() if parameter.name != "settings"]
    parameters += [_parameter(item) for item in setting_fields]
    with_flags.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_flags


def _flag(item: Field[Any]) -> str:
    return "--" + item.name.replace("_", "-")


def _parameter(item: Field[Any]) -> Parameter:
    """Build the CLI flag for one setting. A dict is typed as JSON, and a list of strings by repeating the flag."""
    kind: Any = item.type
    default = item.default
    if item.type == _JSON_OBJECT:
        kind = str | None
    elif item.type == _TEXTS:
        kind = list[str] | None
        default = None
    meaning = item.metadata["help"]
    if item.name in ("template", "stop"):
        meaning += " \\n breaks a line."
    option = typer.Option(help=meaning, rich_help_panel=item.metadata["section"])
    return Parameter(item.name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])


def _value(item: Field[Any], given: Any) -> Any:
    if given is None:
        return item.default
    if item.type == _JSON_OBJECT:
        return json_object(_flag(item), given, '{"name": "value"}')
    if item.type == _TEXTS:
        return [_unescape(text) for text in given]
    return _unescape(given) if item.name == "template" else given


def _unescape(text: str) -> str:
    """Expand `\\n` and `\\t`, which a shell passes as two characters. A doubled backslash gives one backslash."""
    parts = text.split("\\\\")
    return "\\".join(part.replace("\\n", "\n").replace("\\t", "\t") for part in parts)
