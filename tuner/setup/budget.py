"""How a study's time is shared out. The run and its plan both go by these."""

from tuner.setup.settings import Settings

SEARCH_SHARE = 0.4  # the rest confirms and proves
EMPTY_HANDED_SHARE = 0.15  # more for a search that has found nothing worth confirming
LAUNCHES_PER_BUDGET = 60
MIN_CONCLUDING_LAUNCHES = 16  # two configs in five rounds, and the proofs
CONCLUDING_LAUNCHES_PER_TRIAL = 1.5
LOAD_MIB_PER_S = 3000  # from the page cache; a 12 GB model took 3.8 s on an H100
START_S = 0.7


def launch_allowance_s(settings: Settings, load_s: float) -> float:
    """For the prompts of one launch: its share of the budget, and at least as long as it took to load."""
    return max(settings.budget / LAUNCHES_PER_BUDGET, load_s)


def expected_launch_s(settings: Settings, weights_mib: float) -> float:
    load_s = START_S + weights_mib / LOAD_MIB_PER_S
    return load_s + launch_allowance_s(settings, load_s)


def expected_trials(settings: Settings, weights_mib: float) -> int:
    affordable = int(SEARCH_SHARE * settings.budget / expected_launch_s(settings, weights_mib))
    return min(affordable, settings.trials or affordable)


def concluding_seconds(settings: Settings, launch_s: float) -> float:
    """Whoever asks for few trials wants a short study, so the proofs then keep in proportion."""
    share_s = (1 - SEARCH_SHARE) * settings.budget
    if settings.trials is None:
        return share_s
    return min(share_s, launch_s * max(MIN_CONCLUDING_LAUNCHES, CONCLUDING_LAUNCHES_PER_TRIAL * settings.trials))
