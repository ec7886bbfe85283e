"""Live progress, and asking before a download."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import typer
from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from tuner.cli.output import say
from tuner.core.text import inert, many
from tuner.core.units import duration
from tuner.setup.progress import Consent, Progress, Watcher


def consent(yes: bool) -> Consent:
    def ask(downloads: Sequence[str]) -> bool:
        say("\n  ".join(["This needs to download:", *downloads]))
        return yes or (sys.stdin.isatty() and typer.confirm("Go on?", err=True))

    return ask


def status(progress: Progress, since_s: float = 0) -> str:
    parts = [many(progress.trials, "trial")] if progress.trials else []
    parts += [f"best so far {progress.best}"] if progress.best else []
    parts += [] if progress.left_s is None else [f"at most {duration(progress.left_s - since_s)} left"]
    return "; ".join(parts)


@contextmanager
def watching() -> Iterator[Watcher]:
    """A status line under the messages in a terminal, and plain lines elsewhere."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda now: say(now.message + (f"  [{status(now)}]" if now.stage == "search" else ""))
        return
    latest, shown_at, spinner = Progress("start", ""), time.monotonic(), Spinner("dots")

    def line() -> Spinner:
        spinner.text = Text(inert(f"{latest.stage}: {status(latest, time.monotonic() - shown_at)}"))
        return spinner

    live = Live(console=console, get_renderable=line, refresh_per_second=2, transient=True)

    def watch(progress: Progress) -> None:
        nonlocal latest, shown_at
        latest, shown_at = progress, time.monotonic()
        if progress.left_s is not None:  # not before, since a question may still be asked
            live.start()
        console.print(Text(inert(progress.message)), soft_wrap=True)

    try:
        yield watch
    finally:
        live.stop()
