"""What the shell offers for a value. Where nothing matches, it falls back on file names."""

import os
import re
from contextlib import closing

from tuner.core.errors import TunerError


def presets() -> list[str]:
    from tuner.setup import settings

    return list(settings.presets())


def workloads() -> list[str]:
    from tuner.describe.workloads import BUILT_IN

    return list(BUILT_IN)


def spaces() -> list[str]:
    from tuner.describe.space_file import shipped_spaces

    return list(shipped_spaces())


def formats() -> list[str]:
    from tuner.deliver.export.formats import FORMATS

    return list(FORMATS)


def stored_names() -> list[str]:
    """Only plain words, since a shell puts what it is offered on the line without quotes."""
    from tuner.store.store import Store
    from tuner.study.result import OPTIMIZE

    try:
        with closing(Store(os.environ.get("TUNER_STORAGE"))) as store:
            return [one.name for one in store.studies(with_run=OPTIMIZE) if re.fullmatch(r"\w[\w.-]*", one.name)]
    except TunerError:
        return []
