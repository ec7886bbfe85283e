"""tuner bench"""

from typing import Annotated

import typer

from tuner.cli import options
from tuner.cli.given import subject_from
from tuner.cli.output import BAD_NEWS, print_json

AGAINST = "Flags to set over the first config or a whole command, in quotes; a binary, a conda-forge build or an image."


@options.with_settings(options.MEASURING, name=options.Recommended, storage=options.Storage)
def bench(
    context: typer.Context,
    study: options.StudyFile = None,
    against: Annotated[str | None, typer.Option(help=AGAINST, metavar="OTHER")] = None,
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

    subject = subject_from(context, study)
    with watching() as watcher:
        found = api.bench(subject, against=against, rounds=rounds, tasks=tasks, watcher=watcher, consent=consent(yes))
    if as_json:
        print_json(assessment_document(found))
    else:
        print_bench(found)
    if found.findings:
        raise typer.Exit(BAD_NEWS)
