"""The CLI's entry point: registers the subcommands, and reports a user's mistake as one message with no traceback."""

import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from lm_eval_causal import __version__
from lm_eval_causal.cli.compare import compare
from lm_eval_causal.cli.leaderboard import leaderboard
from lm_eval_causal.cli.probe import probe
from lm_eval_causal.cli.report import report
from lm_eval_causal.cli.score import score
from lm_eval_causal.cli.sweep import sweep
from lm_eval_causal.core.errors import CausalError

app = typer.Typer(
    help="Did a model earn its score? Measures how much an answer depends on its question (question-answer causal "
    "influence, QACI), on its passages and on its reasoning, and whether the model knows more than it says. It also "
    "gives contextual causal influence (CCI), which is in effect the surprise of an answer's earlier words.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(score)
app.command()(leaderboard)
app.command()(compare)
app.command()(report)
app.command()(sweep)
app.command()(probe)


def _version(asked: bool) -> None:
    if asked:
        typer.echo(f"lm-eval-causal {__version__}")
        raise typer.Exit


@app.callback()
def _start(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_version)] = False,
) -> None:
    logger = logging.getLogger("lm_eval_causal")
    logger.setLevel(logging.INFO)
    logger.handlers = [logging.StreamHandler()]


@contextmanager
def _saving_when_terminated() -> Iterator[None]:
    """Treat SIGTERM like Ctrl-C, so that finished work is saved."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(os, "register_at_fork"):  # process pools stop their workers with SIGTERM, and would hang
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def main() -> None:
    """Run the command. An error that the user can fix is printed without a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack some of a table's characters
    try:
        with _saving_when_terminated():
            app(prog_name="lm-eval-causal")
    except (CausalError, OSError) as error:
        from lm_eval_causal.report.render.text import printable
        from lm_eval_causal.store.files import explain

        message = explain(error, f"Cannot use {error.filename or 'a file'}") if isinstance(error, OSError) else error
        # The message may quote a user's file, whose control characters must not reach the terminal.
        sys.exit("\n".join(map(printable, f"Error: {message}".split("\n"))))
