"""Tables in the terminal. Everything goes to Rich as `Text`, so that nothing is read as markup."""

import io
from collections.abc import Sequence

from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table as Grid
from rich.text import Text

from lm_eval_causal.core.findings import Finding
from lm_eval_causal.report.render.tables import FormattedColumn, Table, for_reading, formatted_columns, split_to_width
from lm_eval_causal.report.render.text import printable
from lm_eval_causal.report.wording.verdict import Verdict, verdict_of

_NARROWEST_TWO_COLUMNS = 70  # characters. In a narrower terminal, each answer stands below its question


def print_tables(tables: Sequence[Table], console: Console, signatures: bool = True) -> None:
    """Each in its brief form, where it has one."""
    about = None
    for table in for_reading([table.brief or table for table in tables]):
        console.print(Text(printable(table.title), style="bold"))
        if signatures and table.about != about and "signature" in table.about:
            # Left to the terminal to wrap, so that it can be copied as one line.
            console.print(Text(printable(table.about["signature"]), style="dim"), soft_wrap=True)
        about = table.about
        if table.verdict:
            console.print()
            console.print(Text("\n").join(Text(printable(line)) for line in table.verdict))
        if table.findings:
            console.print()
            print_verdict(verdict_of(table.findings), console)
        if table.rows:
            for piece in split_to_width(formatted_columns(table), table.keys, console.width):
                console.print()
                console.print(_grid(piece))
            console.print()
        for note in table.notes:
            console.print(Text(printable(note), style="dim"))
        if table.warnings:
            console.print()
            console.print(_warnings(table.warnings))
        console.print()


def print_verdict(verdict: Verdict, console: Console) -> None:
    """Print the headlines, and below them each question beside its answers. A warning is marked with a "!"."""
    for headline in verdict.headlines:
        console.print(Text(headline, style="bold"))
    grid = Grid.grid(padding=(0, 1))
    grid.add_column(style="bold yellow", width=1)
    if is_wide := console.width >= _NARROWEST_TWO_COLUMNS:
        grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for line in verdict.lines:
        question = Text(f"{line.question} ", style="yellow" if line.is_warning else "")
        answers = Text("\n".join(line.answers))
        grid.add_row("!" if line.is_warning else "", *([question, answers] if is_wide else [question + answers]))
    if verdict.lines:
        console.print(grid)


def verdict_text(findings: Sequence[Finding]) -> str:
    """Lay out findings as plain text, as wide as the terminal."""
    console = Console(file=io.StringIO(), color_system=None, force_jupyter=False)
    with console.capture() as captured:
        print_verdict(verdict_of(findings), console)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def _grid(columns: Sequence[FormattedColumn]) -> Grid:
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for column in columns:
        justify: JustifyMethod = "right" if column.numeric else "left"
        grid.add_column(Text(column.title), justify=justify, no_wrap=column.numeric, overflow="fold")
    for cells in zip(*map(_cells, columns), strict=True):
        grid.add_row(*cells)
    return grid


def _cells(column: FormattedColumn) -> list[Text]:
    """Values stand under each other, whatever the width of their intervals."""
    width = column.widths[1]
    return [Text.assemble(value, (f" {rest:>{width}}" if width else "", "dim")) for value, rest in column.cells]


def _warnings(warnings: Sequence[str]) -> Grid:
    grid = Grid.grid(padding=(0, 1))
    grid.add_column(style="bold yellow")
    grid.add_column(overflow="fold")
    for warning in warnings:
        grid.add_row("!", Text(printable(warning)))
    return grid
