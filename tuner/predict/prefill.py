"""The wait for the first token under a config, relative to a reference launch on the same prompts."""

import math
from collections.abc import Sequence

import numpy as np

from tuner.core.records import Knobs
from tuner.predict.regression import Floats

# On an H100, ubatch 64, 256 and 1,024 gave 2,651, 3,916 and 4,328 tokens a second: a pass costs 45 tokens more.
_PASS_TOKENS = 45
_DOUBTS = {"level": 1.0, "passes": 0.06, "drafter": 0.1, "kv_type": 0.1, "placement": 0.5, "threads": 0.3}
_NOISE = 0.04


class PrefillModel:
    """A Gaussian process on the logarithm of time, in which configs are alike for each setting that they share."""

    def __init__(self, prompt_tokens: Sequence[int], launches: Sequence[tuple[Knobs, float]]) -> None:
        """Each launch comes with its wait as a multiple of the reference's."""
        self._prompt_tokens = prompt_tokens
        self._seen = [self._settings(knobs) for knobs, _ in launches]
        misses = [math.log(ratio) - self._prior(knobs) for knobs, ratio in launches]
        self._level = misses[0]
        likeness = np.array([self._likeness(settings) for settings in self._seen])
        self._precision = np.linalg.inv(likeness + _NOISE**2 * np.eye(len(launches)))
        self._weights = self._precision @ (np.array(misses) - self._level)

    def ratio(self, knobs: Knobs) -> tuple[float, float]:
        """The wait as a multiple of the reference's, and its relative uncertainty."""
        likeness = self._likeness(self._settings(knobs))
        variance = sum(doubt**2 for doubt in _DOUBTS.values()) - float(likeness @ self._precision @ likeness)
        return math.exp(self._prior(knobs) + self._level + likeness @ self._weights), math.sqrt(max(variance, 0))

    def _passes(self, knobs: Knobs) -> int:
        """Sizes of ubatch beyond the longest prompt are all one."""
        ubatch = max(int(min(knobs.get("ubatch", 512), knobs.get("batch", 2048))), 1)
        return sum(-(-tokens // ubatch) for tokens in self._prompt_tokens)

    def _prior(self, knobs: Knobs) -> float:
        return math.log1p(sum(self._prompt_tokens) + _PASS_TOKENS * self._passes(knobs))

    def _settings(self, knobs: Knobs) -> dict[str, object]:
        drafter = str(knobs["speculation"]).split("+")[-1] if "draft_max" in knobs else None
        return {**knobs, "passes": self._passes(knobs), "drafter": drafter}

    def _likeness(self, settings: dict[str, object]) -> Floats:
        return np.array(
            [
                sum(doubt**2 for key, doubt in _DOUBTS.items() if seen.get(key) == settings.get(key))
                for seen in self._seen
            ]
        )
