"""Timing, peak memory, and the rows of the table of targets."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

PYTHIA, SMOL, T5 = "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small"


@dataclass(frozen=True)
class Target:
    measure: str
    goal: str
    found: str
    met: bool


@dataclass(frozen=True)
class Process:
    seconds: float
    peak_gb: float
    output: str


def timed(work: Callable[[], Any], rounds: int = 1) -> tuple[float, Any]:
    """The shortest of some rounds, since other load only ever adds time, and the last result."""
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def python(*arguments: str, executable: str = sys.executable) -> Process:
    """Run a Python process of its own, so that its peak memory is its own."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen([executable, *arguments], stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if status:
            raise RuntimeError(f"python {' '.join(arguments)} failed:\n{errors.read()[-2000:]}")
        return Process(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9, output.read())


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    print("\n" + "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines), flush=True)
