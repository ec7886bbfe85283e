"""The search on a made-up card that is too small for a model's experts."""

from contextlib import contextmanager
from dataclasses import dataclass, replace

import pytest

from tests.support.simulated import PROMPT_TOKENS, SimulatedTestbed, search, setup_of, study
from tuner.core.records import Failure, Outcome
from tuner.describe import placement
from tuner.measure.effect import NO_EXPERT_CACHE
from tuner.search.trials import Trials

MODEL = "qwen3.6-35b-a3b-ud-q4_k_m"
SHARES = (0, 0.5, 0.8, 0.9, 0.95, 0.98)


@dataclass
class SmallCard(SimulatedTestbed):
    """Its round has the form that upstream's tuner fits: two paths, their overlap, and a cost of using both."""

    link: float = 12  # MiB a millisecond
    cpu: float = 50
    pinning: float = 1  # times as fast

    def link_of(self, knobs):
        return self.link * (self.pinning if knobs["load_mode"] == "none" else 1)

    def host(self, knobs):
        layers = placement.parse(knobs["placement"])[1]
        host_mib = layers * self.setup.target.experts_mib[0]
        return layers, host_mib, 1 - knobs["expert_cache"] / host_mib

    def pass_ms(self, knobs, batch, steps):
        (layers, host_mib, uncached), share = self.host(knobs), knobs["expert_cache_cpu_share"]
        read_mib, rest_ms = host_mib * (1 - (31 / 32) ** batch), 6 + 0.1 * layers + 0.15 * (batch - 1)
        link, cpu = self.link_of(knobs), self.cpu * min(knobs["threads"] / 6, 1)
        if batch >= 32 or uncached == 1:
            return rest_ms + read_mib * uncached / (link if batch >= 32 else cpu)
        missed_mib = read_mib * 0.8 * uncached**2.7 * (1 + 0.15 * share**4)
        paths_ms = missed_mib * (1 - share) / link, missed_mib * share / cpu
        return rest_ms + sum(paths_ms) - 0.6 * min(paths_ms) + 0.03 * layers * bool(share)

    def prompt_ms(self, knobs):
        _, host_mib, uncached = self.host(knobs)
        pass_ms = 20 + 0.7 * host_mib * uncached / self.link_of(knobs)
        return 0.2 * PROMPT_TOKENS + -(-PROMPT_TOKENS // knobs["ubatch"]) * pass_ms


def small_card(card_mib=8000, host_mib=16000, flags="", **settings):
    setup = setup_of(f"-ngl 99 -c 8192 -cmoe -t 8 {flags}", model=MODEL, cards_mib=(card_mib,), **settings)
    return replace(setup, host_mib=host_mib)


@pytest.mark.parametrize(("link", "cpu"), [(6, 50), (22, 25), (50, 30)])
def test_the_default_space_gives_the_cache_the_card_and_the_misses_their_best_share(link, cpu, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 16)
    setup = small_card(budget=600)
    testbed = SmallCard(setup, 8000, link=link, cpu=cpu, launch_noise=0.015)
    result = study(testbed)
    best = result.recommended.config
    rivals = (setup.baseline.render({**best.knobs, "threads": 8, "expert_cache_cpu_share": it}) for it in SHARES)
    assert testbed.true_seconds(best.knobs) < 1.02 * min(testbed.true_seconds(one.knobs) for one in rivals)
    assert str(best.knobs["expert_cache"]) == setup.baseline.engine.split(best.argv).value("--moe-cache-mib")
    assert 7300 < setup.fit(8000).estimate(best).device_mib < 8000
    assert len(result.trials) <= 10


def test_pinning_is_found_together_with_the_share_that_suits_it():
    testbed = SmallCard(small_card(host_mib=64000, budget=600), 8000, link=8, cpu=25, pinning=6)
    knobs = study(testbed).recommended.config.knobs
    assert (knobs["load_mode"], knobs["expert_cache_cpu_share"] <= 0.5) == ("none", True)


def test_experts_are_not_pinned_where_the_host_has_no_room_for_them():
    result = study(SmallCard(small_card(host_mib=24000, budget=600), 8000, link=8, cpu=25, pinning=6))
    assert {trial.config.knobs["load_mode"] for trial in result.trials} == {"auto"}
    assert any("24,000 MiB have no room for load_mode none" in note for note in result.notes)


def test_an_engine_that_switches_the_cache_off_costs_one_launch_and_whole_layers_fill_the_card():
    class Repacking(SmallCard):
        @contextmanager
        def launch(self, config, log_path):
            with super().launch(config, log_path) as server:
                if config.knobs["expert_cache"]:
                    raise Failure(Outcome.NOT_IN_EFFECT, NO_EXPERT_CACHE)
                yield server

    trials = search(Repacking(small_card(), 8000))
    assert [trial.outcome for trial in trials if trial.config.knobs["expert_cache"]] == [Outcome.NOT_IN_EFFECT]
    assert "experts:30" in {trial.config.knobs["placement"] for trial in trials if trial.outcome == Outcome.OK}


@pytest.mark.parametrize("cache", [0, "largest"])
def test_experts_give_way_to_the_largest_context_and_take_what_it_leaves(cache):
    fit = small_card(12000).fit(12000)
    config = fit.solve({"placement": "experts", "expert_cache": cache, "context": "largest"}, {"context": 8192})
    assert config.knobs["context"] == fit.model.target.trained_context
    assert 11200 < fit.estimate(config).device_mib < 12000


def test_experts_that_two_cards_cannot_hold_leave_both_full():
    setup = setup_of("-ngl 99 -c 8192", model=MODEL, cards_mib=(12000, 8000))
    fit = setup.fit(20000)
    config = fit.solve({"placement": "experts", "shares": "free"}, {"context": 8192})
    assert fit.should_fit(config)
    assert fit.estimate(config).device_mib > 0.88 * 20000


@pytest.mark.parametrize(("card_mib", "searched"), [(8000, False), (2000, True)])
def test_whole_layers_of_a_model_with_experts_leave_the_card_only_where_its_experts_are_not_enough(card_mib, searched):
    setup = setup_of("-ngl 99 -c 8192 -cmoe", model=MODEL, cards_mib=(card_mib,))
    space = setup.problem(setup.fit(card_mib), Trials(setup.baseline.config)).space
    assert ("layers" in space.choices.values["placement"]) == searched
