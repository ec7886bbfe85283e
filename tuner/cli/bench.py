"""tuner bench"""

from typing import Annotated

import typer

from tuner.cli import options
from tuner.cli.given import settings_from, subject_from
from tuner.cli.output import BAD_NEWS, print_json
from tuner.core.errors import BadInput

AGAINST = "Flags to set over the first config or a whole command, in quotes; a binary, a conda-forge build or an image."


@options.with_settings(options.MEASURING, name=options.Recommended, storage=options.Storage)
def bench(
    context: typer.Context,
    study: options.StudyFile = None,
    against: Annotated[str | None, typer.Option(help=AGAINST, metavar="OTHER")] = None,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="Measure a running server; its key is $LLAMA_API_KEY.")
    ] = None,
    rounds: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Launches of each. By default, until the interval is tight.")
    ] = None,
    tasks: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Prompts in a launch. By default the budget decides.")
    ] = None,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Measure one config, or compare two configs, binaries or images."""
    from tuner import api
    from tuner.cli.interaction import consent, watching
    from tuner.deliver.report.bench import assessment_document, print_bench

    if url is not None and against is not None:
        raise BadInput("--against launches a second config, and --url launches nothing.", "Leave out one of them.")
    with watching() as watcher:
        if url is None:
            subject, agree = subject_from(context, study), consent(yes)
            found = api.bench(subject, against=against, rounds=rounds, tasks=tasks, watcher=watcher, consent=agree)
        else:
            settings = settings_from(context, default_file=False)
            found = api.bench_url(url, settings, rounds=rounds, tasks=tasks, watcher=watcher)
    if as_json:
        print_json(assessment_document(found))
    else:
        print_bench(found)
    if found.findings:
        raise typer.Exit(BAD_NEWS)
