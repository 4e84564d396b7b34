"""Printing. Users' text is never read as markup, or as a command to the terminal."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import msgspec
from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from decision.cli.escapes import escaped, unescaped
from decision.sheets import Sheet

_SECONDS_A_LINE = 10


def show(sheets: Iterable[Sheet]) -> None:
    console = Console(file=unescaped(sys.stdout), markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    for sheet in sheets:
        console.print(escaped(sheet.title), style="bold", soft_wrap=True)
        for note in sheet.notes:
            console.print(escaped(note), soft_wrap=True)
        if sheet.rows:
            table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
            columns = sheet.filled_columns()
            for index in columns:
                name = sheet.header[index]
                table.add_column(
                    escaped(name), justify="left" if index < sheet.text_columns else "right", overflow="fold"
                )
            for row in sheet.rows:
                table.add_row(*(escaped(row[index]) for index in columns))
            console.print()
            console.print(table)
        console.print()


def show_json(data: object) -> None:
    text = msgspec.json.format(msgspec.json.encode(data).decode())
    # JSON allows some control characters unescaped. A terminal is spared them, and a program gets the exact text.
    print(text, file=sys.stdout if sys.stdout.isatty() else unescaped(sys.stdout))


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    console = Console(file=unescaped(sys.stderr))
    last_line = time.monotonic()

    def advance(share: float) -> None:
        nonlocal last_line
        bar.update(task, completed=share)
        if not console.is_terminal and time.monotonic() > last_line + _SECONDS_A_LINE:  # for a scheduler's log
            last_line = time.monotonic()
            console.print(f"{label}: {share:.0%}")

    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(label, total=1)
        yield advance
