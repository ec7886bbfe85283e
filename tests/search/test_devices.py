"""The search on several made-up cards."""

from tests.support.simulated import SimulatedTestbed, search, setup_of, study
from tuner.core.records import Outcome
from tuner.deliver.report import wording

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


def test_the_front_names_a_row_by_its_split():
    setup = setup_of("-ngl 99 -c 8192", knobs=SPLITS, cards_mib=(24000, 24000), held_out=24)
    result = study(SimulatedTestbed(setup, 48000, slowness=lambda knobs: 0.6 if knobs["split"] == "tensor" else 1))
    _, rows = wording.front_table(result, wording.listed(result), brief=True)
    assert rows[0][1] == "no speculation, split: tensor (recommended)"
