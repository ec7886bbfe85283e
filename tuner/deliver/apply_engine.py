"""Which dialect a deployment speaks: its engine's own --help where that is at hand, and otherwise its flags."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tuner.core.errors import BadInput, TunerError
from tuner.core.records import Card
from tuner.deployments.deployment import Deployment
from tuner.describe.dialect import dialects, find_dialect
from tuner.describe.engine import Engine
from tuner.describe.translate import translate
from tuner.machine.launchers.base import Launcher
from tuner.machine.launchers.docker import DockerLauncher
from tuner.machine.launchers.process import ProcessLauncher
from tuner.setup.engines import probe

_NO_GPU = Card("cpu", 0, is_cpu=True)  # --help needs none, and the user's server may be holding it


def engine_for(
    server: Deployment,
    new: Sequence[str],
    *,
    measured_on: str | None = None,
    name: str | None = None,
    binary: str | None = None,
    image: str | None = None,
) -> tuple[Engine, str]:
    """The engine that `new` flags must suit, and how it is known. `measured_on` is the dialect of their study."""
    dialect = find_dialect(name) if name else None
    engine = None
    if image:
        engine = probe(DockerLauncher(image, card=_NO_GPU, program=[binary] if binary else []), dialect)
    elif binary:
        engine = probe(ProcessLauncher([binary], card=_NO_GPU), dialect)
    else:
        with suppress(TunerError):  # no daemon here, or the binary is on another machine
            launcher = _own_launcher(server)
            engine = probe(launcher, dialect) if launcher else None
    subject = image or binary or server.image or (server.program[-1] if server.program else "The server")
    if engine:
        return engine, f"Dialect: {engine.dialect.name}, from the --help of {subject}."
    if dialect:
        return Engine.assumed(dialect), f"Dialect: {dialect.name}, as given."
    engine = _guessed(server, new, measured_on)
    return engine, (
        f"{subject} cannot be probed here, so the dialect ({engine.dialect.name}) is guessed from the flags present. "
        "To be sure of it, give --image, --binary or --engine."
    )


def _own_launcher(server: Deployment) -> Launcher | None:
    """No image is pulled, and no prefix or wrapper is run: a wrapper may start the server whatever it is asked."""
    program = server.program[-1:]
    if program and not Path(program[0]).name.startswith("llama-server"):
        return None
    if not server.image:
        return ProcessLauncher(program, card=_NO_GPU, cwd=server.cwd) if program and not server.workload else None
    inside = [((server.cwd or Path()) / word).as_posix() if "/" in word else word for word in program]
    launcher = DockerLauncher(server.image, card=_NO_GPU, program=inside)
    return launcher if launcher.has_image() else None


def _guessed(server: Deployment, new: Sequence[str], measured_on: str | None) -> Engine:
    """Where the flags present suit several dialects, the new ones decide."""
    present = Engine.guessed(server.argv)
    likely = Engine.assumed(dialects()[measured_on]) if measured_on in dialects() else Engine.guessed(new)
    own = likely.split(server.argv)
    with suppress(BadInput):
        if translate(own, likely) == own and (present.dialect == Engine.guessed(()).dialect or measured_on):
            return likely
    return present
