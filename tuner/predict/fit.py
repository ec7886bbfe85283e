"""What fits the card: the memory model applied to configs, and corrected by every launch."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from tuner.core.history import Launch, Trial
from tuner.core.records import Card, Config, Knobs, Outcome, Value
from tuner.describe.knobs import Baseline
from tuner.describe.shape import ModelShape
from tuner.describe.space_file import BALANCED, LARGEST, OWN
from tuner.describe.split import FREE
from tuner.measure.effect import NO_EXPERT_CACHE
from tuner.predict.demand import Demand, demand_of
from tuner.predict.memory import Estimate, MemoryModel, Observation

SOLVED_SHARE = 0.98  # of the limit: what a solved context or placement aims at, given the model's error
SOLVED_HOST_SHARE = 0.5
FIT_LEAST_CONTEXT = 4096  # --fit cuts a context that is not given to this, before it moves any weights
TENSOR_PARTS, CACHE_STEPS = 20, 128
DOUBTFUL_OVERSHOOT = 1.05  # up to here a launch decides, not the estimate
# A config that asks at least as much of each of these as one that ran out of memory is not launched.
GROWING_KNOBS = ("context", "ubatch", "draft_max", "expert_cache")
PLACING_KNOBS = ("speculation", "kv_type", "placement", "split", "shares", "draft_device")


class Fit:
    def __init__(
        self,
        baseline: Baseline,
        target: ModelShape,
        drafter: ModelShape | None,
        limit_mib: float,
        *,
        card: Card | None = None,
        by_device_mib: Mapping[str, float] = {},
        projector_mib: float = 0,
        shares_memory: bool = False,
    ) -> None:
        """`shares_memory` says that the limit is the whole of a host's memory, which is not the server's alone.

        `limit_mib` is for all devices of the card together. Unless `by_device_mib` divides it, their sizes do.
        """
        devices = card.devices if card else ()
        offered = {one.name: max(by_device_mib.get(one.name, one.total_mib), 1) for one in devices if len(devices) > 1}
        self._room = {name: mib / sum(offered.values()) for name, mib in offered.items()}
        self._unmetered = frozenset(one.name if self._room else None for one in devices if not one.is_metered)
        self._refused: list[Knobs] = []
        self._caches_experts = True
        self.limit_mib, self.by_device_mib = limit_mib, by_device_mib
        self.model = MemoryModel(target, drafter)
        self._baseline = baseline
        self._projector_mib = projector_mib
        self._solved_share = SOLVED_HOST_SHARE if shares_memory else SOLVED_SHARE
        # The search asks about the same few hundred configs before every launch.
        self._split = lru_cache(maxsize=4096)(baseline.engine.split)
        self._rendered = lru_cache(maxsize=4096)(lambda pairs: baseline.render(dict(pairs)))
        self._fitted = lru_cache(maxsize=4096)(self._as_fit_places)
        self._failed: list[Config] = []
        self._ceiling_mib = limit_mib

    def learn(self, trials: Sequence[Trial], earlier: Sequence[Observation] = ()) -> None:
        seen = self.observations(trials)
        self.model = self.model.corrected([*earlier, *seen])
        self._fitted.cache_clear()
        self._failed = [trial.config for trial in trials if trial.outcome == Outcome.OUT_OF_MEMORY]
        self._refused = [trial.config.knobs for trial in trials if _is_refused_split(trial, trials)]
        self._caches_experts = not any(trial.message.startswith(NO_EXPERT_CACHE) for trial in trials)
        known_to_fit = max(
            (self.model.estimate(replace(one.demand, device=None)).needed_mib for one in seen), default=0
        )
        too_much = [self.estimate(config).needed_mib for config in self._failed if self._is_known(config)]
        self._ceiling_mib = min([self.limit_mib, *(mib for mib in too_much if mib > known_to_fit)])

    def observations(self, trials: Sequence[Trial]) -> list[Observation]:
        return [
            Observation(
                replace(self.demand(trial.config, launch.context_tokens), device=device),
                peak_mib,
                max(one.reply.prompt_tokens + one.reply.cached_tokens for one in launch.samples),
            )
            for trial in trials
            if (launch := trial.launch) and launch.samples and trial.outcome in (Outcome.OK, Outcome.BEATEN)
            if trial.config.knobs.get("placement") not in ("fit", OWN)
            for device, peak_mib in self._peaks_mib(launch)
        ]

    def _peaks_mib(self, launch: Launch) -> list[tuple[str | None, float]]:
        """None stands for the only device. A launch on other devices than these says nothing about them."""
        peaks = launch.peak_memory_by_device_mib
        if self._room:
            return list(peaks.items()) if peaks.keys() == self._room.keys() else []
        return [(None, launch.peak_memory_mib)] if len(peaks) < 2 else []

    def demand(self, config: Config, context_tokens: int | None = None) -> Demand:
        command, target = self._split(config.argv), self.model.target
        demand = demand_of(
            self._baseline,
            command,
            config.knobs,
            target,
            context_tokens=context_tokens,
            projector_mib=self._projector_mib,
            room=self._room,
        )
        return replace(demand, unmetered=self._unmetered) if self._unmetered else demand

    def estimate(self, config: Config) -> Estimate:
        return self.model.estimate(self.demand(config))

    def host_mib(self, config: Config) -> float:
        """--fit moves only what the card cannot hold. A tensor pattern is taken to keep all experts on the host."""
        if config.knobs.get("placement") == "fit":
            return self.model.estimate(self._fitted(self.demand(config, FIT_LEAST_CONTEXT))).host_mib
        demand = self.demand(config)
        if config.knobs.get("placement") == OWN:
            demand = replace(demand, cpu_expert_layers=self.model.target.layers)
        return self.model.estimate(demand).host_mib

    @property
    def larger_than_card(self) -> bool:
        """Whether the model, without speculation and at a small context, does not fit the card whole."""
        whole = self._baseline.render({"speculation": "none", "placement": "gpu", "context": 4096})
        if self._room:
            whole = self._balanced({**whole.knobs, "split": "layer"})
        return not self._baseline.on_cpu and self.estimate(whole).needed_mib > self.limit_mib

    def fits_without_experts(self, context_tokens: int) -> bool:
        if self._baseline.on_cpu or not self.model.target.is_moe:
            return False
        return self.should_fit(self.solve({"placement": "experts", "shares": BALANCED}, {"context": context_tokens}))

    def cannot_fit(self, config: Config) -> str:
        """Why a launch would certainly run out of memory, or nothing."""
        floor_mib = self.estimate(config).floor_mib
        if not self._is_known(config) or floor_mib <= self.limit_mib:
            return ""
        floors = {name: self.model.estimate(replace(self.demand(config), device=name)).floor_mib for name in self._room}
        name = max(floors, key=lambda name: floors[name] / self._room[name], default="")
        need, offer = floors.get(name, floor_mib), self.limit_mib * self._room.get(name, 1)
        where = f" on {name}" if name else ""
        return f"Not launched: weights and cache need {need:,.0f} MiB{where}, and {offer:,.0f} are available."

    def should_fit(self, config: Config) -> bool:
        is_over = self._is_known(config) and self.estimate(config).needed_mib >= self._ceiling_mib
        return not is_over and not self.is_hopeless(config)

    def is_hopeless(self, config: Config) -> bool:
        far_over = self._is_known(config) and self.estimate(config).needed_mib > DOUBTFUL_OVERSHOOT * self.limit_mib
        is_refused = any(config.knobs["split"] == knobs["split"] for knobs in self._refused)
        is_refused |= bool(config.knobs.get("expert_cache")) and not self._caches_experts
        return far_over or is_refused or any(_asks_as_much(config.knobs, failed.knobs) for failed in self._failed)

    def largest_context(self, config: Config) -> int:
        return self.model.largest_context(self.demand(config), self._aim_mib)

    def solve(self, candidate: Knobs, own: Mapping[str, Value]) -> Config:
        """The config for a point of the space, whose context and placement may be `own` or left to be solved for."""
        knobs = {**own, **{knob: value for knob, value in candidate.items() if value != OWN}}
        if knobs.get("placement") in ("experts", "ffn", "layers") and knobs.get("shares") == FREE:
            knobs["shares"] = BALANCED  # what goes to the host frees only the first device
        render = self._balanced if knobs.get("shares") == BALANCED else self._render
        wants_cache = knobs.get("expert_cache") == LARGEST
        has_cache = wants_cache or knobs.get("expert_cache", self._baseline.config.knobs.get("expert_cache"))
        if wants_cache or (has_cache and knobs.get("split") == "tensor"):  # the server refuses those two together
            knobs["expert_cache"] = 0
        wants_largest = knobs.get("context") == LARGEST
        if wants_largest:
            knobs["context"] = own["context"]
        kind = knobs.get("placement")
        if wants_largest and (wants_cache or kind == "experts") and kind not in ("fit", OWN):
            # Experts give way to the context. Solved first, they would leave it only what rounding spares.
            moved = {"placement": f"experts:{self.model.target.layers}"} if kind == "experts" else {}
            knobs["context"], wants_largest = self.largest_context(render(knobs | moved)) or own["context"], False
        if wants_cache and kind == "experts":  # the cache takes the memory that whole layers would have had
            knobs["placement"] = f"experts:{self.model.target.layers}"
        elif kind in ("experts", "ffn", "layers"):
            whole = self.demand(render(knobs | {"placement": "gpu"}))
            is_open = knobs.get("shares") == BALANCED and len(whole.shares) > 1 and not whole.splits_tensors
            knobs["placement"] = self._placement(str(kind), replace(whole, will_be_balanced=is_open))
        if wants_cache:
            knobs["expert_cache"] = self._largest_cache_mib(render(knobs))
        elif has_cache and knobs.get("placement") == "gpu":  # it would hold nothing
            knobs["expert_cache"] = 0
        if wants_largest and kind not in ("fit", OWN):
            knobs["context"] = self.largest_context(render(knobs)) or own["context"]
        return render(knobs)

    def _balanced(self, knobs: Knobs) -> Config:
        """With the shares that fill the devices alike."""
        config = self._render({**knobs, "shares": FREE})
        demand = self.demand(config)
        if len(demand.shares) < 2 or config.knobs["placement"] in ("fit", OWN):  # --fit gives up on given shares
            return config
        if demand.splits_tensors:
            counts = [round(TENSOR_PARTS * self._room[name]) or 1 for name, _ in demand.shares]
        else:
            counts = self.model.balanced_layers(demand)
        balanced = self._render({**knobs, "shares": "/".join(map(str, counts))})
        return min(config, balanced, key=lambda one: round(self.estimate(one).needed_mib))

    def _largest_cache_mib(self, config: Config) -> int:
        """In steps, so that each launch's correction does not make a new config of it."""
        demand = self.demand(config)
        most_mib = sum(self.model.target.per_layer(self.model.target.experts_mib)[: demand.cpu_expert_layers])
        sizes = range(0, int(most_mib) + 1, max(int(most_mib) // CACHE_STEPS, 1))
        fitting = bisect_left(
            sizes,
            True,
            key=lambda mib: self.model.estimate(replace(demand, expert_cache_mib=mib)).needed_mib > self._aim_mib,
        )
        return 0 if demand.splits_tensors else sizes[max(fitting - 1, 0)]

    def _render(self, knobs: Knobs) -> Config:
        return self._rendered(tuple(knobs.items()))

    @property
    def _aim_mib(self) -> float:
        return self._ceiling_mib * self._solved_share

    def _placement(self, kind: str, demand: Demand) -> str:
        layers = self.model.target.layers
        if kind == "layers":
            count = self.model.most_gpu_layers(demand, self._aim_mib) or 0
            return "gpu" if count > layers else f"layers:{count}"
        fewest = self.model.fewest_cpu_experts if kind == "experts" else self.model.fewest_cpu_ffn_layers
        on_cpu = fewest(demand, self._aim_mib)
        return "gpu" if on_cpu == 0 else f"{kind}:{on_cpu or layers}"

    def _as_fit_places(self, demand: Demand) -> Demand:
        demand = replace(demand, will_be_balanced=len(demand.shares) > 1)
        if not self.model.target.is_moe:
            return replace(demand, gpu_layers=self.model.most_gpu_layers(demand, self._aim_mib) or 0)
        fewest = self.model.fewest_cpu_experts(demand, self._aim_mib)
        return replace(demand, cpu_expert_layers=self.model.target.layers if fewest is None else fewest)

    def _is_known(self, config: Config) -> bool:
        """The model cannot see what --fit, a tensor pattern or a cache on the host will make of a config."""
        on_host = self._split(config.argv).last("--no-kv-offload")
        return config.knobs.get("placement") not in ("fit", OWN) and "context" in config.knobs and not on_host


def _is_refused_split(trial: Trial, trials: Sequence[Trial]) -> bool:
    """Not every architecture and backend can split tensors, and only a launch tells."""
    split = trial.config.knobs.get("split")
    alike = [one.outcome for one in trials if one.config.knobs.get("split") == split]
    has_failed = trial.outcome not in (Outcome.OK, Outcome.BEATEN, Outcome.OUT_OF_MEMORY)
    return split in ("tensor", "row") and has_failed and Outcome.OK not in alike


def _asks_as_much(knobs: Knobs, failed: Knobs) -> bool:
    same = all(knobs.get(knob) == failed.get(knob) for knob in PLACING_KNOBS)
    return same and all(int(knobs.get(knob, 0)) >= int(failed.get(knob, 0)) for knob in GROWING_KNOBS)
