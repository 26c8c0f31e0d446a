"""A worker process that checks two LaTeX expressions for equality with Math-Verify, once per JSON line of input.

It is a process because Math-Verify's own time limit works only in the main thread, and cannot interrupt arithmetic
on huge integers. Run as a script, it imports nothing from this package.
"""

import json
import logging
import re
import resource
import signal
import sys
from contextlib import suppress
from typing import Any

CPU_SECONDS = 2.0  # for each pair. The kernel ends the process when they are spent
MEMORY_BYTES = 4 << 30


def forbid_evaluating_text() -> None:
    """Restrict SymPy's string parser to number literals, since `sympify` would run any other text through `eval`."""
    import sympy.physics.units  # noqa: F401  (`simplify` imports it on demand, and it parses names as it loads)
    from sympy.parsing import sympy_parser

    stringify = sympy_parser.stringify_expr

    def numbers_only(text: str, *arguments: Any) -> str:
        if not re.fullmatch(r"-?[\d.]+(?:[eE][-+]?\d+)?", text):
            raise ValueError("Only numbers are parsed as Python.")
        return stringify(text, *arguments)

    sympy_parser.stringify_expr = numbers_only


def main() -> None:
    """Read two LaTeX expressions per stdin line, and print whether they are equal: true, false, or null if unknown."""
    from math_verify import LatexExtractionConfig, parse, verify

    forbid_evaluating_text()
    logging.disable()
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, resource.getrlimit(resource.RLIMIT_AS)[1]))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    replies, sys.stdout = sys.stdout, sys.stderr
    print("ready", file=replies, flush=True)
    latex_only = [LatexExtractionConfig()]  # the default also reads plain expressions, with `eval`
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        first, second = (
            parse(rf"$\boxed{{{text}}}$", latex_only, fallback_mode="no_fallback", parsing_timeout=None)
            for text in json.loads(line)
        )
        equal = None
        with suppress(Exception):  # SymPy fails in many ways, and none of them means "unequal"
            if first and second:
                equal = verify(first, second, timeout_seconds=None, raise_on_error=True)
        print(json.dumps(equal), file=replies, flush=True)


if __name__ == "__main__":
    main()
