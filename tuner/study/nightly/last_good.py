"""Naming an engine so that it can be run again after its link or its tag has moved on."""

import os
import shutil
from contextlib import ExitStack
from dataclasses import replace

from tuner.core.errors import TunerError
from tuner.core.history import build_of
from tuner.core.records import Card
from tuner.measure.server import Testbed
from tuner.setup import engines
from tuner.setup.prepare import prepared
from tuner.setup.setup import Setup
from tuner.study.nightly.night import Night
from tuner.study.subject import Subject


def pinned_program(setup: Setup) -> tuple[str, ...]:
    if not setup.program:
        return ()
    *prefix, last = setup.program
    folder = setup.settings.directory or ""
    found = shutil.which(os.path.join(folder, last)) or shutil.which(last)  # noqa: PTH118  keeps an absolute `last`
    return (*prefix, os.path.realpath(found) if found else last)


def pinned_image(subject: Subject, setup: Setup, testbed: Testbed) -> str | None:
    """Docker knows an image by its id alone; a cluster needs its repository too."""
    if not setup.image:
        return None
    if engines.launcher_kind(subject.settings, subject.deployment) == "docker":
        return build_of(testbed.identity)
    return f"{setup.image.partition('@')[0]}@{build_of(testbed.identity)}"


def last_good_engine(subject: Subject, night: Night, card: Card, stack: ExitStack) -> tuple[Setup, Testbed] | None:
    """None where it is gone, or another build has taken its place. Nothing is downloaded for it."""
    launcher = "process" if night.program else subject.settings.launcher
    named = {"binary": None, "engine": None, "image": night.image, "launcher": launcher, "model": None, "draft": None}
    deployment = replace(subject.deployment, argv=night.argv)
    if night.program:
        deployment = replace(deployment, program=night.program, image=None)
    settings = subject.settings.model_copy(update=named | {"command": subject.settings.command or engines.PROGRAM})
    try:
        setup, testbed = stack.enter_context(prepared(settings, lambda _: False, deployment=deployment, beside=card))
    except TunerError:
        return None
    return (setup, testbed) if build_of(testbed.identity) == build_of(night.engine) else None
