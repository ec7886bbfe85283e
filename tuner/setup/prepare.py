"""From settings to a setup and a testbed. Whatever can be refused is refused before any server starts."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import replace

from tuner.core.errors import CannotRun
from tuner.core.paths import at_home
from tuner.core.records import Card
from tuner.deployments import Deployment, read_command, read_deployment
from tuner.describe.engine import Engine
from tuner.describe.translate import NoCounterpart
from tuner.machine.gpu import Gpu
from tuner.machine.launchers.base import Launcher
from tuner.machine.pause import paused, restore_paused
from tuner.machine.profiles import profile_of
from tuner.machine.select import hold, select_gpu
from tuner.measure.clock import Clock
from tuner.measure.conditions import named
from tuner.measure.live_testbed import LiveTestbed
from tuner.setup import engines
from tuner.setup.assemble import assemble, model_shape
from tuner.setup.choices import OtherChoices
from tuner.setup.in_effect import probed
from tuner.setup.inputs import Inputs, read_inputs
from tuner.setup.listed_devices import find_gpu, profiled_card
from tuner.setup.machine import Machine
from tuner.setup.model_files import missing_files, model_files
from tuner.setup.naming import continued
from tuner.setup.progress import Consent
from tuner.setup.settings import Settings, default_preset, load_settings, presets
from tuner.setup.setup import Setup
from tuner.store.database import StorageUnusable
from tuner.store.lease import card_claimed
from tuner.store.store import Store


class ThisMachine(Machine):
    clock = Clock()
    select_gpu = staticmethod(select_gpu)
    hold = staticmethod(hold)


def with_preset(settings: Settings) -> Settings:
    """With nothing to tune, take the preset for the card."""
    preset = card_preset(settings)
    return load_settings(preset, settings.model_dump(exclude_unset=True)) if preset else settings


def card_preset(settings: Settings) -> str | None:
    if settings.command or settings.source or settings.model or settings.replay:
        return None
    profile = profile_of(planned_card(settings, Deployment()))
    return default_preset(profile.key if profile else None)


def preset_notice(settings: Settings) -> str:
    """Which preset stands in for a command, and what it runs on. Empty where none does."""
    name = card_preset(settings)
    if not name:
        return ""
    taken = with_preset(settings)
    engine = f"the image {taken.image}" if taken.image else taken.binary
    return (
        f"No command was given, so this is the preset {name}: {taken.description}.\n"
        f"It runs on {engine or 'your llama-server, or else the newest build from conda-forge'}.\n"
        f"The other presets, for 'tuner optimize PRESET': {', '.join(other for other in presets() if other != name)}."
    )


def planned_card(settings: Settings, deployment: Deployment) -> Card:
    """The attached card, or else the profile of one that is not here."""
    try:
        return (settings.machine.select_gpu(settings.gpu) if settings.machine else find_gpu(settings, deployment)).card
    except CannotRun as error:
        if card := profiled_card(settings.gpu):
            return card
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
    merged = deployment.over(os.environ)
    taken = [name for name in merged.flags if name not in deployment.flags]
    note = f"Taken from LLAMA_ARG_* variables of this shell: {', '.join(taken)}."
    return replace(merged, notes=(*merged.notes, note)) if taken else merged


def plan_setup(settings: Settings) -> tuple[Setup, bool]:
    """A setup from what is at hand, with nothing downloaded or launched, and whether its card is attached."""
    inputs = read_inputs(settings, read_source(settings))
    card = planned_card(inputs.settings, inputs.deployment)
    launcher = None
    if not inputs.in_cluster:
        with suppress(CannotRun):
            launcher, _ = engines.local_launcher(settings, inputs.deployment, card)
    inputs = probed(inputs, launcher, card) if launcher else inputs
    setup = assemble(inputs, card, launcher, on_hub=not settings.preset)  # a preset carries its files' shapes
    if not card.is_attached:  # this machine's memory says nothing about that one's
        limit_bytes = inputs.deployment.memory_limit_bytes
        setup = replace(setup, host_mib=limit_bytes / 2**20 if limit_bytes else None)
    setup = replace(setup, notes=(*setup.notes, *OtherChoices(inputs).planned(card, launcher)))
    with suppress(StorageUnusable), closing(Store(settings.storage, as_found=True)) as store:
        setup = continued(setup, store)
    return setup, card.is_attached


@contextmanager
def prepared(
    settings: Settings,
    consent: Consent,
    say: Callable[[str], None] = lambda _: None,
    deployment: Deployment | None = None,
    *,
    store: Store | None = None,
    tolerant: bool = False,
    beside: Card | None = None,
    searches: bool = False,
) -> Iterator[tuple[Setup, LiveTestbed]]:
    """Holds the card, and the user's own server down if they asked for that, until the block ends.

    `tolerant` tells of a flag that the engine has no counterpart for in `Setup.lacking`, and does not refuse it.
    `beside` is the card of an enclosing block, on which this one runs another command or engine.
    `searches` takes in the other choices of files and builds. Without it, only the first of each is there.
    """
    if beside:
        settings = settings.model_copy(update={"pause": None, "gpu": beside.address})
    inputs = read_inputs(settings, deployment or read_source(settings))
    machine = settings.machine or ThisMachine()
    choices = OtherChoices(inputs, wanted=searches)
    checks: list[Callable[[], None]] = []
    with ExitStack() as stack:

        def pause(namespace: str | None) -> None:
            if settings.pause:
                checks.append(stack.enter_context(paused(settings.pause, namespace)))

        for restored in restore_paused():
            say(f"Restored {restored}, which a killed tuner had paused.")
        launcher, found_gpu = _pods(inputs, pause) if inputs.in_cluster else _here(inputs, choices, consent)
        stack.enter_context(closing(launcher))
        for orphan in launcher.remove_orphans():
            say(f"Stopped {orphan}, which a killed tuner had left running.")
        gpu = found_gpu()
        inputs = probed(inputs, launcher, gpu.card)
        if not inputs.in_cluster:
            if missing := missing_files(inputs.settings, inputs.deployment):
                # Their headers show what would be refused. A mirror may send only whole files.
                with suppress(CannotRun, *[NoCounterpart] * tolerant):
                    assemble(inputs, gpu.card, launcher, on_hub=True)
            _fetch(missing, choices.downloads(inputs, gpu.card, launcher), consent)
        try:
            setup = assemble(inputs, gpu.card, launcher)
        except NoCounterpart as error:
            if not tolerant:
                raise
            as_written = replace(inputs, engine=Engine.guessed(inputs.deployment.argv))
            setup = replace(assemble(as_written, gpu.card, launcher), lacking=error)
        if store and not (tolerant or inputs.deployment.is_config):  # a night and a stored config have their study
            setup = continued(setup, store)
        setup, builds = choices.joined(setup, inputs, launcher, stack)
        if not beside:
            stack.enter_context(machine.hold(gpu.card))
            stack.enter_context(card_claimed(store.database, gpu.card, machine.patience_s) if store else nullcontext())
        if not inputs.in_cluster:
            pause(settings.namespace)
            if gpu.card.unmetered:  # its free memory was listed before orphans and the user's server had let go of it
                gpu = find_gpu(inputs.settings, inputs.written)

        def testbed_of(launcher: Launcher, inputs: Inputs) -> LiveTestbed:
            return LiveTestbed(
                launcher,
                gpu,
                inputs.engine,
                env=inputs.trial_env,
                imposed=inputs.imposed,
                checks=checks,
                vram_limit_mib=settings.vram_limit,
                headroom_mib=settings.headroom_mib,
                hang_s=settings.hang_timeout,
                clock=machine.clock,
            )

        testbed = testbed_of(launcher, replace(inputs, engine=setup.baseline.engine))
        testbed.builds = {digest: testbed_of(*build) for digest, build in builds.items()}
        yield setup if beside else replace(setup, notes=(*setup.notes, *_tenant_notes(testbed))), testbed


def _here(inputs: Inputs, choices: OtherChoices, consent: Consent) -> tuple[Launcher, Callable[[], Gpu]]:
    """Where the engine has to be fetched, the models' downloads are agreed to with it."""
    settings, deployment = inputs.settings, inputs.deployment
    if not (deployment.program or deployment.image):  # with no command, no config.ini is looked to for the model
        model_files(settings, deployment)

    def launcher_for(card: Card) -> Launcher:
        launcher, downloads = engines.local_launcher(settings, deployment, card)
        if launcher is None:
            if engines.launcher_kind(settings, deployment) == "process":
                for file in model_files(settings, deployment):
                    if file and file.path:
                        model_shape(file, None, deployment, None)  # a bad model is refused before the engine's download
            needed = [*downloads, *missing_files(settings, deployment)]
            _fetch(needed, choices.downloads(inputs, card, None), consent)
            launcher = engines.local_launcher(settings, deployment, card)[0]
        assert launcher is not None
        return launcher

    gpu = (
        settings.machine.select_gpu(settings.gpu) if settings.machine else find_gpu(settings, deployment, launcher_for)
    )
    return launcher_for(gpu.card), lambda: gpu


def _fetch(needed: Sequence[engines.Download], optional: Sequence[engines.Download], consent: Consent) -> None:
    downloads = [*needed, *optional]
    if downloads and consent([what for what, _ in downloads]):
        for _, fetch in downloads:
            fetch()
    elif needed:
        raise CannotRun("Nothing was downloaded.", "Add --yes to agree, or give your own --binary and --model.")


def _pods(inputs: Inputs, pause: Callable[[str], None]) -> tuple[Launcher, Callable[[], Gpu]]:
    """A pod has to read the card's identity, so the user's server is paused first, and orphans go before it."""
    from tuner.setup import in_cluster  # slow to import

    pods = in_cluster.pod_launcher(inputs.settings, inputs.deployment)
    pause(pods.cluster.namespace)
    return pods, lambda: in_cluster.pod_gpu(pods, inputs.settings.gpu, inputs.deployment)


def _tenant_notes(testbed: LiveTestbed) -> list[str]:
    notes = []
    if desktop := [tenant for tenant in testbed.conditions.tenants if tenant.is_desktop]:
        notes.append(
            f"The desktop shares the card: {named(desktop)}. That leaves {testbed.limit_mib:,.0f} MiB available."
        )
    if others := [tenant for tenant in testbed.conditions.tenants if not tenant.is_desktop]:
        notes.append(
            f"Other work is on the card: {named(others)}. That leaves {testbed.limit_mib:,.0f} MiB available, and "
            "speeds will be off while it computes. If it is your server, stop it first or use --pause."
        )
    return notes
