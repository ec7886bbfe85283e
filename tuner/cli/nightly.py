"""tuner nightly"""

import sys
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli import options
from tuner.cli.given import subject_from
from tuner.cli.output import BAD_NEWS, STDOUT, deliver, print_json, say
from tuner.core.errors import BadInput, TunerError
from tuner.core.paths import at_home

if TYPE_CHECKING:
    from tuner.deliver.nightly.wording import Entry


class Scheduler(StrEnum):
    CRONJOB = "cronjob"
    SYSTEMD = "systemd"


@options.with_settings(options.MEASURING, options.SEARCH, storage=options.Storage)
def nightly(
    context: typer.Context,
    studies: Annotated[
        list[str] | None, typer.Argument(help="YAML files or presets. By default ./tuner.yaml.", metavar="[STUDY]...")
    ] = None,
    name: options.Recommended = None,
    accept: Annotated[bool, typer.Option("--accept", help="Make what tonight measures the reference.")] = False,
    no_search: Annotated[bool, typer.Option("--no-search", help="End after the checks.")] = False,
    junit: Annotated[Path | None, typer.Option(help="Write JUnit XML.", metavar="FILE")] = None,
    markdown: Annotated[Path | None, typer.Option(help="Write Markdown for a pull request.", metavar="FILE")] = None,
    prometheus: Annotated[Path | None, typer.Option(help="Write Prometheus metrics.", metavar="FILE")] = None,
    emit: Annotated[Scheduler | None, typer.Option(help="Run nothing: print a schedule for this command.")] = None,
    at: Annotated[str, typer.Option(help="The schedule's time of day.", metavar="HH:MM")] = "03:00",
    tuner_image: Annotated[
        str, typer.Option(help="The CronJob's image, built from the Dockerfile.", metavar="IMAGE")
    ] = "tuner:latest",
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Measure the deployed config again, and tell a regression from a noisy night."""
    named: Sequence[str | None] = studies or [None]
    if name and len(named) > 1:
        raise BadInput("--name names one study, and several are given.", "Put a name into each study's file.")
    if emit:
        if accept:
            raise BadInput("A schedule with --accept would never report a regression.", "Leave --accept out.")
        return _emit(context, named, emit)
    to_stdout = as_json + (junit, markdown, prometheus).count(STDOUT)
    if to_stdout > 1:
        raise BadInput("Standard output takes one format.", "Give one of --json and a FILE of -.")
    for path in filter(None, (junit, markdown, prometheus)):
        if at_home(path).is_dir():
            raise BadInput(f"{path} is a folder.", "Give the name of the file to write.")
    from tuner.deliver.nightly.junit import render_junit
    from tuner.deliver.nightly.prometheus import render_prometheus
    from tuner.deliver.nightly.reports import nightly_document, render_markdown
    from tuner.deliver.nightly.wording import NotRun

    entries = [_watch(context, study, shown=not to_stdout) for study in named]
    reports = ((junit, render_junit), (markdown, render_markdown), (prometheus, render_prometheus))
    deliver({file: render(entries) for file, render in reports if file})
    if as_json:
        print_json(nightly_document(entries))
    codes = [one.error.exit_code if isinstance(one, NotRun) else BAD_NEWS * bool(one.night.findings) for one in entries]
    raise typer.Exit(max(codes))


def _watch(context: typer.Context, study: str | None, *, shown: bool) -> "Entry":
    from tuner import api
    from tuner.cli.interaction import consent, watching
    from tuner.deliver.nightly.reports import print_night
    from tuner.deliver.nightly.wording import NotRun

    given = context.params
    try:
        with watching() as watcher:
            watched = api.nightly(
                subject_from(context, study),
                accept=given["accept"],
                search=not given["no_search"],
                watcher=watcher,
                consent=consent(given["yes"]),
            )
    except TunerError as error:
        say(f"Error: {error.cause}\n{error.remedy}")
        return NotRun(study or given["name"] or "nightly", error)
    if shown:
        print_night(watched)
    return watched


def _emit(context: typer.Context, studies: Sequence[str | None], kind: Scheduler) -> None:
    from tuner.core import paths
    from tuner.deliver.nightly import schedule

    given = context.params
    subjects = [subject_from(context, study) for study in studies]
    if kind == Scheduler.CRONJOB:
        flags = ["--no-search"] * given["no_search"]
        return deliver({STDOUT: schedule.cronjob(subjects, flags, given["tuner_image"], given["at"])})
    command = [sys.executable, "-m", "tuner", "nightly", *filter(None, studies), *_as_typed(context), "--yes"]
    return deliver({STDOUT: schedule.systemd_units(command, subjects, Path.cwd(), paths.home(), given["at"])})


def _as_typed(context: typer.Context) -> list[str]:
    """The options that the scheduled command needs. A storage URL with a password is left to its environment."""
    from tuner.deployments.secrets import masked

    words = []
    for option in context.command.params:
        value = context.params.get(option.name or "")
        if option.name in ("studies", "emit", "at", "tuner_image", "yes") or value is None or value is False:
            continue
        if option.name != "storage" or masked(value) == value:
            for one in value if isinstance(value, list | tuple) else [value]:
                words += [option.opts[0]] if one is True else [option.opts[0], str(one)]
    return words
