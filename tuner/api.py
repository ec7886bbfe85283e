"""The public Python API. The command line and the service are thin over it.

from tuner import api
result = api.optimize(api.load_settings(options={"command": "llama-server -m model.gguf", "budget": "10m"}))
print(result.chosen().config.argv)
"""

from collections.abc import Mapping, Sequence
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.core.errors import BadInput
from tuner.setup.progress import Consent, Progress, Watcher
from tuner.setup.settings import Settings, load_settings
from tuner.store.store import Store
from tuner.study.housekeeping import delete_study
from tuner.study.nightly import Night, nights
from tuner.study.result import OPTIMIZE, Result, load_result

if TYPE_CHECKING:
    from tuner.study.bench import Assessment
    from tuner.study.nightly.watch import Watched
    from tuner.study.plan import Plan
    from tuner.study.subject import ServerUnderTest

__all__ = [
    "Progress",
    "Result",
    "Settings",
    "bench",
    "bench_url",
    "delete",
    "export",
    "load_settings",
    "nightly",
    "nightly_history",
    "optimize",
    "plan",
    "record",
    "result",
    "results",
    "subject",
    "verify",
]


def _refuse(_: Sequence[str]) -> bool:
    return False


def optimize(settings: Settings, *, watcher: Watcher = lambda _: None, consent: Consent = _refuse) -> Result:
    """Search, confirm and recommend. `consent` is shown what would be downloaded, and by default refuses."""
    from tuner.search.samplers import find_sampler  # a report needs none of these, and they are slow to import
    from tuner.setup.prepare import prepared, with_preset
    from tuner.setup.replay import open_replay
    from tuner.study.optimize import optimize

    def say(message: str) -> None:
        watcher(Progress("start", message))

    find_sampler(settings.sampler)
    settings = settings if settings.replay else with_preset(settings)
    with closing(Store(settings.storage)) as store:
        live = partial(prepared, settings, consent, say, store=store, searches=True)
        ready = nullcontext(open_replay(settings)) if settings.replay else live()
        with ready as (setup, testbed):
            return load_result(store, *optimize(setup, testbed, store, watcher))


def subject(study: str | None = None, options: Mapping[str, Any] | None = None) -> "ServerUnderTest":
    """What `bench`, `verify` and `nightly` measure: a command, or with only a `name`, that study's recommendation."""
    from tuner.study.subject import find_subject

    return find_subject(study, options or {})


def bench(
    subject: "ServerUnderTest",
    *,
    against: str | None = None,
    rounds: int | None = None,
    tasks: int | None = None,
    watcher: Watcher = lambda _: None,
    consent: Consent = _refuse,
) -> "Assessment":
    """Measure one config. `against` is flags to set over it, a whole command, a binary, a build or an image."""
    from tuner.study.bench import bench

    return bench(subject, against, rounds, tasks, watcher, consent)


def bench_url(
    url: str,
    settings: Settings | None = None,
    *,
    rounds: int | None = None,
    tasks: int | None = None,
    watcher: Watcher = lambda _: None,
) -> "Assessment":
    """Measure a server that is already running, with the settings' workload and load. Its key is $LLAMA_API_KEY."""
    from tuner.study.bench_url import bench_url

    return bench_url(url, settings or Settings(), rounds, tasks, watcher)


def verify(
    subject: "ServerUnderTest", *, watcher: Watcher = lambda _: None, consent: Consent = _refuse
) -> "Assessment":
    """Put one config through every check that a recommendation has to pass."""
    from tuner.study.verify import verify

    return verify(subject, watcher, consent)


def nightly(
    subject: "ServerUnderTest",
    *,
    accept: bool = False,
    search: bool = True,
    watcher: Watcher = lambda _: None,
    consent: Consent = _refuse,
) -> "Watched":
    """Measure the config again and hold it to its history. `accept` makes tonight the reference."""
    from tuner.study.nightly.watch import watch

    return watch(subject, accept=accept, search=search, watcher=watcher, consent=consent)


def plan(settings: Settings) -> "Plan":
    """What `optimize` would search and what should fit, with nothing launched or downloaded."""
    from tuner.search.samplers import find_sampler
    from tuner.setup.prepare import plan_setup, with_preset
    from tuner.study.plan import make_plan

    find_sampler(settings.sampler)
    if settings.replay:
        raise BadInput("A replay launches nothing, so it has no plan.", "Leave out --plan.")
    return make_plan(*plan_setup(with_preset(settings)))


def record(
    settings: Settings,
    path: Path,
    *,
    tasks: int | None = None,
    held_out: int | None = None,
    watcher: Watcher = lambda _: None,
    consent: Consent = _refuse,
) -> int:
    """Sweep the space into a new file, which the setting `replay` can search. Returns the number of launches."""
    from tuner.setup.prepare import prepared, with_preset
    from tuner.study.record import Recorder, check_output

    check_output(path)
    settings = with_preset(settings)
    with prepared(settings, consent, lambda message: watcher(Progress("start", message))) as (setup, testbed):
        return len(Recorder(setup, testbed, path, watcher, tasks=tasks, held_out=held_out).run())


def result(name: str | None = None, storage: str | None = None) -> Result:
    """A stored study; by default the one that ran last."""
    with closing(Store(storage)) as store:
        return load_result(store, store.study(name, with_run=OPTIMIZE))


def results(storage: str | None = None) -> list[Result]:
    """Every stored study."""
    with closing(Store(storage)) as store:
        return [load_result(store, study) for study in store.studies(with_run=OPTIMIZE)]


def nightly_history(name: str, storage: str | None = None) -> list[Night]:
    """A stored study's nights, the oldest first."""
    with closing(Store(storage)) as store:
        return nights(store, store.study(name))


def export(source: Result | str, format: str, *, row: int | None = None, key: str | None = None) -> str:
    """A study's recommendation, a `row` of its front, or flags as typed: as helm, compose, command, ini or json."""
    from tuner.deliver.export import formats

    return formats.export(source, format, row=row, key=key)


def delete(name: str, storage: str | None = None) -> None:
    """Remove a stored study, with its logs."""
    with closing(Store(storage)) as store:
        delete_study(store, store.study(name))
