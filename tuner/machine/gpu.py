"""What the tuner needs to know of the device it measures on."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from tuner.core.records import Card

# NVML's clock event reasons, without idling and the software power cap: a card under full load sits at that.
_THROTTLES = {0x20 | 0x40: "overheating", 0x80: "the power supply's brake", 0x08: "a hardware slowdown"}


def throttle_cause(reasons: int) -> str:
    return next((why for bits, why in _THROTTLES.items() if reasons & bits), "")


@dataclass(frozen=True)
class Reading:
    used_mib: float  # by everyone
    free_mib: float
    energy_j: float | None = None  # a running counter
    power_limit_w: float | None = None
    throttled: str = ""  # why the clocks are held down; working at the usual power cap does not count


@dataclass(frozen=True)
class Tenant:
    """A process that holds memory on the device."""

    pid: int
    name: str
    used_mib: float | None
    is_desktop: bool


class Gpu(ABC):
    card: Card

    @abstractmethod
    def read(self) -> Reading:
        """Called from a watchdog thread, many times a second."""

    def read_each(self) -> dict[str, Reading]:
        """By the engine's names for the devices."""
        return {self.card.members[0].name: self.read()}

    @abstractmethod
    def tenants(self) -> tuple[Tenant, ...]: ...
