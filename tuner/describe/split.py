"""The knobs of a config on several devices.

split         layer, tensor or row (--split-mode), or the name of the one device that holds the model
shares        such as 33/32 (--tensor-split), or free: the server divides by free memory
draft_device  the devices of a drafter's file (--spec-draft-device), or same
"""

import re
from collections.abc import Sequence

from tuner.core.errors import BadInput
from tuner.core.records import Knobs, Value
from tuner.describe.command import Command
from tuner.describe.engine import Engine

MODES = ("layer", "tensor", "row")
FREE, SAME = "free", "same"
DRAFT_DEVICE = "--spec-draft-device"


def named(command: Command, flag: str) -> list[str]:
    return [name for name in (command.value(flag) or "").split(",") if name not in ("", "none")]


def given_shares(command: Command) -> list[float]:
    text = command.value("--tensor-split")
    if text and not re.fullmatch(r"(\d+\.?\d*|\.\d+)([,/]+(\d+\.?\d*|\.\d+))*", text):
        raise BadInput(f"--tensor-split is '{text}' in the command.", "Write a number for each device, such as 3,1.")
    return [float(share) for share in re.split(r"[,/]+", text)] if text else []


def holders(command: Command, devices: Sequence[str], flag: str = "--device") -> list[str]:
    """The devices that the model is divided among, in order. The server takes their names in any case."""
    spelled = {name.lower(): name for name in devices}
    listed = [spelled.get(name.lower(), name) for name in named(command, flag)] or list(devices)
    main = int(command.number("--main-gpu") or 0)
    return listed[main : main + 1] or listed[:1] if command.value("--split-mode") == "none" else listed


def read(command: Command, devices: Sequence[str]) -> dict[str, Value]:
    used, shares = holders(command, devices), given_shares(command)
    return {
        "split": command.value("--split-mode") or "layer" if len(used) > 1 else used[0],
        "shares": "/".join(f"{share:g}" for share in shares) if any(shares) and len(used) > 1 else FREE,
        "draft_device": command.value(DRAFT_DEVICE) or SAME,
    }


def write(command: Command, knobs: Knobs, devices: Sequence[str], engine: Engine) -> Command:
    now, split = read(command, devices), str(knobs["split"])
    if split != now["split"]:
        command = command.without({"--split-mode", "--main-gpu"})
        if split not in MODES:
            command = command.without({"--tensor-split"}).with_flag(engine.flag("--device", split))
        elif len(named(command, "--device")) == 1:
            command = command.with_flag(engine.flag("--device", ",".join(devices)))
        if split in MODES[1:]:
            command = command.with_flag(engine.flag("--split-mode", split))
    if split in MODES and knobs["shares"] != read(command, devices)["shares"]:
        shares = engine.flag("--tensor-split", str(knobs["shares"]).replace("/", ","))
        command = command.without({shares.name}) if knobs["shares"] == FREE else command.with_flag(shares)
    if knobs["draft_device"] == now["draft_device"]:
        return command
    if knobs["draft_device"] == SAME:
        return command.without({DRAFT_DEVICE})
    return command.with_flag(engine.flag(DRAFT_DEVICE, knobs["draft_device"]))
