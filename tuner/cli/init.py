"""tuner init"""

from pathlib import Path
from typing import Annotated

import typer

from tuner.cli import options
from tuner.cli.given import settings_from
from tuner.cli.output import say
from tuner.core.errors import BadInput
from tuner.core.files import write_files


@options.with_settings(options.SERVER, options.TRAFFIC, options.LIMITS, space=options.Space)
def init(
    context: typer.Context,
    study: Annotated[str | None, typer.Argument(help="A preset to start from.", metavar="PRESET")] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")] = Path("tuner.yaml"),
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a tuner.yaml from a command, a deployment or a preset."""
    from tuner.setup.prepare import read_source, with_preset
    from tuner.setup.study_file import secret_names, study_file

    if output.exists() and not force:
        raise BadInput(f"{output} exists.", "Add --force to replace it, or give another --output.")
    settings = with_preset(settings_from(context, default_file=False))
    secrets = secret_names(read_source(settings))
    if output.absolute().parent != Path.cwd():
        settings = settings.anchored(Path.cwd())
    write_files({output: study_file(settings)})
    if secrets and settings.command:
        say(f"Secrets are left out of the file: {', '.join(secrets)}. Export those that a trial or a download needs.")
    say(f"Wrote {output}. See what it would do with 'tuner optimize --plan'.")
