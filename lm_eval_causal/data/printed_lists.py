"""Lists that were saved as text: what pandas, NumPy or `json.dumps` put into a cell of a CSV file or a workbook."""

from __future__ import annotations

import ast
import json
import re
from contextlib import suppress
from typing import Any

from lm_eval_causal.data.formats.data_file import check_text

_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ITEM = rf"(?:{_STRING}|np\.str_\((?:{_STRING})\))"
_STRINGS = re.compile(rf"\[\s*+(?:{_ITEM}\s*+,?\s*+)*+\]", re.DOTALL)
_START = re.compile(r"""\s*\[\s*(['"{]|np\.str_|\]\s*$)""")


def looks_like_list(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_START.match(cell))


def parse_list(cell: str, where: str) -> list[Any] | None:
    """None where the text is no whole list, as when it was cut short."""
    cell, found = cell.strip(), None
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        try:
            found = json.loads(cell, strict=False)
        except json.JSONDecodeError:
            found = _python_list(cell)
    check_text(found, where)
    return found if isinstance(found, list) else None


def _python_list(cell: str) -> Any:
    """NumPy prints no commas. Python would read its strings as one, so each is read by itself."""
    if _STRINGS.fullmatch(cell):
        return [ast.literal_eval(one.replace("\n", "\\n")) for one in re.findall(_STRING, cell, re.DOTALL)]
    if cell.startswith("[{"):
        return ast.literal_eval(re.sub(rf"({_STRING})|\}}\s+\{{", lambda gap: gap[1] or "}, {", cell))
    return None
