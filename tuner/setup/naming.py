"""Which stored study a setup goes on with."""

import re
from dataclasses import replace

from tuner.describe.shape import other_weights
from tuner.setup.setup import Setup
from tuner.store.identity import FORMAT, differences
from tuner.store.run import Shapes
from tuner.store.store import Store


def continued(setup: Setup, store: Store) -> Setup:
    return _apart_if_retrained(_with_released_name(setup, store), store)


def _apart_if_retrained(setup: Setup, store: Store) -> Setup:
    """A name holds only the files' headers, since it must be known before they are downloaded."""
    studies = {study.name: study for study in store.studies()}
    study = studies.get(setup.name)
    runs = store.runs(study) if study and study.spec.get("model") == setup.spec["model"] else []
    now = _weights(Shapes(target=setup.target, drafter=setup.drafter))
    if not any(any(map(other_weights, _weights(run.info.shapes), now)) for run in runs if run.info.shapes):
        return setup
    new = f"{setup.name}-{''.join(digest[:4] for digest in now)}"
    note = f"This is a new study, {new}: the model or its drafter has other weights than {setup.name} measured."
    return replace(setup, stored_name=new, notes=setup.notes if new in studies else (note, *setup.notes))


def _weights(shapes: Shapes) -> list[str]:
    return [shape.weights_digest for shape in (shapes.target, shapes.drafter) if shape]


def _with_released_name(setup: Setup, store: Store) -> Setup:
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
