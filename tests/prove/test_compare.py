import pytest

from tests.support.launches import arm, sample
from tuner.prove.compare import Cost, more_flawed, schedule
from tuner.prove.estimate import Estimates
from tuner.prove.goal import Goal

BASELINE = arm("yours", [100, 104, 98, 101, 97])


def winning(*contenders):
    estimates = Estimates({one[0].config.argv: one for one in (BASELINE, *contenders)})
    gains = Goal().gains(estimates, [one[0].config for one in contenders], BASELINE[0].config)
    return {config.argv[0] for config, gain in gains.items() if Goal.better(gain)}


def test_only_a_gain_beyond_noise_wins():
    noisy, good = arm("noisy", [150, 80, 130, 85, 120]), arm("good", [120, 126, 117, 122, 115])
    assert winning(noisy, good, arm("best", [150, 157, 148, 150, 146])) == {"best", "good"}


def test_a_sure_gain_too_small_to_matter_does_not_win():
    assert winning(arm("tiny", [1.01 * speed for speed in (100, 104, 98, 101, 97)])) == set()


def test_one_round_never_wins():
    assert winning(arm("once", [500])) == set()


@pytest.mark.parametrize("seconds", [60, 130, 250, 400, 2000])
def test_a_schedule_stays_within_its_time_and_serves_the_verdict_first(seconds):
    plan = schedule([Cost(4, 2)] * 5, seconds, tasks=6, mix=3)
    assert sum(plan.rounds) * (4 + 2 * plan.tasks) <= seconds
    assert plan.rounds[0] == plan.rounds[1] >= 3
    assert min(plan.rounds) >= 3
    assert (len(plan.rounds) == 5) == (seconds >= 250)


def spoiling(*prompts):
    return arm("", [100] * 8, samples=[sample(name, 100, flaw="garbage output" * (name in prompts)) for name in "abc"])


def test_garbage_in_a_third_of_the_replies_rules_a_config_out():
    assert more_flawed(spoiling("a"), spoiling()) == "In 8 of 24 replies, where yours was sound: garbage output."


def test_flaws_that_are_rare_or_that_the_users_config_has_as_often_do_not():
    assert not more_flawed(spoiling("a")[:2], spoiling())
    assert not more_flawed(spoiling("a"), spoiling("b"))
    assert not more_flawed(spoiling(), spoiling())
