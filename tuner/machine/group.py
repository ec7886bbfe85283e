"""Several devices as one, and devices that only the engine knows of."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tuner.core.records import Card, Device
from tuner.machine.gpu import Gpu, Reading, Tenant

ENGINE_NAME = re.compile(r"(cuda|vulkan|rocm|sycl|mtl|rpc)\d+|metal", re.IGNORECASE)
_LISTED = re.compile(r"^ +(\w+): (.*) \((\d+) MiB, (\d+) MiB free\)\s*$", re.MULTILINE)
# An engine logs its buffers, and not what its driver and its scratch space take. This much is kept free for those.
UNREPORTED_MIB = 384


class ListedGpu(Gpu):
    """As --list-devices showed it. It has no meter, so what it reads never changes."""

    def __init__(self, description: str, total_mib: float, free_mib: float, uuid: str | None = None) -> None:
        self.card = Card(description, total_mib, uuid)
        self._reading = Reading(total_mib - free_mib, max(free_mib - UNREPORTED_MIB, 0))

    def read(self) -> Reading:
        return self._reading

    def tenants(self) -> tuple[Tenant, ...]:
        return ()


class GpuGroup(Gpu):
    """`members` are by the engine's names. `uuid` lists the NVIDIA cards that the engine is shown, if not all."""

    def __init__(self, members: Mapping[str, Gpu], uuid: str | None = None) -> None:
        self._members = members
        devices = [
            Device(name, gpu.card.name, gpu.card.total_mib, gpu.card.uuid, not isinstance(gpu, ListedGpu))
            for name, gpu in members.items()
        ]
        driver = next(filter(None, (gpu.card.driver for gpu in members.values())), None)
        self.card = replace(card_of(devices), uuid=uuid, driver=driver, power_limit_w=self.read().power_limit_w)

    def read_each(self) -> dict[str, Reading]:
        return {name: gpu.read() for name, gpu in self._members.items()}

    def read(self) -> Reading:
        each = self.read_each().values()
        return Reading(
            used_mib=sum(one.used_mib for one in each),
            free_mib=sum(one.free_mib for one in each),
            energy_j=_total([one.energy_j for one in each]),
            power_limit_w=_total([one.power_limit_w for one in each]),
            throttled=next(filter(None, (one.throttled for one in each)), ""),
        )

    def tenants(self) -> tuple[Tenant, ...]:
        return tuple({one.pid: one for gpu in self._members.values() for one in gpu.tenants()}.values())


def _total(figures: Sequence[float | None]) -> float | None:
    return None if None in figures else sum(filter(None, figures))


def card_of(devices: Sequence[Device]) -> Card:
    kinds = Counter(map(_kind, devices))
    name = " + ".join(kind if count == 1 else f"{count} x {kind}" for kind, count in kinds.items())
    return Card(name, sum(one.total_mib for one in devices), devices=tuple(devices))


def _kind(device: Device) -> str:
    if device.backend == "RPC":  # it is described by its address, which says nothing of what it is
        return "RPC device"
    return "virtual " * (device.host_card is not None) + re.sub(r" \(.*", "", device.description)


def listed_gpus(listing: str, nvidia: Sequence[Gpu]) -> dict[str, Gpu]:
    """The devices in the output of --list-devices, in the order in which the server fills them.

    NVML meters those that it can tell by name. CUDA keeps cards of one name in NVML's order, and Vulkan need not.
    A virtual device has no meter of its own, but whoever uses it holds its card.
    """
    rows = [row for row in _LISTED.findall(listing) if int(row[2])]  # BLAS has no memory
    unclaimed, found = list(nvidia), {}
    for name, description, total_mib, free_mib in sorted(rows, key=lambda row: not row[0].startswith("RPC")):
        alike = [gpu for gpu in unclaimed if gpu.card.name == description]
        if alike and (name.startswith("CUDA") or len(alike) == sum(row[1] == description for row in rows) == 1):
            found[name] = unclaimed.pop(unclaimed.index(alike[0]))
        else:
            place = Device(name, description).host_card
            uuid = nvidia[place].card.uuid if place is not None and place < len(nvidia) else None
            found[name] = ListedGpu(description, int(total_mib), int(free_mib), uuid)
    return found
