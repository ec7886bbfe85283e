"""tuner report"""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli import options
from tuner.cli.output import STDOUT, deliver, print_json
from tuner.core.errors import BadInput

if TYPE_CHECKING:
    from tuner.study.result import Result


@contextmanager
def _without_collection() -> Iterator[None]:
    """A large study is 200,000 records without a cycle. Looking for one takes a second, and more at the exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@_without_collection()
def report(
    name: options.StoredName = None,
    html: Annotated[Path | None, typer.Option(help="Write one self-contained page.", metavar="FILE")] = None,
    csv: Annotated[Path | None, typer.Option(help="Write the trials as CSV.", metavar="FILE")] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, as for a forum post.")] = False,
    storage: options.Storage = None,
    as_json: options.Json = False,
) -> None:
    """Show a stored study."""
    from tuner import api

    if sum((markdown, as_json, html == STDOUT, csv == STDOUT)) > 1:
        raise BadInput("Standard output takes one format.", "Give one of --json, --markdown and a FILE of -.")
    if html and html == csv:
        raise BadInput(f"--html and --csv both name {html}.", "Give each its own file.")
    result = api.result(name, storage)
    nights = api.nightly_history(result.study.name, storage) if html or markdown else []
    texts = {}
    if html:
        from tuner.deliver.report.html import render_page

        texts[html] = render_page(result, nights)
    if csv:
        from tuner.deliver.report.csv import render_csv

        texts[csv] = render_csv(result)
    if markdown:
        from tuner.deliver.report.markdown import render_markdown

        texts[STDOUT] = render_markdown(result, nights)
    deliver(texts)
    if as_json or not texts:
        show(result, storage, as_json=as_json, in_full=True)


def show(result: "Result", storage: str | None, *, as_json: bool, in_full: bool = False) -> None:
    from tuner.deliver.report.document import study_document
    from tuner.deliver.report.terminal import print_result

    if as_json:
        print_json(study_document(result))
    elif storage in (None, os.environ.get("TUNER_STORAGE")):
        print_result(result, in_full=in_full)
    else:  # a server's URL may hold a password
        shown = "URL" if "://" in str(storage) and not str(storage).startswith("sqlite") else str(storage)
        print_result(result, in_full=in_full, options=("--storage", shown))
