"""tuner record"""

from pathlib import Path
from typing import Annotated

import typer

from tuner.cli import options
from tuner.cli.given import settings_from
from tuner.cli.output import say
from tuner.core.paths import at_home
from tuner.core.text import many


@options.with_settings(options.MEASURING, space=options.Space, trials=options.Trials)
def record(
    context: typer.Context,
    output: Annotated[Path, typer.Option("--output", "-o", help="The new recording.", metavar="FILE")],
    study: options.StudyFile = None,
    tasks: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Prompts for the search. By default it depends on the budget."),
    ] = None,
    held_out: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Prompts kept for confirmation. By default four of each kind."),
    ] = None,
    yes: options.Yes = False,
) -> None:
    """Record a sweep of a space, for 'tuner optimize --replay'."""
    from tuner import api
    from tuner.cli.interaction import consent, watching

    settings, path = settings_from(context), at_home(output)
    try:
        with watching() as watcher:
            launches = api.record(settings, path, tasks=tasks, held_out=held_out, watcher=watcher, consent=consent(yes))
    except KeyboardInterrupt:
        say(f"Interrupted. Every finished launch is in {path}." if path.exists() else "Interrupted.")
        raise
    say(f"Recorded {many(launches, 'launch', 'launches')} in {path} ({path.stat().st_size / 1024:,.0f} KiB).")
