"""Which device a command runs on, by its own flags and variables."""

import os
import re
from collections.abc import Mapping

from tuner.core.errors import BadInput
from tuner.core.records import Card
from tuner.deployments import Deployment
from tuner.describe.command import Command
from tuner.describe.flags import known_flags
from tuner.machine.nvml import nvidia_gpus
from tuner.setup.settings import Settings

VISIBLE = "CUDA_VISIBLE_DEVICES"
CPU = "cpu"
_DEVICE_LISTS = ("--device", "--spec-draft-device")


def wanted_gpu(settings: Settings, deployment: Deployment) -> str | None:
    """--gpu, else the device that the command chooses, else None for the first card."""
    command = Command(tuple(known_flags().split(deployment.argv)))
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
    named = _ordinals(command, "--device")
    ordinal = named[main] if main < len(named) else main
    if not (listed or ordinal or named):
        return None
    visible = (listed or os.environ.get(VISIBLE, "")).split(",")
    chosen = (visible[ordinal].strip() if ordinal < len(visible) else "") or str(ordinal)
    if chosen.isdigit() and not deployment.workload:
        _refuse_unknown_order({**({} if deployment.image else os.environ), **deployment.env})
    return chosen if listed or ordinal else None


def _refuse_unknown_order(env: Mapping[str, str]) -> None:
    """CUDA counts from the card that it thinks fastest, and NVML by the bus."""
    gpus = [] if env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" else nvidia_gpus()
    if len({gpu.card.name for gpu in gpus}) > 1:
        raise BadInput(
            "The command chooses its GPU by number, and CUDA may number unlike cards otherwise than nvidia-smi does.",
            f"Name the card: {' or '.join(f'--gpu {gpu.index} ({gpu.card.name})' for gpu in gpus)}.",
        )


def naming_other_cards(command: Command, card: Card) -> set[str]:
    """The flags that a trial's server would reject: it sees the study's card alone, as CUDA0, or no card at all."""
    first_absent = 0 if card.is_cpu else 1
    names = {name for name in _DEVICE_LISTS if any(ordinal >= first_absent for ordinal in _ordinals(command, name))}
    return names | ({"--main-gpu"} if (command.number("--main-gpu") or 0) > 0 else set())


def spans_cards(command: Command, deployment: Deployment) -> bool:
    if command.value("--split-mode") == "none" or command.value("--device") == "none":
        return False
    if _ordinals(command, "--device"):
        return len({ordinal for name in _DEVICE_LISTS for ordinal in _ordinals(command, name)}) > 1
    return "," in deployment.env.get(VISIBLE, "") or bool(command.last("--tensor-split"))


def _ordinals(command: Command, name: str) -> list[int]:
    return [int(number) for number in re.findall(r"CUDA(\d+)", command.value(name) or "", re.IGNORECASE)]
