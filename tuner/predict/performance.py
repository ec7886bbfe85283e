"""How soon any config would serve the workload: tokens per round from the text, seconds per round from a fit.

It always answers. What no launch has shown is a wide interval, so probing the unknown needs no rule.
"""

import math
import statistics
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from tuner.core.history import Launch
from tuner.core.records import ONE_USER, Knobs, Load, Reply, Value
from tuner.describe.engine import Engine
from tuner.describe.shape import ModelShape
from tuner.predict import passes
from tuner.predict.evidence import Evidence, Tally, evidence_of, imagined
from tuner.predict.host_experts import HostExperts
from tuner.predict.passes import HOST, KNOTS, STEPS, Timing
from tuner.predict.prefill import PrefillModel
from tuner.predict.regression import Floats, Terms, knob_terms
from tuner.predict.round_time import DRAFTER_STEP, LAUNCH_DOUBT, RoundTime, Timed
from tuner.predict.speculation import Speculation, speculation_of
from tuner.predict.work import Work

# Standard deviations of logarithms. First, how far a knob may move each time, by name or else by what it affects.
_DECODE_DOUBTS = {
    "kv_unified": 0.3,
    "kv_type": 0.06,
    "threads": 0.3,
    "placement": 0.5,
    "decode": 0.1,
    "load": 0.03,
    "memory": 0.005,
}
_PREFILL_DOUBTS = {"threads": 0.3, "placement": 0.5, "batch": 0, "ubatch": 0, "prefill": 0.1, "cache": 0.3, "load": 0.1}
_PREFILL_DOUBTS |= {"load_mode": 0.3}
_DECODE_DOUBTS |= {"split": 0.2}  # owners report 68% from a tensor split
_DECODE_DOUBTS |= {"expert_cache": 0, "expert_cache_cpu_share": 0, "load_mode": 0}  # they act through the counts
_EXPERT_THREADS_DOUBT = 0.12  # where the CPU computes all misses; the counts hold the rest of their effect
_EXPERT_CACHE_DOUBT = 0.15
_CHOICE_DOUBTS = {"model": 0.3, "build": 0.3, "drafter": 0}  # a drafter's file has costs of its own
_BUILD_DRAFTER_DOUBT = 0.1  # a build may be quicker with one drafter alone
_DRAFTER_PREFILL_DOUBT = 0.1
_RUN_DOUBT = 0.5
# On an H100, the text alone moved a launch of 1,000 tokens by 6% when 40% of them were accepted drafts.
_TEXT_DOUBT = 0.15 * math.sqrt(1000)
# Of tokens per round: at a depth taken from another, in a chain, for each setting of the drafter that differs,
# at a depth that none has reached, and with no launch of the drafter at all.
_DEPTH_DOUBT, _CHAIN_DOUBT, _SETTING_DOUBT, _DEEPER_DOUBT, _BLIND_DOUBT = 0.02, 0.04, 0.06, 0.1, 0.3


class Prediction(NamedTuple):
    """It chooses what to launch, and is never quoted."""

    gain: float  # the logarithm of the speed-up over the user's command
    doubt: float  # one standard deviation


@dataclass(frozen=True)
class PerformanceModel:
    engine: Engine
    target: ModelShape
    drafter_share: float = 0  # a draft model's weights over the target's, where both are on one device
    timed: Sequence[tuple[int | None, Launch]] = ()  # each with its run; the first is what gains are relative to
    texts: Sequence[Launch] = ()  # which lend their replies and drafts, and no times
    heeds_misses: bool = True  # a launched config is moved towards what it showed
    engines: Mapping[Value | None, Engine] = field(default_factory=dict)  # of the other builds

    def predict(self, knobs: Knobs, load: Load = ONE_USER) -> Prediction:
        if not self._launches:
            return Prediction(0, 1)
        (seconds, doubt), (usual_s, _) = (self._seconds(one, load) for one in (knobs, self._reference.config.knobs))
        return Prediction(math.log(usual_s / seconds), doubt)

    def request_seconds(self, knobs: Knobs, load: Load) -> float:
        """The server's time for one request, which the users who are served together share."""
        return self._seconds(knobs, load)[0] / len(self._reference.counted) if self._launches else 0

    def with_launches(self, more: Sequence[tuple[int | None, Launch]]) -> "PerformanceModel":
        return replace(self, timed=(*self.timed, *more))

    def works(self, knobs: Knobs, replies: Sequence[Reply], per_launch: int | None = None) -> list[Work]:
        """For each reply, as if a launch served that many. If the config has a drafter, they must be its own."""
        wanted = self.speculation(knobs)
        return evidence_of(wanted, tuple(replies), self.target.is_recurrent, per_launch).works(wanted)

    def decode_ms(self, works: Sequence[Work], knobs: Knobs, load: Load) -> list[float]:
        """The server's time for each of these replies."""
        drafter, slots = self.speculation(knobs).drafter, self._slots(knobs, load)
        costs_ms = self._weighing(knobs) @ self._round_time.costs_of(self.drafter_of(knobs))
        costs_ms *= self._round_time.factor(self._terms(knobs, self._launches[0][0]))
        return [float(passes.expected_counts([one], drafter, slots) @ costs_ms) if one.passes else 0 for one in works]

    def copied_share(self, knobs: Knobs) -> float:
        """Of all text so far, what its n-gram type would guess. Without text to replay, it may be all."""
        ngram = self.speculation(knobs).ngram
        tallies = self._sources(Speculation(ngram), 1).values() if ngram else ()
        return sum(one.accepted for one in tallies) / sum(one.tokens for one in tallies) if tallies else 1

    def speculation(self, knobs: Knobs) -> Speculation:
        key = ("speculation", frozenset(knobs.items()))
        if key not in self._known:
            engine = self.engines.get(knobs.get("build"), self.engine)
            self._known[key] = speculation_of(knobs, engine, self.target.architecture)
        found: Speculation = self._known[key]
        return found

    def drafter_of(self, knobs: Knobs) -> str | None:
        drafter = self.speculation(knobs).drafter
        return drafter.kind if drafter else None

    @cached_property
    def _known(self) -> dict[Hashable, Any]:
        return {}

    @cached_property
    def _launches(self) -> list[tuple[int | None, Launch, Evidence]]:
        found = ((run, launch, self._evidence_of(launch)) for run, launch in self.timed)
        return [one for one in found if one[2].replies]

    @cached_property
    def _evidence(self) -> list[Evidence]:
        """Of the user's own model where it has run, since another's drafts may be accepted less."""
        own = [seen for _, launch, seen in self._launches if "model" not in launch.config.knobs]
        lent = (self._evidence_of(one, len(self._reference.counted)) for one in self.texts)
        return [*(own or (seen for _, _, seen in self._launches)), *lent]

    @property
    def _reference(self) -> Launch:
        return self._launches[0][1]

    def _evidence_of(self, launch: Launch, per_launch: int | None = None) -> Evidence:
        replies = tuple(one.reply for one in launch.samples if (one.timed or one.pinned) and not one.flaw)
        return evidence_of(self.speculation(launch.config.knobs), replies, self.target.is_recurrent, per_launch)

    def _seconds(self, knobs: Knobs, load: Load) -> tuple[float, float]:
        """The server's time for the reference's requests. Users who wait for their replies are served in proportion."""
        key = frozenset(knobs.items())
        if (key, load) not in self._known:
            counted, run = self._reference.counted, self._launches[0][0]
            ms, decode_doubt = self._ms_per_token(knobs, self._slots(knobs, load))
            ratio, reading_doubt = self._prefill.ratio(knobs, self._prefill_terms(knobs, run))
            decode_miss, reading_miss = self._misses.get(key, (1, 1)) if self.heeds_misses else (1, 1)
            decode_s = decode_miss * ms * sum(sample.reply.decoded_tokens for sample in counted) / 1000
            reading_s = reading_miss * ratio * passes.reading_seconds(counted)
            total_s = decode_s + reading_s
            self._known[key, load] = total_s, math.hypot(decode_s * decode_doubt, reading_s * reading_doubt) / total_s
        found: tuple[float, float] = self._known[key, load]
        return found

    def _slots(self, knobs: Knobs, load: Load) -> int:
        """How many decode at once. At a rate, that is as many as the reference had in flight."""
        counted = self._reference.counted
        span_s = max(one.planned_s + one.latency_s for one in counted) - min(one.planned_s for one in counted)
        users = load.concurrency or round(sum(one.latency_s for one in counted) / span_s)
        return max(min(users, int(knobs.get("parallel", users))), 1)

    def _ms_per_token(self, knobs: Knobs, slots: int) -> tuple[float, float]:
        """Launches of the same drafter at other settings count too, the less the more settings differ."""
        wanted = self.speculation(knobs)
        drafter = wanted.drafter
        alike = [
            it for one in self._evidence if drafter and (it := one.speculation.drafter) and it.kind == drafter.kind
        ]
        estimates = []
        for seen in {one.settings: one for one in alike}.values():
            if not drafter or drafter.only_as_seen:
                break
            set_alike = replace(drafter, settings=seen.settings, stops_early=seen.stops_early)
            if sources := self._sources(replace(wanted, drafter=set_alike), slots):
                differing = len(set(drafter.settings) - set(seen.settings))
                estimates.append((differing, *self._on(sources, knobs)))
        if not estimates and (sources := self._sources(wanted, slots)):
            estimates.append((0, *self._on(sources, knobs)))
        if not estimates:
            log_ms, time_doubt, text_doubt = self._on(dict([self._guessed(wanted, self._evidence, slots)]), knobs)
            return math.exp(log_ms), math.hypot(time_doubt, text_doubt, _DEEPER_DOUBT if alike else _BLIND_DOUBT)
        differing_counts, logs_ms, time_doubts, text_doubts = np.array(estimates).T
        weights = 1 / (text_doubts**2 + differing_counts * _SETTING_DOUBT**2 + 1e-6)
        is_novel = drafter and set(drafter.settings).difference(*(one.settings for one in alike))
        count_doubt = math.hypot(weights.sum() ** -0.5, _SETTING_DOUBT if is_novel else 0)
        by_rule = [
            one
            for one in self._evidence
            if wanted.ngram and (by := one.speculation.ngram) and by.kind == wanted.ngram.kind
        ]
        rule_doubt = statistics.fmean([abs(math.log(one.rounds_ratio)) for one in by_rule] or [0])
        is_derived = drafter and all(one.speculation != wanted for one in self._evidence)
        derived_doubt = (_CHAIN_DOUBT if wanted.ngram else _DEPTH_DOUBT) if is_derived else 0
        doubt = math.hypot(np.average(time_doubts, weights=weights), count_doubt, rule_doubt, derived_doubt)
        return math.exp(np.average(logs_ms, weights=weights)), doubt

    def _sources(self, wanted: Speculation, slots: int) -> dict[Evidence, Tally]:
        """Launches that wrote the same text are one sample of it, unless a drafter's rounds differ."""
        found = {
            (seen.text, wanted.drafter and seen.speculation): (seen, tally)
            for seen in self._evidence
            if (tally := seen.tally(wanted, slots))
        }
        return dict(found.values())

    def _on(self, sources: Mapping[Evidence, Tally], knobs: Knobs) -> tuple[float, float, float]:
        """The logarithm of the time for a token on these texts, and its doubt from the costs and from the text."""
        tallies, weights, drafter = list(sources.values()), _weights(tuple(sources)), self.drafter_of(knobs)
        counts = np.array([one.counts for one in tallies]) @ self._weighing(knobs)
        tokens = np.array([one.tokens for one in tallies])
        ms, time_doubt = self._round_time.ms(weights @ counts, drafter, self._terms(knobs, self._launches[0][0]))
        # The standard error over the launches' texts, with what is typical counted as one launch more.
        each_ms = counts @ self._round_time.costs_of(drafter)
        typical = _TEXT_DOUBT * sum(tally.accepted for tally in tallies) / tokens.sum()
        misses = (each_ms / each_ms.sum() * tokens.sum() - tokens) / np.sqrt(tokens)
        text_doubt = math.sqrt((typical**2 + misses @ misses) / len(tallies) / tokens.sum())
        return math.log(ms / float(weights @ tokens)), time_doubt, text_doubt

    def _guessed(self, wanted: Speculation, evidence: Sequence[Evidence], slots: int) -> tuple[Evidence, Tally]:
        guess = imagined(wanted, evidence)
        tally = guess.tally(wanted, slots) or guess.tally(Speculation(), slots)
        assert tally  # any reply tells what no speculation would do
        return guess, tally

    def _weighing(self, knobs: Knobs) -> Floats:
        """The matrix that turns counts of passes into this config's work.

        A draft model's step is first expected to cost its share of the weights.
        """
        drafter, weighing = self.speculation(knobs).drafter, np.eye(passes.COLUMNS)
        if drafter and drafter.is_whole_model:
            weighing[STEPS] *= max(self.drafter_share / DRAFTER_STEP, 1)
        if (host := HostExperts.of(self.target, knobs)).absent:
            weighing[: len(KNOTS), HOST] = host.counts(KNOTS + 1.0)
        return weighing

    def _as_timed(self, timings: Sequence[Timing], knobs: Knobs, run: int | None, drafter: str | None) -> Timed:
        weighing = self._weighing(knobs)
        return Timed(drafter, self._terms(knobs, run), [Timing(one.counts @ weighing, one.ms) for one in timings])

    @cached_property
    def _timed(self) -> list[Timed]:
        """By round where the stream showed rounds, and otherwise by launch."""
        found = []
        for run, launch, seen in self._launches:
            knobs, own = launch.config.knobs, seen.speculation
            users = min(self._slots(knobs, launch.load), len(seen.replies)) if launch.load.concurrency else 1
            timings = passes.timings(launch.samples, launch.load, users, own.drafter, seen.rollback_of(own))
            if not timings:
                tally = seen.tally(own, users) or self._guessed(own, [seen], users)[1]
                ms_per_token = sum(one.decode_ms for one in seen.replies) / sum(
                    it.decoded_tokens for it in seen.replies
                )
                timings = [Timing(tally.counts, ms_per_token * tally.tokens / users)]
            found.append(self._as_timed(timings, knobs, run, self.drafter_of(knobs)))
        return found

    @cached_property
    def _round_time(self) -> RoundTime:
        """A short prompt is one large batch too, and shows their cost before any launch has drafted that many."""
        run, reference, _ = self._launches[0]
        prompts = self._as_timed(passes.prompt_timings(reference.counted), reference.config.knobs, run, None)
        return RoundTime.fit([*self._timed, prompts] if prompts.timings else self._timed)

    @cached_property
    def _prefill(self) -> PrefillModel:
        ratios = [(launch.config.knobs, run, self._reading_ratio(launch)) for run, launch, _ in self._launches]
        launches = [(knobs, self._prefill_terms(knobs, run), ratio) for knobs, run, ratio in ratios if ratio]
        prompts = [sample.reply.prompt_tokens for sample in self._reference.counted]
        return PrefillModel(self.target, prompts, launches or [(self._reference.config.knobs, {}, 1)])

    def _reading_ratio(self, launch: Launch) -> float | None:
        ours, theirs = ({one.request_id: one for one in each.counted} for each in (launch, self._reference))
        our_s, their_s = (passes.reading_seconds([it[key] for key in ours.keys() & theirs]) for it in (ours, theirs))
        return our_s / their_s if our_s and their_s else None

    @cached_property
    def _misses(self) -> dict[Hashable, tuple[float, float]]:
        """How far each launched config was from the model on its own text, beyond what launches differ by."""
        misses: dict[Hashable, tuple[float, float]] = {}
        for (run, launch, seen), timed in zip(self._launches, self._timed, strict=True):
            knobs, counts = launch.config.knobs, np.sum([timing.counts for timing in timed.timings], axis=0)
            expected_ms, _ = self._round_time.ms(counts, timed.drafter, timed.terms)
            decode = seen.rounds_ratio * sum(timing.ms for timing in timed.timings) / expected_ms
            expected, _ = self._prefill.ratio(knobs, self._prefill_terms(knobs, run))
            reading = (self._reading_ratio(launch) or expected) / expected
            misses[frozenset(knobs.items())] = _beyond_noise(decode), _beyond_noise(reading)
        return misses

    def _terms(self, knobs: Knobs, run: int | None) -> Terms:
        build, drafter = knobs.get("build"), self.drafter_of(knobs)
        paired: Terms = {("build with", build, drafter): _BUILD_DRAFTER_DOUBT} if build and drafter else {}
        cached: Terms = {"expert cache": _EXPERT_CACHE_DOUBT} if knobs.get("expert_cache") else {}
        return {**self._knob_terms(knobs, _DECODE_DOUBTS), ("run", run): _RUN_DOUBT, **paired, **cached}

    def _prefill_terms(self, knobs: Knobs, run: int | None) -> Terms:
        others: Terms = {("run", run): _RUN_DOUBT, ("drafter", self.drafter_of(knobs)): _DRAFTER_PREFILL_DOUBT}
        return {**self._knob_terms(knobs, self._prefill_doubts), **others}

    @cached_property
    def _prefill_doubts(self) -> Mapping[str, float]:
        """The prompt cache has nothing to gain until some launch has read a history again."""
        rereads = any(one.reread_tokens for _, launch, _ in self._launches for one in launch.counted)
        return _PREFILL_DOUBTS if rereads else _PREFILL_DOUBTS | {"cache": 0}

    def _knob_terms(self, knobs: Knobs, table: Mapping[str, float]) -> dict[Hashable, float]:
        """A knob that changes the drafts acts through the counts alone."""
        usual, table = self._reference.config.knobs, {**table, **_CHOICE_DOUBTS}
        if (host := HostExperts.of(self.target, knobs)).absent:
            table["threads"] = _EXPERT_THREADS_DOUBT * host.cpu_share
        affected = ((knob, self.engine.knob(knob).affects) for knob in {**usual, **knobs})
        doubts = {
            knob: table.get(knob, max(table.get(effect, 0) for effect in affects))
            for knob, affects in affected
            if "drafts" not in affects
        }
        return knob_terms(knobs, usual, {knob: doubt for knob, doubt in doubts.items() if doubt})


@lru_cache(maxsize=16)
def _weights(texts: tuple[Evidence, ...]) -> Floats:
    """A prompt that many launches answered counts no more than one that a single launch did."""
    answers = Counter(prompt for seen in texts for prompt in seen.prompts)
    return np.array([statistics.fmean(1 / answers[prompt] for prompt in seen.prompts) for seen in texts])


def _beyond_noise(ratio: float) -> float:
    miss = math.log(ratio)
    return math.exp(miss - max(-LAUNCH_DOUBT, min(miss / 2, LAUNCH_DOUBT)))
