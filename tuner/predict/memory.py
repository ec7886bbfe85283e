"""What a config will hold in memory: arithmetic on the model's shape, corrected by the launches seen so far."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

import numpy as np

from tuner.describe.shape import ModelShape
from tuner.predict import buffers
from tuner.predict.buffers import CONTEXT_STEP
from tuner.predict.demand import Demand, DraftContext
from tuner.predict.regression import robust_fit

__all__ = ["Demand", "Estimate", "MemoryModel", "Observation"]

# Beyond the logged buffers of b9222 on an H100: the CUDA context, and what a quantized cache added to it.
_CUDA_RUNTIME_MIB = 600
_CUDA_QUANTIZED_KV_MIB = 100
_HOST_RUNTIME_MIB = 100  # the server's code and vocabulary
_WINDOW_TOKENS, _WINDOW_UBATCH = 256, 128  # of a drafter without a cache: BeeLlama 0.1 gives it this context

# How far each part may be off before any launch, as a share of it. Launches are explained by the least certain.
_DOUBT = {"weights": 0.01, "KV cache": 0.02, "recurrent state": 0.05, "drafter": 0.1, "MTP head": 0.1}
_DOUBT |= {"rollback state": 0.05, "expert cache": 0.05}
_DOUBT_OF_OTHERS = 0.3
_NOISE_MIB = 15
_REPORTED_SHARE = 0.02  # of a driver's doubts and noise, where the engine's report is the meter


@dataclass(frozen=True)
class Observation:
    demand: Demand
    peak_mib: float
    filled_tokens: int  # the deepest that the context got


@dataclass(frozen=True)
class Estimate:
    device_mib: float  # with the context full; resident host memory where there is no GPU
    floor_mib: float  # with less than this it cannot fit, whatever the estimate's errors
    host_mib: float
    parts: Mapping[str, float]  # they add up to device_mib
    needed_mib: float  # the memory on offer at which it just fits: more than device_mib where one device fills first
    by_device_mib: Mapping[str, float] = field(default_factory=dict)  # where there are several


@dataclass(frozen=True)
class MemoryModel:
    target: ModelShape
    drafter: ModelShape | None = None
    corrections: Mapping[str, float] = field(default_factory=dict, hash=False)  # by term, in units of its doubt

    def estimate(self, demand: Demand, filled_tokens: int | None = None) -> Estimate:
        if demand.room and demand.device is None:
            return self._on_several(demand, filled_tokens)
        parts, floor_mib, host_mib = self._arithmetic(demand, filled_tokens)
        if self.corrections:
            correction = sum(
                mib * self.corrections.get(term, 0) for term, mib in _doubts(self.target, demand, parts).items()
            )
            parts["correction"] = max(correction, floor_mib - sum(parts.values()))
        device_mib = sum(parts.values())
        shown = {name: mib for name, mib in parts.items() if mib}
        return Estimate(device_mib, floor_mib, host_mib if demand.on_gpu else device_mib, shown, device_mib)

    def _on_several(self, demand: Demand, filled_tokens: int | None) -> Estimate:
        each = {name: self.estimate(replace(demand, device=name), filled_tokens) for name, _ in demand.room}
        parts: dict[str, float] = defaultdict(float)
        for name, mib in (part for one in each.values() for part in one.parts.items()):
            parts[name] += mib
        needed_mib = max(each[name].device_mib / share for name, share in demand.room)
        if demand.will_be_balanced:  # to within a layer on each
            used = [share for name, share in demand.room if each[name].device_mib]
            needed_mib = (sum(parts.values()) + len(used) * max(self.target.layer_mib)) / (sum(used) or 1)
        return Estimate(
            device_mib=sum(parts.values()),
            floor_mib=max(each[name].floor_mib / share for name, share in demand.room),
            host_mib=self._arithmetic(demand, filled_tokens)[2],
            parts=dict(parts),
            needed_mib=needed_mib,
            by_device_mib={name: one.device_mib for name, one in each.items()},
        )

    def corrected(self, observations: Sequence[Observation]) -> "MemoryModel":
        """The model that these launches support, in place of any earlier correction."""
        doubts, misses, noises = [], [], []
        for seen in observations:
            parts, floor_mib, _ = self._arithmetic(seen.demand, seen.filled_tokens)
            # Far below the floor, the launch was not what its demand says, or its memory could not be read.
            if seen.peak_mib > 0.8 * floor_mib:
                doubts.append(_doubts(self.target, seen.demand, parts))
                misses.append(seen.peak_mib - sum(parts.values()))
                noises.append(_NOISE_MIB * _driver_share(seen.demand))
        if not misses:
            return replace(self, corrections={})
        terms = sorted(set().union(*doubts))
        design = np.array([[row.get(term, 0) for term in terms] for row in doubts])
        fit = robust_fit(design, np.array(misses), np.array(noises))
        return replace(self, corrections=dict(zip(terms, fit.tolist(), strict=True)))

    def largest_context(self, demand: Demand, limit_mib: float) -> int:
        """For one request, which the server gives no more than the trained context. 0 if none fits."""
        step = CONTEXT_STEP * buffers.streams(demand)
        pools = range(step, step * (self.target.trained_context // CONTEXT_STEP) + 1, step)
        return CONTEXT_STEP * bisect_left(
            pools, True, key=lambda tokens: not self._fits(replace(demand, context_tokens=tokens), limit_mib)
        )

    def fewest_cpu_experts(self, demand: Demand, limit_mib: float) -> int | None:
        counts = range(self.target.layers + 1)
        return next((n for n in counts if self._fits(replace(demand, cpu_expert_layers=n), limit_mib)), None)

    def fewest_cpu_ffn_layers(self, demand: Demand, limit_mib: float) -> int | None:
        counts = range(self.target.layers + 1)
        return next((n for n in counts if self._fits(replace(demand, cpu_ffn_layers=n), limit_mib)), None)

    def most_gpu_layers(self, demand: Demand, limit_mib: float) -> int | None:
        """As -ngl counts them: the whole model is its layers, its MTP head and its output."""
        counts = range(self.target.layers + self.target.mtp_layers + 1, -1, -1)
        return next((n for n in counts if self._fits(replace(demand, gpu_layers=n), limit_mib)), None)

    def balanced_layers(self, demand: Demand) -> list[int]:
        """How many layers each device gets, the output among them, so that the fullest has the most room left."""
        names, room = [name for name, _ in demand.shares], dict(demand.room)
        layers = len(buffers.held_shares(self.target, demand)) - buffers.first_gpu_layer(self.target, demand)
        ends = [
            round(layers * end / sum(map(room.__getitem__, names))) for end in accumulate(room[name] for name in names)
        ]
        counts = [end - start for start, end in pairwise([0, *ends])]

        def fullness(counts: list[int]) -> list[float]:
            shares = tuple((name, count / max(layers, 1)) for name, count in zip(names, counts, strict=True))
            return [
                self.estimate(replace(demand, shares=shares, device=name)).device_mib / room[name] for name in names
            ]

        now = fullness(counts)
        for _ in range(layers):
            fullest, emptiest = now.index(max(now)), now.index(min(now))
            moved = [count - (at == fullest) + (at == emptiest) for at, count in enumerate(counts)]
            if min(moved) < 0 or max(then := fullness(moved)) >= max(now):
                break
            counts, now = moved, then
        return counts

    def _fits(self, demand: Demand, limit_mib: float) -> bool:
        return self.estimate(demand).needed_mib <= limit_mib

    def _arithmetic(self, demand: Demand, filled_tokens: int | None) -> tuple[dict[str, float], float, float]:
        """The parts on the device, the floor, and what stays on the host beside a GPU."""
        target = self.target
        held = {
            "weights": buffers.weights(target, demand),
            "KV cache": buffers.kv_cache(target, demand),
            "recurrent state": buffers.recurrent_state(target, demand),
        }
        parts = {name: split.gpu_mib if demand.on_gpu else split.total_mib for name, split in held.items()}
        uses_head = demand.draft and demand.draft.cache == "head"
        # A fork may skip a head that it will not use, where the engine that it came from loads it.
        floor_mib = max(sum(parts.values()) - (target.mtp_mib if demand.loads_head and not uses_head else 0), 0)
        parts["rollback state"] = parts["recurrent state"] * demand.spare_states
        parts["compute"] = _compute_mib(target, demand)
        if demand.draft:
            parts["MTP head" if uses_head else "drafter"] = self._draft_mib(demand, demand.draft)
        parts["projector"] = demand.projector_mib * (demand.device is None or demand.device == demand.shares[0][0])
        if not demand.on_gpu:
            return parts | {"runtime": _HOST_RUNTIME_MIB}, floor_mib, 0
        parts["expert cache"] = buffers.expert_cache_mib(target, demand)
        if demand.device not in demand.unmetered and (demand.device is None or any(parts.values())):
            filled = buffers.stream_cells(demand) if filled_tokens is None else filled_tokens
            parts["scratch"] = buffers.scratch_mib(target, demand, filled)
            parts["runtime"] = _CUDA_RUNTIME_MIB + _CUDA_QUANTIZED_KV_MIB * (min(demand.k_bits, demand.v_bits) < 16)
        return parts, floor_mib, sum(split.host_mib for split in held.values()) + _HOST_RUNTIME_MIB

    def _draft_mib(self, demand: Demand, draft: DraftContext) -> float:
        shape = self.drafter if draft.from_file else self.target
        if not shape:
            return 0
        own = replace(demand, k_bits=draft.k_bits, v_bits=draft.v_bits, ubatch=draft.ubatch or demand.ubatch)
        own = replace(own, outputs=draft.outputs, gpu_layers=draft.gpu_layers, cpu_expert_layers=0, cpu_ffn_layers=0)
        if draft.shares is not None:
            own = replace(own, shares=draft.shares, splits_tensors=own.splits_tensors and len(draft.shares) > 1)
        if not draft.cache:
            own = replace(own, context_tokens=_WINDOW_TOKENS, ubatch=_WINDOW_UBATCH, kv_unified=True)
        held = [buffers.weights(shape, own)] if draft.from_file else []
        if draft.cache == "layers":
            held += [buffers.kv_cache(shape, own), buffers.recurrent_state(shape, own)]
        held_mib = sum(split.gpu_mib if demand.on_gpu else split.total_mib for split in held)
        has_output = demand.device is None or bool(buffers.held_shares(self.target, demand)[-1])
        held_mib += buffers.hidden_states_mib(self.target, shape, draft.hidden_rows) * has_output
        if draft.cache == "head" and shape.layers:  # a head with no trunk at all, as Gemma's, reads the target's cache
            share = 1 if own.device is None else buffers.held_shares(shape, own)[shape.layers]
            held_mib += buffers.head_kv_cache_mib(self.target, shape.mtp_layers, own) * share
            return held_mib + _compute_mib(self.target, own, of_head=True)
        return held_mib + _compute_mib(shape, own, draft.logit_copies)


def _compute_mib(shape: ModelShape, demand: Demand, logit_copies: int = 1, *, of_head: bool = False) -> float:
    """On the host only touched pages are resident, and a server never asks for a whole ubatch of logits."""
    return buffers.compute_mib(shape, demand, logit_copies if demand.on_gpu or demand.outputs else 0, of_head=of_head)


def _driver_share(demand: Demand) -> float:
    return _REPORTED_SHARE if demand.device in demand.unmetered else 1


def _doubts(target: ModelShape, demand: Demand, parts: Mapping[str, float]) -> dict[str, float]:
    """The ways in which the arithmetic may be wrong for this demand, each with its likely size in MiB."""
    cache = f"{demand.k_bits:g}/{demand.v_bits:g} bits"
    doubts = {name: mib * _DOUBT.get(name, _DOUBT_OF_OTHERS) for name, mib in parts.items()}
    driver = _driver_share(demand) * any(parts.values())
    doubts["runtime"] = 300 * driver  # varies with the card, the driver and the build
    doubts[cache] = 30 * driver
    if demand.device:
        doubts[f"runtime of {demand.device}"] = 100 * driver
        # A device's few layers need not include the widest moment of the whole model.
        hidden_mib = 4 * demand.ubatch * target.width / 2**20
        for part in ("KV cache", "recurrent state"):
            doubts[f"activations beside a {part}"] = 6 * hidden_mib * bool(parts[part])
        if len(demand.shares) > 1 and parts["weights"]:
            place = "first" if demand.device == demand.shares[0][0] else "later"
            doubts[f"inputs of a {'share of tensors' if demand.splits_tensors else f'{place} device'}"] = (
                10 * hidden_mib
            )
    doubts[f"KV cache at {cache}"] = parts["KV cache"] * (0.1 if min(demand.k_bits, demand.v_bits) < 4.5 else 0.005)
    if demand.device in demand.unmetered:  # the f16 copy of a quantized cache is CUDA's, and may not be this backend's
        doubts["f16 copy"] = parts["compute"] - _compute_mib(target, replace(demand, k_bits=16, v_bits=16))
    for kind in demand.speculation:  # forks keep spare recurrent states
        doubts[kind] = 20 * driver + parts["recurrent state"]
    if demand.draft:  # and buffers of their own
        doubts[f"drafter with a cache of {demand.draft.cache}"] = 150 * driver
    if demand.gpu_layers is not None or demand.cpu_expert_layers or demand.cpu_ffn_layers:
        doubts["offload"] = 100 * any(parts.values())  # a batch borrows the GPU for weights that live on the host
    return {f"{'GPU' if demand.on_gpu else 'host'} {term}": mib for term, mib in doubts.items()}
