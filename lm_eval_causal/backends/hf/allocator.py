"""Two hints to glibc's allocator. Neither does anything under another."""

from __future__ import annotations

import ctypes
import sys

import torch


def reuse_pages() -> None:
    """Once a block this large has been freed, smaller ones are reused instead of being mapped anew for each pass."""
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


def release_pages() -> None:
    """Between blocks: their tensors differ in size, so the holes that one leaves do not all serve the next."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
