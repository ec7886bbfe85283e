"""The guided sampler, on a simulated card whose best config is known, and on the real engine."""

from dataclasses import replace

import pytest
from scipy.optimize import brentq

from tests.conftest import PACE_DRAFT_MS, PACE_MS
from tests.support.simulated import SimulatedTestbed, search, setup_of
from tuner import api
from tuner.search.loop import CONVERGED
from tuner.search.state import SearchState

DEEP_MTP = "-ngl 99 -c 32768 --spec-type draft-mtp --spec-draft-n-max 16"
DEPTHS = {"speculation": ["none", "mtp"], "draft_max": [1, 2, 3, 4, 6, 8, 12, 16]}
MEMORY = {"speculation": ["none"], "kv_type": ["f16", "q8_0"], "context": ["own", "largest"], "ubatch": [256, 512]}
NGRAMS = {"speculation": ["none", "ngram-simple"], "ngram_size": [4, 24], "ngram_draft_max": [4, 16, 48]}


def tried(state, knob):
    return [trial.config.knobs.get(knob) for trial in state.trials]


def test_one_deep_draft_leads_to_the_best_depth_and_the_search_stops_by_itself(store):
    testbed = SimulatedTestbed(setup_of(DEEP_MTP))
    state, stopped = search(testbed, store)
    best = max(testbed.true_tokens_per_s({"draft_max": depth}) for depth in range(1, 17))
    assert testbed.true_tokens_per_s(state.trials[2].config.knobs) > 0.95 * best
    assert testbed.true_tokens_per_s(state.best().config.knobs) > 0.97 * best
    assert stopped == CONVERGED
    assert len(set(testbed.launched)) == len(testbed.launched) <= 10


@pytest.mark.parametrize(
    ("drafter_mib", "flags", "deepest"), [(1000, "-ngl 99", 16), (5000, "-ngl 99", 6), (5000, "-ngl 30", 16)]
)
def test_a_draft_model_is_tried_no_deeper_than_its_weights_can_pay(store, drafter_mib, flags, deepest):
    knobs = DEPTHS | {"speculation": ["none", "draft"]}
    setup = setup_of(f"{flags} -c 2048", model="gemma-4-31b-q4_k_s", drafter="qwen3.6-27b-dflash-q8_0", knobs=knobs)
    like_the_target = {"dflash_block_size": None, "vocabulary": setup.target.vocabulary}
    drafter = setup.drafter.model_copy(update={"weights_mib": drafter_mib, **like_the_target})
    state, _ = search(SimulatedTestbed(replace(setup, drafter=drafter), limit_mib=40000), store)
    assert max(filter(None, tried(state, "draft_max"))) == deepest


def test_a_launch_for_the_draft_also_tries_a_quicker_ubatch(store):
    state, _ = search(
        SimulatedTestbed(setup_of("-ngl 99 -c 8192 -ub 64", knobs=DEPTHS | {"ubatch": [64, 1024]})), store
    )
    assert (tried(state, "draft_max")[1], tried(state, "ubatch")[1]) == (16, 1024)
    assert state.best().config.knobs["ubatch"] == 1024


def test_text_that_copies_its_prompt_leads_straight_to_a_long_ngram_draft(store):
    state, _ = search(SimulatedTestbed(setup_of("-ngl 99 -c 8192", knobs=NGRAMS), copied=0.7), store)
    assert tried(state, "ngram_size")[1] == 4
    assert state.best().config.knobs["ngram_draft_max"] >= 16


def test_the_launch_with_the_luckiest_text_is_not_ranked_first(store, monkeypatch):
    monkeypatch.setattr("tuner.search.race.DEVIATIONS", 100)
    knobs = NGRAMS | {"ngram_draft_max": [8, 48], "ngram_size": 4}
    testbed = SimulatedTestbed(setup_of("-ngl 99 -c 8192", knobs=knobs, sampler="grid"))
    launch = testbed.launch

    def with_luck(config, log_path):
        testbed.copied = 1.0 if config.knobs.get("ngram_draft_max") == 8 else 0.6
        return launch(config, log_path)

    testbed.launch = with_luck
    state, _ = search(testbed, store)
    assert max(state.sound, key=state.speedup).config.knobs["ngram_draft_max"] == 8
    assert state.best().config.knobs["ngram_draft_max"] == 48


def test_each_cache_type_is_tried_near_its_largest_context_without_running_out_of_memory(store):
    testbed = SimulatedTestbed(setup_of("-ngl 99 -c 8192", knobs=MEMORY))
    state, _ = search(testbed, store)
    assert {trial.outcome for trial in state.trials} == {"ok"}
    roomy = [launch for launch in state.sound if launch.peak_memory_mib > 0.97 * testbed.limit_mib]
    assert {launch.config.knobs["kv_type"] for launch in roomy} == {"f16", "q8_0"}


@pytest.mark.parametrize("asked", [{"flags": "-ngl 99 -c 150000"}, {"flags": "-ngl 99 -c 8192", "min_context": 150000}])
def test_a_context_that_the_own_cache_type_cannot_hold_is_found_next_on_a_smaller_one(store, asked):
    state, _ = search(SimulatedTestbed(setup_of(knobs=MEMORY, **asked)), store)
    second = state.trials[1]
    assert (second.outcome, second.config.knobs["kv_type"], second.launch.context_tokens) == ("ok", "q8_0", 150000)


def test_a_model_larger_than_the_card_gets_each_placement_once_and_keeps_the_quickest(store):
    knobs = {"placement": ["own", "layers", "experts", "fit"]}
    setup = setup_of("-ngl 99 -c 8192", model="qwen3.6-35b-a3b-ud-q4_k_m", knobs=knobs)
    state, _ = search(SimulatedTestbed(setup, limit_mib=12000), store)
    assert [one.partition(":")[0] for one in tried(state, "placement")] == ["gpu", "layers", "experts", "fit"]
    assert state.best().config.knobs["placement"].startswith("experts")


def test_a_knob_that_the_models_miss_is_left_to_tpe(store):
    knobs = {"speculation": ["dflash"], "draft_max": [4, 12], "cross_context": [512, 1024, 4096]}
    models = {"model": "qwen3.6-27b-ud-q3_k_xl", "drafter": "qwen3.6-27b-dflash-q8_0", "dialect": "beellama"}
    testbed = SimulatedTestbed(
        setup_of("-ngl 99 -c 8192", knobs=knobs | {"adaptive_depth": "off"}, **models),
        acceptance=lambda knobs: 0.9 if knobs.get("cross_context") == 4096 else 0.65,
    )
    state, _ = search(testbed, store)
    assert tried(state, "cross_context")[1] != 4096
    assert state.best().config.knobs["cross_context"] == 4096


def test_a_later_study_of_the_model_begins_with_the_earlier_best_and_its_memory_correction(store):
    first, _ = search(SimulatedTestbed(setup_of(DEEP_MTP, knobs=DEPTHS), hidden_mib=1500), store)
    later, _ = search(SimulatedTestbed(setup_of("-ngl 99 -c 8192", knobs=DEPTHS), hidden_mib=1500), store)
    assert tried(later, "draft_max")[1] == max(first.sound, key=first.speedup).config.knobs["draft_max"]
    unlaunched = SearchState(later.setup, later.setup.fit(24000))
    unlaunched.start_warm(later.earlier)
    own = later.baseline.launch
    assert unlaunched.fit.estimate(own.config).device_mib == pytest.approx(own.peak_memory_mib, abs=200)


def test_whoever_names_a_number_of_trials_gets_them(store):
    state, _ = search(SimulatedTestbed(setup_of("-ngl 99 -c 8192", knobs=NGRAMS, trials=6)), store)
    assert len({trial.config for trial in state.trials}) == len(state.trials) == 6


@pytest.mark.real
def test_the_paced_mtp_toy_reaches_the_plateau_of_its_depth_within_six_trials(paced_engine, toys, monkeypatch):
    def stop_after_the_search(progress):
        if progress.stage == "confirm":
            raise KeyboardInterrupt

    flags = "-c 2048 -np 1 --fit off -fa on -t 1 --spec-type draft-mtp --spec-draft-n-max 16"
    given = {"gpu": "cpu", "binary": str(paced_engine), "command": f"llama-server -m {toys / 'toy-mtp.gguf'} {flags}"}
    options = given | {"workload": "chat", "reply_tokens": 48, "trials": 6, "budget": "20m"}
    monkeypatch.setattr("tuner.setup.sizing.MAX_TASKS", 3)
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
