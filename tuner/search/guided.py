"""The tuner's own sampler: the guide fixes a whole candidate at once, and TPE chooses where the guide cannot."""

from collections.abc import Callable, Sequence
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, TPESampler
from optuna.trial import FrozenTrial

from tuner.search.candidates import Candidate
from tuner.search.guide import Guide
from tuner.search.parameters import distribution, parameters
from tuner.search.state import SearchState

TPE_STARTUP_TRIALS = 3  # the guide's own launches are its start


class GuidedSampler(BaseSampler):
    def __init__(self, state: SearchState, seed: int, guide: Callable[[SearchState], Guide] = Guide) -> None:
        self._state = state
        self._guide = guide
        self._tpe = TPESampler(seed=seed, n_startup_trials=TPE_STARTUP_TRIALS, multivariate=False)
        self._decided: tuple[object, Sequence[Candidate]] = (None, ())

    @property
    def is_done(self) -> bool:
        """Whether further gain is unlikely."""
        return not self._options()

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return {knob: distribution(values) for knob, values in self._state.space.values.items()}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        """Of the guide's options, the one that agrees most with TPE on the knobs where they differ."""
        options = [parameters(option.point, self._state.space) for option in self._options()]
        if not options:
            return {}
        differing = [knob for knob in options[0] if len({option[knob] for option in options}) > 1]
        drawn = {knob: self.sample_independent(study, trial, knob, search_space[knob]) for knob in differing}
        return min(options, key=lambda option: sum(_distance(option[knob], drawn[knob]) for knob in differing))

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self._tpe.sample_independent(study, trial, param_name, param_distribution)

    def _options(self) -> Sequence[Candidate]:
        if self._decided[0] != self._state.version:
            self._decided = self._state.version, self._guide(self._state).options()
        return self._decided[1]


def _distance(value: object, drawn: object) -> float:
    return abs(value - drawn) if isinstance(value, int) and isinstance(drawn, int) else value != drawn
