"""Making the most of a CPU: two prompts at a time, and hints to glibc's allocator."""

import ctypes
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch

WORKERS = 2

T = TypeVar("T")
R = TypeVar("R")


def can_overlap(model: Any) -> bool:
    """Autocast holds for one thread only, and somebody else's hook may expect one pass at a time."""
    hooked = any(one._forward_hooks or one._forward_pre_hooks or hasattr(one, "_hf_hook") for one in model.modules())
    return model.device.type == "cpu" and not torch.is_autocast_enabled("cpu") and not hooked


def map_in_threads(work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """`work` for each item, in order, two at a time: one pass then runs while Python prepares the other's next step."""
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


def reuse_pages() -> None:
    """Once a block this large has been freed, smaller ones are reused instead of being mapped anew for each pass."""
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


def release_pages() -> None:
    """Between blocks: their tensors differ in size, so the holes that one leaves do not all serve the next."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
