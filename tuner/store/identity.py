"""Whether a stored study is the one that a spec describes."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from tuner.deployments.secrets import engine_variables, secret_flags
from tuner.describe.command import Command
from tuner.describe.flags import known_flags
from tuner.describe.space_file import shipped_spaces
from tuner.store.run import Run

FORMAT = "format"  # the key that the first release's specs lack


def differences(stored: Mapping[str, Any], runs: Sequence[Run], spec: Mapping[str, Any]) -> list[str]:
    """The keys in which they differ. `runs` are the stored study's."""
    old, new = json.loads(json.dumps([stored if FORMAT in stored else _upgraded(stored, runs, spec), spec]))
    return [key for key in {**new, **old} if key != FORMAT and old.get(key) != new.get(key)]


def _upgraded(stored: Mapping[str, Any], runs: Sequence[Run], spec: Mapping[str, Any]) -> Mapping[str, Any]:
    """The first release stored most of the environment, and a shipped space by its values, which have since grown."""
    if "replay" in stored or "command" not in stored:
        return stored
    argv = stored["command"]["argv"]
    command = Command(tuple(known_flags().split(argv)))
    if secret := secret_flags(command):
        argv = command.without(secret).argv
    space = runs[0].info.settings.get("space", "default") if runs else spec.get("space")
    return {
        **stored,
        "command": {"argv": argv, "env": engine_variables(stored["command"]["env"])},
        "space": space if space in list(shipped_spaces()) else stored["space"],
    }
