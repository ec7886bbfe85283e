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
COSTS = 2 * (len(SHARES) + 1)  # at each share and then of a large batch, from mapped memory and then from pinned
TERMS = 4 + len(SHARES)
LARGE_BATCH = 32

# First guesses, which launches correct. Routing has locality, so a cache hits more than its size, and tokens share.
_MISS_POWER, _BATCH_POWER = 3, 0.7
_USUAL_THREADS, _SERIAL_SHARE = 8, 2 / 3  # at that many, so much of the CPU's time is spent waiting for memory
PINNED_SPEEDUP = 3  # of uploads
# As multiples of a plain pass: one token's experts by the link, the same by the CPU, and all experts by the link.
_USUAL, _SPREAD = np.array([3, 1.5, 60, PINNED_SPEEDUP]), np.array([1.1, 0.6, 1.3, 0.5])
_BEND = 0.1  # how far the cost at one share may leave the curve


@dataclass(frozen=True)
class HostExperts:
    absent: float = 0  # of all experts, the share that is neither on the card nor in its cache
    missed: float = 0  # of those that a token chooses
    cpu_share: float = 1
    cpu_slowness: float = 1  # by its number of threads
    is_pinned: bool = False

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
        threads = max(int(knobs.get("threads") or _USUAL_THREADS), 1)
        return cls(
            absent=on_host * uncached,
            missed=on_host * uncached**_MISS_POWER,
            cpu_share=float(knobs.get("expert_cache_cpu_share", 0)) if uncached < 1 else 1,
            cpu_slowness=_SERIAL_SHARE + (1 - _SERIAL_SHARE) * _USUAL_THREADS / threads,
            is_pinned=knobs.get("load_mode") in placement.PINNING_MODES,
        )

    def counts(self, batch_tokens: Floats) -> Floats:
        """A row for a pass of each of these sizes, in the order of the costs. A slow CPU counts as more work for it."""
        on_cpu = self.cpu_share * self.cpu_slowness
        work = on_cpu + 1 - self.cpu_share
        at_shares = np.array([np.interp(on_cpu / work, SHARES, unit) for unit in np.eye(len(SHARES))])
        is_small = batch_tokens < LARGE_BATCH
        reads = is_small * batch_tokens**_BATCH_POWER * self.missed * work
        rows = np.column_stack([np.outer(reads, at_shares), ~is_small * self.absent])
        return np.hstack([rows * (not self.is_pinned), rows * self.is_pinned])


def costs(terms: Floats) -> Floats:
    """As multiples of a plain pass. The terms are on the last axis, and are standard normal beforehand."""
    link, cpu, large, pinning = np.split(_USUAL * np.exp(_SPREAD * terms[..., :4]), 4, axis=-1)
    bends, found = np.exp(_BEND * terms[..., 4:]), []
    for speedup in (1, pinning):
        side_by_side = np.hypot((1 - SHARES) * link / speedup, SHARES * cpu)  # between the longer one and their sum
        found += [side_by_side * bends, large / speedup]
    return np.concatenate(found, axis=-1)
