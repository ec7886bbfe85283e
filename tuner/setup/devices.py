"""Which devices a command runs on, by its own flags and variables."""

import os
import re
from collections.abc import Mapping

from tuner.core.errors import BadInput
from tuner.core.records import Card
from tuner.core.text import many
from tuner.deployments import Deployment
from tuner.describe import split
from tuner.describe.command import Command
from tuner.describe.engine import Engine
from tuner.machine.group import UNREPORTED_MIB
from tuner.machine.nvml import nvidia_gpus
from tuner.machine.select import ALL, attached_gpus, engine_names
from tuner.setup.engines import launcher_kind
from tuner.setup.settings import Settings

VISIBLE = "CUDA_VISIBLE_DEVICES"
CPU = "cpu"
_DEVICE_LISTS = ("--device", split.DRAFT_DEVICE)


def wanted_gpu(settings: Settings, deployment: Deployment) -> str | None:
    """--gpu, else the devices that the command chooses, else None for the only one."""
    command = Command.parse(deployment.argv)
    listed = deployment.env.get(VISIBLE)
    if settings.gpu:
        if command.value("--device") == "none" and settings.gpu.strip().lower() != CPU:
            raise BadInput(
                f"The command has --device none, so it would not use the GPU {settings.gpu}.",
                "Drop that flag, or give --gpu cpu.",
            )
        return settings.gpu
    main = int(command.number("--main-gpu") or 0) if command.value("--split-mode") == "none" else 0
    if command.value("--device") == "none" or listed in ("", "-1") or main < 0:
        return CPU
    if launcher_kind(settings, deployment) == "kubernetes":  # a pod holds all its CUDA cards, whichever it uses
        every = dict.fromkeys(name for flag in _DEVICE_LISTS for name in split.named(command, flag))
        return None if all(name.upper().startswith("CUDA") for name in every) else ",".join(every)
    if not deployment.workload and (several := _beyond_one_cuda_card(settings, command, deployment, main)):
        return several
    named = _ordinals(command, "--device")
    ordinal = named[main] if main < len(named) else main
    if not (listed or ordinal or named):
        return None
    visible = (listed or os.environ.get(VISIBLE, "")).split(",")
    chosen = (visible[ordinal].strip() if ordinal < len(visible) else "") or str(ordinal)
    if chosen.isdigit() and not deployment.workload:
        _refuse_unknown_order({**({} if deployment.image else os.environ), **deployment.env})
    return chosen if listed or ordinal else None


def _beyond_one_cuda_card(settings: Settings, command: Command, deployment: Deployment, main: int) -> str | None:
    listed, is_alone = deployment.env.get(VISIBLE, ""), command.value("--split-mode") == "none"
    used = split.named(command, "--device")
    used = (used[main : main + 1] or used) if is_alone else used
    every = list(dict.fromkeys([*used, *split.named(command, split.DRAFT_DEVICE)])) if used else []
    are_cuda = all(name.upper().startswith("CUDA") for name in every) and not command.last("--rpc")
    if every and not (are_cuda and (len(every) == 1 or listed)):
        return ",".join(every)
    if "," in listed and (len(every) > 1 or not (every or is_alone)):
        if listed[0].isdigit():
            _refuse_unknown_order({**({} if deployment.image else os.environ), **deployment.env})
        return listed
    if every or listed:
        return None
    # A server that is told nothing spreads over every card.
    has_several = bool(settings.command or settings.source) and not settings.machine and len(attached_gpus()) > 1
    return (
        ALL if command.last("--rpc") or (not is_alone and (has_several or spans_cards(command, deployment))) else None
    )


def _refuse_unknown_order(env: Mapping[str, str]) -> None:
    """CUDA counts from the card that it thinks fastest, and NVML by the bus."""
    gpus = [] if env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" else nvidia_gpus()
    if len({gpu.card.name for gpu in gpus}) > 1:
        raise BadInput(
            "The command chooses its GPU by number, and CUDA may number unlike cards otherwise than nvidia-smi does.",
            f"Name the card: {' or '.join(f'--gpu {gpu.index} ({gpu.card.name})' for gpu in gpus)}. "
            "List several in CUDA's order, with commas.",
        )


def naming_other_cards(command: Command, card: Card) -> set[str]:
    """The flags that a trial's server would reject, or that would take it off the study's devices."""
    own = {device.name.lower() for device in card.members}
    names = {flag for flag in _DEVICE_LISTS if not own >= set(map(str.lower, split.named(command, flag)))}
    is_choosing = "--device" not in names and command.last("--device")
    places = len(split.named(command, "--device")) if is_choosing else len(own)
    return names | ({"--main-gpu"} if (command.number("--main-gpu") or 0) >= max(places, 1) else set())


def on_own_devices(command: Command, card: Card, settings: Settings, engine: Engine) -> Command:
    """Only CUDA cards can be hidden from a server in a way that every build obeys. Others have to be named."""
    sees_no_other = card.backends == {"CUDA"} and (card.uuid or not engine_names(settings.gpu))
    if not card.devices or sees_no_other or command.last("--device"):
        return command
    return command.with_flag(engine.flag("--device", ",".join(device.name for device in card.devices)))


def device_notes(command: Command, deployment: Deployment, card: Card) -> list[str]:
    notes = []
    named = split.named(command, "--device")
    is_renamed = len(named) == 1 and bool(_ordinals(command, "--device"))
    if "--device" in naming_other_cards(command, card) and not is_renamed:
        notes.append(
            f"Your command runs on {many(len(named), 'device')} ({', '.join(named)}), not on the {card.name} that is "
            f"watched here. To measure it as it is, give --gpu {','.join(named)}."
        )
    elif len(card.members) == 1 and spans_cards(command, deployment):
        notes.append(
            f"Your command spans several GPUs, but it is measured on one {card.name} alone. "
            "Name them all, as in --gpu 0,1."
        )
    if card.unmetered:
        notes.append(
            f"Memory on {', '.join(card.unmetered)} comes from the engine's own report, since NVML does not meter it. "
            f"That leaves out the driver's share, for which {UNREPORTED_MIB} MiB stay free, and other programs' work."
        )
    return notes


def spans_cards(command: Command, deployment: Deployment) -> bool:
    if command.value("--split-mode") == "none" or command.value("--device") == "none":
        return False
    if split.named(command, "--device"):
        return len({name.lower() for flag in _DEVICE_LISTS for name in split.named(command, flag)}) > 1
    is_divided = command.value("--split-mode") in ("tensor", "row") or len(split.given_shares(command)) > 1
    return is_divided or "," in deployment.env.get(VISIBLE, "") or "," in (command.value("--rpc") or "")


def _ordinals(command: Command, name: str) -> list[int]:
    return [int(number) for number in re.findall(r"CUDA(\d+)", command.value(name) or "", re.IGNORECASE)]
