"""What a search knows so far. Samplers read it; only the search adds to it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from tuner.core.history import Launch, Trial
from tuner.core.records import Config, Knobs, Outcome, Value
from tuner.describe.knobs import SPECULATION_KNOBS
from tuner.describe.space import Space, derive
from tuner.predict.fit import Fit
from tuner.prove.figures import speedup
from tuner.prove.requirements import Requirements
from tuner.search.earlier import Earlier
from tuner.search.forecast import Forecast
from tuner.setup.setup import Setup

FALLBACK_CONTEXT = 32768  # where the user's command sets none and did not run
NEAR_LARGEST = 0.92  # where the wanted context is out of reach, the last few tokens are not worth any speed


def knob_key(config: Config) -> tuple[tuple[str, Value], ...]:
    """Equal for commands that differ only in spelling, order or defaults written out."""
    return tuple(sorted(config.knobs.items()))


class SearchState:
    def __init__(self, setup: Setup, fit: Fit, trials: Sequence[Trial] = ()) -> None:
        self.setup = setup
        self.fit = fit
        self.trials: list[Trial] = []  # on this build of the engine, in order
        self.elsewhere: set[object] = set()  # the knob keys of trials that other workers have begun
        self._by_knobs: dict[object, Trial] = {}
        self._earlier = Earlier()
        self._in_effect: dict[object, Knobs] = {}
        self._solved: dict[object, Config] = {}
        self._own = setup.baseline.config
        self.add(*trials)

    @property
    def earlier(self) -> Earlier:
        return self._earlier

    def start_warm(self, earlier: Earlier) -> None:
        self._earlier = earlier
        self.add()

    @property
    def version(self) -> object:
        """Changes whenever a decision might."""
        return len(self.trials), frozenset(self.elsewhere)

    def add(self, *trials: Trial) -> None:
        for trial in trials:
            if trial.outcome != Outcome.INTERRUPTED:
                self.trials.append(trial)
                self._by_knobs[knob_key(trial.config)] = trial
        if (baseline := self.baseline) and baseline.outcome == Outcome.OK:
            # The same command with the context that the server chose written out.
            self._by_knobs.setdefault(knob_key(replace(self._own, knobs=self.own_knobs)), baseline)
        self.fit.learn(self.trials, self.fit.observations(self._earlier.on_this_card))
        self._solved.clear()
        vars(self).pop("forecast", None)

    def find(self, config: Config) -> Trial | None:
        return self._by_knobs.get(knob_key(config))

    def config(self, candidate: Knobs) -> Config:
        key = frozenset(candidate.items())
        if key not in self._solved:
            self._solved[key] = self.fit.solve(candidate, {"context": self.wanted_context})
        return self._solved[key]

    def can_launch(self, config: Config) -> bool:
        return self.setup.replay is None or self.setup.replay.has(config)

    def speculation_in_effect(self, chosen: frozenset[tuple[str, Value]]) -> Knobs:
        """With the engine's defaults and limits. Kept, since a search asks this of hundreds of points at each trial."""
        if chosen not in self._in_effect:
            knobs = self.config(dict(chosen)).knobs
            self._in_effect[chosen] = {
                knob: knobs[knob] for knob in ("speculation", *SPECULATION_KNOBS) if knob in knobs
            }
        return self._in_effect[chosen]

    @cached_property
    def forecast(self) -> Forecast | None:
        if not self.reference:
            return None
        recurrent = self.setup.target.is_recurrent
        return Forecast(
            self.reference, self.informative, self._earlier.texts, self.setup.baseline.engine, is_recurrent=recurrent
        )

    @cached_property
    def spills(self) -> bool:
        """Whether part of the target is, or must be, off the card."""
        return self.fit.larger_than_card or self._own.knobs.get("placement", "gpu") not in ("gpu", "fit")

    @cached_property
    def space(self) -> Space:
        setup = self.setup
        return derive(setup.space_file, setup.baseline, setup.target, setup.drafter, larger_than_card=self.spills)

    @property
    def baseline(self) -> Trial | None:
        return self.find(self._own)

    @property
    def no_speculation(self) -> Config:
        base = self.setup.baseline
        return base.config if base.config.knobs["speculation"] == "none" else self.config({"speculation": "none"})

    @property
    def baseline_launch(self) -> Launch | None:
        """The user's command as it runs, in effect or not; None if it does not serve.

        One launch has too few replies to prove bad output, so that is left to the confirmation.
        """
        launch = self.baseline.launch if self.baseline else None
        serves = (Outcome.OK, Outcome.NOT_IN_EFFECT, Outcome.BAD_OUTPUT)
        return launch if launch and launch.counted and launch.outcome in serves else None

    @property
    def reference(self) -> Launch | None:
        """What speeds are relative to."""
        return self.baseline_launch or next(iter(self.sound), None)

    @property
    def sound(self) -> list[Launch]:
        """The launches that answered all their prompts."""
        return [trial.launch for trial in self.trials if trial.launch and trial.outcome == Outcome.OK]

    @property
    def informative(self) -> list[Launch]:
        """Those too that lost their race: their replies are as good as any."""
        served = (trial.launch for trial in self.trials if trial.outcome in (Outcome.OK, Outcome.BEATEN))
        return [launch for launch in served if launch and launch.counted]

    @property
    def own_context(self) -> int:
        asked = int(self._own.knobs.get("context", 0))
        got = self.baseline.launch.context_tokens if self.baseline and self.baseline.launch else 0
        return min(filter(None, (asked, got)), default=min(FALLBACK_CONTEXT, self.setup.target.trained_context))

    @property
    def own_knobs(self) -> Knobs:
        return {**self._own.knobs, "context": self.own_context}

    @property
    def wanted_context(self) -> int:
        """--min-context, in either direction, takes the place of the context that the user has."""
        return self.setup.settings.min_context or self.own_context

    @property
    def requirements(self) -> Requirements:
        own = Requirements(self.setup.baseline.engine, self.wanted_context, str(self._own.knobs["kv_type"]))
        if self.baseline_launch and self.setup.given_argv:
            return own
        least = self.setup.settings.min_context or 0
        reach = own.within_reach(self.sound, least)
        if reach.context_tokens == own.context_tokens:
            return reach
        return replace(reach, context_tokens=max(int(NEAR_LARGEST * reach.context_tokens), least))

    def speedup(self, launch: Launch | None) -> float | None:
        return speedup(launch, self.reference) if launch and self.reference else None

    def ranked(self) -> list[Launch]:
        """The sound launches, the quickest first, once the luck of each one's text is taken out."""
        return sorted(self.sound, key=self.forecast.judged, reverse=True) if self.forecast else []

    def best(self) -> Launch | None:
        return next(filter(self.requirements.met_by, self.ranked()), None)
