"""Deciding whether two numbers or expressions have the same value."""

import atexit
import json
import os
import re
import subprocess
import sys
import threading
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from subprocess import DEVNULL, PIPE

_RATIONAL = re.compile(r"-?\d{1,400}(?:\.\d{1,400}|/[1-9]\d{0,400})?")
_ROUNDING = Fraction(1, 10**5)  # closer than this, Math-Verify decides whether one is the other rounded
_workers: dict[int, subprocess.Popen[str]] = {}  # by the id of the process that owns it, since a fork needs its own
_lock = threading.Lock()


def same_value(target: str, stated: str) -> bool | None:
    """Whether two normalised numbers or expressions are equal. None if one cannot be parsed, or it takes too long."""
    if target == stated:
        return True
    if _RATIONAL.fullmatch(target) and _RATIONAL.fullmatch(stated):
        first, second = Fraction(target), Fraction(stated)
        are_whole = first.denominator == second.denominator == 1
        if first == second or are_whole or abs(first - second) > _ROUNDING * abs(first):
            return first == second
    return _verify(target, stated)


@lru_cache(maxsize=65536)
def _verify(target: str, stated: str) -> bool | None:
    with _lock:
        if os.getpid() not in _workers:
            _workers[os.getpid()] = _start_worker()
        worker = _workers[os.getpid()]
        assert worker.stdin
        assert worker.stdout
        reply = ""
        try:
            print(json.dumps([target, stated]), file=worker.stdin, flush=True)
            reply = worker.stdout.readline()
        finally:
            if not reply:  # the worker timed out, or we were interrupted and its reply would go to the next pair
                _stop_worker()
        return json.loads(reply) if reply else None


def _start_worker() -> subprocess.Popen[str]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("math_worker.py"))]
    # Start the worker in its own process group, so that Ctrl-C in a notebook spares it. It exits when stdin closes.
    worker = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, text=True, start_new_session=True)
    if not (worker.stdout and worker.stdout.readline()):
        worker.communicate()
        raise RuntimeError(f"Math-Verify did not start. To see why, run: {' '.join(command)}")
    return worker


@atexit.register
def _stop_worker() -> None:
    if worker := _workers.pop(os.getpid(), None):
        worker.kill()
        worker.communicate()
