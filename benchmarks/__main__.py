"""Prints the table of targets. Run it on a machine that is doing nothing else."""

import argparse
import logging
from functools import partial

from benchmarks import attribution, jobs, precision, probe, report, served, workloads
from benchmarks.common import print_table


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help="by default all; docs/speed.md lists them")
    parser.add_argument("--minicons", metavar="PYTHON", help="the Python of an environment that has minicons")
    parser.add_argument("--context-cite", metavar="PYTHON", help="likewise, with context-cite")
    parser.add_argument("--server", action="append", default=[], help="one that has just started; repeat for more")
    arguments = parser.parse_args()
    parts = {
        "workloads": partial(workloads.compare, arguments.minicons),
        "pool": workloads.pool_growth,
        "job": jobs.whole_job,
        "startup": jobs.start_up,
        "scale": jobs.scale,
        "attribution": attribution.against_a_loop,
        "context-cite": partial(attribution.against_context_cite, arguments.context_cite),
        "served": partial(served.computed_tokens, arguments.server),
        "probe": probe.against_a_loop,
        "report": report.large_report,
        "bfloat16": precision.bfloat16,
    }
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"unknown part {min(unknown)!r}; choose from {', '.join(parts)}")
    logging.disable(logging.WARNING)
    targets = []
    try:
        for name in arguments.parts or parts:
            targets += parts[name]()
    finally:  # what was measured is shown even if a later part lacks its data
        rows = [[target.measure, target.goal, target.found, "yes" if target.met else "no"] for target in targets]
        print_table(["Measure", "Target", "Measured", "Met"], rows)


main()
