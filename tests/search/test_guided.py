"""The guided sampler, on a simulated card whose best config is known, and on the real engine."""

from dataclasses import replace

import pytest
from scipy.optimize import brentq

from tests.conftest import PACE_DRAFT_MS, PACE_MS
from tests.support.simulated import SimulatedTestbed, search, setup_of, shape, study
from tuner import api
from tuner.core.records import Load
from tuner.describe.dialect import find_dialect
from tuner.search.trials import Trials

DEEP_MTP = "-ngl 99 -c 32768 --spec-type draft-mtp --spec-draft-n-max 16"
DEPTHS = {"speculation": ["none", "mtp"], "draft_max": [1, 2, 3, 4, 6, 8, 12, 16]}
MEMORY = {"speculation": ["none"], "kv_type": ["f16", "q8_0"], "context": ["own", "largest"], "ubatch": [256, 512]}
NGRAMS = {"speculation": ["none", "ngram-simple"], "ngram_size": [4, 24], "ngram_draft_max": [4, 16, 48]}


def tried(trials, knob):
    return [trial.config.knobs.get(knob) for trial in trials]


def share_of_the_best(testbed, knobs, users=1):
    base = testbed.setup.baseline
    rivals = [{"speculation": "none"}, *({"speculation": "mtp", "draft_max": depth} for depth in range(1, 17))]
    best_s = min(testbed.true_seconds(base.render(one).knobs, users) for one in rivals)
    return best_s / testbed.true_seconds(knobs, users)


def test_the_default_space_is_searched_to_within_3_percent_in_six_launches_and_the_search_stops_by_itself():
    testbed = SimulatedTestbed(setup_of(DEEP_MTP, budget=3600))
    result = study(testbed)
    alone = [one.config.knobs for one in result.trials[:6] if one.config.knobs["speculation"] == "mtp"]
    assert max(share_of_the_best(testbed, knobs) for knobs in alone) > 0.97
    assert share_of_the_best(testbed, result.recommended.config.knobs) > 0.97
    assert [note for note in result.notes if "further gain is unlikely" in note]
    assert len({trial.config for trial in result.trials}) == len(result.trials) <= 16


def test_a_deep_draft_that_loses_beyond_a_change_of_kernel_does_not_rule_out_a_shallow_one(monkeypatch):
    class Stepped(SimulatedTestbed):
        def pass_ms(self, knobs, batch, steps):
            return (60 if batch > 8 else 20) + 2 * (steps + bool(steps))

        def prompt_ms(self, knobs):
            return 65

    monkeypatch.setattr("tests.support.simulated.PROMPT_TOKENS", 100)  # one pass, as slow as a deep draft's
    testbed = Stepped(setup_of(DEEP_MTP, budget=600), acceptance=lambda _: 0.55)
    assert max(share_of_the_best(testbed, one.config.knobs) for one in search(testbed)[:4]) > 0.97


@pytest.mark.parametrize(("users", "depths"), [(1, (2, 3, 4)), (16, (None, 1))])
def test_the_pick_follows_the_load(users, depths):
    setup = setup_of(
        "-ngl 99 -np 16 -c 16384 --spec-type draft-mtp --spec-draft-n-max 8", knobs=DEPTHS, load=Load(users)
    )
    testbed = SimulatedTestbed(setup, acceptance=lambda _: 0.5, limit_mib=80000)
    knobs = study(testbed).recommended.config.knobs
    assert share_of_the_best(testbed, knobs, users) > 0.97
    assert knobs.get("draft_max") in depths


def test_a_load_that_varies_gets_nothing_that_is_slower_for_a_lone_user():
    flags = "-ngl 99 -np 16 -c 16384 --spec-type draft-mtp --spec-draft-n-max 3"
    testbed = SimulatedTestbed(
        setup_of(flags, knobs=DEPTHS | {"draft_max": [3, 4]}, load=Load(16, varies=True)),
        acceptance=lambda _: 0.5,
        limit_mib=80000,
    )
    own = testbed.setup.baseline
    assert testbed.true_seconds(own.render({"speculation": "none"}).knobs, 16) < 0.95 * testbed.true_seconds(
        own.config.knobs, 16
    )
    result = study(testbed)
    assert testbed.true_seconds(result.recommended.config.knobs) < 1.03 * testbed.true_seconds(own.config.knobs)
    assert result.reason.startswith("For a lone user, no speculation ran at only 0.8")
    assert result.reason.endswith("give --concurrency 16.")


@pytest.mark.parametrize("sampler", ["guided", "random"])
def test_a_hybrid_never_drafts_on_more_slots_than_the_engine_can_roll_back(sampler):
    limit, knobs = find_dialect("llama.cpp-v1").rollback_slots, DEPTHS | {"parallel": [1, 2, 4]}
    setup = setup_of(
        "-ngl 99 -np 4 -c 16384", knobs=knobs, load=Load(4), rollback_slots=limit, sampler=sampler, trials=6
    )
    testbed = SimulatedTestbed(setup, acceptance=lambda _: 0.95, limit_mib=80000)
    result = study(testbed)
    assert max(one.knobs["parallel"] for one in testbed.launched if one.knobs["speculation"] == "mtp") == 2
    assert [note for note in result.notes if "can abort when over 2 slots" in note]


def test_text_is_gathered_in_a_pool_that_an_older_build_does_not_cut():
    setup = setup_of("-ngl 99 -c 2048", model="gemma-4-31b-q4_k_s", dialect="llama.cpp")
    setup = replace(setup, target=setup.target.model_copy(update={"trained_context": 4096}))
    space = setup.problem(setup.fit(80000), Trials(setup.baseline.config, [])).space
    wide = space.on_many_slots(setup.baseline.config, setup.workload.search)
    assert (wide.knobs["parallel"], wide.knobs["context"]) == (8, 4096)


def test_no_launch_goes_to_a_chain_where_the_text_has_nothing_to_copy():
    assert not [name for name in tried(search(SimulatedTestbed(setup_of(DEEP_MTP))), "speculation") if "+" in name]


def test_a_heavy_draft_model_is_expected_to_lose_before_it_has_run():
    def expected_gain(drafter_mib):
        drafter = shape("gemma-4-31b-q4_k_s").model_copy(update={"weights_mib": drafter_mib})
        setup = setup_of("-ngl 99 -c 2048", model="gemma-4-31b-q4_k_s", drafter=drafter, trials=1, seed=drafter_mib)
        first = search(SimulatedTestbed(setup, limit_mib=80000))[0]
        problem = setup.problem(setup.fit(80000), Trials(setup.baseline.config, [first], {first.run_id: first.launch}))
        return problem.predict(problem.space.config({"speculation": "draft", "draft_max": 6})).gain

    assert expected_gain(9000) < 0 < expected_gain(500)


def test_a_quicker_ubatch_is_found_without_a_launch_of_its_own():
    def searched(ubatches):
        return study(SimulatedTestbed(setup_of("-ngl 99 -c 8192 -ub 64", knobs=DEPTHS | {"ubatch": ubatches})))

    with_ubatch = searched([64, 1024])
    assert with_ubatch.recommended.config.knobs["ubatch"] == 1024
    assert len(with_ubatch.trials) <= len(searched([64]).trials) + 1


def test_the_launch_with_the_luckiest_text_is_not_recommended():
    knobs = NGRAMS | {"ngram_draft_max": [4, 48], "ngram_size": 4}
    testbed = SimulatedTestbed(setup_of("-ngl 99 -c 8192", knobs=knobs, sampler="grid"))
    testbed.copied = lambda knobs: 1.0 if knobs.get("ngram_draft_max") == 4 and len(testbed.launched) <= 3 else 0.6
    assert study(testbed).recommended.config.knobs["ngram_draft_max"] == 48


def test_each_cache_type_is_tried_near_its_largest_context_without_running_out_of_memory():
    testbed = SimulatedTestbed(setup_of("-ngl 99 -c 8192", knobs=MEMORY))
    trials = search(testbed)
    assert {trial.outcome for trial in trials} == {"ok"}
    roomy = [trial for trial in trials if trial.launch.peak_memory_mib > 0.97 * testbed.limit_mib]
    assert set(tried(roomy, "kv_type")) == {"f16", "q8_0"}


@pytest.mark.parametrize("asked", [{"flags": "-ngl 99 -c 150000"}, {"flags": "-ngl 99 -c 8192", "min_context": 150000}])
def test_a_context_that_the_own_cache_type_cannot_hold_is_found_within_two_launches_on_a_smaller_one(asked):
    trials = search(SimulatedTestbed(setup_of(knobs=MEMORY, **asked)))
    launched = [trial.launch for trial in trials if trial.launch][:2]
    assert ("ok", "q8_0", 150000) in [
        (one.outcome, one.config.knobs["kv_type"], one.context_tokens) for one in launched
    ]


def test_a_model_larger_than_the_card_gets_its_quickest_placement_within_four_launches():
    knobs = {"placement": ["own", "layers", "experts"]}
    setup = setup_of("-ngl 99 -c 8192", model="qwen3.6-35b-a3b-ud-q4_k_m", knobs=knobs)
    result = study(SimulatedTestbed(setup, limit_mib=12000))
    assert result.recommended.config.knobs["placement"].startswith("experts")
    assert len(result.trials) <= 4


def test_a_knob_that_no_formula_covers_is_probed_since_it_is_unknown():
    knobs = {"speculation": ["dflash"], "draft_max": [4, 12], "cross_context": [512, 1024, 4096]}
    models = {"model": "qwen3.6-27b-ud-q3_k_xl", "drafter": "qwen3.6-27b-dflash-q8_0", "dialect": "beellama"}
    testbed = SimulatedTestbed(
        setup_of("-ngl 99 -c 8192", knobs=knobs | {"adaptive_depth": "off"}, **models),
        acceptance=lambda knobs: 0.9 if knobs.get("cross_context") == 4096 else 0.65,
    )
    assert study(testbed).recommended.config.knobs["cross_context"] == 4096


def test_a_later_study_of_the_model_knows_the_earlier_ones_memory():
    def lost(trials):
        return [trial.outcome for trial in trials].count("out-of-memory")

    search(SimulatedTestbed(setup_of(DEEP_MTP, knobs=DEPTHS), hidden_mib=1500))
    assert lost(search(SimulatedTestbed(setup_of("-ngl 99 -c 90000", knobs=MEMORY), hidden_mib=1500))) <= 1


def test_whoever_names_a_number_of_trials_gets_them():
    trials = search(SimulatedTestbed(setup_of("-ngl 99 -c 8192", knobs=NGRAMS, trials=6)))
    assert len({trial.config for trial in trials}) == len(trials) == 6


@pytest.mark.real
def test_the_paced_mtp_toy_reaches_the_plateau_of_its_depth_within_six_trials(paced_engine, toys):
    def stop_after_the_search(progress):
        if progress.stage == "confirm" or progress.trials == 6:
            raise KeyboardInterrupt

    flags = "-c 2048 -np 1 --fit off -fa on -t 1 --spec-type draft-mtp --spec-draft-n-max 16"
    given = {"gpu": "cpu", "binary": str(paced_engine), "command": f"llama-server -m {toys / 'toy-mtp.gguf'} {flags}"}
    options = given | {"workload": "chat", "reply_tokens": 48, "trials": 6, "budget": "10m"}
    with pytest.raises(KeyboardInterrupt):
        api.optimize(api.load_settings(options=options), watcher=stop_after_the_search)
    assert share_of_the_best_depth(api.result().trials) > 0.85


def share_of_the_best_depth(trials):
    """By the paced engine's costs, and the chance of a right guess that the deep launch showed."""
    launches = {one.config.knobs["draft_max"]: one.launch for one in trials if one.config.knobs["speculation"] == "mtp"}
    replies = [sample.reply for sample in launches[16].counted]
    tokens = sum(reply.decoded_tokens for reply in replies)
    per_round = tokens / (tokens - sum(reply.accepted for reply in replies))
    chance = brentq(lambda chance: sum(chance**n for n in range(17)) - per_round, 0, 1)

    def speed(depth):
        round_ms = PACE_MS * (2 if depth >= 8 else 1) + PACE_DRAFT_MS * (depth + 1)
        return sum(chance**n for n in range(depth + 1)) / round_ms

    return max(map(speed, launches)) / max(map(speed, range(1, 17)))
