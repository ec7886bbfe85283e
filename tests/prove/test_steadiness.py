from dataclasses import replace
from random import Random

import pytest

from tuner.core.history import Sample
from tuner.core.records import Reply, Round
from tuner.prove.steadiness import Soak, growing_memory, judge_speed, slowness, unexplained, unsteady_speed

PUBLISHED_CYCLE = [221, 214, 218, 222, 230, 103, 59, 62, 62, 212]  # tokens a second


def request(name, rounds, *, depth=100, memory_mib=9000, kind="chat"):
    reply = Reply(depth, 0, 10, 32, 320, 0, 0, 0.01, 0.33, rounds=tuple(rounds), memory_mib=memory_mib)
    return Sample(str(name), kind, reply)


def run(round_ms, names=None):
    return [request(name, [Round(0, 0, ms)] * 8) for name, ms in zip(names or range(99), round_ms, strict=False)]


def series(samples, cpu_wait_s=lambda _: 0):
    return slowness(Soak(list(samples), list(map(cpu_wait_s, samples))))


def kind_of(samples):
    finding = unsteady_speed([one.own for one in series(samples)])
    return finding and finding.kind


@pytest.mark.parametrize(
    ("round_ms", "kind"),
    [
        ([1000 / speed for speed in PUBLISHED_CYCLE], "cycles"),
        ([10, 30] * 6, "cycles"),
        ([10 + number / 2 for number in range(18)], "decay"),
        ([10] * 9 + [20] * 9, "decay"),
        ([10, 11, 10, 40, 10, 12, 10, 11, 35, 10, 10, 11], None),
        ([40, 30, 20, *[10] * 12], None),
        ([10, 30, 10, 30, 10, 30], None),
    ],
    ids=["published", "alternating", "gradual", "for good", "two hiccups", "slow start", "too few"],
)
def test_patterns_of_speed(round_ms, kind):
    assert kind_of(run(round_ms)) == kind


@pytest.mark.parametrize(
    "costly",
    [
        request(0, [Round(48, 48, 40)] * 8),
        request(0, [Round(0, 0, 40)] * 8, depth=30_000),
        request(0, [Round(0, 0, 40)] * 8, kind="schema"),
    ],
    ids=["longer drafts", "deeper", "another kind"],
)
def test_rounds_that_do_more_work_are_not_slow(costly):
    assert kind_of((run([10] * 3) + [costly] * 3) * 3) is None


def verdict(first, second=(), *, shared=True, cpu_wait_s=lambda _: 0):
    found = judge_speed(series(first, cpu_wait_s), series(second, cpu_wait_s), shared=shared)
    return found and found.kind


def cycling(period, slow, phase, requests=72):
    """Twelve prompts, in a new order each time round."""
    names = [name for lap in range(requests // 12) for name in Random(100 * phase + lap).sample(range(12), 12)]
    return run([20 if (number + phase) % period < slow else 10 for number in range(requests)], names)


@pytest.mark.parametrize(("period", "slow"), [(4, 2), (6, 3), (12, 3), (12, 10), (30, 4), (40, 20)])
def test_half_speed_again_and_again_is_caught_whatever_its_phase_in_each_soak(period, slow):
    assert {verdict(cycling(period, slow, 1), cycling(period, slow, phase)) for phase in range(period)} == {"cycles"}


def test_prompts_that_are_slow_wherever_they_come_are_no_cycle():
    order = Random(1).sample(range(18), 18)
    pattern = [10, 10, 10, 30, 30, 10] * 3
    first, second = run(pattern), run([pattern[name] for name in order], order)
    assert (verdict(first, second), unexplained(series(first), series(second))) == (None, None)


def test_time_spent_waiting_for_the_processor_is_not_the_servers_fault():
    def all_of_it(sample):
        return sum(one.ms - 10 for one in sample.reply.rounds) / 1000

    soaks = cycling(12, 4, 0), cycling(12, 4, 5)
    assert verdict(*soaks, cpu_wait_s=all_of_it) is None
    assert unexplained(*(series(one, all_of_it) for one in soaks))
    assert verdict(*soaks, cpu_wait_s=lambda sample: all_of_it(sample) / 4) == "cycles"


@pytest.mark.parametrize(("spells", "shared", "kind"), [(1, True, None), (3, True, "cycles"), (1, False, "cycles")])
def test_one_soak_of_a_shared_device_must_show_several_spells(spells, shared, kind):
    assert verdict(run([10] * 6 + [20, 20, 20, 10, 10] * spells), shared=shared) == kind


def holding(memory_mib, depths=None):
    depths = depths or [100] * len(memory_mib)
    return [request(0, [], memory_mib=mib, depth=depth) for mib, depth in zip(memory_mib, depths, strict=True)]


def test_memory_that_keeps_growing_is_a_leak_unless_a_cache_may_hold_it():
    growing = holding(range(9000, 9360, 20))
    assert "340 MiB" in growing_memory(growing, 0).message
    assert growing_memory(growing, 8192) is None


def test_memory_that_levels_off_or_follows_the_depth_is_no_leak():
    assert growing_memory(holding([*range(9000, 9600, 100), *[9600] * 12]), 0) is None
    assert growing_memory(holding(range(9000, 10200, 100), [int(600 * 1.5**n) for n in range(12)]), 0) is None
    assert growing_memory([], 0) is None


def test_disturbed_requests_are_not_held_against_a_config():
    samples = run([10, 10, 10, 30, 30] * 4)
    hot = [replace(one, reply=replace(one.reply, disturbance="hot")) for one in samples]
    assert kind_of([b if a.reply.rounds[0].ms > 10 else a for a, b in zip(samples, hot, strict=True)]) is None
