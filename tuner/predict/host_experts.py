"""The work on experts that are kept in host memory, which is most of a round on a small card.

A small batch reads the experts that its tokens chose. Those that the card's cache lacks are uploaded or computed on the
CPU, side by side, so the best share between the two follows from two speeds. A large batch uploads nearly all of them.
"""

from dataclasses import dataclass

import numpy as np

from tuner.core.records import Knobs
from tuner.describe import placement
from tuner.describe.shape import ModelShape
from tuner.predict.regression import Floats

SHARES = np.array([0, 0.5, 0.8, 0.9, 1])  # of the misses, on the CPU; the cost of a read is interpolated between them
COSTS = len(SHARES) + 1  # the last is a large batch's
TERMS = COSTS + 2
LARGE_BATCH = 32

# First guesses, which launches correct. Routing has locality, so a cache hits more than its size, and tokens share.
_MISS_POWER, _BATCH_POWER = 3, 0.7
_SATURATING_THREADS = 6  # more of them wait for memory
# As multiples of a plain pass: one token's experts by the link, the same by the CPU, and all experts by the link.
_USUAL, _SPREAD = np.array([2, 1.5, 60]), np.array([1.1, 0.6, 1.3])
_BEND = 0.1  # how far the cost at one share may leave the curve


@dataclass(frozen=True)
class HostExperts:
    absent: float = 0  # of all experts, the share that is neither on the card nor in its cache
    missed: float = 0  # of those that a token chooses
    cpu_share: float = 1
    cpu_slowness: float = 1  # for want of threads

    @classmethod
    def of(cls, target: ModelShape, knobs: Knobs) -> "HostExperts":
        """A tensor pattern of the user's is taken to move them all, as the usual one does."""
        kind, layers = placement.parse(knobs.get("placement", "gpu"))
        sizes_mib = target.per_layer(target.experts_mib)
        moved = {"experts": layers, "layers": max(target.layers + 1 - layers, 0), "own": target.layers}
        host_mib = sum(sizes_mib[: moved.get(kind, 0)])
        if not host_mib:
            return cls()
        cache_mib = 0 if kind == "layers" else int(knobs.get("expert_cache", 0))  # a layer on the CPU is not cached
        on_host, uncached = host_mib / sum(sizes_mib), max(1 - cache_mib / host_mib, 0)
        return cls(
            absent=on_host * uncached,
            missed=on_host * uncached**_MISS_POWER,
            cpu_share=float(knobs.get("expert_cache_cpu_share", 0)) if uncached < 1 else 1,
            cpu_slowness=max(_SATURATING_THREADS / max(int(knobs.get("threads") or _SATURATING_THREADS), 1), 1),
        )

    def counts(self, batch_tokens: Floats) -> Floats:
        """A row for a pass of each of these sizes, in the order of the costs. A slow CPU counts as more work for it."""
        on_cpu = self.cpu_share * self.cpu_slowness
        work = on_cpu + 1 - self.cpu_share
        at_shares = np.array([np.interp(on_cpu / work, SHARES, unit) for unit in np.eye(len(SHARES))])
        is_small = batch_tokens < LARGE_BATCH
        reads = is_small * batch_tokens**_BATCH_POWER * self.missed * work
        return np.column_stack([np.outer(reads, at_shares), ~is_small * self.absent])


def costs(terms: Floats) -> Floats:
    """As multiples of a plain pass. The terms are on the last axis, and are standard normal beforehand."""
    link, cpu, large = np.split(_USUAL * np.exp(_SPREAD * terms[..., :3]), 3, axis=-1)
    side_by_side = np.hypot((1 - SHARES) * link, SHARES * cpu)  # between the longer of the two and their sum
    return np.concatenate([side_by_side * np.exp(_BEND * terms[..., 3:]), large], axis=-1)
