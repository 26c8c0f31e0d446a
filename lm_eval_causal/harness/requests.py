"""What our tasks hand to the harness: requests that carry their task, and results for its log and its table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, NoReturn, Self

from lm_eval.api.group import Group
from lm_eval.api.instance import Instance
from lm_eval.api.model import LM

from lm_eval_causal.core.errors import InputError

REQUEST_TYPE = "causal_requests"  # the evaluator calls the model's method of this name


@dataclass
class TaskRequest(Instance):
    """`task.prepare(lm, requests)` checks them, and returns what answers them. A repeat is the same request again."""

    task: Any = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, task: Any, doc_id: int, doc: dict[str, Any], arguments: tuple[Any, ...]) -> Self:
        return cls(REQUEST_TYPE, doc, arguments, 0, (task.config.task, doc_id, task.config.repeats), task=task)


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


def _refuse(lm: LM, requests: Sequence[TaskRequest]) -> NoReturn:
    raise InputError(
        f"The task {requests[0].task_name} needs the model's token probabilities, which {type(lm).__name__} does not "
        "give. Use --model hf-causal in place of hf, vllm-causal in place of vllm, or server-causal for a server."
    )


# Every other model would otherwise meet our requests with a bare AttributeError.
setattr(LM, REQUEST_TYPE, _refuse)


def _without_nulls(aggregate: Callable[..., Any]) -> Callable[..., Any]:
    """A group averages its tasks' metrics, and would fail on one that is undefined. It can pass over an absent one."""

    @wraps(aggregate)
    def wrapper(group: Any, task_metrics: Mapping[str, Mapping[str, Any]]) -> Any:
        present = {task: {k: v for k, v in table.items() if v is not None} for task, table in task_metrics.items()}
        return aggregate(group, present)

    return wrapper


Group.aggregate = _without_nulls(Group.aggregate)
