"""Which device a study runs on, and having it to itself."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from tuner.core.errors import BadInput, CannotRun, suggest
from tuner.core.records import Card
from tuner.machine.gpu import Gpu
from tuner.machine.host import HostGpu
from tuner.machine.lock import machine_lock
from tuner.machine.nvml import NvmlGpu, nvidia_gpus
from tuner.machine.profiles import find_profile, is_name_of, is_short_for, profile_of, profiles


def attached_gpus() -> list[Gpu]:
    """The cards that CUDA_VISIBLE_DEVICES leaves, in its order."""
    return list(_visible(nvidia_gpus()))


def select_gpu(wanted: str | None) -> Gpu:
    """By profile, name, nvidia-smi's index, UUID or `cpu`. With no wish, the first visible card."""
    wanted = (wanted or "").strip()
    if wanted.lower() == "cpu":
        return HostGpu()
    present = nvidia_gpus()
    visible = _visible(present)
    profile = find_profile(wanted)
    is_address = bool(re.fullmatch(r"[0-9]{1,2}|(?:gpu|mig)-[0-9a-f-]+", wanted, re.IGNORECASE))
    if not wanted:
        matches = visible
    elif is_address:
        matches = [gpu for gpu in visible if _has_address(gpu, wanted)]
    else:
        matches = (
            [gpu for gpu in visible if is_name_of(wanted, gpu.card.name, gpu.card.total_mib)]
            or [gpu for gpu in visible if profile and profile_of(gpu.card) == profile]
            or [gpu for gpu in visible if is_short_for(wanted, gpu.card)]
        )
    if matches:
        return matches[0]
    if wanted and not profile and not is_address:
        known = [*(gpu.card.name for gpu in visible), "cpu", *(profile.key for profile in profiles())]
        raise BadInput(f"Unknown GPU '{wanted}'.", suggest(wanted, known))
    hidden = " CUDA_VISIBLE_DEVICES hides a card." if len(visible) < len(present) else ""
    name = profile.names[0] if profile else f"GPU {wanted}"
    if not visible:
        cause = f"This machine has no {name}: no NVIDIA GPU was found." if wanted else "No NVIDIA GPU was found."
        raise CannotRun(cause + hidden, "Use --gpu cpu to tune on the processor, or see whether nvidia-smi works.")
    found = ", ".join(f"{gpu.card.name} ({gpu.card.total_mib:,.0f} MiB, GPU {gpu.index})" for gpu in visible)
    plan = ", or add --plan to see what would fit" if profile else ""
    raise CannotRun(
        f"This machine has no {name}; found {found} instead.{hidden}",
        f"Use --gpu {visible[0].index} to tune on that card{plan}.",
    )


@contextmanager
def hold(card: Card) -> Iterator[None]:
    """Keep other tuners off the card. The system drops the lock when its holder dies, however it dies."""
    with ExitStack() as held:
        try:
            if not card.is_cpu:
                held.enter_context(machine_lock(card.uuid or card.name))
        except (BlockingIOError, TimeoutError):
            raise CannotRun(
                f"Another tuner is using the {card.name}.", "Wait for it to finish, or choose another card with --gpu."
            ) from None
        except OSError as error:
            raise CannotRun(f"Cannot lock {error.filename}: {error.strerror}.", "Make it readable to you.") from error
        yield


def _visible(gpus: Sequence[NvmlGpu]) -> list[NvmlGpu]:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return list(gpus)
    visible = []
    for address in listed.split(","):
        matches = [gpu for gpu in gpus if _has_address(gpu, address.strip())]
        if not matches:  # CUDA stops at the first entry that it does not know
            break
        visible.append(matches[0])
    return visible


def _has_address(gpu: NvmlGpu, address: str) -> bool:
    is_uuid = address.lower().startswith(("gpu-", "mig-"))
    return (gpu.card.uuid or "").lower().startswith(address.lower()) if is_uuid else address == str(gpu.index)
