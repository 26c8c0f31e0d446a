"""Our request type. It carries its task, which knows how to answer it given `hf-causal`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from lm_eval.api.instance import Instance
from lm_eval.api.model import LM

from lm_eval_causal.core.errors import InputError

REQUEST_TYPE = "causal_requests"  # the evaluator calls the model's method of this name


@dataclass
class TaskRequest(Instance):
    """`task.respond(lm, requests)` returns a response for each request. A repeat is the same request again."""

    task: Any = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, task: Any, doc_id: int, doc: dict[str, Any], arguments: tuple[Any, ...]) -> TaskRequest:
        return cls(REQUEST_TYPE, doc, arguments, 0, (task.config.task, doc_id, task.config.repeats), task=task)


def _refuse(lm: LM, requests: Sequence[TaskRequest]) -> NoReturn:
    raise InputError(
        f"The task {requests[0].task_name} needs the model's token probabilities, which {type(lm).__name__} does not "
        "give. Use --model hf-causal: it takes the same --model_args as hf."
    )


# Every other model would otherwise meet our requests with a bare AttributeError.
setattr(LM, REQUEST_TYPE, _refuse)
