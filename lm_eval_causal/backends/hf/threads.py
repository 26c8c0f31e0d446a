"""Two prompts at a time on a CPU, each with half of PyTorch's threads.

The threads of one operation wait for each other at its end, and all wait while Python prepares the next. Two
independent passes fill those gaps.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch

WORKERS = 2

T = TypeVar("T")
R = TypeVar("R")


def can_overlap(model: Any) -> bool:
    """Autocast holds for one thread only, and somebody else's hook may expect one pass at a time."""
    hooked = any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
    return model.device.type == "cpu" and not torch.is_autocast_enabled("cpu") and not hooked


def map_in_threads(work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """`work` for each item, in order. One that is left over gets all the threads."""
    threads = torch.get_num_threads()
    paired = 0 if threads % WORKERS else len(items) - len(items) % WORKERS
    workers = ThreadPoolExecutor(WORKERS, initializer=_take_threads, initargs=(threads // WORKERS,))
    try:
        yield from workers.map(torch.no_grad()(work), items[:paired])
    finally:
        workers.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # a worker's number would be the default of every thread started later
    yield from map(work, items[paired:])


def _take_threads(count: int) -> None:
    torch.get_num_threads()  # a thread's first call applies the default, which must not come after our own
    torch.set_num_threads(count)
