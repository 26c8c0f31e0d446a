"""Writes docs/api.md from the docstrings. Run `python tests/api_page.py` after changing one."""

import ast
import inspect
import re
import textwrap
from importlib import import_module
from pathlib import Path

import lm_eval_causal

PAGE = Path(__file__).parents[1] / "docs/api.md"
INTRODUCTION = """\
# Python API

<!-- Written by tests/api_page.py from the docstrings. -->

Import these names from `lm_eval_causal`. They, `__version__`, the command's flags, the task names, options and metric
keys, and the stored files keep working in later releases. Every submodule is private. For examples, see
[Score your own data](score.md#from-python) and [the harness from Python](tasks.md#from-python).
"""
# Each public name, with those of its members that are public too.
MEMBERS = {
    "Scorer": ("from_pretrained", "from_server", "score", "token_logprobs"),
    "Record": ("source_text", "visible_answer", "final_answer", "option_probabilities", "blind_probabilities"),
    "load_runs": (),
    "Run": ("to_pandas",),
    "Finding": (),
    "CausalCallback": (),
    "CausalTask": (),
    "CausalError": (),
    "EVALUATE_MODULE": (),
}
SECTION = re.compile(r"^(Args|Keyword Args|Attributes|Private attributes|Returns|Raises):\n", re.MULTILINE)
ENTRY = re.compile(r"^([*\w]+): ", re.MULTILINE)


def entries(text):
    """The names of a docstring's section, each with its description on one line."""
    parts = ENTRY.split(textwrap.dedent(text))
    return {name: " ".join(description.split()) for name, description in zip(parts[1::2], parts[2::2], strict=True)}


def sections(docstring):
    """The docstring's opening text, and each section's text by its title."""
    opening, *rest = SECTION.split(docstring)
    return opening.strip(), dict(zip(rest[::2], rest[1::2], strict=True))


def signature(name, function):
    """As the source has it, without `self` or `cls`."""
    definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    definition.args.args = [argument for argument in definition.args.args if argument.arg not in ("self", "cls")]
    arguments = ast.unparse(definition.args).replace("=", " = ")
    if len(arguments) > 80:
        each = re.split(r", (?![^\[]*\])", arguments)  # at the commas outside brackets
        arguments = "\n" + "".join(f"    {argument},\n" for argument in each)
    returned = "" if function.__name__ == "__init__" else f" -> {ast.unparse(definition.returns)}"
    return f"```text\n{name}({arguments}){returned}\n```"


def described(heading, docstring, call=None):
    opening, by_title = sections(docstring)
    blocks = [heading, *([call] if call else []), opening]
    for title, text in by_title.items():
        if title == "Returns":
            blocks.append(f"**Returns:** {' '.join(text.split())}")
        elif title != "Private attributes":
            rows = [f"| `{name}` | {description} |" for name, description in entries(text).items()]
            blocks.append("\n".join([f"| {title} | |", "|---|---|", *rows]))
    return blocks


def of_name(name):
    item = getattr(lm_eval_causal, name)
    if isinstance(item, str):
        return described(f"## `{name}`", import_module("lm_eval_causal.evaluate_module").__doc__)
    docstring = inspect.getdoc(item)
    call = None
    if "Args" in sections(docstring)[1]:
        call = signature(name, item.__init__ if inspect.isclass(item) else item)
    blocks = described(f"## `{name}`", docstring, call)
    for member in MEMBERS[name]:
        attribute = getattr(item, member)
        call = None if isinstance(attribute, property) else signature(f"{name}.{member}", attribute)
        blocks += described(f"### `{name}.{member}`", inspect.getdoc(attribute), call)
    return blocks


def page():
    return "\n\n".join([INTRODUCTION.strip(), *(block for name in MEMBERS for block in of_name(name))]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
