"""The two objects through which the harness's evaluator talks to our tasks: requests, and each document's result."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from lm_eval.api.instance import Instance

REQUEST_TYPE = "causal_requests"  # the evaluator calls the model's method of this name
FOR_THE_TABLE = "causal results"  # the key under which a document's results are gathered from every process


@dataclass
class TaskRequest(Instance):
    """A harness request that holds its task, so the model can call back into it. `repeats` reuse one request object."""

    task: Any = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, task: Any, doc_id: int, doc: dict[str, Any], arguments: tuple[Any, ...], index: int = 0) -> Self:
        """Create a request for a document. `arguments` are only logged, and `index` numbers the document's requests."""
        return cls(REQUEST_TYPE, doc, arguments, index, (task.config.task, doc_id, task.config.repeats), task=task)


class NumberedDoc(dict[str, Any]):
    """A document that carries its `doc_id`, since the evaluator does not pass that to `process_results`."""

    doc_id: int


class SampleResult(dict[str, Any]):
    """One document's result from `process_results`: a dict that logs more fields than the harness aggregates.

    The evaluator copies it into the logged sample as a plain dict, but reads `items()` for what to gather and
    aggregate, and `keys()` for the sample's list of metrics. So it can log traces that it would fail to aggregate.

    Args:
        logged: The sample's fields.
        metrics: The task's own metrics, which the harness aggregates.
        for_the_table: What the task's `aggregate` needs of this document.
        listed: Further keys of `logged` that are metrics.
    """

    def __init__(
        self, logged: Mapping[str, Any], metrics: Mapping[str, Any], for_the_table: Any, listed: list[str]
    ) -> None:
        super().__init__(logged)
        self._gathered = {**metrics, FOR_THE_TABLE: for_the_table}
        self._listed = list(dict.fromkeys([*listed, *metrics]))

    def keys(self) -> Any:
        return self._listed

    def items(self) -> Any:
        return self._gathered.items()
