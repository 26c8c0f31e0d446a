"""The entry point: gathers the commands, and turns a user's mistake into one message."""

import logging
import sys

import typer

from lm_eval_causal.cli.leaderboard import leaderboard
from lm_eval_causal.cli.probe import probe
from lm_eval_causal.cli.report import report
from lm_eval_causal.cli.score import score
from lm_eval_causal.cli.sweep import sweep
from lm_eval_causal.core.errors import CausalError

app = typer.Typer(
    help="How much of an answer is driven by its question (QACI), and how much by its own earlier words (CCI).",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(score)
app.command()(leaderboard)
app.command()(report)
app.command()(sweep)
app.command()(probe)


@app.callback()
def _show_notices() -> None:
    logger = logging.getLogger("lm_eval_causal")
    logger.setLevel(logging.INFO)
    logger.handlers = [logging.StreamHandler()]


def main() -> None:
    try:
        app(prog_name="lm-eval-causal")
    except CausalError as error:
        from lm_eval_causal.report.render.text import printable

        # The message may quote a user's file, whose control characters must not reach the terminal.
        sys.exit("\n".join(map(printable, f"Error: {error}".split("\n"))))
