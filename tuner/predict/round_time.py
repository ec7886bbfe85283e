"""What each piece of a round costs on this machine.

Work is described by a vector of counts, and its time is their product with a vector of costs. The costs are positive
by construction and start from typical proportions, so one launch gives a sane if uncertain curve.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares
from scipy.special import expit, logit
from threadpoolctl import ThreadpoolController

from tuner.predict import host_experts
from tuner.predict.passes import COLUMNS, KNOTS, LOADED, Timing
from tuner.predict.regression import Floats, Terms, design_of, in_columns

_THREADS = ThreadpoolController()

# Each cost as a share of a plain pass, in the order of the counts. Their spread spans a GPU and a CPU.
_ANY_DRAFT, _DRAFTED_TOKEN = 0.15, 0.05
_OTHER_KERNEL = 0.08  # above 8 tokens, which is why a deep draft's cost says little of a shallow one's
_OTHER_COSTS = (0.01, 0.1, 0.03, 0.03)
DRAFTER_STEP = 0.08
_DRAFTER_COSTS = (0.1, DRAFTER_STEP, 0.005)
_SPREAD = 1.3  # the standard deviation of a cost's logarithm
_BEND = 0.07  # how far the curve may leave its line from one knot to the next
LAUNCH_DOUBT = 0.02  # launches of one config differ by this
_NOISE, _NOISE_OF_ONE_PASS = 0.02, 0.15


@dataclass(frozen=True)
class Timed:
    """One launch."""

    drafter: str | None
    terms: Terms
    timings: Sequence[Timing]


@dataclass(frozen=True)
class RoundTime:
    drafters: Sequence[str | None]  # each has costs of its own; the last stands for any that was never launched
    costs_ms: Floats
    cost_gradients: Floats
    columns: Mapping[Hashable, int]
    effects: Floats
    covariance: Floats  # of the costs' terms, and then the effects

    @classmethod
    def fit(cls, launches: Sequence[Timed]) -> "RoundTime":
        """Maximum a posteriori over terms that are standard normal beforehand, with the logarithm of time as data."""
        drafters = [*dict.fromkeys(one.drafter for one in launches if one.drafter), None]
        columns, factors = design_of([{**one.terms, place: LAUNCH_DOUBT} for place, one in enumerate(launches)])
        factors = np.repeat(factors, [len(one.timings) for one in launches], axis=0)
        counts = np.array([_laid_out(it.counts, one.drafter, drafters) for one in launches for it in one.timings])
        log_ms = np.log([timing.ms for one in launches for timing in one.timings])
        noise = np.sqrt(_NOISE**2 + _NOISE_OF_ONE_PASS**2 / counts[:, : len(KNOTS)].sum(axis=1))
        shape = counts.shape[1] + 3 + host_experts.TERMS - host_experts.COSTS
        size = shape + len(columns)
        unit_ms = float(np.exp(np.median(log_ms - np.log(counts @ _costs(np.zeros(shape))))))

        def residuals(terms: Floats) -> Floats:
            misses = np.log(unit_ms * counts @ _costs(terms[:shape])) + factors @ terms[shape:] - log_ms
            return np.concatenate([misses / noise, terms])

        def jacobian(terms: Floats) -> Floats:
            slopes = counts @ _cost_gradients(terms[:shape]) / (counts @ _costs(terms[:shape]))[:, None]
            return np.vstack([np.hstack([slopes, factors]) / noise[:, None], np.eye(size)])

        # A stall of the machine must not bend the curve, so large misses count linearly.
        with _THREADS.limit(limits=1):  # on a busy machine, BLAS threads make so small a problem ten times slower
            found = least_squares(
                residuals, np.zeros(size), jacobian, loss="soft_l1", f_scale=3, ftol=1e-4, max_nfev=50
            )
            slopes = jacobian(found.x)
            slopes[: len(noise)] /= max(float(np.sqrt(np.mean(found.fun[: len(noise)] ** 2))), 1)  # a noisy machine
            covariance = np.linalg.inv(slopes.T @ slopes)
        costs, effects = found.x[:shape], found.x[shape:]
        return cls(drafters, unit_ms * _costs(costs), unit_ms * _cost_gradients(costs), columns, effects, covariance)

    def costs_of(self, drafter: str | None) -> Floats:
        """In the order of the counts."""
        return self.costs_ms[_laid_out(np.ones(COLUMNS), drafter, self.drafters) > 0]

    def factor(self, terms: Terms) -> float:
        """By which these knobs and this run multiply every cost."""
        return float(np.exp(in_columns(terms, self.columns)[0] @ self.effects))

    def ms(self, counts: Floats, drafter: str | None, terms: Terms) -> tuple[float, float]:
        """The time on a new launch, and its relative uncertainty."""
        counts, (row, unseen) = _laid_out(counts, drafter, self.drafters), in_columns(terms, self.columns)
        ms = float(counts @ self.costs_ms)
        slopes = np.concatenate([counts @ self.cost_gradients / ms, row])
        doubt = np.sqrt(LAUNCH_DOUBT**2 + unseen + slopes @ self.covariance @ slopes)
        return ms * float(np.exp(row @ self.effects)), float(doubt)


def _laid_out(counts: Floats, drafter: str | None, drafters: Sequence[str | None]) -> Floats:
    width = COLUMNS - LOADED
    start = LOADED + width * drafters.index(drafter if drafter in drafters else None)
    laid_out = np.zeros(LOADED + width * len(drafters))
    laid_out[:LOADED], laid_out[start : start + width] = counts[:LOADED], counts[LOADED:]
    return laid_out


def _costs(terms: Floats) -> Floats:
    """The terms are on the last axis: the level, the line's steps and slope, its bends, the host, and the rest."""
    ends = np.cumsum([1, 1, 1, 1, len(KNOTS) - 1, host_experts.TERMS])
    plain, any_draft, kernel, token, bends, host, others = np.split(terms, ends, axis=-1)
    step = expit(logit(_ANY_DRAFT) + _SPREAD * any_draft)  # a batch of two is no slower than two passes
    line = 1 + (KNOTS > 0) * step + KNOTS * _DRAFTED_TOKEN * np.exp(_SPREAD * token)
    line += (KNOTS >= 8) * _OTHER_KERNEL * np.exp(_SPREAD * kernel)
    line[..., 1:] *= np.exp(_BEND * np.cumsum(bends, axis=-1))
    drafters = (others.shape[-1] - len(_OTHER_COSTS)) // len(_DRAFTER_COSTS)
    usual = np.array(_OTHER_COSTS + _DRAFTER_COSTS * drafters)
    shares = [line, host_experts.costs(host), usual * np.exp(_SPREAD * others)]
    costs: Floats = np.exp(plain) * np.concatenate(shares, axis=-1)
    return costs


def _cost_gradients(terms: Floats) -> Floats:
    step = 1e-6
    gradients: Floats = (_costs(terms + step * np.eye(len(terms))) - _costs(terms)).T / step
    return gradients
