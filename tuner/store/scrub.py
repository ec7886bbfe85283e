"""Taking the secrets out of what version 0.1.0 stored: it kept most variables, and flags that hold tokens."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from tuner.deployments.secrets import engine_variables, secret_flags
from tuner.describe.command import Command
from tuner.describe.flags import Flag, known_flags

_ARGV_KEYS = ("argv", "baseline_argv", "timed_argv", "baseline", "recommended")


def scrubbed(stored: Any, key: str = "") -> Any:
    """Of a JSON value that is stored under this key."""
    if isinstance(stored, dict):
        return engine_variables(stored) if key == "env" else {name: scrubbed(it, name) for name, it in stored.items()}
    if isinstance(stored, list):
        return public_argv(stored) if key in _ARGV_KEYS else [scrubbed(item) for item in stored]
    return stored


def public_argv(argv: Sequence[str]) -> list[str]:
    hidden = {place for at in private_flags(argv) for place in (at, at + 1)}
    return [word for at, word in enumerate(argv) if at not in hidden]


def private_flags(argv: Sequence[str]) -> dict[int, Flag]:
    """By their place. The words are taken in pairs, so that no flag of an unknown fork can stop a migration."""
    found = {}
    for at, (word, value) in enumerate(pairwise(argv)):
        option = known_flags().find(word)
        flag = Flag(option.name if option else word, word, (value,))
        if word.startswith("-") and secret_flags(Command((flag,))):
            found[at] = flag
    return found
