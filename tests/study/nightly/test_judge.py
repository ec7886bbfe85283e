"""Made-up nights, for what takes weeks to happen."""

from dataclasses import replace
from random import Random

import pytest

from tests.support.launches import launch
from tuner.core.history import Sample
from tuner.core.records import Reply, Round
from tuner.study.nightly import Night, Status
from tuner.study.nightly.compare import round_speedup
from tuner.study.nightly.history import since_reference
from tuner.study.nightly.judge import Past, judge
from tuner.study.nightly.night import Circumstances, TextCounts


def served(rounds, round=0, slowness=1.0):
    decode_ms, accepted = sum(one.ms for one in rounds), sum(one.accepted for one in rounds)
    drafted = sum(one.drafted for one in rounds)
    reply = Reply(100, 0, 50 * slowness, 1 + len(rounds) + accepted, decode_ms, drafted, accepted, 0.05, 1)
    return launch("config", 0, round=round, samples=[Sample("prompt", "test", replace(reply, rounds=tuple(rounds)))])


class Watch:
    def __init__(self):
        self.random, self.all, self.rounds = Random(0), [], 8

    def launches(self, slowness, noise):
        factors = [slowness * self.random.lognormvariate(0, noise) for _ in range(self.rounds)]
        return [served([Round(4, 2, 10 * one)] * 20, round, one) for round, one in enumerate(factors)]

    def night(self, slowness=1.0, *, noise=0.003, control=None, engine="old", driver="580", **fields):
        surroundings = Circumstances(engine=f"server ({engine})", driver=driver)
        night = Night(
            run_id=len(self.all),
            started_at=0,
            watched="",
            status="reference",
            surroundings=surroundings,
            argv=(),
            **fields,
        )
        launches = self.launches(slowness, noise)
        if history := [self.all[one.run_id] for one in since_reference([past.night for past in self.all])]:
            other = self.launches(control, noise) if control else []
            night = judge(night, launches, other, history, on_cpu=False)
        self.all.append(Past(night, launches))
        return night


@pytest.fixture
def watch():
    watch = Watch()
    assert [watch.night().status for _ in range(6)] == ["reference", *["ok"] * 5]
    return watch


def test_other_text_with_the_same_rounds_is_the_same_speed():
    short, long = Round(0, 0, 7), Round(16, 12, 14)
    assert round_speedup(served([short] * 90 + [long] * 2), served([short] * 10 + [long] * 9)) == pytest.approx(1)


def test_a_step_of_five_percent_is_caught(watch):
    assert "seconds-per-round" in [finding.kind for finding in watch.night(1.05).findings]


def test_half_a_percent_a_night_is_caught_as_drift(watch):
    found = next(night for n in range(1, 13) if (night := watch.night(1.005**n)).findings)
    assert "slow drift" in found.findings[0].message


def test_a_step_back_after_a_gain_is_caught_though_it_is_still_above_the_reference(watch):
    assert {watch.night(0.8, engine="fast", control=1).status for _ in range(5)} == {"ok"}
    assert watch.night(0.9, engine="new", control=0.8).status == "regression"


def test_a_gain_is_reported_until_it_is_accepted(watch):
    for night in (watch.night(0.8, engine="fast", control=1) for _ in range(7)):
        assert (night.status, night.gains[0][:16]) == ("ok", "Decode speed: +2")
        assert "the engine, from server (old) to server (fast)" in night.explanation
    assert night.comparisons[0].against == "the accepted engine"


def test_launches_that_disagree_make_a_noisy_night(watch):
    night = watch.night(1.15, noise=0.25)
    assert (night.status, night.findings) == (Status.NOISY, ())


def test_half_the_speed_is_caught_in_two_rounds(watch):
    watch.rounds = 2
    night = watch.night(2, noise=0.1, engine="new", control=1)
    assert night.comparisons[0].ratios["round-speed"].high > 1
    assert night.status == "regression"


def test_a_throttled_night_is_noisy_and_stays_out_of_the_history(watch):
    assert [watch.night(1.5, disturbed=True).status, watch.night().status] == ["noisy", "ok"]


def test_where_the_old_engine_is_as_slow_the_machine_is_the_cause(watch):
    night = watch.night(1.3, engine="new", control=1.3)
    assert night.status == "noisy"
    assert "the machine is the cause" in night.explanation


def test_a_new_driver_that_slows_both_engines_is_a_regression(watch):
    night = watch.night(1.3, engine="new", control=1.3, driver="590")
    assert night.status == "regression"
    assert "the driver, from 580 to 590" in night.explanation


def test_a_smaller_context_than_the_references_is_a_finding():
    watch = Watch()
    watch.night(context_tokens=8192)
    assert [finding.kind for finding in watch.night(context_tokens=4096).findings] == ["context"]


def counts(more_rounds=1.0, text=0):
    rounds = {f"prompt {n}": round(more_rounds * (100 + 10 * n)) for n in range(20)}
    return TextCounts(text_run_id=text, terms={}, tokens=10_000, rounds=rounds)


def test_counts_hold_on_a_throttled_night():
    watch = Watch()
    watch.night(counts=counts())
    assert [one.kind for one in watch.night(1.5, disturbed=True, counts=counts(1.05)).findings] == ["acceptance"]


def test_counts_on_another_text_are_not_compared():
    watch = Watch()
    watch.night(counts=counts())
    assert watch.night(counts=counts(1.5, text=1)).status == "ok"


def test_nights_without_a_text_are_stood_for_by_the_first_with_one_so_that_drift_adds_up(watch):
    found = [watch.night(counts=counts(1.006**n)) for n in range(6)]
    assert [one.status for one in found] == [*["ok"] * 5, "regression"]
    assert "slow drift" in found[-1].findings[0].message
