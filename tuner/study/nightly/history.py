"""Which earlier nights are of the server that is watched, however it has been edited since."""

import hashlib
import json
import shlex
from collections.abc import Sequence

from tuner.core.history import Purpose, Study
from tuner.core.paths import at_home
from tuner.core.records import ONE_USER
from tuner.describe.flags import known_flags
from tuner.prove.goal import Launches
from tuner.setup.naming import continued
from tuner.setup.setup import Setup
from tuner.store.store import Store
from tuner.study.harness import Harness, served
from tuner.study.nightly.night import Night, Status, nights
from tuner.study.subject import ServerUnderTest


def watched_study(server: ServerUnderTest, store: Store, setup: Setup) -> Study:
    """A server is known by the file that describes it, wherever that has moved, and a bare command by its model."""
    settings = server.settings

    def key(*what: object) -> str:
        return f"nightly/{_digest(setup.card.name, setup.workload.digest, what)}"

    file, part = settings.source or server.study_file, (settings.select, settings.values)
    by_model = key(file, part, setup.model_name)
    as_released = key(settings.source, settings.select) if settings.source else key(setup.given_argv, settings.model)
    place = str(at_home(file).resolve()) if file and at_home(file).exists() else file
    keys = [key(place, part), by_model, as_released] if file else [as_released, by_model]
    name = settings.name or next(filter(None, map(store.recall, keys)), None) or continued(setup, store).name
    for one in () if settings.name else keys[:2]:
        store.remember(one, name)
    return next((study for study in store.studies() if study.name == name), None) or store.open_study(name, setup.spec)


def traffic_digest(setup: Setup) -> str:
    """The same for nights that can be compared."""
    return _digest(setup.card.name, _traffic(setup))


def accepted_history(harness: Harness) -> list[Night]:
    """The last accepted night of this traffic, and those after it that were not bad news."""
    setup, study = harness.setup, harness.study
    runs = {run.id: run.info for run in harness.store.runs(study)}
    alike = []
    for night in nights(harness.store, study):
        if night.watched == traffic_digest(setup):
            alike.append(night)
            continue
        # Version 0.1.0 hashed the config together with the traffic, and left it out of the surroundings.
        info = runs[night.run_id]
        for argv in (setup.given_argv, study.spec.get("command", {}).get("argv", ()), info.baseline_argv):
            if night.watched == _digest(setup.card.name, argv, setup.settings.model, info.env, *_traffic(setup)):
                config = {"flags": flag_lines(argv), "env": info.env}
                alike.append(night.having(surroundings=night.surroundings.model_copy(update=config)))
                break
    return since_reference(alike)


def since_reference(alike: Sequence[Night]) -> list[Night]:
    starts = [index for index, night in enumerate(alike) if night.status == Status.REFERENCE]
    later = alike[starts[-1] :] if starts else []
    return [night for night in later if night.is_good or (night.status == Status.NOISY and not night.disturbed)]


def timed_launches(store: Store, night: Night) -> Launches:
    launches = store.launches(night.run_id, traces=True, purpose=Purpose.CONFIRM)
    return served([one for one in launches if one.engine == night.engine])


def flag_lines(argv: Sequence[str]) -> tuple[str, ...]:
    return tuple(shlex.join(flag.words) for flag in known_flags().split(argv))


def _traffic(setup: Setup) -> tuple[object, ...]:
    """A load counts only where it was asked for. One that follows -np must not hide an edit of that flag."""
    settings = setup.settings
    asked = [str(setup.load)] if (settings.concurrency or settings.request_rate) and setup.load != ONE_USER else []
    return [setup.workload.digest, settings.reply_tokens, settings.session_tokens], settings.seed, *asked


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
