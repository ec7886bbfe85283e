"""From settings to a setup and a testbed. Whatever can be refused is refused before any server starts."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace

from tuner.core.errors import CannotRun
from tuner.core.paths import at_home
from tuner.core.records import Card
from tuner.deployments import Deployment, read_command, read_deployment
from tuner.describe.command import Command
from tuner.describe.engine import Engine
from tuner.describe.flags import known_flags
from tuner.describe.translate import NoCounterpart
from tuner.machine.gpu import Gpu
from tuner.machine.launchers.base import Launcher
from tuner.machine.pause import paused, restore_paused
from tuner.machine.profiles import find_profile, profile_of
from tuner.machine.select import hold, select_gpu
from tuner.measure.conditions import named
from tuner.measure.live_testbed import LiveTestbed
from tuner.setup import engines
from tuner.setup.assemble import assemble, model_shape
from tuner.setup.devices import CPU
from tuner.setup.inputs import read_inputs
from tuner.setup.model_files import sources
from tuner.setup.progress import Consent
from tuner.setup.settings import Settings, default_preset, load_settings
from tuner.setup.setup import Setup
from tuner.store.store import Store
from tuner.study.shared.card import claimed


def with_preset(settings: Settings) -> Settings:
    """With nothing to tune, take the preset for the card."""
    if settings.command or settings.source or settings.model:
        return settings
    card = planned_card(settings.gpu)
    profile = profile_of(card)
    preset = default_preset(profile.key if profile else None)
    return load_settings(preset, settings.model_dump(exclude_unset=True)) if preset else settings


def planned_card(wanted: str | None) -> Card:
    """The attached card, or else the profile of one that is not here."""
    try:
        return select_gpu(wanted).card
    except CannotRun as error:
        if profile := find_profile(wanted or ""):
            return Card(profile.names[0], profile.total_mib)
        elsewhere = "For --plan and init, --gpu may name a card of another machine, such as 4090."
        raise CannotRun(error.cause, f"{error.remedy} {elsewhere}") from error


def read_source(settings: Settings) -> Deployment:
    if settings.source:
        values = [at_home(file) for file in settings.values]
        deployment = read_deployment(settings.source, select=settings.select, values=values, sets=settings.sets)
    else:
        deployment = read_command(settings.command) if settings.command else Deployment()
    if deployment.image:
        return deployment.without_working_directory()
    if settings.command and not settings.image:
        deployment = _with_exported_flags(deployment)
    return replace(deployment, cwd=deployment.cwd or settings.directory)


def _with_exported_flags(deployment: Deployment) -> Deployment:
    """A command run from this shell would obey its LLAMA_ARG_* variables, unless it sets the same flags itself."""
    exported = known_flags().from_env({name: it for name, it in os.environ.items() if name.startswith("LLAMA_ARG_")})
    exported = [flag for flag in exported if flag.name not in deployment.flags]
    if not exported:
        return deployment
    note = f"Taken from LLAMA_ARG_* variables of this shell: {', '.join(flag.name for flag in exported)}."
    argv = (*Command(tuple(exported)).argv, *deployment.argv)
    return replace(deployment, argv=argv, notes=(*deployment.notes, note))


def plan_setup(settings: Settings) -> tuple[Setup, bool]:
    """A setup from what is at hand, with nothing downloaded or launched, and whether its card is attached."""
    deployment = read_source(settings)
    inputs = read_inputs(settings, deployment)
    card = planned_card(inputs.settings.gpu)
    launcher = None
    if engines.launcher_kind(settings, deployment) != "kubernetes":
        with suppress(CannotRun):
            launcher, _ = engines.local_launcher(settings, deployment, card)
    return assemble(inputs, card, launcher), card.is_cpu or card.uuid is not None


@contextmanager
def prepared(
    settings: Settings,
    consent: Consent,
    say: Callable[[str], None],
    deployment: Deployment | None = None,
    *,
    store: Store | None = None,
    tolerant: bool = False,
) -> Iterator[tuple[Setup, LiveTestbed]]:
    """Holds the card, and the user's own server down if they asked for that, until the block ends.

    `tolerant` tells of a flag that the engine has no counterpart for in `Setup.lacking`, and does not refuse it.
    """
    inputs = read_inputs(settings, deployment or read_source(settings))
    deployment = inputs.deployment
    with ExitStack() as stack:
        for restored in restore_paused():
            say(f"Restored {restored}, which a killed tuner had paused.")
        launcher, gpu = _opened(inputs.settings, deployment, consent, stack, say)
        try:
            setup = assemble(inputs, gpu.card, launcher)
        except NoCounterpart as error:
            if not tolerant:
                raise
            as_written = assemble(inputs, gpu.card, launcher, Engine.guessed(deployment.argv))
            setup = replace(as_written, lacking=error)
        stack.enter_context(hold(gpu.card))
        stack.enter_context(claimed(gpu.card, store))
        if settings.pause and engines.launcher_kind(settings, deployment) != "kubernetes":
            stack.enter_context(paused(settings.pause, settings.namespace))
        testbed = _testbed(setup, launcher, gpu)
        yield replace(setup, notes=(*setup.notes, *_tenant_notes(testbed))), testbed


@contextmanager
def beside(
    card: Card, settings: Settings, deployment: Deployment, consent: Consent
) -> Iterator[tuple[Setup, LiveTestbed]]:
    """Another command or engine, on the card that `prepared` holds."""
    is_local = engines.launcher_kind(settings, deployment) != "kubernetes"
    held = (CPU if card.is_cpu else card.uuid) if is_local else settings.gpu
    inputs = read_inputs(settings.model_copy(update={"pause": None, "gpu": held}), deployment)
    with ExitStack() as stack:
        launcher, gpu = _opened(inputs.settings, deployment, consent, stack, lambda _: None)
        setup = assemble(inputs, gpu.card, launcher)
        yield setup, _testbed(setup, launcher, gpu)


def _testbed(setup: Setup, launcher: Launcher, gpu: Gpu) -> LiveTestbed:
    settings = setup.settings
    return LiveTestbed(
        launcher,
        gpu,
        setup.baseline.engine,
        env=setup.env,
        vram_limit_mib=settings.vram_limit,
        headroom_mib=settings.headroom_mib,
        hang_s=settings.hang_timeout,
    )


def _here(settings: Settings, deployment: Deployment, consent: Consent) -> tuple[Launcher, Gpu]:
    found = sources(settings, deployment)
    gpu = select_gpu(settings.gpu)
    launcher, downloads = engines.local_launcher(settings, deployment, gpu.card)
    for source in filter(None, found):
        if source.path is None:
            downloads.append(source.download())
        elif launcher is None and engines.launcher_kind(settings, deployment) == "process":
            model_shape(source, None, deployment, None)  # a bad model is refused before an engine is fetched for it
    if downloads and not consent([what for what, _ in downloads]):
        raise CannotRun("Nothing was downloaded.", "Add --yes to agree, or give your own --binary and --model.")
    for _, fetch in downloads:
        fetch()
    launcher = launcher or engines.local_launcher(settings, deployment, gpu.card)[0]
    assert launcher is not None
    return launcher, gpu


def _opened(
    settings: Settings, deployment: Deployment, consent: Consent, stack: ExitStack, say: Callable[[str], None]
) -> tuple[Launcher, Gpu]:
    """The launcher and its card, rid of what a killed tuner left on them."""

    def adopt(launcher: Launcher) -> None:
        stack.enter_context(closing(launcher))
        for orphan in launcher.remove_orphans():
            say(f"Stopped {orphan}, which a killed tuner had left running.")

    if engines.launcher_kind(settings, deployment) != "kubernetes":
        launcher, gpu = _here(settings, deployment, consent)
        adopt(launcher)
        return launcher, gpu
    from tuner.setup import in_cluster  # slow to import

    pods = in_cluster.pod_launcher(settings, deployment)
    if settings.pause:  # first, since the pod that reads the card's identity needs the card too
        stack.enter_context(paused(settings.pause, pods.cluster.namespace))
    adopt(pods)
    return pods, in_cluster.pod_gpu(pods, settings.gpu)


def _tenant_notes(testbed: LiveTestbed) -> list[str]:
    notes = []
    if desktop := [tenant for tenant in testbed.conditions.tenants if tenant.is_desktop]:
        notes.append(
            f"The desktop shares the card: {named(desktop)}. That leaves {testbed.limit_mib:,.0f} MiB on offer."
        )
    if others := [tenant for tenant in testbed.conditions.tenants if not tenant.is_desktop]:
        notes.append(
            f"Other work is on the card: {named(others)}. That leaves {testbed.limit_mib:,.0f} MiB on offer, and "
            "speeds will be off while it computes. If it is your server, stop it first or use --pause."
        )
    return notes
