"""tuner export"""

from pathlib import Path
from typing import Annotated

import typer

from tuner.cli import completion, options
from tuner.cli.output import STDOUT, deliver, say
from tuner.core.errors import BadInput


def export(
    format: Annotated[
        str,
        typer.Argument(
            help="helm, compose, command, ini or json.", metavar="FORMAT", autocompletion=completion.formats
        ),
    ],
    names: Annotated[
        list[str] | None,
        typer.Argument(
            help="Stored studies. By default the latest.", metavar="NAME", autocompletion=completion.stored_names
        ),
    ] = None,
    row: options.Row = None,
    flags: Annotated[str | None, typer.Option(help='Export these flags, not a study: "-m a.gguf -ub 128".')] = None,
    key: Annotated[str | None, typer.Option(help="For helm: where your own chart takes its args, as a.b.c.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write to this file.", metavar="FILE")] = None,
    out_dir: Annotated[Path | None, typer.Option(help="Write one file for each GPU here.", metavar="FOLDER")] = None,
    every: Annotated[bool, typer.Option("--all", help="The latest study of each GPU, one file each.")] = False,
    storage: options.Storage = None,
) -> None:
    """Print a config as Helm values, Compose, a command, ini or JSON."""
    from tuner import api
    from tuner.deliver.export.fleet import files_by_gpu, latest_for_each_gpu
    from tuner.deliver.export.formats import find_format

    find_format(format)
    if sum((bool(names), every, flags is not None)) > 1:
        raise BadInput("A study's name, --all and --flags cannot be combined.", "Give one of them.")
    if not (every or out_dir):
        if names and len(names) > 1:
            raise BadInput("Several studies give several files.", "Name their folder with --out-dir.")
        source = api.result(names[0] if names else None, storage) if flags is None else flags
        deliver({output or STDOUT: api.export(source, format, row=row, key=key)})
        return
    if output or row is not None or flags is not None:
        raise BadInput("--out-dir and --all write each study's recommendation.", "Leave out -o, --row and --flags.")
    if every:
        results = latest_for_each_gpu(api.results(storage))
        say(f"The latest study of each GPU: {', '.join(result.study.name for result in results)}.")
    else:
        results = [api.result(name, storage) for name in names] if names else [api.result(None, storage)]
    deliver({(out_dir or Path()) / name: text for name, text in files_by_gpu(results, format, key=key).items()})
