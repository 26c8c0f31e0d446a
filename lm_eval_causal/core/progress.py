"""Progress bars that also show in a log file."""

import sys
from typing import Any

from tqdm.auto import tqdm

# The bar shows only the total: it advances by fractions of an item, so a count would disagree with its percentage.
_FORMAT = "{l_bar}{bar}| of {total} {unit} [{elapsed}<{remaining}]"
_LOG_SECONDS = 10


def progress_bar(title: str, total: int, unit: str, **options: Any) -> tqdm:
    """Create a progress bar, which may advance by fractions of a `unit`."""
    interval = 0.1 if sys.stderr.isatty() else _LOG_SECONDS
    return tqdm(desc=title, total=total, unit=unit, bar_format=_FORMAT, mininterval=interval, miniters=0, **options)


def passing_bar(title: str, total: int, unit: str, **options: Any) -> tqdm:
    """Create a progress bar for usually quick work. It appears after half a second, and is cleared at the end."""
    return progress_bar(title, total, unit, delay=0.5, leave=False, **options)
