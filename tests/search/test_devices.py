"""The search on several made-up cards, and on one that is too small for a model's experts."""

import pytest

from tests.support.simulated import SimulatedTestbed, search, setup_of
from tuner.core.records import Outcome
from tuner.search.trials import Trials

SPLITS = {"split": ["own", "layer", "tensor", "each"], "shares": ["balanced", "own"]}


def quickest(trials, testbed):
    sound = [trial.config for trial in trials if trial.outcome == Outcome.OK]
    return min(sound, key=lambda config: testbed.true_seconds(config.knobs))


def test_the_quickest_split_is_found_together_with_speculation():
    knobs = SPLITS | {"speculation": ["none", "mtp"], "draft_max": [2, 4]}
    setup = setup_of("-ngl 99 -c 8192", knobs=knobs, cards_mib=(24000, 12000))
    testbed = SimulatedTestbed(setup, 36000, slowness=lambda knobs: 0.6 if knobs["split"] == "tensor" else 1)
    trials = search(testbed)
    best = quickest(trials, testbed)
    assert (best.knobs["speculation"], best.knobs["split"], best.devices) == ("mtp", "tensor", ("CUDA0", "CUDA1"))
    assert "CUDA1" not in {config.knobs["split"] for config in testbed.launched}  # the model does not fit that one


def test_one_card_alone_is_found_where_the_model_fits_it():
    setup = setup_of("-ngl 99 -c 8192 -ts 1,1", knobs=SPLITS, cards_mib=(12000, 24000))
    testbed = SimulatedTestbed(setup, 36000, slowness=lambda knobs: 0.8 if knobs["split"] == "CUDA1" else 1)
    command = setup.baseline.engine.split(quickest(search(testbed), testbed).argv)
    assert (command.value("--device"), command.value("--tensor-split")) == ("CUDA1", None)


def test_balanced_shares_fit_where_even_ones_overfill_the_card_with_the_mtp_head():
    setup = setup_of("-ngl 99 -c 65536 -ts 1,1 --spec-type draft-mtp", cards_mib=(13500, 13500))
    fit = setup.fit(27000)
    even = fit.estimate(setup.baseline.config).by_device_mib
    balanced = fit.estimate(fit.solve({"shares": "balanced"}, {"context": 65536})).by_device_mib
    assert even["CUDA1"] > even["CUDA0"] + 1500
    assert abs(balanced["CUDA1"] - balanced["CUDA0"]) < 700


def test_a_drafter_takes_memory_where_it_is_put():
    setup = setup_of("-ngl 99 -c 4096", drafter="qwen3.6-27b-ud-q3_k_xl", cards_mib=(24000, 24000))
    fit = setup.fit(48000)
    point = {"speculation": "draft", "split": "CUDA0", "draft_device": "CUDA1"}
    config = setup.baseline.render(point)
    assert point.items() <= config.knobs.items()
    assert 0.9 * setup.drafter.weights_mib < fit.estimate(config).by_device_mib["CUDA1"] < 18000
    assert fit.should_fit(config)
    assert not fit.should_fit(setup.baseline.render(point | {"draft_device": "same"}))


@pytest.mark.parametrize("best_share", [0, 0.8, 0.95])
def test_the_expert_cache_fills_the_card_and_gets_its_best_share_in_the_six_launches_of_upstreams_tuner(best_share):
    def slowness(knobs):
        """With every miss on the CPU, a cache is still no slower than none."""
        off = knobs["expert_cache_cpu_share"] - best_share
        return 0.6 + max(-0.25 * off, 0.35 * off) if knobs["expert_cache"] else 1

    shares = [0, 0.5, 0.8, 0.9, 0.95, 0.98]
    knobs = {"placement": ["own", "experts"], "expert_cache": [0, "largest"], "expert_cache_cpu_share": shares}
    setup = setup_of("-ngl 99 -c 8192 -cmoe", model="qwen3.6-35b-a3b-ud-q4_k_m", knobs=knobs, cards_mib=(8000,))
    testbed = SimulatedTestbed(setup, 8000, slowness=slowness)
    best = quickest(search(testbed)[:6], testbed)
    assert slowness(best.knobs) <= 1.05 * 0.6  # that tuner takes the lowest share within 5% of the best
    assert best.knobs["placement"] == f"experts:{setup.target.layers}"
    assert str(best.knobs["expert_cache"]) == setup.baseline.engine.split(best.argv).value("--moe-cache-mib")
    assert 7300 < setup.fit(8000).estimate(best).device_mib < 8000


def test_experts_that_two_cards_cannot_hold_leave_both_full():
    setup = setup_of("-ngl 99 -c 8192", model="qwen3.6-35b-a3b-ud-q4_k_m", cards_mib=(12000, 8000))
    fit = setup.fit(20000)
    config = fit.solve({"placement": "experts", "shares": "free"}, {"context": 8192})
    assert fit.should_fit(config)
    assert fit.estimate(config).device_mib > 0.88 * 20000


@pytest.mark.parametrize(("card_mib", "searched"), [(8000, False), (2000, True)])
def test_whole_layers_of_a_model_with_experts_leave_the_card_only_where_its_experts_are_not_enough(card_mib, searched):
    setup = setup_of("-ngl 99 -c 8192 -cmoe", model="qwen3.6-35b-a3b-ud-q4_k_m", cards_mib=(card_mib,))
    space = setup.problem(setup.fit(card_mib), Trials(setup.baseline.config)).space
    assert ("layers" in space.choices.values["placement"]) == searched
