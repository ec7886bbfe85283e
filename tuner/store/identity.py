"""Whether a stored study is the one that a spec describes."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from tuner.describe.space_file import shipped_spaces
from tuner.store.run import Run
from tuner.store.scrub import scrubbed

FORMAT = "format"  # the key that the first release's specs lack


def differences(stored: Mapping[str, Any], runs: Sequence[Run], spec: Mapping[str, Any]) -> list[str]:
    """The keys in which they differ. `runs` are the stored study's."""
    old, new = json.loads(json.dumps([stored if FORMAT in stored else _upgraded(stored, runs, spec), spec]))
    return [key for key in {**new, **old} if key != FORMAT and old.get(key) != new.get(key)]


def _upgraded(stored: Mapping[str, Any], runs: Sequence[Run], spec: Mapping[str, Any]) -> Mapping[str, Any]:
    """The first release stored a shipped space by its values, which have since grown. A plan migrates nothing."""
    space = runs[0].info.settings.get("space", "default") if runs else spec.get("space")
    is_shipped = space in list(shipped_spaces()) and "replay" not in stored
    return {**scrubbed(stored), **({"space": space} if is_shipped else {})}
