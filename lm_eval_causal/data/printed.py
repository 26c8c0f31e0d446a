"""Lists and objects that were saved as text: what pandas, NumPy or `json.dumps` put into a cell of a table.

Python's notation is parsed, and never run. `Document(page_content='...')` becomes an object with that key.
"""

import ast
import json
import re
import warnings
from typing import Any

from lm_eval_causal.core.errors import MAX_JSON_DEPTH
from lm_eval_causal.data.formats.limits import check_text, too_deep
from lm_eval_causal.data.layouts import CLASS_KEY

_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_CALL = r"(?:np\.\w+|array|[A-Z]\w*)\("
_LIST_START = re.compile(rf"""\s*\[(?:[\s\[(]*+(?:['"{{]|{_CALL}|\][\s\]]*$)|(?:\s*\[){{{MAX_JSON_DEPTH}}})""")
_OBJECT_START = re.compile(r"""\s*(?:\{\s*['"]|[A-Z]\w*\(\w+=)""")
_TOKEN = re.compile(
    rf"""(?P<string>{_STRING})
    | <[\w.]+:\ (?P<enum_value>{_STRING}|\d+)>
    | (?P<opening>[\[{{] | [\w.]*+\()
    | (?P<closing>[\]}})])
    | (?P<other>\w++|\S)""",
    re.DOTALL | re.VERBOSE,
)
_NAMED_CONSTANTS = ("nan", "inf", "object")  # bare names that NumPy prints. None of them holds text


def looks_like_list(cell: object) -> bool:
    """Whether a cell is a text that begins like a printed list of texts or of objects."""
    return isinstance(cell, str) and bool(_LIST_START.match(cell))


def parse_printed(cell: object, where: str, *, expects_list: bool = False) -> list[Any] | dict[str, Any] | None:
    """Parse a list or object that was saved as text. Returns None if the cell is not one, or was cut short.

    Args:
        cell: Any cell. Only a text can be parsed.
        where: Its location, for the error about nesting.
        expects_list: Whether the column is known to hold lists. Then a tuple or a list of numbers is parsed too,
            which elsewhere is more often a text.
    """
    if not isinstance(cell, str):
        return None
    may_be_list = cell.lstrip().startswith(("[", "(")) if expects_list else looks_like_list(cell)
    if not may_be_list and not _OBJECT_START.match(cell):
        return None
    try:
        value = json.loads(cell, strict=False)
    except RecursionError:
        raise too_deep(where) from None
    except ValueError:
        value = _parse_python(_as_python_source(cell, where))
    check_text(value, where)
    return value if isinstance(value, list | dict) else None


def unprinted(cell: Any, where: str) -> Any:
    """Parse a list or object that was saved as text. Any other cell is returned unchanged."""
    parsed = parse_printed(cell, where)
    return cell if parsed is None else parsed


def _as_python_source(cell: str, where: str) -> str:
    """Turn a cell's printed list or object into valid Python: add commas NumPy omits, and replace enums by values."""
    pieces = []
    depth = 0
    after_value = False
    copied_to = 0
    for token in _TOKEN.finditer(cell):
        kind = token.lastgroup or "other"
        if after_value and kind in ("string", "opening"):
            pieces.append(",")
        if token.start() > copied_to:
            pieces.append(" ")
        pieces.append(token[kind].replace("\n", "\\n"))
        copied_to = token.end()
        after_value = kind in ("string", "closing")
        if kind == "opening":
            depth += 1
        elif kind == "closing":
            depth -= 1
        if depth > MAX_JSON_DEPTH:
            raise too_deep(where)
    return "".join(pieces).strip()


def _parse_python(source: str) -> Any:
    """Evaluate a Python expression that holds only data. Returns None for anything else."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about backslashes that begin no escape, and so stay as they are
            expression = ast.parse(source, mode="eval").body
        is_several_values = isinstance(expression, ast.Tuple) and not source.startswith("(")
        return None if is_several_values else _value_of(expression)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return None


def _value_of(node: ast.expr | None) -> Any:
    """Convert a node of the syntax tree to data. Raises `ValueError` if it is not data."""
    match node:
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            return [_value_of(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {str(_value_of(key)): _value_of(value) for key, value in zip(keys, values, strict=True)}
        case ast.Call(args=[argument]):  # such as np.str_('...') or array([...], dtype=object)
            return _value_of(argument)
        case ast.Call(func=function, keywords=keywords):
            fields = {keyword.arg: _value_of(keyword.value) for keyword in keywords if keyword.arg}
            return {CLASS_KEY: ast.unparse(function), **fields}
        case ast.Name(id=name) if name in _NAMED_CONSTANTS:
            return None
        case ast.Attribute():  # such as datetime.timezone.utc
            return None
        case ast.Constant(value=value) if value is not ...:  # NumPy prints `...` for the items that it leaves out
            return value
        case ast.UnaryOp():
            return ast.literal_eval(node)
    raise ValueError("This is not data.")
