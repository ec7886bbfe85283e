"""The time that a config spends on prompts, relative to a reference launch on the same ones."""

import math
from collections.abc import Sequence

import numpy as np

from tuner.core.records import Knobs
from tuner.describe.shape import ModelShape
from tuner.predict.host_experts import PINNED_SPEEDUP, HostExperts
from tuner.predict.regression import Terms, design_of, in_columns

# On an H100, ubatch 64, 256 and 1,024 gave 2,651, 3,916 and 4,328 tokens a second: a pass costs 45 tokens more.
_PASS_TOKENS = 45
_UPLOAD_TOKENS = 2000  # a first guess at what a pass costs more if it has to upload all experts
_PASSES_DOUBT = 0.06
_NOISE = 0.04


class PrefillModel:
    def __init__(
        self, target: ModelShape, prompt_tokens: Sequence[int], launches: Sequence[tuple[Knobs, Terms, float]]
    ) -> None:
        """Each launch comes with its time as a multiple of the reference's."""
        self._target = target
        self._prompt_tokens = prompt_tokens
        self._columns, design = design_of([self._with_passes(knobs, terms) for knobs, terms, _ in launches])
        misses = np.array([math.log(ratio) - self._prior(knobs) for knobs, _, ratio in launches])
        self._level = misses[0]
        self._covariance = np.linalg.inv(design.T @ design / _NOISE**2 + np.eye(design.shape[1]))
        self._effects = self._covariance @ design.T @ (misses - self._level) / _NOISE**2

    def ratio(self, knobs: Knobs, terms: Terms) -> tuple[float, float]:
        """The multiple, and its relative uncertainty."""
        row, unseen = in_columns(self._with_passes(knobs, terms), self._columns)
        doubt = math.sqrt(unseen + row @ self._covariance @ row)
        return math.exp(self._prior(knobs) + self._level + row @ self._effects), doubt

    def _with_passes(self, knobs: Knobs, terms: Terms) -> Terms:
        return {**terms, "level": 1, ("passes", self._passes(knobs)): _PASSES_DOUBT}

    def _passes(self, knobs: Knobs) -> int:
        """Sizes of ubatch beyond the longest prompt are all one."""
        ubatch = max(min(int(knobs.get("ubatch", 512)), int(knobs.get("batch", 2048))), 1)
        return sum(-(-tokens // ubatch) for tokens in self._prompt_tokens)

    def _prior(self, knobs: Knobs) -> float:
        host = HostExperts.of(self._target, knobs)
        pass_tokens = _PASS_TOKENS + _UPLOAD_TOKENS * host.absent / (PINNED_SPEEDUP if host.is_pinned else 1)
        return math.log1p(sum(self._prompt_tokens) + pass_tokens * self._passes(knobs))
