"""What the launches so far say about any config's time to serve the workload. It chooses, and is never quoted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tuner.core.history import Launch
from tuner.core.records import Knobs, Reply
from tuner.describe.engine import Engine
from tuner.predict.prefill import PrefillModel
from tuner.predict.speed import Prediction, SpeedModel
from tuner.prove.figures import speedup

# Launches of one config differ by about this much in speed. A miss beyond twice that is taken in full.
LAUNCH_NOISE = 0.025
WRONG_MISS, WRONG_DEVIATIONS = 0.15, 3


@dataclass(frozen=True)
class Gain:
    """The logarithm of a speed-up over the reference."""

    value: float
    doubt: float  # one standard deviation


@dataclass(frozen=True)
class _Judgement:
    gain: float
    is_explained: bool  # the model came near the launch's speed on its own text


class Forecast:
    def __init__(
        self,
        reference: Launch,
        launches: Sequence[Launch],
        earlier: Sequence[Launch],
        engine: Engine,
        *,
        is_recurrent: bool,
    ) -> None:
        """`earlier` launches, of other studies, lend their text and their drafts. Their times are another machine's."""
        self._reference = reference
        self._launches = launches
        model = SpeedModel.fit(_all_evidence(launches), is_recurrent, engine)
        self._speed = model.with_texts(_all_evidence(earlier), is_recurrent)
        replies = [sample.reply for sample in reference.counted]
        self._tokens = sum(reply.decoded_tokens for reply in replies)
        self._first_token_s = sum(reply.first_token_s for reply in replies)
        self._seconds = self._first_token_s + sum(reply.decode_ms for reply in replies) / 1000
        waits = [(one.config.knobs, ratio) for one in launches if (ratio := _wait_ratio(one, reference))]
        self.prefill = PrefillModel([reply.prompt_tokens for reply in replies], waits or [(reference.config.knobs, 1)])
        self._judged = {id(launch): self._judge(place) for place, launch in enumerate(launches)}

    def gain(self, knobs: Knobs) -> Gain | None:
        """None where the launches say nothing about this config."""
        decode = self._speed.decode_tokens_per_s(knobs)
        if not decode or not self._tokens:
            return None
        wait, wait_doubt = self.prefill.ratio(knobs)
        prefill_s, decode_s = wait * self._first_token_s, self._tokens / decode.value
        doubt_s = math.hypot(prefill_s * wait_doubt, decode_s * decode.uncertainty / decode.value)
        return Gain(math.log(self._seconds / (prefill_s + decode_s)), doubt_s / (prefill_s + decode_s))

    def judged(self, launch: Launch) -> float:
        """A launch's gain without the luck of its text; as measured, where the model cannot tell that luck."""
        judgement = self._judged.get(id(launch))
        return judgement.gain if judgement else self.measured(launch)

    def explains(self, launch: Launch) -> bool:
        judgement = self._judged.get(id(launch))
        return bool(judgement and judgement.is_explained)

    def measured(self, launch: Launch) -> float:
        ratio = speedup(launch, self._reference)
        return math.log(ratio) if ratio else -math.inf

    def _judge(self, place: int) -> _Judgement | None:
        """The model's figure on all the text, times how far this launch was from the model on its own text."""
        launch, evidence = self._launches[place], self._speed.evidence
        knobs, replies = _evidence(launch)
        on_own_text = replace(self._speed, evidence=evidence[place : place + 1]).decode_tokens_per_s(knobs)
        pooled = self._speed.decode_tokens_per_s(knobs)
        decode_s, wait = sum(reply.decode_ms for reply in replies) / 1000, _wait_ratio(launch, self._reference)
        tokens = sum(reply.decoded_tokens for reply in replies)
        if not (on_own_text and pooled and decode_s and tokens and self._tokens and wait):
            return None
        others = replace(self._speed, evidence=evidence[:place] + evidence[place + 1 :]).decode_tokens_per_s(knobs)
        miss = tokens / decode_s / on_own_text.value
        is_explained = abs(math.log(miss)) <= WRONG_MISS
        # A drafter's own rounds always explain its speed, so it is held to what the other launches said of it.
        if "draft_max" in knobs and (not is_explained or (others and _disagree(on_own_text, others))):
            return None
        rate = pooled.value * _beyond_noise(miss)
        expected_wait, _ = self.prefill.ratio(knobs)
        prefill_s = self._first_token_s * expected_wait * _beyond_noise(wait / expected_wait)
        return _Judgement(math.log(self._seconds / (prefill_s + self._tokens / rate)), is_explained)


def _evidence(launch: Launch) -> tuple[Knobs, list[Reply]]:
    return launch.config.knobs, [sample.reply for sample in launch.counted]


def _all_evidence(launches: Sequence[Launch]) -> list[tuple[Knobs, list[Reply]]]:
    """Each launch's at its place, and then that of the further prompts."""
    further = [
        (launch.config.knobs, [one.reply for one in launch.further if not one.flaw and not one.reply.disturbance])
        for launch in launches
    ]
    return [*map(_evidence, launches), *((knobs, replies) for knobs, replies in further if replies)]


def _wait_ratio(launch: Launch, reference: Launch) -> float | None:
    theirs = {sample.request_id: sample.reply.first_token_s for sample in reference.counted}
    shared = [sample for sample in launch.counted if sample.request_id in theirs]
    their_s = sum(theirs[sample.request_id] for sample in shared)
    return sum(sample.reply.first_token_s for sample in shared) / their_s if their_s else None


def _beyond_noise(ratio: float) -> float:
    miss = math.log(ratio)
    return math.exp(miss - max(-LAUNCH_NOISE, min(miss / 2, LAUNCH_NOISE)))


def _disagree(first: Prediction, second: Prediction) -> bool:
    doubt = math.hypot(first.uncertainty / first.value, second.uncertainty / second.value)
    return abs(math.log(first.value / second.value)) > max(WRONG_MISS, WRONG_DEVIATIONS * doubt)
