"""Points of the space in two parts: how to speculate, and the frame of memory and batch knobs that it runs in."""

import itertools
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tuner.core.records import Config, Knobs, Outcome, Value
from tuner.describe import placement
from tuner.describe.knobs import SPECULATION_KNOBS
from tuner.describe.space_file import LARGEST, OWN
from tuner.prove.requirements import Requirements
from tuner.search.state import SearchState, knob_key

WORTHWHILE_PREFILL = 0.02  # less is no reason to leave the ubatch that is in use


@dataclass(frozen=True)
class Candidate:
    point: Knobs  # as the space writes it, with `own` and `largest`
    config: Config

    @property
    def context_tokens(self) -> int:
        return int(self.config.knobs.get("context", 0))


class Candidates:
    """For one decision: solved contexts and placements change with every launch."""

    def __init__(self, state: SearchState) -> None:
        self._state = state
        self._space = state.space

    def nearest(self, knobs: Knobs, speculation: Value | None = None) -> dict[str, Value]:
        """The point of the space that is most like these knobs."""
        speculation = speculation or knobs["speculation"]
        active = self._space.active[speculation]
        return {"speculation": speculation} | {knob: self._by_distance(knob, knobs.get(knob))[0] for knob in active}

    def placed(self, point: Knobs, needs: Requirements, *, vary: Sequence[str] | None = None) -> Candidate | None:
        """This speculation in the frame nearest to the point's own that meets the needs and should fit.

        None as well where that config has been tried: a second frame would teach nothing new.
        """
        for candidate in self.framed(point, needs, vary=vary):
            if self.is_new(candidate):
                return candidate
            trial = self._state.find(candidate.config)
            if not (trial and trial.launch and trial.outcome == Outcome.OK and not needs.met_by(trial.launch)):
                break
        return None

    def is_new(self, candidate: Candidate) -> bool:
        return not self._state.find(candidate.config) and knob_key(candidate.config) not in self._state.elsewhere

    def framed(self, point: Knobs, needs: Requirements, *, vary: Sequence[str] | None = None) -> Iterator[Candidate]:
        """Every such frame, tried or not, the nearest first. Ubatch gives way first, and the cache type last."""
        vary = ("kv_type", "placement", "context", "ubatch") if vary is None else vary
        choices = {knob: self._choices(knob, point, needs) for knob in vary if knob in point}
        ubatches = [{"ubatch": size} for size in choices.pop("ubatch", ())] or [{}]
        for values in itertools.product(*choices.values()):
            frame = {**point, **dict(zip(choices, values, strict=True))}
            # Where the smallest ubatch does not fit, none does. A recording may only lack it.
            if self._state.setup.replay or self._holding(frame | ubatches[-1], needs):
                yield from filter(None, (self._holding(frame | ubatch, needs) for ubatch in ubatches))

    def _holding(self, point: Knobs, needs: Requirements) -> Candidate | None:
        candidate = Candidate(point, self._state.config(point))
        is_precise = needs.precise_enough(str(candidate.config.knobs["kv_type"]))
        holds = is_precise and candidate.context_tokens >= needs.context_tokens and self._fits(candidate.config)
        return candidate if holds else None

    def with_quick_ubatch(self, point: Knobs) -> Knobs:
        """The benefit of the doubt goes to an untried size, so that a launch for decoding also tests prefill."""
        forecast = self._state.forecast
        if "ubatch" not in point or not forecast:
            return point

        own = self._state.own_knobs

        def hope(ubatch: Value) -> float:
            ratio, doubt = forecast.prefill.ratio({**own, "ubatch": ubatch, "batch": ubatch})
            return math.log(ratio) - doubt - WORTHWHILE_PREFILL * (ubatch == point["ubatch"])

        return {**point, "ubatch": min(self._by_distance("ubatch", point["ubatch"]), key=hope)}

    def speculation_knobs(self, speculation: Value) -> list[str]:
        return [knob for knob in self._space.active[speculation] if knob in SPECULATION_KNOBS]

    def _choices(self, knob: str, point: Knobs, needs: Requirements) -> list[Value]:
        values = self._by_distance(knob, point[knob])
        if knob == "kv_type":
            return [value for value in values if needs.precise_enough(str(value))]
        if knob == "context" and OWN in values and needs.context_tokens >= self._state.wanted_context:
            return [value for value in values if value != LARGEST]  # it meets the needs only where `own` fits
        if knob == "ubatch":
            return [value for value in values if int(value) <= int(point[knob])]
        return values

    def _by_distance(self, knob: str, wanted: Value | None) -> list[Value]:
        if knob == "threads" and wanted is None:
            wanted = (os.cpu_count() or 2) // 2  # the engine's default is a thread for each physical core

        def distance(value: Value) -> float:
            if value == wanted:
                return -1
            if knob == "kv_type":
                bits = self._state.setup.baseline.engine.kv_bits
                return abs(sum(bits(str(value))) - sum(bits(str(wanted or "f16"))))
            if knob == "context" and wanted != LARGEST:
                return math.inf if value == LARGEST else abs(self._tokens(value) - self._tokens(wanted or OWN))
            if knob == "placement":
                is_own = value == OWN and wanted == self._state.own_knobs.get(knob)
                return 0 if is_own else 1 if value == placement.parse(wanted)[0] else 2
            if isinstance(value, str) or isinstance(wanted, str) or wanted is None:
                return 0
            return abs(math.log1p(value) - math.log1p(max(wanted, 0)))

        return sorted(self._space.values[knob], key=distance)

    def _tokens(self, context: Value) -> int:
        return self._state.wanted_context if context == OWN else int(context)

    def _fits(self, config: Config) -> bool:
        state = self._state
        if trial := state.find(config):
            return trial.outcome != Outcome.OUT_OF_MEMORY
        return state.can_launch(config) and state.fit.should_fit(config)
