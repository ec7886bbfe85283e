"""What a config will take of the host, once traffic has filled its prompt cache and its checkpoints."""

from dataclasses import replace

import pytest

from tests.support.simulated import SimulatedTestbed, search, setup_of, study, with_choices
from tuner.core.records import Load
from tuner.search.trials import Trials
from tuner.study.record import Recorder

DENSE, EXPERTS = "qwen3.6-27b-mtp-q4_k_m", "qwen3.6-35b-a3b-ud-q4_k_m"


def conversing(flags, host_mib, **given):
    setup = setup_of(f"-ngl 99 -c 8192 {flags}", **given)
    turns = [(task[0], replace(task[0], id=f"{task[0].id}-2", continues=True)) for task in setup.workload.search]
    return replace(setup, host_mib=host_mib, workload=replace(setup.workload, search=turns))


def problem_of(setup):
    return setup.problem(setup.fit(setup.card.total_mib), Trials(setup.baseline.config))


@pytest.mark.parametrize(
    ("model", "host_mib", "flags", "change", "is_open"),
    [
        (DENSE, 32000, "", {"parallel": 4}, True),  # 4 slots of 32 checkpoints of 150 MiB, and the cache
        (DENSE, 32000, "", {"parallel": 8}, False),
        (DENSE, 32000, "", {"parallel": 8, "checkpoints": 8}, True),
        (DENSE, 32000, "", {"parallel": 4, "cache_ram": 16000}, False),
        (DENSE, 32000, "--cache-ram -1", {"parallel": 2}, True),
        (DENSE, 8000, "", {"ubatch": 256}, True),  # the user's own asks too much, and this asks no more
        (DENSE, 8000, "", {"parallel": 2}, False),
        (EXPERTS, 36000, "-cmoe", {"load_mode": "none"}, True),
        (EXPERTS, 24000, "-cmoe", {"load_mode": "none"}, False),
        (EXPERTS, 24000, "-cmoe", {"load_mode": "none", "placement": "experts:20"}, True),
        (EXPERTS, 24000, "-ot exps=CPU", {"load_mode": "none"}, False),
        (EXPERTS, 24000, "-cmoe -lm mmap+mlock", {"load_mode": "mlock"}, True),
        (EXPERTS, 36000, "-cmoe --cache-ram 16384", {"load_mode": "none"}, False),
        (EXPERTS, 36000, "-cmoe", {"cache_ram": 16384}, False),
        (EXPERTS, 48000, "-cmoe -lm none", {"cache_ram": 16384}, True),
    ],
)
def test_a_config_is_launched_only_if_the_host_holds_what_it_adds(model, host_mib, flags, change, is_open):
    problem = problem_of(conversing(flags, host_mib, model=model, cards_mib=(80000,)))
    config = problem.space.config(change)
    assert (problem.should_run(config), problem.is_worth_a_launch(config)) == (is_open, is_open)


def test_slots_that_serve_single_prompts_keep_few_checkpoints():
    problem = problem_of(replace(setup_of("-ngl 99 -c 8192", cards_mib=(80000,)), host_mib=32000))
    assert problem.should_run(problem.space.config({"parallel": 16}))


def test_checkpoints_give_way_to_the_slots_that_many_users_need():
    setup = conversing("", 32000, cards_mib=(80000,), load=Load(8), budget=3000)
    launched = [trial.config.knobs for trial in search(SimulatedTestbed(setup, 80000))]
    assert {knobs["checkpoints"] for knobs in launched if knobs["parallel"] == 8} == {8}
    assert "32,000 MiB have no room for parallel 8." in problem_of(setup).space.notes[-1]


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ("-np 4", ""),
        ("-np 8", "Set --ctx-checkpoints 6 or less."),
        ("-np 4 --cache-ram 20000", "Set --cache-ram 16000 and --ctx-checkpoints 13 or less."),
        ("--cache-ram -1", "Set --cache-ram 16000 or less."),
    ],
)
def test_the_warning_names_the_flags_that_outgrow_the_host(flags, remedy):
    setup = conversing(flags, 32000)
    assert setup.prompt_cache_warning(setup.baseline.config, None).partition("32,000 MiB. ")[2] == remedy


def test_a_search_starts_from_a_prompt_cache_without_a_limit():
    setup = conversing("--cache-ram -1", 32000, cards_mib=(80000,), trials=3)
    assert len(search(SimulatedTestbed(setup, 80000))) == 3


@pytest.mark.parametrize(
    ("card_mib", "host_mib", "flags", "change", "is_open"),
    [
        (80000, 32000, "", {"parallel": 4}, True),
        (8000, 32000, "", {"parallel": 4}, False),
        (16000, 20000, "-lm none", {"placement": "experts:40"}, False),
    ],
)
def test_with_fit_the_host_holds_only_what_the_card_cannot(card_mib, host_mib, flags, change, is_open):
    problem = problem_of(conversing(f"-ngl auto --fit on {flags}", host_mib, model=EXPERTS, cards_mib=(card_mib,)))
    assert problem.should_run(problem.space.config(change)) == is_open


def test_a_replay_is_not_bound_by_the_memory_of_the_machine_that_plays_it():
    problem = problem_of(conversing("", None, cards_mib=(80000,)))
    assert problem.should_run(problem.space.config({"checkpoints": 100_000}))


@pytest.mark.parametrize(("host_mib", "slots", "checkpoints"), [(256000, 32, 32), (32000, 32, 4), (16000, 8, 4)])
def test_drafts_are_counted_on_as_many_slots_as_the_host_holds(host_mib, slots, checkpoints):
    setup = conversing("", host_mib, cards_mib=(80000,))
    wide = problem_of(setup).space.on_many_slots(setup.baseline.config, setup.workload.search)
    assert (wide.knobs["parallel"], wide.knobs["checkpoints"]) == (slots, checkpoints)


def test_a_study_that_resumes_with_less_memory_gives_up_what_no_longer_fits():
    knobs = {"parallel": [1, 2, 8]}
    setups = (conversing("", mib, cards_mib=(80000,), load=Load(8), knobs=knobs, held_out=24) for mib in (64000, 32000))
    assert [study(SimulatedTestbed(it, 80000)).recommended.config.knobs["parallel"] for it in setups] == [8, 2]


@pytest.mark.parametrize(("host_mib", "is_launched"), [(24000, False), (36000, True)])
def test_a_larger_model_is_pinned_only_if_the_host_holds_it(host_mib, is_launched):
    given = {"model": "qwen3.6-35b-a3b-mtp-ud-q3_k_xl", "knobs": {"speculation": ["none"]}, "held_out": 24}
    setup = with_choices("-ngl 99 -c 8192 -cmoe -lm none", models=[EXPERTS], **given)
    others = {choice: replace(other, host_mib=host_mib) for choice, other in setup.others.items()}
    result = study(testbed := SimulatedTestbed(replace(setup, host_mib=host_mib, others=others)))
    assert any("model" in config.knobs for config in testbed.launched) == is_launched
    left_out = f"Left out, the model {EXPERTS}: with your flags, the host's 24,000 MiB have no room for it."
    assert any(note.startswith(left_out) for note in result.notes) != is_launched


def test_a_sweep_pins_no_experts_that_the_host_cannot_hold(tmp_path):
    knobs = {"load_mode": ["own", "none"], "ubatch": [256, 512]}
    testbed = SimulatedTestbed(conversing("-cmoe", 16000, model=EXPERTS, knobs=knobs))
    trials = Recorder(testbed.setup, testbed, tmp_path / "sweep.jsonl.gz", lambda _: None, tasks=3, held_out=12).run()
    assert [trial.config.knobs["load_mode"] for trial in trials] == ["auto", "auto"]


@pytest.mark.parametrize(
    ("host_mib", "remedy"),
    [(24000, "A smaller prompt cache or fewer checkpoints make room."), (16000, "The weights there fill it alone.")],
)
def test_a_smaller_prompt_cache_is_advised_only_where_it_makes_room(host_mib, remedy):
    setup = replace(setup_of("-ngl 99 -c 8192 -cmoe", model=EXPERTS), host_mib=host_mib)
    assert problem_of(setup).space.notes[-1].endswith(f"no room for load_mode none. {remedy}")


def test_pinned_weights_past_the_host_are_not_blamed_on_the_prompt_cache():
    setup = conversing("-cmoe -lm none", 16000, model=EXPERTS)
    assert setup.prompt_cache_warning(setup.baseline.config, None) == (
        "The server may lock up to 19,235 MiB, past the host's memory of 16,000 MiB. Set --load-mode mmap."
    )
