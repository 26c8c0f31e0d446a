"""Timing, peak memory, and printing tables."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PYTHIA = "EleutherAI/pythia-70m"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOL_BASE = "HuggingFaceTB/SmolLM2-135M"
T5 = "google-t5/t5-small"
GPT2 = "distilbert/distilgpt2"


@dataclass(frozen=True)
class Process:
    seconds: float
    output: str


def timed(work: Callable[[], Any], rounds: int = 1) -> tuple[float, Any]:
    """The shortest of some rounds, since other load only ever adds time, and the last result."""
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def python(*arguments: str, executable: str = sys.executable, **variables: str) -> Process:
    start = time.perf_counter()
    done = subprocess.run(
        [executable, *arguments], capture_output=True, text=True, check=False, env=os.environ | variables
    )
    if done.returncode:
        raise RuntimeError(f"python {' '.join(arguments)} failed:\n{done.stderr[-2000:]}")
    return Process(time.perf_counter() - start, done.stdout)


def peak_gb() -> float:
    """Of this process, on Linux. `getrusage` would also count the peak of the process that started it."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e9


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    print("\n" + "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines), flush=True)


def print_figures(figures: Mapping[str, str]) -> None:
    print_table(["Measure", "Measured"], list(figures.items()))
