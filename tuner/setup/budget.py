"""How a study's time is shared out. The run and its plan both go by these."""

from tuner.setup.settings import Settings

SEARCH_SHARE = 0.4  # the rest confirms and proves
LAUNCHES_PER_BUDGET = 60
MIN_CONCLUDING_LAUNCHES = 16  # two configs in five rounds, and the proofs
CONCLUDING_LAUNCHES_PER_TRIAL = 1.5


def launch_allowance_s(settings: Settings, load_s: float) -> float:
    """For the prompts of one launch: its share of the budget, and at least as long as it took to load."""
    return max(settings.budget / LAUNCHES_PER_BUDGET, load_s)


def concluding_seconds(settings: Settings, launch_s: float) -> float:
    """Whoever asks for few trials wants a short study, so the proofs then keep in proportion."""
    share_s = (1 - SEARCH_SHARE) * settings.budget
    if settings.trials is None:
        return share_s
    return min(share_s, launch_s * max(MIN_CONCLUDING_LAUNCHES, CONCLUDING_LAUNCHES_PER_TRIAL * settings.trials))
