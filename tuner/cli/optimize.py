"""tuner optimize"""

from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli import options
from tuner.cli.given import settings_from
from tuner.cli.output import BAD_NEWS, print_json, say
from tuner.cli.report import show
from tuner.cli.stopping import as_interruption

if TYPE_CHECKING:
    from tuner.setup.settings import Settings
    from tuner.study.result import Result


@options.with_settings(options.MEASURING, options.SEARCH, name=options.Name, storage=options.Storage)
def optimize(
    context: typer.Context,
    study: options.StudyFile = None,
    replay: Annotated[str | None, typer.Option(help="Search a recording in place of a server.", metavar="FILE")] = None,
    plan: Annotated[
        bool, typer.Option("--plan", help="Launch nothing: show the space, what fits, and the time.")
    ] = False,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Search, confirm and recommend.

    Repeat --model, --draft, --binary or --image to compare them. The first of each is the baseline's.

    For example: tuner optimize --command "llama-server -m model.gguf -c 32768 -ngl 99"
    """
    from tuner.setup.prepare import preset_notice

    settings = settings_from(context)
    if notice := preset_notice(settings):
        say(notice)
    if not plan:
        run(settings, yes=yes, as_json=as_json)
        return None
    from tuner import api
    from tuner.deliver.report.plan import plan_document, print_plan

    planned = api.plan(settings)
    return print_json(plan_document(planned)) if as_json else print_plan(planned)


def run(settings: "Settings", *, yes: bool, as_json: bool) -> "Result":
    from tuner import api
    from tuner.cli.interaction import consent, watching

    try:
        with as_interruption(), watching() as watcher:
            result = api.optimize(settings, watcher=watcher, consent=consent(yes))
    except KeyboardInterrupt:
        say("Interrupted. Every finished trial is stored, and the same command resumes the study.")
        raise
    say("")
    show(result, settings.storage, as_json=as_json)
    if result.recommended is None:
        raise typer.Exit(BAD_NEWS)
    return result
