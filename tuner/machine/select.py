"""Which device a study runs on, and having it to itself."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

from tuner.core.errors import BadInput, CannotRun, suggest
from tuner.core.records import Card
from tuner.machine.gpu import Gpu
from tuner.machine.group import ENGINE_NAME, GpuGroup
from tuner.machine.host import HostGpu
from tuner.machine.lock import machine_lock
from tuner.machine.nvml import NvmlGpu, nvidia_gpus
from tuner.machine.profiles import find_profile, is_name_of, is_short_for, profile_of, profiles

ALL = "all"


def attached_gpus() -> list[Gpu]:
    """The cards that CUDA_VISIBLE_DEVICES leaves, in its order."""
    return list(_visible(nvidia_gpus()))


def select_gpu(wanted: str | None) -> Gpu:
    """By profile, name, nvidia-smi's index or UUID, a list of those, `all` or `cpu`. With no wish, the first card."""
    wanted = (wanted or "").strip()
    if wanted.lower() == "cpu":
        return HostGpu()
    present = nvidia_gpus()
    visible = _visible(present)
    words = [word.strip() for word in wanted.split(",")]
    if len(words) > 1 and any(word.lower() in ("", "cpu", ALL) or ENGINE_NAME.fullmatch(word) for word in words):
        raise BadInput(
            f"'{wanted}' is not a list of GPUs. NVIDIA's driver shows {_described(visible) or 'none'}.",
            "Write it as 0,1 or 3090,3090, or by the engine's names alone, as Vulkan0,Vulkan1.",
        )
    if wanted.lower() == ALL:
        words = [gpu.card.uuid or "" for gpu in visible] or [""]
    for word in words:  # a slip is named before a card that is only absent
        with suppress(CannotRun):
            _matching(word, present, visible)
    chosen: list[NvmlGpu] = []
    for word in words:
        left = [gpu for gpu in _matching(word, present, visible) if gpu not in chosen]
        if not left:
            kind = BadInput if _is_address(word) else CannotRun
            raise kind(
                f"'{wanted}' asks for one card twice; found {_described(visible)}.", "Name each of those cards once."
            )
        chosen.append(left[0])
    if len(chosen) == 1:
        return chosen[0]
    uuids = ",".join(gpu.card.uuid or "" for gpu in chosen)
    return GpuGroup({f"CUDA{place}": gpu for place, gpu in enumerate(chosen)}, uuids)


def engine_names(wanted: str | None) -> list[str]:
    """Empty unless --gpu names devices as the engine does."""
    words = [word.strip() for word in (wanted or "").split(",")]
    return words if all(ENGINE_NAME.fullmatch(word) for word in words if word) and any(words) else []


def select_listed(wanted: str | None, listed: Mapping[str, Gpu], uuid: str | None = None) -> Gpu:
    """Among the engine's devices: by their names, or `all`. With no wish, the only one."""
    found = ", ".join(f"{name} ({gpu.card.name}, {gpu.card.total_mib:,.0f} MiB)" for name, gpu in listed.items())
    spelled = {name.lower(): name for name in listed}
    names = [spelled.get(word.lower(), word) for word in engine_names(wanted)] or list(listed)
    if "" in names or len(set(names)) < len(names):
        raise BadInput(f"'{wanted}' is not a list of devices. The engine lists {found or 'none'}.", "Name each once.")
    if absent := [name for name in names if name not in listed]:
        raise CannotRun(
            f"The engine has no device {absent[0]}. It lists {found or 'none'}.",
            "Give one that it lists, or a build with that backend by --binary or --image.",
        )
    if not wanted and len(names) > 1:  # it would pass over an integrated one, and its list does not tell which that is
        raise BadInput(f"The engine lists several devices: {found}.", f"Choose with --gpu, as in --gpu {names[0]}.")
    if names == list(listed) == ["CUDA0"] and listed["CUDA0"].card.uuid:
        return listed["CUDA0"]
    return GpuGroup({name: listed[name] for name in names}, uuid)


def _is_address(wanted: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,2}|(?:gpu|mig)-[0-9a-f-]+", wanted, re.IGNORECASE))


def _described(gpus: Sequence[NvmlGpu]) -> str:
    return ", ".join(f"{gpu.card.name} ({gpu.card.total_mib:,.0f} MiB, GPU {gpu.index})" for gpu in gpus)


def _matching(wanted: str, present: Sequence[NvmlGpu], visible: list[NvmlGpu]) -> list[NvmlGpu]:
    profile = find_profile(wanted)
    is_address = _is_address(wanted)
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
        return matches
    if wanted and not profile and not is_address:
        known = [*(gpu.card.name for gpu in visible), "cpu", *(profile.key for profile in profiles())]
        found = f" Found {_described(visible)}." if visible else ""
        others = "Other makers' devices go by the engine's names, such as Vulkan0, ROCm0 or MTL0."
        raise BadInput(f"Unknown GPU '{wanted}'.{found}", f"{suggest(wanted, known)} {others}")
    hidden = " CUDA_VISIBLE_DEVICES hides a card." if len(visible) < len(present) else ""
    name = profile.names[0] if profile else f"GPU {wanted}"
    if not visible:
        cause = f"This machine has no {name}: no NVIDIA GPU was found." if wanted else "No NVIDIA GPU was found."
        raise CannotRun(cause + hidden, "Use --gpu cpu to tune on the processor, or see whether nvidia-smi works.")
    plan = ", or add --plan to see what would fit" if profile else ""
    raise CannotRun(
        f"This machine has no {name}; found {_described(visible)} instead.{hidden}",
        f"Use --gpu {visible[0].index} to tune on that card{plan}.",
    )


@contextmanager
def hold(card: Card) -> Iterator[None]:
    """Keep other tuners off the card. The system drops the lock when its holder dies, however it dies."""
    with ExitStack() as held:
        try:
            others = [one.description if one.backend == "RPC" else one.name for one in card.devices if not one.uuid]
            for name in [] if card.is_cpu else dict.fromkeys([*card.uuids, *others] or [card.name]):
                held.enter_context(machine_lock(name))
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
