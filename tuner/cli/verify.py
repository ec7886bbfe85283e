"""tuner verify"""

from typing import Annotated

import typer

from tuner.cli import options
from tuner.cli.given import subject_from
from tuner.cli.output import BAD_NEWS, print_json


@options.with_settings(options.MEASURING, name=options.Recommended, storage=options.Storage)
def verify(
    context: typer.Context,
    study: options.StudyFile = None,
    max_quality_loss: Annotated[
        float | None, typer.Option(metavar="NATS", help="Fail if the cache type diverges by more, such as 0.01.")
    ] = None,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Prove one config: fill its context, soak it, check its output."""
    from tuner import api
    from tuner.cli.interaction import consent, watching
    from tuner.deliver.report.bench import assessment_document, print_verify

    subject = subject_from(context, study)
    with watching() as watcher:
        found = api.verify(subject, watcher=watcher, consent=consent(yes))
    if as_json:
        print_json(assessment_document(found))
    else:
        print_verify(found)
    if found.findings:
        raise typer.Exit(BAD_NEWS)
