"""Whether this machine is ready for a study, with a remedy for each problem."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from importlib.util import find_spec

from tuner.core import paths
from tuner.core.errors import CannotRun, TunerError
from tuner.core.text import many
from tuner.deployments import Deployment
from tuner.machine.host import HostGpu
from tuner.machine.launchers.docker import DockerLauncher
from tuner.measure.conditions import named
from tuner.setup.engines import probe_named
from tuner.setup.listed_devices import find_gpu
from tuner.setup.settings import Settings
from tuner.store.store import Store

MIN_FREE_GIB = 1


@dataclass(frozen=True)
class Readiness:
    name: str
    ok: bool
    required: bool
    message: str
    remedy: str = ""


def checkup(settings: Settings) -> Iterator[Readiness]:
    yield _check("gpu", lambda: _gpu(settings), required=settings.gpu is not None)
    yield _check("engine", lambda: _engine(settings), required=True)
    yield _check("storage", lambda: _storage(settings), required=True)
    yield _check("docker", _docker, required=settings.launcher == "docker")
    yield _check("kubernetes", _kubernetes, required=settings.launcher == "kubernetes")
    yield _check("helm", _helm, required=False)


def _check(name: str, look: Callable[[], str], *, required: bool) -> Readiness:
    try:
        return Readiness(name, True, required, look())
    except TunerError as error:
        return Readiness(name, False, required, error.cause, error.remedy)


def _gpu(settings: Settings) -> str:
    gpu = find_gpu(settings, Deployment())
    card, reading = gpu.card, gpu.read()
    if busy := [tenant for tenant in gpu.tenants() if not tenant.is_desktop]:
        raise CannotRun(f"The {card.name} is in use by {named(busy)}.", "Stop that for the study, or use --pause.")
    if reading.throttled:
        raise CannotRun(f"The {card.name} is throttled ({reading.throttled}).", "Plug in the charger, and let it cool.")
    driver = f", driver {card.driver}" if card.driver else ""
    return f"{card.name}, {reading.free_mib:,.0f} of {card.total_mib:,.0f} MiB free{driver}"


def _engine(settings: Settings) -> str:
    identity, engine = probe_named(settings)
    return f"{identity}, dialect {engine.dialect.name}"


def _storage(settings: Settings) -> str:
    with closing(Store(settings.storage)) as store:
        found = f"{store.database.shown}, {many(len(store.studies()), 'study', 'studies')}"
    if paths.home().exists() and shutil.disk_usage(paths.home()).free < MIN_FREE_GIB * 2**30:
        raise CannotRun(f"Under {MIN_FREE_GIB} GiB is free in {paths.home()}.", "Free some, or set TUNER_HOME.")
    return found


def _docker() -> str:
    with closing(DockerLauncher("scratch", card=HostGpu().card)) as launcher:
        launcher.has_image()
    return "the daemon answers"


def _kubernetes() -> str:
    if not find_spec("kubernetes"):
        raise CannotRun("The Kubernetes client is not installed.", "To run trials as pods: pip install kubernetes")
    return "the client is installed; the cluster is first asked when a study starts"


def _helm() -> str:
    if path := shutil.which("helm"):
        return path
    raise CannotRun("helm is not on the PATH.", "Install it to read and edit charts.")
