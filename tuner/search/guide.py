"""What to launch next, given the launches so far. Each rule is asked in turn, and the first with an answer decides."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from tuner.core.history import Launch
from tuner.core.records import Knobs, Outcome, Value
from tuner.describe import placement
from tuner.describe.knobs import SPECULATION_KNOBS, chain
from tuner.describe.space_file import OWN
from tuner.prove.requirements import Requirements
from tuner.search.candidates import Candidate, Candidates
from tuner.search.outlook import CAUTION, MAX_FAILURES, OPTIMISM, Outlook
from tuner.search.state import SearchState

# Gains are logarithms of speed-ups.
LARGE_GAIN = 0.06  # comes before the front's trade-offs
SMALL_GAIN = 0.02  # the least that confirmation would act on
IMPATIENCE = 0.02  # asked in addition, times the square of a type's launches that have not improved on the best
WITHIN_REACH = 0.2  # of the best, for a type whose unmodelled knobs are still worth trying
TRAINED_DRAFTERS = ("mtp", "dflash")  # made for this model, so the likeliest winners
UNMODELLED = ("draft_p_min", "cross_context", "adaptive_depth", "threads")
SHORT_DRAFT, LONG_DRAFT = 8, 32
MAX_DRAFT_PASSES = 2  # of the target's, spent on one draft: at 95% acceptance a deeper one gains under 2%
PATIENCE = 3  # launches of TPE's on one type that do not improve on it
MAX_OPTIONS = 200
MAX_CACHE_TYPES = 3
MAX_PLACINGS = 12  # of one type's best points, before it is taken not to fit
CONTEXT_GAIN = 1.1
MIN_USEFUL_CONTEXT = 2048
_MODEST_DRAFT = {"draft_max": 4, "draft_min": 0, "draft_p_min": 0}

Rule = Callable[[], Sequence[Candidate]]


class Guide:
    """For one decision. Everything is derived from the trials, so a resumed study goes on where it was."""

    def __init__(self, state: SearchState) -> None:
        self._state = state
        self._space = state.space
        self._candidates = Candidates(state)
        self._outlook = Outlook(state, self._candidates)

    def options(self) -> Sequence[Candidate]:
        """One candidate where the models decide, several where TPE is to choose, and none when the search is done."""
        rules = self.rules() if self._state.forecast else ()
        return next(filter(None, (rule() for rule in (self.something_that_holds, *rules))), ())

    def rules(self) -> Sequence[Rule]:
        return (
            self.earlier_best,
            self.other_placement,
            lambda: self.deep_draft(TRAINED_DRAFTERS),
            lambda: self.second_depth(TRAINED_DRAFTERS),
            lambda: self.predicted_best(LARGE_GAIN, CAUTION),
            lambda: self.deep_draft(self._outlook.types),
            lambda: self.second_depth(self._outlook.types),
            self.calibrating_ngram,
            self.trade_off,
            lambda: self.predicted_best(SMALL_GAIN, OPTIMISM),
            self.unmodelled,
            lambda: self.predicted_best(-math.inf, OPTIMISM) if self._state.setup.settings.trials else (),
        )

    def something_that_holds(self) -> Sequence[Candidate]:
        """While no launch meets the needs: the plainest config near the user's that should."""
        if self._outlook.best:
            return ()
        points = (self._candidates.nearest(self._outlook.home, name) for name in self._outlook.plainest_first)
        return self._first(self._candidates.placed(point, self._outlook.needs) for point in points)

    def earlier_best(self) -> Sequence[Candidate]:
        best = self._state.earlier.best
        if not best or best["speculation"] not in self._outlook.types or self._outlook.launched(best["speculation"]):
            return ()
        kept = {knob: best[knob] for knob in ("speculation", *SPECULATION_KNOBS, "ubatch") if knob in best}
        return self._first(
            [self._candidates.placed(self._candidates.nearest({**self._outlook.home, **kept}), self._outlook.needs)]
        )

    def other_placement(self) -> Sequence[Candidate]:
        """For a model larger than the card, each way of splitting it, since that outweighs all speculation."""
        if self._outlook.home["speculation"] not in self._space.active:
            return ()
        point = self._candidates.nearest(self._outlook.home)
        launched = [(_kind(trial.config.knobs), trial.outcome) for trial in self._state.trials if trial.launch]
        tried = {
            kind
            for kind, outcome in launched
            if outcome != Outcome.OUT_OF_MEMORY or kind == "fit" or launched.count((kind, outcome)) >= MAX_FAILURES
        }
        kinds = self._space.values["placement"] if "placement" in point else ()
        points = (self._candidates.with_quick_ubatch({**point, "placement": kind}) for kind in kinds if kind != OWN)
        placed = (self._candidates.placed(one, self._outlook.needs, vary=["ubatch"]) for one in points)
        return self._first(one for one in placed if one and _kind(one.config.knobs) not in tried)

    def deep_draft(self, among: Sequence[Value]) -> Sequence[Candidate]:
        """One launch at a drafter's greatest depth predicts the smaller ones. An unknown type gets one launch too."""
        return self._first(self._probe(name, self._outlook.needs) for name in among if name in self._outlook.types)

    def second_depth(self, among: Sequence[Value]) -> Sequence[Candidate]:
        """One depth cannot tell the drafter's steps from the target's pass, so its forecast is given more rope."""
        for name in among:
            depths = {launch.config.knobs.get("draft_max") for launch in self._outlook.launched(name)}
            if name in self._outlook.types and len(depths) == 1 and None not in depths:
                points = [
                    one for one in self._outlook.pool(name) if one.get("draft_max") not in depths and self._may_win(one)
                ]
                if found := self._first(map(self._placed, points[:MAX_PLACINGS])):
                    return found
        return ()

    def calibrating_ngram(self) -> Sequence[Candidate]:
        """A short and a long draft fix the cost of a round; two alike leave it open."""
        lengths = [launch.config.knobs.get("ngram_draft_max") for launch in self._state.informative]
        for shortest, longest in ((LONG_DRAFT, math.inf), (1, SHORT_DRAFT)):
            if not any(length and shortest <= int(length) <= longest for length in lengths):
                points = [
                    point
                    for name in self._outlook.types
                    for point in self._outlook.pool(name)
                    if shortest <= int(point.get("ngram_draft_max", 0)) <= longest and self._may_win(point)
                ]
                if found := self._first(
                    map(self._placed, sorted(points, key=self._outlook.hope, reverse=True)[:MAX_PLACINGS])
                ):
                    return found
        return ()

    def predicted_best(self, margin: float, optimism: float) -> Sequence[Candidate]:
        """Doubt that a config shares with the best, such as that of the text, is no reason to launch it."""
        launches = self._state.informative
        later = list(itertools.dropwhile(lambda launch: launch is not self._outlook.best, launches))[1:]
        best = self._outlook.best and self._outlook.gain(self._outlook.best.config.knobs)
        leads = []
        for one in self._contenders(optimism):
            name = one.point["speculation"]
            if gain := (self._state.forecast and self._state.forecast.gain(one.config.knobs)) or self._outlook.gain(
                one.point
            ):
                shared = best.doubt if best and name == self._outlook.home["speculation"] else 0
                setbacks = sum(launch.config.knobs["speculation"] == name for launch in later)
                hope = gain.value + optimism * math.sqrt(max(gain.doubt**2 - shared**2, 0)) - IMPATIENCE * setbacks**2
                leads.append((hope, one))
        hope, leader = max(leads, key=lambda pair: pair[0], default=(-math.inf, None))
        return self._first([leader]) if hope > self._outlook.to_beat + margin else ()

    def trade_off(self) -> Sequence[Candidate]:
        """Each cache type at its largest context, and a trained drafter that fits only in a smaller frame."""
        engine = self._state.setup.baseline.engine
        types = sorted(self._space.values.get("kv_type", ()), key=lambda name: -sum(engine.kv_bits(str(name))))
        own = self._outlook.needs.kv_type
        others = [str(name) for name in types if name != own]
        chosen = [own, *(others if len(others) < MAX_CACHE_TYPES else (others[0], others[-1]))]
        lossy = replace(self._outlook.needs, kv_type=str(types[-1]) if types else own)
        drafters = (
            self._candidates.placed(self._candidates.nearest({**_MODEST_DRAFT, **self._outlook.frame}, name), needs)
            for name in TRAINED_DRAFTERS
            if name in self._outlook.types
            and all(trial.config.knobs["speculation"] != name for trial in self._state.trials)
            for needs in (lossy, replace(lossy, context_tokens=MIN_USEFUL_CONTEXT))
        )
        return self._first(itertools.chain(map(self._roomiest, chosen), drafters))

    def unmodelled(self) -> Sequence[Candidate]:
        """Knobs that the models miss, or all those of a type that they got wrong, on the types near the best."""
        leaders: dict[Value, Launch] = {}
        for launch in sorted(
            filter(self._outlook.needs.met_by, self._state.informative), key=self._outlook.judged, reverse=True
        ):
            leaders.setdefault(launch.config.knobs["speculation"], launch)
        for name, leader in leaders.items():
            if name not in self._outlook.types:
                continue
            hope = max(
                [self._outlook.judged(leader), *(self._outlook.hope(point, 0) for point in self._outlook.pool(name))]
            )
            if hope > self._outlook.to_beat - WITHIN_REACH and (options := self._variations(leader)):
                return options
        return ()

    def _variations(self, leader: Launch) -> list[Candidate]:
        forecast, name = self._state.forecast, leader.config.knobs["speculation"]
        point = self._candidates.nearest(leader.config.knobs)
        is_modelled = forecast and all(map(forecast.explains, self._outlook.launched(name)))
        free = [knob for knob in point if knob in UNMODELLED or (not is_modelled and knob in SPECULATION_KNOBS)]
        free = [knob for knob in free if leader is self._outlook.best or (knob != "threads" and len(chain(name)) == 1)]

        def settings(knobs: Knobs) -> tuple[Value | None, ...]:
            return tuple(knobs.get(knob) for knob in free)

        trials = [trial for trial in self._state.trials if trial.config.knobs["speculation"] == name]
        later = list(itertools.dropwhile(lambda trial: trial.launch is not leader, trials))
        if len({settings(trial.config.knobs) for trial in later}) > PATIENCE:
            return []
        if is_modelled and "draft_max" in point and free != ["threads"]:  # so that the new setting predicts every depth
            point["draft_max"] = self._depths_that_can_pay(name)[-1]
        tried = {settings(trial.config.knobs) for trial in trials}
        grid = list(itertools.product(*(self._space.values[knob] for knob in free)))
        points = [point | dict(zip(free, values, strict=True)) for values in grid[:: len(grid) // MAX_OPTIONS + 1]]
        placed = (self._candidates.placed(one, self._outlook.needs, vary=["ubatch"]) for one in points)
        return [one for one in placed if one and settings(one.config.knobs) not in tried]

    def _probe(self, name: Value, needs: Requirements) -> Candidate | None:
        parts = chain(name)
        if not parts or (len(parts) > 1 and all(part in self._space.active for part in parts)):
            return None
        defaults = self._state.speculation_in_effect(frozenset({("speculation", name)}))
        home = self._outlook.home if self._outlook.home["speculation"] == name else {**self._outlook.frame, **defaults}
        point = self._candidates.nearest({**home, "draft_p_min": 0, "draft_min": 0, "adaptive_depth": False}, name)
        if not self._has_room(name):
            return None
        depths: Sequence[Value | None] = self._depths_that_can_pay(name)[::-1] if "draft_max" in point else [None]
        tried = [launch for launch in self._outlook.launched(name) if not _hides_depth(launch.config.knobs, point)]
        for depth in depths:
            deep = point if depth is None else point | {"draft_max": depth}
            if self._outlook.gain(deep) or any(
                int(one.config.knobs.get("draft_max", 0)) >= int(depth or 0) for one in tried
            ):
                break
            if found := self._candidates.placed(self._candidates.with_quick_ubatch(deep), needs):
                return found
        return None

    def _depths_that_can_pay(self, name: Value) -> Sequence[Value]:
        """A draft model's step costs about its share of the weights, where both are on one device."""
        setup, depths = self._state.setup, self._space.values["draft_max"]
        if "draft" not in chain(name) or not setup.drafter or self._state.spills:
            return depths
        most_mib = MAX_DRAFT_PASSES * setup.target.weights_mib
        return [depth for depth in depths if int(depth) * setup.drafter.weights_mib <= most_mib] or depths[:1]

    def _roomiest(self, kv_type: str) -> Candidate | None:
        """The most context times speed on this cache type, unless a launch already comes near it."""
        needs = replace(self._outlook.needs, context_tokens=1, kv_type=kv_type)
        found = []
        for gain, point in filter(None, map(self._surest, self._outlook.types)):
            typed = {**point, "kv_type": kv_type} if "kv_type" in point else point
            contexts = self._space.values["context"] if "context" in point else ()
            for moved in [{**typed, "context": context} for context in contexts] or [dict(typed)]:
                one = next(self._candidates.framed(moved, needs, vary=["ubatch"]), None)
                if one and one.config.knobs["kv_type"] == kv_type:
                    found.append((gain + math.log(one.context_tokens), gain, one))
        if not found:
            return None
        _, gain, best = max(found, key=lambda each: each[0])
        near = [
            trial
            for trial in self._state.trials
            if trial.config.knobs["kv_type"] == kv_type and trial.outcome != Outcome.OUT_OF_MEMORY
            if CONTEXT_GAIN * int(trial.config.knobs.get("context", 0)) > best.context_tokens
        ]
        is_covered = len(near) > 1 or any(self._outlook.judged(trial.launch) > gain - WITHIN_REACH for trial in near)
        return best if not is_covered and self._candidates.is_new(best) else None

    def _surest(self, name: Value) -> tuple[float, Knobs] | None:
        """A type's best launch with its gain, or else its best forecast with the doubt held against it."""
        if launch := max(self._outlook.launched(name), key=self._outlook.judged, default=None):
            knobs = {**launch.config.knobs, **self._outlook.frame}
            return self._outlook.judged(launch), self._candidates.nearest(knobs)
        gains = [
            (gain.value - gain.doubt, point)
            for point in self._outlook.pool(name)
            if (gain := self._outlook.gain(point))
        ]
        return max(gains, key=lambda pair: pair[0], default=None)

    def _contenders(self, optimism: float) -> Iterator[Candidate]:
        """Of each type, the most promising config that fits and has not been tried."""
        for name in filter(self._has_room, self._outlook.types):
            points = sorted(self._outlook.pool(name), key=lambda point: -self._outlook.hope(point, optimism))
            yield from self._first(map(self._placed, points[:MAX_PLACINGS]))

    def _has_room(self, name: Value) -> bool:
        """Spares the search of a type whose shortest draft fits in no frame."""
        if self._outlook.launched(name) or self._state.setup.replay:
            return True
        lightest = self._candidates.nearest({**self._outlook.frame, "draft_max": 1}, name)
        return any(self._candidates.framed(lightest, self._outlook.needs))

    def _placed(self, point: Knobs) -> Candidate | None:
        return self._candidates.placed(self._candidates.with_quick_ubatch(point), self._outlook.needs)

    def _may_win(self, point: Knobs) -> bool:
        gain = self._outlook.gain(point)
        return gain is not None and gain.value + 2 * gain.doubt > self._outlook.to_beat + SMALL_GAIN

    @staticmethod
    def _first(candidates: Iterable[Candidate | None]) -> Sequence[Candidate]:
        return list(itertools.islice(filter(None, candidates), 1))


def _kind(knobs: Knobs) -> str:
    return placement.parse(knobs.get("placement"))[0]


def _hides_depth(knobs: Knobs, probe: Knobs) -> bool:
    """Such a launch does not show how far the drafter can go, as the probe would."""
    return any(knobs.get(knob) and not probe.get(knob, True) for knob in ("adaptive_depth", "draft_min", "draft_p_min"))
