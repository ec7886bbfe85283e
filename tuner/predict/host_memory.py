"""The server takes host memory for its prompt cache and checkpoints only as traffic fills them, which no trial does."""

import math
from dataclasses import dataclass
from functools import cached_property

from tuner.core.records import Config
from tuner.describe.placement import PINNING_MODES
from tuner.predict import buffers
from tuner.predict.fit import Fit

USABLE_SHARE = 0.9
SLIGHT_SHARE = 0.02  # a config may ask this much more of the host than the user's own, however full that leaves it
ADVISED_CACHE_SHARE, ADVISED_CHECKPOINTS_SHARE = 1 / 2, 1 / 4
PROMPT_CHECKPOINTS = 4  # that one prompt leaves in its slot; each turn of a conversation adds more


def prompt_cache_mib(config: Config) -> float:
    """The size that it may grow to. An engine without the flag has no such cache."""
    mib = float(config.knobs.get("cache_ram") or 0)
    return math.inf if mib < 0 else mib


@dataclass(frozen=True)
class HostMemory:
    fit: Fit
    own: Config
    total_mib: float
    conversations: bool
    own_host: "HostMemory | None" = None  # for other files or another build: that of the user's own

    def may_overrun(self, config: Config) -> bool:
        """Through what it adds to the user's own config. Mapped weights count, since paging them out is slow."""
        held_mib = self._held_mib(config)
        if held_mib - (self.own_host or self)._own_mib <= SLIGHT_SHARE * self.total_mib:
            return False
        mapped_mib = 0 if _is_locked(config) else self.fit.host_mib(config)
        return held_mib + mapped_mib > USABLE_SHARE * self.total_mib

    def warning(self, config: Config, server_mib: float = 0) -> str:
        """Where the prompt cache and the checkpoints may outgrow what the server itself leaves of the host."""
        cache_mib, checkpoints_mib = prompt_cache_mib(config), self.checkpoints_mib(config)
        if (locked_mib := self._locked_mib(config)) >= self.total_mib:
            return (
                f"The server may lock up to {locked_mib:,.0f} MiB, past the host's memory of "
                f"{self.total_mib:,.0f} MiB. Set --load-mode mmap."
            )
        server_mib = server_mib or locked_mib
        left_mib = max(self.total_mib - server_mib, 0)
        if cache_mib + checkpoints_mib <= left_mib:
            return ""
        growth, remedies = "without a limit" if math.isinf(cache_mib) else f"to {cache_mib:,.0f} MiB", []
        if checkpoints_mib >= 1:
            growth += f" and the slots' checkpoints to {checkpoints_mib:,.0f} MiB"
        if cache_mib > ADVISED_CACHE_SHARE * left_mib:
            remedies.append(f"--cache-ram {int(ADVISED_CACHE_SHARE * left_mib)}")
        if checkpoints_mib > ADVISED_CHECKPOINTS_SHARE * left_mib:
            count = self._checkpoints(config) * ADVISED_CHECKPOINTS_SHARE * left_mib / checkpoints_mib
            remedies.append(f"--ctx-checkpoints {int(count)}")
        return (
            f"The prompt cache may grow {growth}, past the host's memory of {self.total_mib:,.0f} MiB"
            f"{f', of which the server takes {server_mib:,.0f}' if server_mib else ''}. "
            f"Set {' and '.join(remedies)} or less."
        )

    def checkpoints_mib(self, config: Config) -> float:
        demand = self.fit.demand(config)
        return demand.slots * self._checkpoints(config) * buffers.checkpoint_mib(self.fit.model.target, demand)

    @cached_property
    def _own_mib(self) -> float:
        return self._held_mib(self.own)

    def _checkpoints(self, config: Config) -> int:
        most = int(config.knobs.get("checkpoints", 0))
        return most if self.conversations else min(most, PROMPT_CHECKPOINTS)

    def _held_mib(self, config: Config) -> float:
        """A cache that fills the host alone is warned of, and counts at the size that the warning advises."""
        cache_mib = prompt_cache_mib(config)
        cache_mib = cache_mib if cache_mib < self.total_mib else ADVISED_CACHE_SHARE * self.total_mib
        return cache_mib + self.checkpoints_mib(config) + self._locked_mib(config)

    def _locked_mib(self, config: Config) -> float:
        return self.fit.host_mib(config) if _is_locked(config) else 0


def _is_locked(config: Config) -> bool:
    return config.knobs.get("load_mode") in (*PINNING_MODES, "mmap+mlock")
