"""What the user's server really runs: its command, over its variables, over its config.ini files."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace

from tuner.core.errors import BadInput
from tuner.core.records import Card
from tuner.deployments import Deployment
from tuner.deployments.deployment import ADDS_UP, variables_of
from tuner.deployments.ini import config_flags
from tuner.deployments.secrets import engine_variables
from tuner.describe.command import Command
from tuner.describe.engine import Engine
from tuner.describe.flags import Flag, known_flags
from tuner.describe.surroundings import surroundings
from tuner.machine.launchers.base import Launcher
from tuner.machine.launchers.local import acts_as_flag
from tuner.setup import devices, engines
from tuner.setup.inputs import Inputs

MAX_CONFIG_BYTES = 2**20
_FINDS_THE_USERS_FILE = ("HOME", "XDG_CONFIG_HOME")
_HIDES_THE_USERS_FILE = {"XDG_CONFIG_HOME": os.devnull}


def probed(inputs: Inputs, launcher: Launcher, card: Card) -> Inputs:
    """With the real engine, and with all that it would obey spelled out as flags."""
    deployment = inputs.deployment
    env = engine_variables(deployment.env)
    env |= {name: deployment.env[name] for name in _FINDS_THE_USERS_FILE if name in deployment.env}
    help_env = {name: value for name, value in env.items() if not acts_as_flag(name) and name != devices.VISIBLE}
    help_text = launcher.run(["--help"], help_env)
    engine = engines.engine_of(help_text, launcher, inputs.dialect)
    files = {path: _read_config(path, launcher, engine) for path in _config_files(help_text)}
    hiding = _HIDES_THE_USERS_FILE if files else {}
    unhidden = _config_files(launcher.run(["--help"], help_env | hiding)) if files else []
    if not deployment.is_config:
        is_own = engines.is_deployments_own(inputs.settings, deployment, card)
        if is_own or inputs.in_cluster:
            deployment = deployment.over(launcher.flag_variables())
        deployment = _over_config_files(_with_variables_folded(deployment, engine, is_own), files)
    if not inputs.settings.gpu and (chosen := devices.wanted_gpu(inputs.settings, deployment)):
        raise BadInput(f"The server's config.ini or image chooses the device {chosen}.", f"Give --gpu {chosen}.")
    # A pod gets the other variables from its own spec, where a Secret's value stays a reference.
    trial_env = {**(env if inputs.in_cluster else deployment.env), **hiding}
    spelled_out = {name for name in variables_of(engine.table) if name.startswith("LLAMA_ARG_")}
    return replace(
        inputs,
        deployment=replace(deployment, env=_without(deployment.env, spelled_out)),
        engine=engine,
        version=engines.version_of(launcher, engine, help_env),
        trial_env=_without(trial_env, spelled_out | {devices.VISIBLE}),
        imposed={flag: path for path in unhidden for flag in files.get(path, ())},
    )


def _with_variables_folded(deployment: Deployment, engine: Engine, is_own: bool) -> Deployment:
    """By the engine's --help. What the user's own engine does not read is not in effect, and stays a variable.

    On another engine than the user's, a variable that any build reads keeps its meaning, as an old flag does.
    """
    read = variables_of(engine.table)
    unknown = {name: value for name, value in deployment.env.items() if name.startswith("LLAMA_ARG_")}
    ignored = {name: value for name, value in deployment.folded if is_own and read and name not in read}
    flags = known_flags().split(deployment.argv)
    dropped = {place for place, (name, _) in enumerate(deployment.folded) if name in ignored}
    kept = (flag for place, flag in enumerate(flags) if place not in dropped)
    argv = Command(tuple(kept)).argv if dropped else deployment.argv
    notes = list(deployment.notes)
    if idle := sorted(ignored.keys() | (unknown.keys() - read)):
        notes.append(f"This engine's --help does not list {', '.join(idle)}, so it has no effect. It is passed on.")
    return replace(
        deployment,
        argv=(*Command(tuple(engine.table.from_env(unknown))).argv, *argv),
        env={**deployment.env, **ignored},
        folded=(),
        notes=tuple(notes),
    )


def _config_files(help_text: str) -> list[str]:
    """The server names them itself, so this holds in a container and behind a wrapper script."""
    return [path.strip() for path in re.findall(surroundings().config_file, help_text)]


def _read_config(path: str, launcher: Launcher, engine: Engine) -> list[Flag]:
    try:
        with launcher.open_inside(path) as file:
            return config_flags(file.read(MAX_CONFIG_BYTES).decode(errors="replace"), path, engine.table)
    except OSError as error:
        raise BadInput(
            f"The server applies {path}, which cannot be read here: {error.strerror}.",
            "Move its settings into the command, and remove the file.",
        ) from error


def _over_config_files(deployment: Deployment, files: Mapping[str, list[Flag]]) -> Deployment:
    notes = []
    for path, flags in files.items():
        if names := list(dict.fromkeys(flag.name for flag in flags)):
            notes.append(f"Taken from {path}: {', '.join(names)}.")
        if lasting := [name for name in names if name in ADDS_UP]:
            notes[-1] += f" No command undoes its {', '.join(lasting)}: remove that there when you deploy a result."
    beneath = Command(tuple(flag for flags in files.values() for flag in flags))
    return replace(deployment, argv=(*beneath.argv, *deployment.argv), notes=(*deployment.notes, *notes))


def _without(env: Mapping[str, str], names: set[str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in names}
