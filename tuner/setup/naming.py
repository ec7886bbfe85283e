"""Which stored study a setup goes on with."""

import re
from dataclasses import replace

from tuner.setup.setup import Setup
from tuner.store.identity import FORMAT, differences
from tuner.store.store import Store


def continued(setup: Setup, store: Store) -> Setup:
    """A study of the first release keeps its name, though the same command would now be given another.

    Where that release measured something else than the user's server, a new study starts, and says why.
    """
    studies = store.studies()
    names = {study.name for study in studies}
    given = setup.settings.name
    pattern = re.escape(given) if given else f"{re.escape(setup.name.removesuffix(setup.digest))}[0-9a-f]+"
    released = [study for study in reversed(studies) if FORMAT not in study.spec and re.fullmatch(pattern, study.name)]
    differing = {study.name: differences(study.spec, store.runs(study), setup.spec) for study in released}
    if same := next((name for name, keys in differing.items() if not keys), None):
        return replace(setup, stored_name=same)
    for name, keys in differing.items():
        if setup.once_misread.keys() >= set(keys):
            new = f"{given}-{setup.digest}" if given else setup.name
            why = ", and ".join(setup.once_misread[key] for key in keys)
            note = (
                f"This is a new study, {new}: an earlier version of the tuner measured {name} {why}. "
                "Give the new name to report, export and apply. The old study still opens under its name."
            )
            return replace(setup, stored_name=new, notes=setup.notes if new in names else (note, *setup.notes))
    return setup
