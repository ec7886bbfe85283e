"""Decode speed of a config that has not been launched: tokens per round from the text, seconds per round from a fit."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tuner.core.records import Knobs, Reply
from tuner.describe.engine import Engine
from tuner.predict.evidence import Evidence, Tally
from tuner.predict.regression import Floats
from tuner.predict.round_time import RoundTime
from tuner.predict.speculation import Speculation, speculation_of

Launch = tuple[Knobs, Sequence[Reply]]

# On an H100, the text alone moved a launch of 1,000 tokens by 6% when 40% of them were accepted drafts.
_TEXT_DOUBT = 0.15 * math.sqrt(1000)
_DEPTH_DOUBT = 0.03  # of one depth's tokens per round, taken from another
_CHAIN_DOUBT = 0.06
_WORST_REPLAY_MISS = 0.15  # beyond this the engine drafts by other rules


@dataclass(frozen=True)
class Prediction:
    """Tokens per second. It chooses what to launch, and is never quoted."""

    value: float
    uncertainty: float  # one standard deviation, in the same unit


@dataclass(frozen=True)
class SpeedModel:
    evidence: tuple[Evidence, ...]
    round_time: RoundTime | None
    engine: Engine

    @classmethod
    def fit(cls, launches: Sequence[Launch], is_recurrent: bool, engine: Engine) -> "SpeedModel":
        """Each launch's replies are in the order served. Launches that an earlier fit saw are not replayed again."""
        evidence = tuple(
            _evidence(speculation_of(knobs, engine), tuple(replies), is_recurrent) for knobs, replies in launches
        )
        timed = [(knobs, seen.timings) for (knobs, _), seen in zip(launches, evidence, strict=True) if seen.timings]
        return cls(evidence, RoundTime.fit(timed) if timed else None, engine)

    def with_texts(self, launches: Sequence[Launch], is_recurrent: bool) -> "SpeedModel":
        """With the replies of launches whose times do not count here, as those of another machine."""
        more = (
            _evidence(speculation_of(knobs, self.engine), tuple(replies), is_recurrent) for knobs, replies in launches
        )
        return SpeedModel((*self.evidence, *more), self.round_time, self.engine)

    def decode_tokens_per_s(self, knobs: Knobs) -> Prediction | None:
        """On all the text gathered so far that can tell. None where the launches say nothing about this config."""
        wanted = speculation_of(knobs, self.engine)
        if not self.round_time:
            return None
        sources = {seen: tally for seen in self.evidence if (tally := seen.tally(wanted))}
        # Launches that wrote the same text are one sample of it.
        texts = list({(seen.text, _drafted_by(seen, wanted)): seen for seen in sources}.values())
        tallies = [sources[seen] for seen in texts]
        rule_doubt = self._replay_miss(wanted)
        if not tallies or rule_doubt > _WORST_REPLAY_MISS:
            return None
        weights = _weights(tuple(texts))
        timed = self.round_time.ms(weights @ np.array([tally.counts for tally in tallies]), knobs)
        if not timed:
            return None
        ms, time_doubt = timed
        value = 1000 * float(weights @ [tally.tokens for tally in tallies]) / ms
        drafter_doubt = 0.0
        if wanted.drafter and wanted.ngram:
            drafter_doubt = _CHAIN_DOUBT
        elif wanted.drafter and all(seen.speculation != wanted for seen in sources):
            drafter_doubt = _DEPTH_DOUBT
        doubt = math.hypot(time_doubt, rule_doubt, drafter_doubt, _text_doubt(tallies, self.round_time))
        return Prediction(value, value * doubt)

    def _replay_miss(self, wanted: Speculation) -> float:
        misses = [
            seen.replay_miss
            for seen in self.evidence
            if wanted.ngram and seen.replay_miss is not None and _ngram_kind(seen) == wanted.ngram.kind
        ]
        return sum(misses) / max(len(misses), 1)


_evidence = lru_cache(maxsize=128)(Evidence)


@lru_cache(maxsize=16)
def _weights(texts: tuple[Evidence, ...]) -> Floats:
    """A prompt that many launches answered counts no more than one that a single launch did."""
    answers = Counter(prompt for seen in texts for prompt in seen.prompts)
    return np.array([statistics.fmean(1 / answers[prompt] for prompt in seen.prompts) for seen in texts])


def _ngram_kind(seen: Evidence) -> str | None:
    return seen.speculation.ngram.kind if seen.speculation.ngram else None


def _drafted_by(seen: Evidence, wanted: Speculation) -> Speculation | None:
    """A drafter's rounds differ between configs even where the text does not."""
    return seen.speculation if wanted.drafter else None


def _text_doubt(tallies: Sequence[Tally], round_time: RoundTime) -> float:
    """The standard error over the launches' texts, with what is typical counted as one launch more."""
    tokens = np.array([tally.tokens for tally in tallies])
    ms = np.array([tally.counts for tally in tallies]) @ round_time.costs_ms
    typical = _TEXT_DOUBT * sum(tally.accepted for tally in tallies) / tokens.sum()
    misses = (ms / ms.sum() * tokens.sum() - tokens) / np.sqrt(tokens)
    return math.sqrt((typical**2 + misses @ misses) / len(tallies) / tokens.sum())
