"""Finding the engine that a study runs on, and asking it what it can do."""

import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing

from tuner.core.errors import BadInput, CannotRun
from tuner.core.paths import at_home
from tuner.core.records import Card
from tuner.core.text import inert
from tuner.deployments import Deployment
from tuner.describe.dialect import Dialect, find_dialect
from tuner.describe.engine import Engine
from tuner.describe.surroundings import surroundings
from tuner.machine.host import HostGpu
from tuner.machine.install import install_engine, installed_engines, named_build
from tuner.machine.launchers.base import Launcher
from tuner.machine.launchers.process import ProcessLauncher
from tuner.machine.select import attached_gpus
from tuner.setup.settings import Settings

PROGRAM = "llama-server"

Download = tuple[str, Callable[[], object]]
"""What would be downloaded, in words, and the call that does it."""


def probe(launcher: Launcher, dialect: Dialect | None = None) -> Engine:
    return engine_of(launcher.run(["--help"]), launcher, dialect)


def engine_of(help_text: str, launcher: Launcher, dialect: Dialect | None) -> Engine:
    logged = rf"(?:\d+(?:\.\d+){{3}} [IW] )?(?:{surroundings().config_file}|{surroundings().ignored_key})\n"
    engine = Engine.from_help(re.sub(logged, "", help_text), dialect)  # another thread writes those, at any place
    if engine is None:
        printed = help_text.strip().splitlines()[-1][:200] if help_text.strip() else "nothing"
        raise BadInput(
            f"{launcher.identity()} does not answer --help as a known llama-server does. It printed: {printed}",
            "Give the server itself with --binary or --image, or name its dialect with --engine.",
        )
    return engine


def version_of(launcher: Launcher, engine: Engine, env: Mapping[str, str]) -> str:
    """For people. It does not tell builds apart: one from a source archive says `1`."""
    printed = launcher.run(["--version"], env) if engine.table.find("--version") else ""
    found = re.search(r"^version: (.{1,80})", printed, re.MULTILINE)
    return inert(found[1].strip()) if found else ""


def probe_named(settings: Settings) -> tuple[str, Engine]:
    """The build that these settings name, or the one that a study would take, without a model or a GPU."""
    for card in (*(gpu.card for gpu in attached_gpus()[:1]), HostGpu().card):
        launcher, downloads = local_launcher(settings, Deployment(), card)
        if launcher:
            with closing(launcher):
                return launcher.identity(), probe(launcher, named_dialect(settings))
    remedy = "Pull it first." if settings.image else "Run 'tuner engine install', or give one with --binary or --image."
    raise CannotRun(f"No engine was found: {downloads[0][0]} is not on this machine.", remedy)


def named_dialect(settings: Settings) -> Dialect | None:
    """--engine is a dialect, or the number or version of a conda-forge build."""
    return find_dialect(settings.engine) if settings.engine and not _named_build(settings) else None


def launcher_kind(settings: Settings, deployment: Deployment) -> str:
    if settings.launcher:
        return settings.launcher
    if (settings.binary and not settings.image) or _named_build(settings):
        return "process"
    if deployment.workload:
        return "kubernetes"
    return "docker" if settings.image or deployment.image else "process"


def local_program(settings: Settings, deployment: Deployment, card: Card) -> Sequence[str] | None:
    """--binary, else the command's own program, else one on the PATH, else one that the tuner installed."""
    if settings.binary:
        binary = at_home(settings.binary)
        return (str(binary.absolute()) if binary.exists() else settings.binary,)
    build = _named_build(settings)
    if not build:
        if deployment.program not in ((), (PROGRAM,)) and not deployment.image:
            return deployment.program
        if shutil.which(PROGRAM):
            return (PROGRAM,)
    suited = (
        one for one in installed_engines() if one.cuda == ("CUDA" in card.backends) and build in (None, one.build)
    )
    return next(((str(one.binary),) for one in suited), None)


def is_deployments_own(settings: Settings, deployment: Deployment, card: Card) -> bool:
    """Whether trials run the very engine that the user's server runs."""
    if launcher_kind(settings, deployment) == "process":
        return not deployment.image and local_program(settings, deployment, card) == deployment.program
    return bool(deployment.image) and settings.image in (None, deployment.image)


def program_in_image(settings: Settings, deployment: Deployment) -> tuple[str, ...]:
    """Empty for the image's own entrypoint."""
    return (settings.binary,) if settings.binary else deployment.program if deployment.image else ()


def local_launcher(settings: Settings, deployment: Deployment, card: Card) -> tuple[Launcher | None, list[Download]]:
    """The launcher, if its engine is at hand, and what has to be downloaded before it is."""
    if launcher_kind(settings, deployment) == "docker":
        from tuner.machine.launchers.docker import DockerLauncher  # slow to import

        image = settings.image or deployment.image
        if not image:
            raise BadInput("The Docker launcher has no image to run.", "Give one with --image.")
        docker = DockerLauncher(
            image,
            card=card,
            program=program_in_image(settings, deployment),
            mounts=deployment.mounts,
            memory_limit_bytes=deployment.memory_limit_bytes,
        )
        return (docker, []) if docker.has_image() else (None, [(f"the container image {image}", docker.identity)])
    if program := local_program(settings, deployment, card):
        return ProcessLauncher(program, card=card, cwd=deployment.cwd), []
    if (dialect := named_dialect(settings)) and not dialect.name.startswith("llama.cpp"):
        raise CannotRun(f"No {dialect.name} server was found.", "Give yours with --binary or --image.")
    build = _named_build(settings)
    which = f"llama.cpp build {build}" if build else "the newest llama.cpp build"
    cuda = "CUDA" in card.backends
    what = f"{which} {'for CUDA' if cuda else 'for the CPU' if card.is_cpu else 'without CUDA'} from conda-forge"
    return None, [(what, lambda: install_engine(build, cuda=cuda))]


def _named_build(settings: Settings) -> str | None:
    return named_build(settings.engine or "")
