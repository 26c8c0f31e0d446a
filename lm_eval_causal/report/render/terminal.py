"""Prints tables in the terminal with Rich. All strings are wrapped in `Text`, so that none is parsed as Rich markup."""

import io
from collections.abc import Sequence

from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table as Grid
from rich.text import Text

from lm_eval_causal.core.findings import Finding
from lm_eval_causal.report.render.fitting import fitted
from lm_eval_causal.report.render.tables import FormattedColumn, Table, for_reading
from lm_eval_causal.report.render.text import printable
from lm_eval_causal.report.wording.verdict import Card, verdict_of

_NARROWEST_TWO_COLUMNS = 100  # characters. In a narrower terminal, each answer follows its question
_QUESTION_WIDTH = 31


def print_tables(tables: Sequence[Table], console: Console, signatures: bool = True) -> None:
    """Print the tables with their findings and notes, each in its shortened form if it has one."""
    about = None
    for table in for_reading([table.brief or table for table in tables]):
        console.print(Text(printable(table.title), style="bold"))
        if signatures and table.about != about and "signature" in table.about:
            # Let the terminal wrap the line of run settings, so that it can be copied without inserted line breaks.
            console.print(Text(printable(table.about["signature"]), style="dim"), soft_wrap=True)
        about = table.about
        verdict = verdict_of(table.findings)
        _print_cards(verdict.cards, console)
        if table.is_list:
            for first, *others in (row["item"] for row in table.rows):
                console.print(Text(printable(first)))
                _print_hanging(Text(" ".join(map(printable, others))), console)
        elif table.rows:
            for piece in fitted(table, console.width):
                console.print()
                console.print(_grid(piece))
            console.print()
        for note in table.notes:
            console.print(Text(printable(note), style="dim"))
        _print_warnings(verdict.warnings, console)
        console.print()


def verdict_text(findings: Sequence[Finding], tables: Sequence[Table] = ()) -> str:
    """Format a run's conclusions as plain text of the terminal's width, followed by `tables` and then any warnings."""
    console = Console(file=io.StringIO(), color_system=None, force_jupyter=False)
    verdict = verdict_of(findings)
    with console.capture() as captured:
        _print_cards(verdict.cards, console)
        for table in for_reading(tables):
            console.print(Text(f"\n{table.title}"))
            for piece in fitted(table, console.width):
                console.print(_grid(piece))
        _print_warnings(verdict.warnings, console)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def _print_cards(cards: Sequence[Card], console: Console) -> None:
    """Print each summary card: a headline, then questions such as "Does it beat guessing?" beside their answers."""
    is_wide = console.width >= _NARROWEST_TWO_COLUMNS
    for card in cards:
        console.print()
        if card.headline:
            console.print(Text(card.headline, style="bold"))
        grid = Grid.grid(padding=(0, 0, 0, 2), pad_edge=True, collapse_padding=False)
        grid.add_column(max_width=_QUESTION_WIDTH)
        grid.add_column(overflow="fold")
        for question, answers in card.answers.items():
            if is_wide:
                grid.add_row(Text(question), Text("\n".join(answers)))
            else:
                _print_hanging(Text.assemble((question, "cyan"), " ", "\n".join(answers)), console)
        if grid.row_count:
            console.print(grid)


def _print_hanging(text: Text, console: Console) -> None:
    """Indent a text's first line by two characters, and the others by four."""
    for number, line in enumerate(text.wrap(console, console.width - 4, overflow="fold")):
        line.rstrip()
        console.print(Text("    " if number else "  ") + line)


def _grid(columns: Sequence[FormattedColumn]) -> Grid:
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for column in columns:
        justify: JustifyMethod = "right" if column.numeric else "left"
        grid.add_column(
            Text(column.title), justify=justify, no_wrap=column.numeric, overflow="fold", max_width=column.most_width
        )
    for cells in zip(*map(_cells, columns), strict=True):
        grid.add_row(*cells)
    return grid


def _cells(column: FormattedColumn) -> list[Text]:
    """Format a column's cells so that the values line up, whatever the width of their intervals."""
    width = column.widths[1]
    if column.is_stacked:
        return [Text.assemble(value, (f"\n{rest}" if rest else "", "dim")) for value, rest in column.cells]
    return [Text.assemble(value, (f" {rest:>{width}}" if width else "", "dim")) for value, rest in column.cells]


def _print_warnings(warnings: Sequence[str], console: Console) -> None:
    grid = Grid.grid(padding=(0, 1))
    grid.add_column(style="bold yellow")
    grid.add_column(overflow="fold")
    for warning in warnings:
        grid.add_row("!", Text(warning))
    if warnings:
        console.print()
        console.print(grid)
