"""Which load a study takes, and how much of the workload a launch gets for it."""

from dataclasses import replace

import pytest

from tests.support.scripted import ScriptedEngine
from tuner.core.errors import BadInput
from tuner.core.records import ONE_USER, Load, Request
from tuner.core.slo import Slo
from tuner.describe.workloads import Workload, load_workload
from tuner.setup.prepare import plan_setup
from tuner.setup.settings import load_settings, with_options
from tuner.setup.sizing import Prompts, size
from tuner.store.run import RunInfo
from tuner.store.store import Store


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    engine = ScriptedEngine(tmp_path_factory.mktemp("engine"))
    return lambda flags, **given: plan_setup(
        load_settings(options={"command": engine.command(flags), "gpu": "cpu", **given})
    )[0]


@pytest.mark.parametrize(
    ("flags", "options", "logged", "load", "varies"),
    [
        ("", {}, None, ONE_USER, False),
        ("-np -1", {}, None, ONE_USER, False),
        ("-c 8192 -np 4", {}, None, Load(4), True),
        ("-np 4", {}, Load.of_log(0.5), Load.of_log(0.5), True),
        ("-np 4", {"concurrency": 1}, Load.of_log(0.5), ONE_USER, False),
        ("-np 4", {"request_rate": 2}, None, Load.poisson(2), False),
    ],
)
def test_the_load_is_the_option_or_the_logs_or_the_explicit_slots(planned, flags, options, logged, load, varies):
    setup = planned(flags, **options)
    setup = replace(setup, workload=replace(setup.workload, load=logged))
    stored = RunInfo(**setup.info.model_dump(mode="json"))
    assert (stored.load, stored.load.varies) == (load, varies)
    assert ("load" in setup.spec) == (load != ONE_USER)


def test_another_load_is_another_study_and_another_limit_is_not(planned):
    alone, two, limited = planned(""), planned("", concurrency=2), planned("", slo="ttft:p90<2s")
    assert two.name != alone.name == limited.name
    assert RunInfo(**limited.info.model_dump(mode="json")).slos == (Slo("ttft", 90, 2),)
    Store().open_study("mine", two.spec)
    with pytest.raises(BadInput, match="another load"):
        Store().open_study("mine", alone.spec)


def test_an_option_replaces_the_study_files_load_of_either_kind():
    settings = with_options({"concurrency": 4}, {"request_rate": 2})
    assert (settings.concurrency, settings.request_rate) == (None, 2)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"concurrency": 0}, "--concurrency"),
        ({"concurrency": 10**6}, "256"),
        ({"request_rate": "nan"}, "--request-rate"),
        ({"request_rate": 0}, "--request-rate"),
        ({"concurrency": 2, "request_rate": 1}, "Keep one"),
        *(({"slo": [text]}, "ttft:p90<2s") for text in ("ttft:p90", "ttft:p90<2", "ttft:p101<2s", "rate:p9<1s")),
    ],
)
def test_a_load_or_a_limit_that_makes_no_sense_is_refused(options, words):
    with pytest.raises(BadInput, match=words):
        with_options({}, options)


@pytest.mark.parametrize(
    ("typed", "written"), [("TTFT: p99.9 <= 1.50 s", "ttft:p99.9<1.5s"), ("tpot:p50<.04s", "tpot:p50<40ms")]
)
def test_a_limit_is_read_as_people_type_it(typed, written):
    assert str(Slo.parse(typed)) == written
    assert Slo.parse(written) == Slo.parse(typed)


@pytest.mark.parametrize(("load", "least"), [(Load(4), 8), (Load(16), 32), (Load.poisson(1), 8)])
def test_even_a_slow_server_gets_enough_tasks_for_its_load(load, least):
    workload = replace(load_workload("json"), load=load)
    settings = with_options({}, {"workload": "json", "budget": 60})
    sizing = size(settings, workload, 8192, 1, prefill_s_per_token=0.01, decode_s_per_token=0.1, slots=4)
    assert (sizing.tasks, sizing.reply_tokens) == (least, 48)


@pytest.mark.parametrize(("budget", "turns"), [("15m", 6), ("100h", None)])
def test_a_long_conversation_is_served_in_stretches_that_fit_the_budget(budget, turns):
    def conversation(name):
        said = [{"role": "user", "content": "x" * 270}]
        return tuple(Request(f"{name}/{n}", "file", tuple(said * (n + 1)), 32_000, continues=n > 0) for n in range(90))

    logged = Workload("log", "", (), [*map(conversation, "abcd")], [conversation("e")], 1, load=Load(4))
    settings = with_options({}, {"workload": "log.jsonl", "budget": budget, "session_tokens": 2000})
    sizing = size(settings, logged, 8192, 1, prefill_s_per_token=0.0005, decode_s_per_token=0.02, slots=4)
    rounds = [Prompts(logged, sizing, 0).confirm(round, 1, 0)[0] for round in range(3)]
    assert sizing.turns == turns
    if not turns:
        assert [len(task) for task in rounds] == [90] * 3
        return
    assert [[one.id for one in task] for task in rounds] == [[f"e/{at + n}" for n in range(6)] for at in (12, 6, 0)]
    assert [(one.timed, one.continues) for one in rounds[0]] == [(False, False), *[(True, True)] * 5]
    assert rounds[2][0].timed
