"""What fits the card: the memory model applied to configs, and corrected by every launch."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from tuner.core.history import Trial
from tuner.core.records import Config, Knobs, Outcome, Value
from tuner.describe.knobs import Baseline
from tuner.describe.shape import ModelShape
from tuner.describe.space_file import LARGEST, OWN
from tuner.predict.buffers import CONTEXT_STEP
from tuner.predict.demand import Demand, demand_of
from tuner.predict.memory import Estimate, MemoryModel, Observation

SOLVED_SHARE = 0.98  # of the limit: what a solved context or placement aims at, given the model's error
SOLVED_HOST_SHARE = 0.5
DOUBTFUL_OVERSHOOT = 1.05  # up to here a launch decides, not the estimate
# A config that asks at least as much of each of these as one that ran out of memory is not launched.
GROWING_KNOBS = ("context", "ubatch", "draft_max")


class Fit:
    def __init__(
        self,
        baseline: Baseline,
        target: ModelShape,
        drafter: ModelShape | None,
        limit_mib: float,
        *,
        projector_mib: float = 0,
        shares_memory: bool = False,
    ) -> None:
        """`shares_memory` says that the limit is the whole of a host's memory, which is not the server's alone."""
        self.limit_mib = limit_mib
        self.model = MemoryModel(target, drafter)
        self._baseline = baseline
        self._projector_mib = projector_mib
        self._solved_share = SOLVED_HOST_SHARE if shares_memory else SOLVED_SHARE
        # The search asks about the same few hundred configs before every launch.
        self._split = lru_cache(maxsize=4096)(baseline.engine.split)
        self._rendered = lru_cache(maxsize=4096)(lambda pairs: baseline.render(dict(pairs)))
        self._failed: list[Config] = []
        self._ceiling_mib = limit_mib

    def learn(self, trials: Sequence[Trial], earlier: Sequence[Observation] = ()) -> None:
        seen = self.observations(trials)
        self.model = self.model.corrected([*earlier, *seen])
        self._failed = [trial.config for trial in trials if trial.outcome == Outcome.OUT_OF_MEMORY]
        known_to_fit = max((self.model.estimate(one.demand).device_mib for one in seen), default=0)
        too_much = [self.estimate(config).device_mib for config in self._failed if self._is_known(config)]
        self._ceiling_mib = min([self.limit_mib, *(mib for mib in too_much if mib > known_to_fit)])

    def observations(self, trials: Sequence[Trial]) -> list[Observation]:
        return [
            Observation(
                self.demand(trial.config, launch.context_tokens),
                launch.peak_memory_mib,
                max(one.reply.prompt_tokens + one.reply.cached_tokens for one in launch.samples),
            )
            for trial in trials
            if (launch := trial.launch) and launch.samples and trial.outcome in (Outcome.OK, Outcome.BEATEN)
            if trial.config.knobs.get("placement") not in ("fit", OWN)
        ]

    def demand(self, config: Config, context_tokens: int | None = None) -> Demand:
        command, target = self._split(config.argv), self.model.target
        return demand_of(
            self._baseline,
            command,
            config.knobs,
            target,
            context_tokens=context_tokens,
            projector_mib=self._projector_mib,
        )

    def estimate(self, config: Config) -> Estimate:
        return self.model.estimate(self.demand(config))

    @property
    def larger_than_card(self) -> bool:
        """Whether the model, without speculation and at a small context, does not fit the card whole."""
        whole = self._baseline.render({"speculation": "none", "placement": "gpu", "context": 4096})
        return not self._baseline.on_cpu and self.estimate(whole).device_mib > self.limit_mib

    def cannot_fit(self, config: Config) -> str:
        """Why a launch would certainly run out of memory, or nothing."""
        floor_mib = self.estimate(config).floor_mib
        if self._is_known(config) and floor_mib > self.limit_mib:
            return f"Not launched: weights and cache need {floor_mib:,.0f} MiB, and {self.limit_mib:,.0f} are on offer."
        return ""

    def should_fit(self, config: Config) -> bool:
        is_over = self._is_known(config) and self.estimate(config).device_mib >= self._ceiling_mib
        return not is_over and not self.is_hopeless(config)

    def is_hopeless(self, config: Config) -> bool:
        far_over = self._is_known(config) and self.estimate(config).device_mib > DOUBTFUL_OVERSHOOT * self.limit_mib
        return far_over or any(_asks_as_much(config.knobs, failed.knobs) for failed in self._failed)

    def largest_context(self, config: Config) -> int:
        demand = self.demand(config)
        shares = 1 if demand.kv_unified else demand.slots
        return self.model.largest_context(demand, self._aim_mib) // shares // CONTEXT_STEP * CONTEXT_STEP

    def solve(self, candidate: Knobs, own: Mapping[str, Value]) -> Config:
        """The config for a point of the space, whose context and placement may be `own` or left to be solved for."""
        knobs = {**own, **{knob: value for knob, value in candidate.items() if value != OWN}}
        render = self._render
        wants_largest = knobs.get("context") == LARGEST
        if wants_largest:
            knobs["context"] = own["context"]
        kind = knobs.get("placement")
        if kind in ("experts", "ffn", "layers"):
            knobs["placement"] = self._placement(str(kind), self.demand(render(knobs | {"placement": "gpu"})))
        if wants_largest and kind not in ("fit", OWN):
            knobs["context"] = self.largest_context(render(knobs)) or own["context"]
        return render(knobs)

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

    def _is_known(self, config: Config) -> bool:
        """The model cannot see what --fit, a tensor pattern or a cache on the host will make of a config."""
        on_host = self._split(config.argv).last("--no-kv-offload")
        return config.knobs.get("placement") not in ("fit", OWN) and "context" in config.knobs and not on_host


def _asks_as_much(knobs: Knobs, failed: Knobs) -> bool:
    same = all(knobs.get(knob) == failed.get(knob) for knob in ("speculation", "kv_type", "placement"))
    return same and all(int(knobs.get(knob, 0)) >= int(failed.get(knob, 0)) for knob in GROWING_KNOBS)
