import pytest

from tuner.core import paths
from tuner.core.documents import load_document
from tuner.describe.dialect import dialects
from tuner.describe.engine import Engine
from tuner.describe.knobs import Baseline
from tuner.describe.shape import ModelShape
from tuner.predict import buffers
from tuner.predict.demand import DraftContext
from tuner.predict.fit import Fit
from tuner.predict.memory import Demand, MemoryModel, Observation

QWEN, MTP, DFLASH, DFLASH2, GEMMA, MOE = (
    load_document(paths.shipped("studies") / "shapes" / f"{name}.yaml", ModelShape)
    for name in (
        "qwen3.6-27b-ud-q3_k_xl",
        "qwen3.6-27b-mtp-q4_k_m",
        "qwen3.6-27b-dflash-q8_0",
        "qwen3.8-27b-dflash2-q4_k_m",
        "gemma-4-31b-q4_k_s",
        "qwen3.6-35b-a3b-ud-q4_k_m",
    )
)
Q8 = {"k_bits": 8.5, "v_bits": 8.5}


def test_a_hybrid_caches_only_its_attention_layers():
    parts = MemoryModel(QWEN).estimate(Demand(131072, **Q8)).parts
    assert (parts["KV cache"], parts["recurrent state"]) == (4352, 149.625)


def parts_of(flags, dialect="llama.cpp-v1", target=MTP, drafter=DFLASH2):
    engine = Engine.assumed(dialects()[dialect])
    command = engine.split(f"-ngl 99 -c 8192 -np 1 {flags}".split())
    baseline = Baseline(engine, command, target.layers, target_shape=target, drafter_shape=drafter)
    return Fit(baseline, target, drafter, 24_000).estimate(baseline.config).parts


@pytest.mark.parametrize(
    ("dialect", "flags", "states"),
    [
        ("llama.cpp", "--spec-type none", 1),
        ("llama.cpp", "--spec-type draft-mtp", 9),
        ("llama.cpp", "--spec-type ngram-mod", 2),
        ("llama.cpp", "--spec-type ngram-mod,draft-mtp", 2),
        ("llama.cpp-v1", "--spec-type ngram-mod", 1),
        ("llama.cpp-v1", "--spec-type ngram-mod,draft-mtp", 9),
        ("llama.cpp-v1", "--spec-type draft-eagle3 -md d.gguf", 9),
        ("llama.cpp-v1", "--spec-type draft-dflash -md d.gguf -np 4", 36),
        ("beellama", "--spec-type dflash -md d.gguf", 2),
    ],
)
def test_speculation_keeps_spare_recurrent_states(dialect, flags, states):
    parts = parts_of(f"--spec-draft-n-max 8 {flags}", dialect)
    assert parts["recurrent state"] + parts.get("rollback state", 0) == states * 149.625


def test_a_hybrid_that_the_engine_cannot_roll_back_gets_no_spare_states():
    assert "rollback state" not in parts_of(
        "--spec-type draft-dflash -md d.gguf", target=MTP.model_copy(update={"architecture": "qwen3next"})
    )


def test_the_expert_cache_holds_only_experts_that_are_on_the_host():
    assert parts_of("--cpu-moe --moe-cache-mib 2000", target=MOE)["expert cache"] == 2000
    assert "expert cache" not in parts_of("--moe-cache-mib 2000", target=MOE)


def test_newer_cuda_builds_reserve_the_f16_copy_of_a_quantized_cache():
    """v0.9.0 on an H100 logged these compute buffers for a widened SmolLM2 and its drafter."""
    demand = Demand(101888, outputs=33, reserves_attention=True)
    target = {
        "width": 6144,
        "head_size": 64,
        "ffn_width": 81920,
        "key_width": (2048,),
        "value_width": (2048,),
        "vocabulary": 49152,
    }
    drafter = {"width": 576, "heads": 9, "head_size": 64, "ffn_width": 1536, "vocabulary": 49152}
    quantized = Demand(101888, outputs=33, reserves_attention=True, **Q8)
    assert buffers.compute_mib(QWEN.model_copy(update=target), quantized) == pytest.approx(947.51, rel=0.02)
    assert buffers.compute_mib(QWEN.model_copy(update=drafter), demand) == pytest.approx(113.01, rel=0.02)


@pytest.mark.parametrize(
    ("demand", "mib"),
    [
        (Demand(32768), 2560 + 1200),
        (Demand(32768, slots=4), 2560 + 3600),
        (Demand(16384, **Q8), 680 + 637.5),
        (Demand(32768, swa_full=True), 2560 + 25600),
    ],
)
def test_sliding_layers_cache_a_window_for_each_slot(demand, mib):
    assert MemoryModel(GEMMA).estimate(demand).parts["KV cache"] == mib


def test_a_drafter_counts_only_where_it_is_used_and_on_the_card():
    assert parts_of("--spec-type ngram-mod") == parts_of("--spec-type ngram-mod", drafter=None)
    assert parts_of("--spec-type draft-mtp") == parts_of("--spec-type draft-mtp", drafter=None)
    assert (
        parts_of("--spec-type draft-dflash -md d.gguf")["drafter"]
        - parts_of("--spec-type draft-dflash -md d.gguf -ngld 0")["drafter"]
        > DFLASH2.weights_mib
    )


def test_the_largest_context_fits_and_the_next_does_not():
    model, demand = MemoryModel(QWEN), Demand(0)
    tokens = model.largest_context(demand, 20_000)
    assert model.estimate(Demand(tokens)).device_mib <= 20_000 < model.estimate(Demand(tokens + 256)).device_mib
    assert (model.largest_context(demand, 8000), model.largest_context(demand, 80_000)) == (0, QWEN.trained_context)


def test_each_slot_with_a_cache_of_its_own_can_have_the_whole_trained_context():
    model, demand = MemoryModel(QWEN), Demand(0, slots=4, kv_unified=False)
    assert model.largest_context(demand, 200_000) == QWEN.trained_context
    tokens = model.largest_context(demand, 40_000)
    assert QWEN.trained_context // 4 < tokens < QWEN.trained_context // 2


@pytest.mark.parametrize(
    ("shape", "solve", "knob", "step"),
    [
        (MOE, MemoryModel.fewest_cpu_experts, "cpu_expert_layers", -1),
        (QWEN, MemoryModel.fewest_cpu_ffn_layers, "cpu_ffn_layers", -1),
        (QWEN, MemoryModel.most_gpu_layers, "gpu_layers", 1),
    ],
)
def test_a_placement_moves_no_more_to_the_host_than_it_must(shape, solve, knob, step):
    model = MemoryModel(shape)
    count = solve(model, Demand(16384), 11_000)
    fits, greedier = (model.estimate(Demand(16384, **{knob: n})) for n in (count, count + step))
    assert fits.device_mib <= 11_000 < greedier.device_mib
    assert fits.host_mib - greedier.host_mib == pytest.approx(greedier.device_mib - fits.device_mib)
    assert solve(model, Demand(16384), 500) is None


def observed(demand, extra_mib):
    return Observation(demand, MemoryModel(QWEN, DFLASH).estimate(demand, 1000).device_mib + extra_mib, 1000)


def correction_mib(observations, demand):
    estimate = MemoryModel(QWEN, DFLASH).corrected(observations).estimate(demand)
    assert sum(estimate.parts.values()) == pytest.approx(estimate.device_mib)
    return estimate.parts.get("correction", 0)


def test_one_launchs_surplus_is_not_multiplied_with_the_context():
    assert 250 < correction_mib([observed(Demand(8192), 300)], Demand(131072)) < 400


def test_a_drafters_surplus_is_not_charged_to_configs_without_it():
    plain, drafted = Demand(8192), Demand(8192, speculation=frozenset({"dflash"}), draft=DraftContext(cache=None))
    seen = [observed(plain, 0), observed(drafted, 900)]
    assert [correction_mib(seen, demand) for demand in (plain, drafted)] == pytest.approx([0, 900], abs=20)


def test_a_disturbed_launch_and_an_unread_one_do_not_bend_the_rest():
    seen = [observed(Demand(8192), extra) for extra in (100, 105, 95, 3000)] + [Observation(Demand(4096), 0, 0)]
    assert correction_mib(seen, Demand(8192)) == pytest.approx(100, abs=15)


def test_a_shallow_launch_does_not_hide_what_a_full_quantized_cache_needs():
    seen = observed(Demand(262144, **Q8), 0)
    assert MemoryModel(QWEN).corrected([seen]).estimate(seen.demand).device_mib > seen.peak_mib + 1000
