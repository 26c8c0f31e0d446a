"""Prints the tables of docs/studies/speed.md. Run it on a machine that is doing nothing else."""

import argparse
import logging
from importlib import import_module

# Each part's module and function, and the flag that it takes. Only the modules that are asked for are imported, so
# that the part `gpu` needs no harness.
PARTS = {
    "choices": ("choices", "against_stock_hf", None),
    "checks": ("choices", "with_every_check", None),
    "lost-points": ("lost_points", "explain_answers", None),
    "hybrids": ("hybrids", "against_stock_hf", None),
    "llama-cpp": ("llama_cpp", "on_hellaswag", "llama_perplexity"),
    "choices-scale": ("choices", "scale", None),
    "choices-options": ("choices", "many_options", None),
    "choices-memory": ("choices", "memory_with_a_real_model", None),
    "generation": ("generation", "against_transformers", None),
    "stock-generation": ("stock_generation", "against_stock_hf", None),
    "workloads": ("workloads", "compare", "minicons"),
    "pool": ("workloads", "pool_growth", None),
    "job": ("jobs", "whole_job", None),
    "startup": ("jobs", "start_up", None),
    "scale": ("jobs", "scale", None),
    "attribution": ("attribution", "against_a_loop", None),
    "context-cite": ("attribution", "against_context_cite", "context_cite"),
    "reasoning": ("reasoning", "against_a_loop", None),
    "served": ("served", "computed_tokens", "server"),
    "probe": ("probe", "against_a_loop", None),
    "probe-choices": ("probe", "against_stock_hf", None),
    "report": ("report", "large_report", None),
    "report-suite": ("report", "large_suite", None),
    "compare": ("report", "compare_suites", None),
    "bfloat16": ("precision", "bfloat16", None),
    "budget": ("budget", "against_the_budget", None),
    "operations": ("operations", "count_all", None),
    "gpu": ("gpu", "run", "device"),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all but gpu")
    parser.add_argument("--minicons", metavar="PYTHON", help="the Python of an environment that has minicons")
    parser.add_argument("--context-cite", metavar="PYTHON", help="likewise, with context-cite")
    parser.add_argument("--llama-perplexity", metavar="PROGRAM", help="that program of llama.cpp")
    parser.add_argument("--server", action="append", default=[], help="one that has just started; repeat for more")
    parser.add_argument("--device", default="cuda", choices=("cuda", "cpu"), help="for gpu; cpu runs it at a toy size")
    arguments = parser.parse_args()
    unknown = set(arguments.parts) - set(PARTS)
    if unknown:
        parser.error(f"unknown part {min(unknown)!r}; choose from {', '.join(PARTS)}")
    logging.disable(logging.WARNING)
    for name in arguments.parts or [name for name in PARTS if name != "gpu"]:
        module, function, flag = PARTS[name]
        part = getattr(import_module(f"benchmarks.{module}"), function)
        part(*([getattr(arguments, flag)] if flag else []))


if __name__ == "__main__":
    main()
