"""What `process_results` returns, given that the harness both logs it and aggregates it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


class SampleResult(dict[str, Any]):
    """Logs as plain fields, and hands other parts to the aggregators.

    The evaluator copies this into the logged sample as a dict, but reads `keys()` and `items()` for the metrics. So a
    sample holds numbers and traces, while the table is fed (value, cluster) tuples and never sees a trace.
    """

    def __init__(self, logged: Mapping[str, Any], aggregated: Mapping[str, Any]) -> None:
        super().__init__(logged)
        self._aggregated = aggregated

    def keys(self) -> Any:
        return [key for key in self._aggregated if key in self]

    def items(self) -> Any:
        return self._aggregated.items()
