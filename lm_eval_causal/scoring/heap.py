"""Giving freed memory back to the operating system."""

import ctypes
import platform


def release_free_pages() -> None:
    """glibc keeps the pages of freed tensors that lie between live objects, so memory would creep up in a long job."""
    library, _ = platform.libc_ver()
    if library == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
