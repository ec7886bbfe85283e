"""All that a decision of the search depends on. It follows from the trials, so a resumed study goes on where it was."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tuner.core.history import Launch
from tuner.core.records import ONE_USER, Config, Knobs, Outcome
from tuner.predict.performance import PerformanceModel, Prediction
from tuner.prove.goal import LOG_MIN_GAIN, WORTHWHILE_GAIN, Goal
from tuner.search.space import Point, SearchSpace
from tuner.search.trials import Trials


@dataclass(frozen=True)
class Related:
    """Launches of other studies. Their times are another day's, and are not used."""

    memory: Sequence[Launch] = ()  # on this kind of card: their peaks correct the memory model
    texts: Sequence[Launch] = ()  # of this workload: their replies and their drafts
    has_text: bool = False  # some of those were gathered for it, on many slots


NOTHING_RELATED = Related()


@dataclass(frozen=True)
class Problem:
    space: SearchSpace
    goal: Goal
    trials: Trials
    model: PerformanceModel

    def predict(self, config: Config) -> Prediction:
        """At the goal's load. Where that varies, a config that loses for a lone user is worth no more than that."""
        full = self.model.predict(config.knobs, self.goal.load)
        if not self.goal.load.varies or self.goal.load == ONE_USER:
            return full
        alone = self.model.predict(config.knobs, ONE_USER)
        return alone if alone.gain < min(full.gain, -LOG_MIN_GAIN) else full

    @cached_property
    def ranked(self) -> list[Launch]:
        """The sound launches, the quickest first, once the luck of each one's text is taken out.

        Not those of an earlier run or another worker that this host has no room for.
        """
        held = (one for one in self.trials.sound if not self.space.of(one.config).host.may_overrun(one.config))
        return sorted(held, key=lambda launch: -self.predict(launch.config).gain)

    def best(self, goal: Goal | None = None) -> Launch | None:
        return next((launch for launch in self.ranked if (goal or self.goal).feasible([launch])), None)

    @property
    def has_a_gain(self) -> bool:
        """Whether a launched config is expected to be worth confirming."""
        best = self.best()
        return best is not None and self.predict(best.config).gain > math.log(WORTHWHILE_GAIN)

    @property
    def own_knobs(self) -> Knobs:
        return {"context": self.trials.granted_context or self.space.context_tokens} | {
            knob: value for knob, value in self.trials.own.knobs.items() if knob != "context"
        }

    def may_abort(self, config: Config) -> bool:
        """At the goal's load. It takes some hundred requests on average, so no trial or soak can clear a config."""
        busy = min(int(config.knobs.get("parallel", 1)), self.goal.load.concurrency or math.inf)
        return busy > self.space.of(config).safe_slots(config.knobs["speculation"])

    def may_fail_later(self, config: Config) -> bool:
        return self.may_abort(config) or self.space.of(config).host.may_overrun(config)

    def made_safe(self, point: Point, space: SearchSpace) -> Point:
        """With no more slots than the engine bears, and no more checkpoints and prompt cache than the host holds."""
        if "parallel" in point and self.may_abort(space.config(point)):
            slots, most = space.by_distance("parallel", point["parallel"]), space.safe_slots(point["speculation"])
            point = point | {"parallel": next((it for it in slots if int(it) <= most), point["parallel"])}
        for knob in (knob for knob in ("checkpoints", "cache_ram") if knob in point):
            smaller = [it for it in space.by_distance(knob, point[knob]) if 0 <= int(it) < int(point[knob])]
            while smaller and space.host.may_overrun(space.config(point)):
                point = point | {knob: smaller.pop(0)}
        return point

    def should_run(self, config: Config) -> bool:
        """By its trial, or else by the memory model."""
        if self.may_fail_later(config):
            return False
        if trial := self.trials.find(config):
            return trial.outcome != Outcome.OUT_OF_MEMORY
        return self.space.can_launch(config) and self.space.of(config).fit.should_fit(config)

    def is_worth_a_launch(self, config: Config) -> bool:
        """Also where the memory model is in doubt, since a launch then decides."""
        fit = self.space.of(config).fit
        is_open = self.trials.is_new(config) and self.space.can_launch(config) and not self.may_fail_later(config)
        return is_open and not fit.is_hopeless(config) and not fit.cannot_fit(config)
