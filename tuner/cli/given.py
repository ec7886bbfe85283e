"""From what a command was given to the settings of a study."""

from typing import TYPE_CHECKING, Any

import typer

from tuner.cli.options import only

if TYPE_CHECKING:
    from tuner.setup.settings import Settings
    from tuner.study.subject import ServerUnderTest

TAKES_CHOICES = ("optimize", "init")


def settings_from(context: typer.Context, *, default_file: bool = True) -> "Settings":
    """The command's STUDY, with its options over it."""
    from tuner.setup.settings import load_settings

    given = _setting_options(context)
    return load_settings(context.params.get("study"), given, default_file=default_file and not given.get("replay"))


def subject_from(context: typer.Context, study: str | None) -> "ServerUnderTest":
    from tuner import api

    return api.subject(study, _setting_options(context))


def _setting_options(context: typer.Context) -> dict[str, Any]:
    from tuner.setup.settings import OTHERS, Settings

    for key in OTHERS if context.command.name not in TAKES_CHOICES else ():
        only(key, context.params.get(key))
    return {key: value for key, value in context.params.items() if key in Settings.model_fields}
