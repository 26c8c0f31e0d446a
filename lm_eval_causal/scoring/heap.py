"""Giving freed memory back to the operating system."""

import ctypes
import platform


def release_free_pages() -> None:
    """Call malloc_trim. glibc keeps the pages of freed tensors, so memory would grow during a long job."""
    library, _ = platform.libc_ver()
    if library == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
