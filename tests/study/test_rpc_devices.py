"""v1.0 on two RPC devices. They are this machine's processor, so they prove the mechanics and no speed."""

import sys
from contextlib import contextmanager

import psutil
import pytest

from tests.support.rpc import rpc_devices
from tuner.core.errors import CannotRun
from tuner.core.history import Purpose, Trial
from tuner.core.records import Outcome, Request
from tuner.measure.runner import Runner
from tuner.setup.prepare import prepared
from tuner.setup.settings import Settings

pytestmark = pytest.mark.real

HELLO = (Request("hello", "chat", ({"role": "user", "content": "Say hello."},), 2),)


@pytest.fixture
def on_two(engine_v1, toys, tmp_path):
    with rpc_devices(engine_v1, 2) as (rpc, processes):

        @contextmanager
        def prepare(model=toys / "toy-mtp.gguf", **settings):
            command = f"{engine_v1} -m {model} -t 1 -np 1 -c 8192 -ngl 99 -fa on --fit off {rpc}"
            with prepared(Settings(command=command, **settings), lambda _: False) as (setup, testbed):
                runner = Runner(testbed, tmp_path, lambda _: None, HELLO)

                def launch(**knobs):
                    return runner.measure(setup.baseline.render(knobs), Purpose.SEARCH, lambda _: None)

                yield setup, setup.fit(testbed.limit_mib, testbed.limits_mib), launch

        yield prepare, processes


def test_three_launches_predict_each_devices_memory_in_a_fourth(on_two, small_gguf):
    with on_two[0](small_gguf) as (setup, fit, launch):
        assert "Memory on RPC0, RPC1 comes from the engine's own report" in " ".join(setup.notes)
        seen = [launch(), launch(split="RPC1"), launch(context=4096, shares="1/3")]
        assert [one.outcome for one in seen] == [Outcome.OK] * 3
        assert seen[1].peak_memory_by_device_mib["RPC0"] == 0 < seen[0].peak_memory_by_device_mib["RPC0"]
        fit.learn([Trial(one.config, one.outcome, launch=one) for one in seen])
        fourth = launch(context=6144, shares="3/2", ubatch=1024)
    assert fit.estimate(fourth.config).by_device_mib == pytest.approx(fourth.peak_memory_by_device_mib, rel=0.05)


def test_an_mtp_head_is_predicted_on_the_last_device(on_two):
    with on_two[0]() as (_, fit, launch):
        plain, drafting = launch(), launch(speculation="mtp")
    peaks = drafting.peak_memory_by_device_mib
    assert peaks["RPC1"] > 1.5 * plain.peak_memory_by_device_mib["RPC1"]
    assert fit.estimate(drafting.config).by_device_mib["RPC1"] == pytest.approx(peaks["RPC1"], rel=0.05)


def test_a_device_over_its_limit_is_caught_though_the_sum_fits_and_the_server_loads(on_two):
    with on_two[0](vram_limit=300) as (_, fit, launch):
        over = launch(context=32768, speculation="mtp", shares="1/9", ubatch=256)
    assert (over.outcome, "on RPC1, over the 150 MiB" in over.message) == (Outcome.OUT_OF_MEMORY, True)
    assert fit.estimate(over.config).device_mib < 300 < fit.estimate(over.config).needed_mib


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits another process's address space")
def test_a_device_that_cannot_allocate_costs_the_config_and_the_other_still_serves(on_two):
    prepare, (_, second) = on_two
    with prepare() as (_, _, launch):
        second.rlimit(psutil.RLIMIT_AS, (second.memory_info().vms + 96 * 2**20,) * 2)
        assert launch(context=32768, ubatch=2048).outcome == Outcome.OUT_OF_MEMORY
        assert launch(split="RPC0").outcome == Outcome.OK


def test_an_unknown_device_is_refused_with_the_engines_list(on_two):
    with pytest.raises(CannotRun, match=r"no device RPC2. It lists RPC0 .*RPC1"), on_two[0](gpu="RPC0,RPC2"):
        pass


def test_the_expert_cache_is_where_it_is_predicted(on_two, toys):
    with on_two[0](toys / "toy-moe.gguf") as (_, fit, launch):
        for placement, cached_mib in (("experts:4", {"RPC0": 6, "RPC1": 4}), ("experts:2", {"RPC0": 10, "RPC1": 0})):
            knobs = {"placement": placement, "shares": "3/2", "context": 2048, "expert_cache_cpu_share": 0.5}
            plain, cached = (launch(**knobs, expert_cache=mib) for mib in (0, 10))
            assert (plain.outcome, cached.outcome) == (Outcome.OK, Outcome.OK), cached.message
            measured = (one.peak_memory_by_device_mib for one in (plain, cached))
            for without, with_cache in (measured, (fit.estimate(one.config).by_device_mib for one in (plain, cached))):
                assert {name: with_cache[name] - without[name] for name in without} == pytest.approx(cached_mib, abs=1)
