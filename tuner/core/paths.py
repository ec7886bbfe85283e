"""Where the tuner keeps things."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

import platformdirs


def home() -> Path:
    """The database and the logs."""
    return at_home(os.environ.get("TUNER_HOME") or platformdirs.user_data_dir("tuner")).absolute()


def logs() -> Path:
    """The servers' logs, which quote prompts."""
    return home() / "logs"


def make_private(path: Path) -> None:
    """Close a file, or a folder and all in it, to everybody but its owner. Somebody else's is left as it is."""
    with suppress(OSError):
        if not path.is_symlink() and (mode := path.stat().st_mode) & 0o077:
            for inner in path.iterdir() if path.is_dir() else ():
                make_private(inner)
            path.chmod(mode & 0o700)


def cache() -> Path:
    """Engines and converted models: anything here can be fetched again."""
    return at_home(os.environ.get("TUNER_CACHE") or platformdirs.user_cache_dir("tuner")).absolute()


def at_home(path: str | Path) -> Path:
    """With `~` written out. `~name` stays as written where this machine has no such user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111  pathlib raises on those


def shipped(folder: Literal["engines", "search_spaces", "studies", "charts"]) -> Path:
    """A folder of data that lies inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parent.parent
    return package / folder if (package / folder).is_dir() else package.parent / folder
