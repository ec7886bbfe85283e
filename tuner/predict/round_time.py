"""What each piece of a round costs on this machine.

Work is described by a vector of counts, and its time is their product with a vector of costs. The costs are positive
by construction and start from typical proportions, so one launch gives a sane if uncertain curve.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares
from threadpoolctl import ThreadpoolController

from tuner.core.records import Knobs, Value
from tuner.predict.regression import Floats
from tuner.predict.speculation import FAMILIES

_THREADS = ThreadpoolController()

# A pass's cost is interpolated between these draft lengths. Kernels change above batches of 8 and 16 tokens.
_KNOTS = np.array([0, 1, 2, 3, 4, 7, 8, 15, 16, 24, 32, 48, 64, 128, 1024])
_AT_KNOTS = np.array([np.interp(np.arange(_KNOTS[-1] + 1), _KNOTS, unit) for unit in np.eye(len(_KNOTS))]).T

# Each cost as a share of a plain pass, and the standard deviation of its logarithm: they span a GPU and a CPU.
_ANY_DRAFT, _DRAFTED_TOKEN = (0.15, 1.3), (0.05, 1.3)
_OTHER_COSTS = np.array(
    [
        (0.01, 1.3),  # a pass over 1,000 tokens of prompt
        (0.1, 1.3),  # a pass whose size differs from the last one's, so that the graph is built again
        (0.03, 1.3),  # the second pass of a size, which CUDA captures
        *[(0.1, 1.3), (0.08, 1.3)] * len(FAMILIES),  # a pass with this drafter loaded, and one of its steps
    ]
)
_BEND = 0.07  # how far the curve may leave its line from one knot to the next
_SHAPE_TERMS = 3 + len(_OTHER_COSTS) + len(_KNOTS) - 1

# How far a change of each knob may move decoding time. Launches of one config differ too.
_KNOB_DOUBTS = {"kv_type": 0.06, "context": 0.01, "batch": 0.005, "ubatch": 0.005, "threads": 0.3, "placement": 0.5}
_LAUNCH_DOUBT = 0.02
_NOISE, _NOISE_OF_ONE_PASS = 0.02, 0.15


def count_passes(passes: Sequence[int], prompt_tokens: int, drafter: str | None, steps: int) -> Floats:
    sizes, others = _pass_rows(passes, prompt_tokens, drafter)
    by_size = np.bincount(sizes)
    return with_steps(np.concatenate([by_size @ _AT_KNOTS[: len(by_size)], others.sum(axis=0)]), drafter, steps)


def count_each_pass(passes: Sequence[int], prompt_tokens: int, drafter: str | None) -> Floats:
    sizes, others = _pass_rows(passes, prompt_tokens, drafter)
    return np.hstack([_AT_KNOTS[sizes], others])


def with_steps(counts: Floats, drafter: str | None, steps: int) -> Floats:
    if drafter:
        counts[len(_KNOTS) + _drafter_column(drafter) + 1] = steps
    return counts


def _drafter_column(drafter: str) -> int:
    return 3 + 2 * FAMILIES.index(drafter)


def _pass_rows(passes: Sequence[int], prompt_tokens: int, drafter: str | None) -> tuple[NDArray[np.intp], Floats]:
    sizes = np.minimum(np.array(passes, np.intp), _KNOTS[-1])
    others = np.zeros((len(sizes), len(_OTHER_COSTS)))
    others[:, 0] = prompt_tokens / 1000
    others[:1, 1] = 1
    others[1:, 1] = sizes[1:] != sizes[:-1]
    others[1:, 2] = others[:-1, 1] > others[1:, 1]
    if drafter:
        others[:, _drafter_column(drafter)] = 1
    return sizes, others


@dataclass(frozen=True)
class Timing:
    """Some work, and how long it took."""

    counts: Floats
    ms: float


@dataclass(frozen=True)
class RoundTime:
    costs_ms: Floats
    cost_gradients: Floats  # by the shape's terms
    effects: Mapping[tuple[str, Value | None], int]  # the term of each knob value that was seen
    terms: Floats
    covariance: Floats

    @classmethod
    def fit(cls, launches: Sequence[tuple[Knobs, Sequence[Timing]]]) -> "RoundTime":
        """Maximum a posteriori over terms that are standard normal beforehand, with the logarithm of time as data."""
        values = dict.fromkeys((name, knobs.get(name)) for knobs, _ in launches for name in _KNOB_DOUBTS)
        effects = {value: _SHAPE_TERMS + index for index, value in enumerate(values)}
        size = _SHAPE_TERMS + len(effects) + len(launches)
        factors = np.zeros((len(launches), size))
        for index, (knobs, _) in enumerate(launches):
            factors[index, size - len(launches) + index] = _LAUNCH_DOUBT
            for name, doubt in _KNOB_DOUBTS.items():
                factors[index, effects[name, knobs.get(name)]] = doubt
        factors = np.repeat(factors, [len(timings) for _, timings in launches], axis=0)
        counts = np.array([timing.counts for _, timings in launches for timing in timings])
        log_ms = np.log([timing.ms for _, timings in launches for timing in timings])
        noise = np.sqrt(_NOISE**2 + _NOISE_OF_ONE_PASS**2 / counts[:, : len(_KNOTS)].sum(axis=1))
        unit_ms = float(np.exp(np.median(log_ms - np.log(counts @ _costs(np.zeros(size))))))

        def residuals(terms: Floats) -> Floats:
            misses = np.log(unit_ms * counts @ _costs(terms)) + factors @ terms - log_ms
            return np.concatenate([misses / noise, terms])

        def jacobian(terms: Floats) -> Floats:
            slopes = factors.copy()
            slopes[:, :_SHAPE_TERMS] = counts @ _cost_gradients(terms) / (counts @ _costs(terms))[:, None]
            return np.vstack([slopes / noise[:, None], np.eye(size)])

        # A stall of the machine must not bend the curve, so large misses count linearly.
        with _THREADS.limit(limits=1):  # on a busy machine, BLAS threads make so small a problem ten times slower
            found = least_squares(
                residuals, np.zeros(size), jacobian, loss="soft_l1", f_scale=3, ftol=1e-4, max_nfev=50
            )
        slopes = jacobian(found.x)
        slopes[: len(noise)] /= max(float(np.sqrt(np.mean(found.fun[: len(noise)] ** 2))), 1)  # a noisy machine
        covariance = np.linalg.inv(slopes.T @ slopes)
        return cls(unit_ms * _costs(found.x), unit_ms * _cost_gradients(found.x), effects, found.x, covariance)

    def ms(self, counts: Floats, knobs: Knobs) -> tuple[float, float] | None:
        """The time on a new launch and its relative uncertainty. None for threads or a placement never launched."""
        slopes, variance = np.zeros(len(self.terms)), _LAUNCH_DOUBT**2
        for name, doubt in _KNOB_DOUBTS.items():
            seen = [term for (knob, _), term in self.effects.items() if knob == name]
            if (name, knobs.get(name)) in self.effects:
                slopes[self.effects[name, knobs.get(name)]] = doubt
            elif name in ("threads", "placement"):
                return None
            else:
                slopes[seen] = doubt / len(seen)
                variance += 2 * doubt**2
        ms, factor = float(counts @ self.costs_ms), float(np.exp(slopes @ self.terms))
        slopes[:_SHAPE_TERMS] = counts @ self.cost_gradients / ms
        return ms * factor, float(np.sqrt(variance + slopes @ self.covariance @ slopes))


def _costs(terms: Floats) -> Floats:
    (plain, any_draft, token), others, bends = np.split(terms[:_SHAPE_TERMS], [3, 3 + len(_OTHER_COSTS)])
    line = 1 + (_KNOTS > 0) * _ANY_DRAFT[0] * np.exp(_ANY_DRAFT[1] * any_draft)
    line += _KNOTS * _DRAFTED_TOKEN[0] * np.exp(_DRAFTED_TOKEN[1] * token)
    line[1:] *= np.exp(_BEND * np.cumsum(bends))
    costs: Floats = np.exp(plain) * np.concatenate([line, _OTHER_COSTS[:, 0] * np.exp(_OTHER_COSTS[:, 1] * others)])
    return costs


def _cost_gradients(terms: Floats) -> Floats:
    step, shape = 1e-6, terms[:_SHAPE_TERMS]
    gradients: Floats = (np.array([_costs(shape + nudge) for nudge in step * np.eye(len(shape))]) - _costs(shape)).T
    return gradients / step
