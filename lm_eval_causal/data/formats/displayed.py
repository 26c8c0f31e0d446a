"""Formats a spreadsheet cell as its author saw it: 7 under the format `000` is `007`."""

import datetime
import math
import re
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any

from lm_eval_causal.data.formats.data_file import Number

_TOKEN = re.compile(r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].|([#0,.]*[#0][#0,.]*)|(.)')
_ESCAPED_CONTROL = re.compile(r"_x(00[01][0-9A-Fa-f])_")


def displayed(value: Any, number_format: str | None) -> Any:
    """Convert a spreadsheet cell to its displayed text, or a `Number` with its exact value too. Dates use ISO 8601."""
    if value is None:
        return ""
    if isinstance(value, str):
        return _ESCAPED_CONTROL.sub(lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, (int, float)):
        general = str(value) if isinstance(value, int) else f"{value:.15g}".upper()
        return Number(value, (math.isfinite(value) and _formatted(value, number_format or "")) or general)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    if isinstance(value, (datetime.datetime, datetime.time)) and "s" not in (number_format or "s").lower():
        return str(value.replace(microsecond=0))[:-3]
    return str(value)


def _formatted(value: float, number_format: str) -> str | None:
    """Apply an Excel number format. Returns None for unsupported ones: General, fractions, exponents and `000-000`."""
    sections = number_format.split(";")
    own_sign = value < 0 and len(sections) > 1
    tokens = _TOKEN.findall(sections[own_sign])
    patterns = [pattern for *_, pattern, _ in tokens if pattern]
    bare = "".join(token[-1] for token in tokens)
    if len(patterns) != 1 or patterns[0].endswith(",") or set(bare) & set("Ee/?@"):
        return None
    digits = _digits(Decimal(f"{abs(value):.15g}") * 100 ** bare.count("%"), patterns[0])
    shown = "".join(digits if token[3] else "".join(token) for token in tokens).strip()
    return f"-{shown}" if value < 0 and not own_sign else shown


def _digits(size: Decimal, pattern: str) -> str:
    before, point, after = pattern.partition(".")
    rounded = size.quantize(Decimal(10) ** -len(after), ROUND_HALF_UP, Context(prec=400 + len(after)))
    whole, _, fraction = format(rounded, ",f" if "," in before else "f").partition(".")
    return whole.lstrip("0").zfill(before.count("0")) + point + fraction.rstrip("0").ljust(after.count("0"), "0")
