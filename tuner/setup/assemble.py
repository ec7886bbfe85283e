"""A setup from the user's command, an engine and the models' headers."""

import math
import re
from pathlib import Path

from tuner.core.documents import load_document
from tuner.core.errors import BadInput
from tuner.core.history import build_of
from tuner.core.paths import shipped
from tuner.core.records import Card
from tuner.deployments import Deployment
from tuner.deployments.secrets import engine_variables, flags_with_url_secrets, secret_flags
from tuner.describe.command import Command
from tuner.describe.dialect import server_facts
from tuner.describe.engine import Engine, is_plain_model
from tuner.describe.gguf import read_shape
from tuner.describe.knobs import Baseline
from tuner.describe.shape import ModelShape
from tuner.describe.translate import changes, translate
from tuner.describe.vetting import refuse_untunable, vet_speculation
from tuner.machine.host import HostGpu
from tuner.machine.launchers.base import Launcher
from tuner.machine.launchers.process import ProcessLauncher
from tuner.setup import devices, engines
from tuner.setup.inputs import Inputs
from tuner.setup.model_files import ModelFile, model_files, with_files
from tuner.setup.settings import Settings
from tuner.setup.setup import Setup

START_FLAGS = "--parallel 1 --kv-unified --flash-attn on --batch-size 2048 --ubatch-size 512"
START_CONTEXT = 32768
START_WEIGHTS_SHARE = 0.8  # of the card; a larger model starts from the server's own --fit


def assemble(inputs: Inputs, card: Card, launcher: Launcher | None, *, on_hub: bool = False) -> Setup:
    """`on_hub` reads the headers of the files that are not on this machine from the hub."""
    settings, deployment, engine, facts = inputs.settings, inputs.deployment, inputs.engine, server_facts()
    whole, written = engine.split(deployment.argv), engine.split(inputs.written.argv)
    given = whole.without(facts.launch_only | facts.secret | devices.naming_other_cards(whole, card))
    refuse_untunable(whole)
    if leaky := flags_with_url_secrets(given):  # a config is stored and exported
        raise BadInput(f"{leaky[0].spelling} has a password in its URL.", "Download the file, and give its path.")
    model, drafter = model_files(settings, deployment, on_hub=on_hub)
    preset = settings.preset
    target = model_shape(model, launcher, deployment, preset.model_shape if preset else None)
    drafter_shape = (
        model_shape(drafter, launcher, deployment, preset.draft_shape if preset else None) if drafter else None
    )
    if not is_plain_model(target, engine.dialect) or not target.vocabulary:
        raise BadInput(f"{model.text} is a drafter or a projector.", "Give the model that it belongs to.")
    target = _with_overridden_context(target, given, engine)
    if (settings.min_context or 0) > target.trained_context:
        raise BadInput(_context_cap(target), f"Lower --min-context to that. {_past_the_cap(target, engine)}")
    has_command = bool(settings.command or settings.source)
    start = () if has_command else _start(settings, engine, target, card).flags
    command = with_files(Command((*given.flags, *start)), engine, model, drafter)
    if unresolved := [word for word in deployment.unresolved if any(word in value for value in command.argv)]:
        raise BadInput(f"The command uses {unresolved[0]}, whose value is not known.", "Write the value in its place.")
    command = devices.on_own_devices(translate(command, engine, drafter_shape), card, settings, engine)
    drafter_path = (drafter.path or drafter.text) if drafter else None
    build = build_of(launcher.identity()) if launcher else ""
    base = Baseline(
        engine,
        command,
        target.layers,
        drafter_path,
        card.is_cpu,
        build=build,
        devices=tuple(device.name for device in card.devices),
        target_shape=target,
        drafter_shape=drafter_shape,
        searched_flags=tuple(inputs.space_file.flags),
    )
    notes = [*deployment.notes, *vet_speculation(base)]
    if int(base.config.knobs.get("context", 0)) > target.trained_context:
        notes.append(f"{_context_cap(target)} Your command asks for more. {_past_the_cap(target, engine)}")
    is_fetched = all(file.path for file in (model, drafter) if file)
    before = given if is_fetched else with_files(given, engine, model, drafter)  # a preset's plan has no paths
    if has_command and (changed := changes(before, command)):
        notes.append("\n  ".join([f"Your command, as it runs on this engine ({engine.dialect.name}):", *changed]))
    projector = command.value("--mmproj")
    is_local = isinstance(launcher, ProcessLauncher)
    env = {name: value for name, value in engine_variables(deployment.env).items() if name != devices.VISIBLE}
    dropped = {flag.name for flag in whole.flags} - {flag.name for flag in given.flags}
    notes += devices.device_notes(whole, deployment, card)
    host_mib = launcher.host_mib() if launcher else HostGpu().card.total_mib
    return Setup(
        settings=settings.model_copy(update={"directory": deployment.cwd or Path.cwd() if is_local else None}),
        card=card,
        baseline=base,
        target=target,
        drafter=drafter_shape,
        space_file=inputs.space_file,
        workload=inputs.workload,
        given_argv=given.argv if has_command else (),
        written_argv=written.without(facts.launch_only | secret_flags(written)).argv if has_command else None,
        request_filter=deployment.request_filter,
        projector_mib=model_shape(ModelFile(projector), launcher, deployment, None).weights_mib if projector else 0,
        host_mib=min(host_mib, (deployment.memory_limit_bytes or math.inf) / 2**20),
        env=env,
        version=inputs.version,
        program=tuple((engines.local_program(settings, deployment, card) or ()) if is_local else ()),
        image=None if is_local else settings.image or deployment.image,
        entrypoint=() if is_local else engines.program_in_image(settings, deployment),
        mounts=deployment.mounts,
        left_out=tuple(sorted(dropped | (deployment.env.keys() - env.keys()))),
        notes=tuple(notes),
        model_file=model,
        once_misread=_once_misread(inputs, from_hub=any(file and file.hub for file in (model, drafter))),
    )


def _once_misread(inputs: Inputs, *, from_hub: bool) -> dict[str, str]:
    misread = {"filters": "without llama-swap's filters"}
    if not (inputs.settings.concurrency or inputs.settings.request_rate):
        misread["load"] = "with one user at a time, though the server takes several"
    if inputs.written.folded or inputs.written.argv != inputs.deployment.argv:
        misread["command"] = "without some of the settings in its variables or config.ini"
    return misread | ({"model": "with other files of the repository than the server takes"} if from_hub else {})


def _with_overridden_context(target: ModelShape, command: Command, engine: Engine) -> ModelShape:
    """Of two overrides of one key, the server keeps the first."""
    key = re.escape(f"{target.architecture}.context_length")
    found = re.search(rf"(?:^|,){key}=int:(\d+)", ",".join(command.all_values("--override-kv")))
    tokens = int(found[1]) if found else target.trained_context
    scale = command.number("--rope-scale") or 1 / (command.number("--rope-freq-scale") or 1)
    if engine.dialect.yarn_lifts_context and command.value("--rope-scaling") == "yarn" and scale != 1:
        tokens = round((command.number("--yarn-orig-ctx") or tokens) * scale)
    return target.model_copy(update={"trained_context": tokens})


def _context_cap(target: ModelShape) -> str:
    return f"The model was trained for {target.trained_context:,} tokens, and the server gives a request no more."


def _past_the_cap(target: ModelShape, engine: Engine) -> str:
    if engine.dialect.yarn_lifts_context:
        return "To lift that limit, add --rope-scaling yarn --rope-scale FACTOR."
    return f"RoPE scaling lifts that only together with --override-kv {target.architecture}.context_length=int:TOKENS."


def _start(settings: Settings, engine: Engine, target: ModelShape, card: Card) -> Command:
    """Where the user has no command yet: one slot, with nothing left for the server to adjust if the model fits."""
    context = min(settings.min_context or START_CONTEXT, target.trained_context)
    fits = card.is_cpu or target.weights_mib < START_WEIGHTS_SHARE * (settings.vram_limit or card.total_mib)
    placement = "--fit on" if not fits else "--fit off" if card.is_cpu else "--fit off --n-gpu-layers 999"
    command = engine.split(f"--model - --ctx-size {context} {START_FLAGS} {placement}".split())
    return Command(tuple(flag for flag in command.flags if engine.spelling(flag.name)))


def model_shape(file: ModelFile, launcher: Launcher | None, deployment: Deployment, carried: str | None) -> ModelShape:
    """From the file, here or on the hub, and else from the shape that the preset carries."""
    if file.remote:
        return file.remote.shape
    if file.path is None:
        if carried is None:
            raise BadInput(
                f"{file.text} is not on this machine, so its shape is not known.", "Give the file's path with --model."
            )
        return load_document(shipped("studies") / "shapes" / f"{carried}.yaml", ModelShape)
    here = deployment.cwd or Path()
    if deployment.image and not launcher and not (here / file.path).exists():
        from tuner.machine.launchers.docker_files import on_host  # slow to import

        if on_host(file.path, deployment.mounts):
            return read_shape(file.path, lambda path: (on_host(path, deployment.mounts) or Path(path)).open("rb"))
        raise BadInput(
            f"{file.path} is a path inside the server's container, and none is running to read it from.",
            "Give a copy on this machine with --model or --draft, or run the study in the container, without --plan.",
        )
    return read_shape(file.path, launcher.open if launcher else lambda path: (here / path).open("rb"))
