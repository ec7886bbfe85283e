"""What the launchers share: how a server is set up, stopped, logged and measured on this machine."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import psutil

from tuner.core.errors import CannotRun
from tuner.core.records import Card

# Between SIGTERM and SIGKILL. An idle server ends in milliseconds, and a busy one has nothing to save.
STOP_GRACE_S = 2
RUN_TIMEOUT_S = 120  # --help initialises CUDA, which may first compile kernels for the card


def acts_as_flag(variable: str) -> bool:
    return variable.startswith("LLAMA_ARG_") or variable == "LLAMA_API_KEY"


def device_env(card: Card) -> dict[str, str]:
    if card.is_cpu:
        # conda-forge's CPU builds also carry the Vulkan backend. Metal and SYCL cannot be hidden so, only left unused.
        return {"CUDA_VISIBLE_DEVICES": "", "GGML_VK_VISIBLE_DEVICES": "", "LLAMA_ARG_DEVICE": "none"}
    return {"CUDA_VISIBLE_DEVICES": card.uuid} if card.uuid else {}


def device_files(card: Card) -> list[str]:
    """What a container needs of the host for backends that no container toolkit serves."""
    nodes = {"ROCm": ("/dev/kfd", "/dev/dri"), "Vulkan": ("/dev/dri",), "SYCL": ("/dev/dri",)}
    return sorted({node for device in card.devices if not device.uuid for node in nodes.get(device.backend, ())})


def signed_code(code: int) -> int:
    """Shells and containers report death by signal N as 128 + N."""
    return 128 - code if 128 < code < 160 else code


def family(root: psutil.Process) -> list[psutil.Process]:
    try:
        return [root, *root.children(recursive=True)] if root.is_running() else []
    except psutil.NoSuchProcess:
        return []


def resident_mib(processes: Iterable[psutil.Process]) -> float:
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            total += process.memory_info().rss
    return total / 2**20


def create_log(path: Path) -> BinaryIO:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)  # a log quotes prompts
        return path.open("wb", buffering=0)
    except OSError as error:
        raise unwritable(path, error) from error


def read_log(path: Path) -> str:
    return path.read_bytes().decode(errors="replace")


def unwritable(path: Path, error: OSError) -> CannotRun:
    return CannotRun(f"Cannot write {path}: {error.strerror}.", "Free some space, or set TUNER_HOME to another folder.")
