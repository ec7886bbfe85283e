"""The samplers that --sampler can name."""

from collections.abc import Callable

from optuna.samplers import BaseSampler, BruteForceSampler, NSGAIISampler, RandomSampler, TPESampler

from tuner.core.errors import BadInput, suggest
from tuner.search.guided import GuidedSampler
from tuner.search.state import SearchState

POPULATION = 8  # Optuna's 50 would make a whole study its first, random generation

SamplerFactory = Callable[[SearchState, int], BaseSampler]

SAMPLERS: dict[str, SamplerFactory] = {
    "guided": GuidedSampler,
    "tpe": lambda _, seed: TPESampler(seed=seed, multivariate=True, group=True),
    "nsga2": lambda _, seed: NSGAIISampler(seed=seed, population_size=POPULATION),
    "random": lambda _, seed: RandomSampler(seed=seed),
    "grid": lambda _, seed: BruteForceSampler(seed=seed),
}


def find_sampler(name: str) -> SamplerFactory:
    if name not in SAMPLERS:
        raise BadInput(f"Unknown sampler '{name}'.", suggest(name, SAMPLERS))
    return SAMPLERS[name]
