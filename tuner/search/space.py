"""A space's points as configs on one machine. Context and placement are solved by the memory model, not sampled."""

import itertools
import json
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tuner.core.records import Config, ConfigKey, Knobs, Task, Value, choice_of
from tuner.describe import placement
from tuner.describe.knobs import Baseline, chain
from tuner.describe.space import Space
from tuner.describe.space_file import LARGEST, OWN
from tuner.describe.workloads.workload import CHARACTERS_PER_TOKEN
from tuner.predict.buffers import CONTEXT_STEP
from tuner.predict.fit import Fit
from tuner.predict.host_memory import PROMPT_CHECKPOINTS, USABLE_SHARE, HostMemory
from tuner.predict.speculation import rolls_back

Point = dict[str, Value]
"""Knobs as the space writes them, with `own` and `largest`."""

COUNTING_SLOTS = (32, 16, 8, 4, 2, 1)  # on an H100, 16 slots wrote 5 times as fast as one, and 48 six times
MAX_LISTED = 10_000  # a larger space is drawn from
HOST_KNOBS = ("load_mode", "parallel", "cache_ram", "checkpoints")


@dataclass(frozen=True)
class SearchSpace:
    """For one decision: what is solved for changes with every launch."""

    choices: Space
    baseline: Baseline
    fit: Fit
    host: HostMemory
    context_tokens: int  # what `own` stands for
    can_launch: Callable[[Config], bool] = lambda _: True
    others: Mapping[ConfigKey, "SearchSpace"] = field(default_factory=dict)  # by their choice of files and build
    _solved: dict[frozenset[tuple[str, Value]], Config] = field(default_factory=dict)

    def of(self, config: Config) -> "SearchSpace":
        return self.others.get(choice_of(config.knobs), self)

    def config(self, point: Knobs) -> Config:
        key = frozenset(point.items())
        if key not in self._solved:
            self._solved[key] = self.fit.solve(point, {"context": self.context_tokens})
        return self._solved[key]

    @property
    def without_speculation(self) -> Config:
        own = self.baseline.config
        return own if own.knobs["speculation"] == "none" else self.config({"speculation": "none"})

    @property
    def notes(self) -> tuple[str, ...]:
        changes = ((knob, value) for knob in HOST_KNOBS for value in self.choices.values.get(knob, ()))
        configs = {f"{knob} {value}": self.config({knob: value}) for knob, value in changes}
        barred = [name for name, config in configs.items() if self.host.may_overrun(config)]
        remedy = "A smaller prompt cache or fewer checkpoints make room."
        if all(self.fit.host_mib(configs[name]) > USABLE_SHARE * self.host.total_mib for name in barred):
            remedy = "The weights there fill it alone."
        note = (
            f"Beside the rest of your command, the host's {self.host.total_mib:,.0f} MiB have no room for "
            f"{', '.join(barred)}. {remedy}"
        )
        return (*self.choices.notes, note) if barred else self.choices.notes

    def safe_slots(self, speculation: Value) -> float:
        """How many can be busy at once under it, before a known fault of the engine may abort the server."""
        shape, engine = self.baseline.target_shape, self.baseline.engine
        is_exposed = shape and shape.is_recurrent and rolls_back(chain(speculation), engine, shape.architecture)
        return (engine.dialect.rollback_slots if is_exposed else None) or math.inf

    def on_many_slots(self, config: Config, tasks: Sequence[Task]) -> Config | None:
        """The same speculation on as many slots as fit, each with room for the longest of these tasks.

        They share one cache, since with a cache for each the engine splits a batch of unequal drafts into many passes.
        A recurrent model's batch is split either way.
        """
        is_shared = not (self.baseline.target_shape and self.baseline.target_shape.is_recurrent)
        tokens = max(
            len(json.dumps([it[-1].messages, it[-1].fields])) / CHARACTERS_PER_TOKEN + it[-1].max_tokens for it in tasks
        )
        context = min(CONTEXT_STEP * (int(tokens) // CONTEXT_STEP + 2), self.context_tokens)
        counts = (slots for slots in COUNTING_SLOTS if slots <= self.of(config).safe_slots(config.knobs["speculation"]))
        knobs = {**config.knobs, "kv_unified": is_shared, "context": context}
        fewer = {"checkpoints": min(int(config.knobs.get("checkpoints", 0)), PROMPT_CHECKPOINTS)}
        wide = (knobs | change | {"parallel": slots} for slots in counts for change in ({}, fewer))
        fit, host = self.of(config).fit, self.of(config).host
        configs = itertools.filterfalse(host.may_overrun, map(self.baseline.render, wide))
        # Where a build cannot cap a slot, its context is the whole pool, which the server cuts to the trained length.
        most = max(fit.model.target.trained_context, context)
        sound = (one for one in configs if int(one.knobs["context"]) <= most and self.can_launch(one))
        return next(filter(fit.should_fit, sound), None)

    def nearest(self, knobs: Knobs, speculation: Value) -> Point:
        """The point of this speculation that is most like these knobs."""
        active = self.choices.active[speculation]
        return {"speculation": speculation} | {knob: self.by_distance(knob, knobs.get(knob))[0] for knob in active}

    def by_distance(self, knob: str, wanted: Value | None) -> list[Value]:
        """A knob's values, the most like `wanted` first. With none wanted, the middle ones."""
        values = self.choices.values[knob]
        wanted = values[len(values) // 2] if wanted is None else wanted

        def distance(value: Value) -> float:
            if value == wanted:
                return -1
            if knob == "kv_type":
                bits = self.baseline.engine.kv_bits
                return abs(sum(bits(str(value))) - sum(bits(str(wanted))))
            if knob == "context" and wanted != LARGEST:
                ours, theirs = (self.context_tokens if one == OWN else one for one in (value, wanted))
                return math.inf if ours == LARGEST else abs(int(ours) - int(theirs))
            if knob == "expert_cache" and value == LARGEST:
                return 0 if wanted else math.inf
            if knob == "placement":
                is_own = value == OWN and wanted == self.baseline.config.knobs.get(knob)
                return 0 if is_own else 1 if value == placement.parse(wanted)[0] else 2
            if isinstance(value, str) or isinstance(wanted, str):
                return 0
            return abs(math.log1p(max(value, 0)) - math.log1p(max(wanted, 0)))

        return sorted(values, key=distance)

    def shuffled(self, rng: random.Random) -> Iterator[Point]:
        values, active = self.choices.values, self.choices.active
        if self.choices.size > MAX_LISTED:
            types = rng.choices(list(active), k=MAX_LISTED)
            return ({"speculation": one} | {knob: rng.choice(values[knob]) for knob in active[one]} for one in types)
        every = [
            {"speculation": speculation} | dict(zip(knobs, chosen, strict=True))
            for speculation, knobs in active.items()
            for chosen in itertools.product(*(values[knob] for knob in knobs))
        ]
        return iter(rng.sample(every, len(every)))
