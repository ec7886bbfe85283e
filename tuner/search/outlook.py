"""Where a search stands: what a config must hold, the best so far, and what each type of speculation promises."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from tuner.core.history import Launch
from tuner.core.records import Knobs, Outcome, Value
from tuner.describe.knobs import SPECULATION_KNOBS, chain
from tuner.prove.requirements import Requirements
from tuner.search.candidates import Candidates
from tuner.search.forecast import Gain
from tuner.search.state import NEAR_LARGEST, SearchState

# In standard deviations. The best of hundreds of early forecasts is mostly the one whose costs are most underrated.
CAUTION, OPTIMISM = -0.5, 0.5
MAX_FAILURES = 2  # of a type that has never run
_ROOM_KNOBS = ("kv_type", "placement", "context")


class Outlook:
    """For one decision. Gains are logarithms of speed-ups."""

    def __init__(self, state: SearchState, candidates: Candidates) -> None:
        self._state = state
        self._space = state.space
        self._candidates = candidates
        self._gains: dict[frozenset[tuple[str, Value]], Gain | None] = {}
        self._pools: dict[Value, list[Knobs]] = {}

    @cached_property
    def needs(self) -> Requirements:
        """The user's own, or the most that should fit: context before precision."""
        state, engine = self._state, self._state.setup.baseline.engine
        own = Requirements(engine, state.wanted_context, str(state.own_knobs["kv_type"]))
        if any(map(own.met_by, state.sound)):
            return own
        types = {own.kv_type, *map(str, self._space.values.get("kv_type", ()))}
        lossier = sorted(types, key=lambda name: (name != own.kv_type, -sum(engine.kv_bits(name)), name))
        points = [self._candidates.nearest(state.own_knobs, name) for name in self.plainest_first]
        for needs in (replace(own, kv_type=name) for name in lossier):
            if any(map(needs.met_by, state.sound)) or any(self._candidates.placed(one, needs) for one in points):
                return needs
        least = replace(own, context_tokens=1, kv_type=lossier[-1])
        reached = [launch.context_tokens for launch in state.sound]
        largest = (one for point in points[:1] for one in self._candidates.framed(point, least, vary=_ROOM_KNOBS))
        hoped = max((one.context_tokens for one in largest if not state.find(one.config)), default=1)
        return replace(least, context_tokens=int(NEAR_LARGEST * max([hoped, *reached])))

    @cached_property
    def best(self) -> Launch | None:
        return next(filter(self.needs.met_by, self._state.ranked()), None)

    @cached_property
    def to_beat(self) -> float:
        return self.judged(self.best)

    @cached_property
    def home(self) -> Knobs:
        """The best config so far, at no more context than is needed."""
        knobs = self.best.config.knobs if self.best else self._state.own_knobs
        return {**knobs, "context": self._state.wanted_context}

    @cached_property
    def frame(self) -> Knobs:
        return _frame_of(self.home)

    @cached_property
    def types(self) -> list[Value]:
        """The space's types of speculation, less those that only ever failed, and the chains that hold them."""
        harmless = (Outcome.OK, Outcome.BEATEN, Outcome.OUT_OF_MEMORY)
        failures = [trial.config.knobs["speculation"] for trial in self._state.trials if trial.outcome not in harmless]
        ran = {launch.config.knobs["speculation"] for launch in self._state.informative}
        broken = {name for name in failures if name not in ran and failures.count(name) >= MAX_FAILURES}
        return [name for name in self._space.active if not broken & {name, *chain(name)}]

    @property
    def plainest_first(self) -> list[Value]:
        return sorted(self.types, key=lambda name: sum(1 if "ngram" in part else 2 for part in chain(name)))

    def launched(self, name: Value) -> list[Launch]:
        return [launch for launch in self._state.informative if launch.config.knobs["speculation"] == name]

    def judged(self, launch: Launch | None) -> float:
        forecast = self._state.forecast
        return forecast.judged(launch) if forecast and launch else -math.inf

    def gain(self, point: Knobs) -> Gain | None:
        """Of the point's speculation in the home frame, so that all points are compared alike."""
        forecast = self._state.forecast
        speculation = {knob: value for knob, value in point.items() if knob in ("speculation", *SPECULATION_KNOBS)}
        key = frozenset(speculation.items())
        if forecast and key not in self._gains:
            knobs = self._state.speculation_in_effect(key)
            self._gains[key] = forecast.gain({**knobs, **self._measured_frame})
        return self._gains.get(key)

    def hope(self, point: Knobs, optimism: float = OPTIMISM) -> float:
        gain = self.gain(point)
        return gain.value + optimism * gain.doubt if gain else -math.inf

    def pool(self, name: Value) -> list[Knobs]:
        """The points that a climb along one knob at a time comes by, the most promising first."""
        if name not in self._pools:
            knobs = self._candidates.speculation_knobs(name)
            starts = [self._candidates.nearest({**one, **self.frame}, name) for one in self._starts(name)]
            seen = {frozenset(point.items()): point for point in starts}
            top, settled = max(starts, key=self.hope), False
            while not settled:
                before = top
                for knob in knobs:
                    line = [top | {knob: value} for value in self._space.values[knob]]
                    seen |= {frozenset(point.items()): point for point in line}
                    top = max([top, *line], key=self.hope)
                settled = top == before
            self._pools[name] = sorted(filter(self.gain, seen.values()), key=self.hope, reverse=True)
        return self._pools[name]

    def _starts(self, name: Value) -> Iterator[Knobs]:
        """The middle of the space, a chain's parts at their best, and whatever was launched or can be."""
        middle = {knob: values[len(values) // 2] for knob, values in self._space.values.items()}
        yield middle
        parts = [part for part in chain(name) if part != name and part in self.types]
        yield middle | {knob: value for part in parts for one in self.pool(part)[:1] for knob, value in one.items()}
        replay = self._state.setup.replay
        launches = (*self._state.informative, *self._state.earlier.texts)
        for config in (*(launch.config for launch in launches), *(replay.configs if replay else ())):
            if config.knobs["speculation"] in (name, *parts):
                yield {**middle, **config.knobs}

    @cached_property
    def _measured_frame(self) -> Knobs:
        launch = self.best or self._state.reference
        return _frame_of(launch.config.knobs) if launch else {}


def _frame_of(knobs: Knobs) -> Knobs:
    return {knob: value for knob, value in knobs.items() if knob not in ("speculation", *SPECULATION_KNOBS)}
