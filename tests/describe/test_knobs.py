import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuner.core.errors import BadInput
from tuner.describe.dialect import dialects
from tuner.describe.engine import Engine
from tuner.describe.knobs import Baseline

OTHER_FLAGS = "-m m.gguf --jinja --temp 0.6 -np 1 --cache-ram 0"


def base(flags, dialect="llama.cpp", **fields):
    engine = Engine.assumed(dialects()[dialect])
    return Baseline(engine, engine.split(flags.split()), layers=32, **fields)


def rendered(flags, knobs, dialect="llama.cpp", **fields):
    return " ".join(base(flags, dialect, **fields).render(knobs).argv)


@pytest.mark.parametrize("dialect", dialects())
@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.data())
def test_knobs_survive_the_round_trip_through_argv_and_other_flags_are_untouched(dialect, data):
    start = base(OTHER_FLAGS, dialect, drafter="d.gguf")
    name = data.draw(st.sampled_from(sorted(start.engine.speculation)))
    values = {"adaptive_depth": st.booleans(), "draft_p_min": st.sampled_from([0.5, 0.9])}
    values |= {"draft_sampling": st.sampled_from(["greedy", "probabilistic"])}
    values |= {"draft_min": st.integers(1, 2), "ngram_draft_min": st.integers(1, 2)}
    knobs = {knob: data.draw(values.get(knob, st.integers(2, 64))) for knob in start.engine.speculation[name].knobs}
    knobs |= {
        "speculation": name,
        "ubatch": data.draw(st.sampled_from([64, 512])),
        "context": data.draw(st.integers(1, 1024)) * 256,
        "kv_type": data.draw(st.sampled_from([*start.engine.kv_types, "q8_0/q4_0"])),
        "placement": data.draw(st.sampled_from(["gpu", "fit", "layers:9", "experts:4", "ffn:12"])),
    }
    config = start.render(knobs)
    assert start.parse(config.argv).knobs.items() >= knobs.items()
    assert " ".join(config.argv).startswith(OTHER_FLAGS)
    assert all(start.engine.table.find(flag.spelling) for flag in start.engine.split(config.argv).flags)


def test_a_changed_flag_keeps_its_place_and_spelling():
    assert rendered("-ub 512 -m m -c 4096", {"ubatch": 128, "context": 8192}) == "-ub 128 -m m -c 8192"


def test_no_speculation_drops_the_drafter_and_every_type():
    flags = "-m m --spec-type ngram-mod --spec-type draft-simple -md d --spec-draft-n-max 4 --jinja"
    assert base(flags).config.knobs["speculation"] == "ngram-mod+draft"
    assert rendered(flags, {"speculation": "none"}) == "-m m --jinja"


def test_context_is_what_one_request_can_use():
    assert base("-c 8192 -np 2").config.knobs["context"] == 4096
    assert base("-c 8192 -np 2 -kvu").config.knobs["context"] == 8192
    assert rendered("-c 8192 -np 2", {"context": 8192}) == "-c 16384 -np 2"


def test_a_quantized_cache_switches_flash_attention_on():
    assert rendered("-fa off", {"kv_type": "q8_0"}) == "-fa on --cache-type-k q8_0 --cache-type-v q8_0"


def test_settings_that_the_server_would_override_are_made_consistent():
    knobs = (
        base("-b 256")
        .render({"ubatch": 1024, "speculation": "ngram-mod", "ngram_draft_max": 8, "ngram_draft_min": 48})
        .knobs
    )
    assert (knobs["batch"], knobs["ngram_draft_min"]) == (1024, 8)


def test_beellama_gets_the_flags_without_which_it_hangs_or_caps_its_batches():
    assert "--spec-draft-n-min 1 --kv-unified" in rendered("-m m", {"speculation": "ngram-simple"}, "beellama")
    dflash = rendered("-m m", {"speculation": "dflash"}, "beellama", drafter="d", on_cpu=True)
    assert all(words in dflash for words in ("--batch-size 2048", "--ubatch-size 512", "--top-k 0", "--kv-unified"))


def test_a_number_that_the_server_would_misread_is_refused():
    with pytest.raises(BadInput, match="plain number"):
        base("-c 128k").config  # noqa: B018


def test_a_ubatch_that_the_batch_holds_down_stays_down():
    assert base("-b 256").config.knobs["ubatch"] == 256
    assert rendered("-b 256 --spec-type ngram-mod", {"speculation": "none"}) == "-b 256"
    assert rendered("-b 256", {"batch": 2048}) == "-b 2048 --ubatch-size 256"
    assert rendered("-ub 4096", {"context": 8192}) == "-ub 4096 --ctx-size 8192"


@pytest.mark.parametrize("off", ["0", "false", "disabled"])
def test_every_word_for_off_is_off(off):
    assert base(f"--fit {off}").config.knobs["placement"] == "gpu"
    assert rendered(f"-fa {off}", {"kv_type": "q8_0"}).startswith("-fa on")


def test_a_count_of_experts_that_is_no_number_is_refused():
    with pytest.raises(BadInput, match="--n-cpu-moe is 'all'"):
        base("--n-cpu-moe all").config  # noqa: B018


def test_a_type_that_we_do_not_know_keeps_its_drafter_and_depth():
    flags = "--spec-type ngram-mod,draft-new -md d --spec-draft-n-max 4"
    assert rendered(flags, {"ngram_size": 8}).startswith(flags)


@pytest.mark.parametrize("dialect", ["llama.cpp", "llama.cpp-v1"])
@pytest.mark.parametrize("change", [{"draft_max": 5}, {"speculation": "ngram-mod+mtp"}])
def test_a_drafter_that_stays_keeps_the_users_p_min(dialect, change):
    assert "--spec-draft-p-min 0.75" in rendered("--spec-type draft-mtp --spec-draft-p-min 0.75", change, dialect)


def test_two_ngram_types_in_one_chain_keep_their_own_sizes():
    flags = "--spec-type ngram-mod,ngram-simple --spec-ngram-mod-n-match 20 --spec-ngram-simple-size-n 6"
    assert rendered(flags, {"ngram_draft_min": 8}) == f"{flags} --spec-ngram-mod-n-min 8"


def test_feed_forward_weights_on_the_cpu_are_a_placement():
    start = base("-ngl 99 --n-cpu-ffn 20", "llama.cpp-v1")
    assert start.config.knobs["placement"] == "ffn:20"
    assert " ".join(start.render({"placement": "ffn:8"}).argv) == "-ngl 99 --n-cpu-ffn 8"
    assert rendered("-ngl 9", {"placement": "gpu"}) == "-ngl 999"
    assert "--n-cpu-ffn" not in start.render({"placement": "fit"}).argv
    assert "--override-tensor" in rendered("", {"placement": "ffn:8"})


@pytest.mark.parametrize(
    ("flags", "parallel", "unified", "expected"),
    [
        ("-c 8192 -np 1", 4, False, "-c 32768 -np 4"),
        ("-c 8192 -np 1", 4, True, "-c 32768 -np 4 --kv-unified --kv-unified-per-slot 8192"),
        ("-c 8192 -np 4", 2, False, "-c 4096 -np 2"),
        ("-c 8192", 2, True, "-c 8192 --parallel 2 --kv-unified"),
        ("-c 8192", 8, True, "-c 16384 --parallel 8 --kv-unified --kv-unified-per-slot 8192"),
        ("-c 8192", 4, False, "-c 32768 --parallel 4"),
        ("--kv-unified-per-slot 1024", 8, True, "--kv-unified-per-slot 1024 --parallel 8 --kv-unified"),
    ],
)
def test_with_other_slots_a_request_keeps_its_context_and_a_slot_its_share(flags, parallel, unified, expected):
    start = base(flags, "llama.cpp-v1")
    config = start.render({"parallel": parallel, "kv_unified": unified})
    assert " ".join(config.argv) == expected
    assert config.knobs["context"] == start.config.knobs["context"]
    assert start.render(config.knobs) == config


def test_a_shared_pool_grows_on_an_engine_that_cannot_cap_a_slot():
    start = base("-c 8192 -np 1")
    config = start.render({"parallel": 4, "kv_unified": True})
    assert " ".join(config.argv) == "-c 32768 -np 4 --kv-unified"
    assert start.render(config.knobs) == config


def test_a_batch_holds_the_longest_draft_of_every_slot():
    knobs = base("-b 32 -np 1", "llama.cpp-v1").render({"parallel": 4, "speculation": "mtp", "draft_max": 15}).knobs
    assert (knobs["batch"], knobs["ubatch"]) == (64, 32)


def test_the_prompt_caches_knobs_are_written_and_read_back():
    knobs = {"cache_ram": -1, "checkpoints": 0, "checkpoint_step": 256, "slot_similarity": 0.5}
    assert base("-cram 0", "llama.cpp-v1").render(knobs).knobs.items() >= knobs.items()


def test_the_default_speculation_overwrites_only_the_flags_before_it():
    knobs = base("--spec-ngram-mod-n-match 8 --spec-default --spec-ngram-mod-n-max 50").config.knobs
    assert (knobs["ngram_size"], knobs["ngram_draft_max"]) == (24, 50)


def test_a_default_that_a_type_of_speculation_changes_is_not_taken_for_granted():
    assert base("", "llama.cpp").defaults["--ubatch-size"] == 512
    assert "--ubatch-size" not in base("", "beellama").defaults
