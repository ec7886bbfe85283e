"""A study in the terminal."""

import shlex
import textwrap
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tuner.core.text import inert
from tuner.deliver.report import summary, wording
from tuner.study.result import Result

PIPED_WIDTH = 220  # a file or a pager gets one line for each row
RESULT_WIDTH = 100
MAX_WARNINGS = 3


def console() -> Console:
    """Nothing printed through it is read as markup."""
    plain = Console(markup=False, highlight=False, emoji=False)
    return plain if plain.is_terminal else Console(markup=False, highlight=False, emoji=False, width=PIPED_WIDTH)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]], width: int | None = None) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True, padding=(0, 1, 0, 0))
    for column in columns:
        is_whole = width is not None and column != "Config" and "Config" in columns and console().width >= width
        table.add_column(column, overflow="fold", no_wrap=is_whole)
    for row in rows:
        table.add_row(*(Text(inert(cell)) for cell in row))
    console().print(table, width=width)


def print_lines(*lines: str, style: str = "") -> None:
    for line in lines:
        console().print(Text(inert(line), style=style), soft_wrap=True)


def print_result(result: Result, *, in_full: bool = False, options: Sequence[str] = ()) -> None:
    """One screen, and with `in_full` all that it leaves out. `options` lead a further command to the same storage."""
    print_wrapped(f"{wording.subject(result)}; {wording.engine(result.run)}", style="dim")
    print_wrapped(summary.headline(result), style="bold")
    if result.recommended and (changed := summary.changed_flags(result, result.recommended)):
        print_lines("")
        print_table(summary.FLAG_COLUMNS, changed, RESULT_WIDTH)
    if gain := summary.gain_over_no_speculation(result):
        print_wrapped(gain)
    if listed := wording.listed(result):
        print_lines("")
        print_table(*wording.front_table(result, listed, brief=True), RESULT_WIDTH)
        print_wrapped(wording.provenance(result, listed), style="dim")
    _print_loads(result, listed, in_full=in_full)
    if again := summary.rereading(result):
        print_wrapped("", *again)
    print_lines("", f"Next: {summary.next_step(result, options)}")
    warnings = summary.warnings(result)[:MAX_WARNINGS]
    for warning, _, command in (one.partition(" Run: ") for one in warnings):
        print_wrapped(f"Warning: {warning}", style="yellow")
        print_lines(*[f"  Run: {command}"] * bool(command), style="yellow")
    if in_full:
        _print_details(result)
    elif len(result.notes) > len(warnings) or wording.failures(result):
        print_lines(f"More: {shlex.join(['tuner', 'report', result.study.name, *options])}", style="dim")


def _print_loads(result: Result, listed: Sequence[wording.ListedRow], *, in_full: bool) -> None:
    """On one screen, only the pick and the user's config."""
    marked = [one for one in listed if {"recommended", "yours"} & set(one.marks)]
    columns, rows = wording.load_table(result, listed if in_full else marked)
    if rows:
        print_lines("")
        print_table(columns, rows, RESULT_WIDTH)
        print_wrapped(wording.LATENCIES, style="dim")


def _print_details(result: Result) -> None:
    if row := result.recommended:
        print_lines("", "The recommended config:", shlex.join(row.config.argv))
        print_wrapped(*wording.particulars(row))
    if rows := wording.unconfirmed_rows(result):
        print_lines("")
        print_table(wording.HELD, rows, RESULT_WIDTH)
        print_wrapped(wording.UNCONFIRMED, style="dim")
    print_wrapped("", f"Study {result.study.name}, on {result.run.engine}. {wording.tally(result)}")
    print_wrapped(*(f"- {line}" for line in (*wording.failures(result), *result.notes)))


def print_wrapped(*paragraphs: str, style: str = "") -> None:
    """A path or an option is never broken, so that it can be copied."""
    width = min(console().width, RESULT_WIDTH)
    for text in paragraphs:
        indent = "  " * text.startswith("- ")
        lines = textwrap.wrap(text, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
        print_lines(*lines or [""], style=style)
