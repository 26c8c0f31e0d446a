"""A job leaves no freed memory with the process."""

import platform
from pathlib import Path

import pytest
from fake import FakeBackend
from tiny import tiny_tokenizer

from lm_eval_causal import Scorer


def resident_mb():
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["RssAnon"].split()[0]) / 1000


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="this is about glibc's allocator")
def test_freed_pages_between_live_objects_are_given_back():
    scorer = Scorer.from_backend(FakeBackend(["x"]), tiny_tokenizer())
    scorer.score(["Why?"], ["So."], pool_size=1)
    blocks = [b"x" * 100_000 for _ in range(2000)]  # 200 MB, in blocks too small to be mapped on their own
    full = resident_mb()
    blocks = blocks[19::20]
    scorer.score(["Why?"], ["So."], pool_size=1)
    assert resident_mb() < full - 100
