"""Results go to standard output; everything else goes to standard error."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path

from tuner.core.files import write_files
from tuner.core.paths import at_home
from tuner.core.text import inert

SCHEMA = 1
STDOUT = Path("-")
BAD_NEWS = 3  # the exit code of a command that ran, and found a regression, a failure or nothing that fits


def say(message: str) -> None:
    print(inert(message), file=sys.stderr, flush=True)


def print_json(document: Mapping[str, object]) -> None:
    print(json.dumps({"schema": SCHEMA, **document}, indent=2, allow_nan=False))


def deliver(texts: Mapping[Path, str]) -> None:
    """Write all of these files or none, and print the text for STDOUT as UTF-8 whatever the console's code page."""
    files = {at_home(path): text for path, text in texts.items() if path != STDOUT}
    write_files(files)
    for path in files:
        say(f"Wrote {path}.")
    if STDOUT in texts:
        sys.stdout.buffer.write(texts[STDOUT].encode(errors="surrogateescape"))
