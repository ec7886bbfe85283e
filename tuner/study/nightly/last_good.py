"""Running an earlier night's server again, after its link or its tag has moved on."""

import os
import shutil
from dataclasses import replace

from tuner.core.errors import TunerError
from tuner.core.history import build_of
from tuner.setup import engines
from tuner.setup.setup import Setup
from tuner.study.harness import Harness
from tuner.study.nightly.night import Night
from tuner.study.subject import ServerUnderTest


def pinned_program(setup: Setup) -> tuple[str, ...]:
    if not setup.program:
        return ()
    *prefix, last = setup.program
    folder = setup.settings.directory or ""
    found = shutil.which(os.path.join(folder, last)) or shutil.which(last)  # noqa: PTH118  keeps an absolute `last`
    return (*prefix, os.path.realpath(found) if found else last)


def pinned_image(harness: Harness) -> str | None:
    """Docker knows an image by its id alone; a cluster needs its repository too."""
    image, build = harness.setup.image, build_of(harness.testbed.identity)
    if engines.launcher_kind(harness.server.settings, harness.server.deployment) == "docker":
        return image and build
    return image and f"{image.partition('@')[0]}@{build}"


def as_it_ran(night: Night, harness: Harness) -> Harness | None:
    """None where its engine is gone, or another build has taken its place. Nothing is downloaded for it."""
    server = harness.server
    launcher = "process" if night.program else server.settings.launcher
    named = {"binary": None, "engine": None, "image": night.image, "launcher": launcher, "model": None, "draft": None}
    deployment = server.deployment.with_config(night.argv)
    unseen = {name: value for name, value in deployment.env.items() if name not in harness.setup.env}
    deployment = replace(deployment, env=unseen | night.surroundings.env)
    if night.program:
        deployment = replace(deployment, program=night.program, image=None)
    settings = server.settings.model_copy(update=named | {"command": server.settings.command or engines.PROGRAM})
    try:
        found = harness.beside(ServerUnderTest(settings, deployment), lambda _: False)
    except TunerError:
        return None
    return found if build_of(found.testbed.identity) == build_of(night.engine) else None
