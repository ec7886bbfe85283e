"""tuner doctor"""

import typer

from tuner.cli import options
from tuner.cli.given import settings_from
from tuner.cli.output import print_json
from tuner.core.errors import CannotRun


@options.with_settings(options.ENGINE, storage=options.Storage)
def doctor(
    context: typer.Context,
    study: options.StudyFile = None,
    as_json: options.Json = False,
) -> None:
    """Check the GPU, the engine, the storage and the launchers. Each problem comes with its remedy."""
    from dataclasses import asdict

    from tuner.deliver.report.terminal import print_lines
    from tuner.setup.checkup import checkup

    checks = list(checkup(settings_from(context)))
    if as_json:
        print_json({"checks": [asdict(check) for check in checks]})
    else:
        for check in checks:
            state = "ok" if check.ok else "problem" if check.required else "note"
            print_lines(f"{state:8}{check.name:12}{check.message} {check.remedy}".rstrip())
    if any(check.required and not check.ok for check in checks):
        raise typer.Exit(CannotRun.exit_code)
