"""A plan of files that are still on the hub. The hub is a stand-in, and the card a profile."""

from itertools import product

import pytest
from typer.testing import CliRunner

from tests.support.hub import serving_hub, write_model
from tests.support.scripted import ScriptedEngine
from tuner import api
from tuner.cli.main import app
from tuner.core.errors import BadInput, CannotRun
from tuner.deliver.report.plan import plan_document
from tuner.setup.prepare import prepared
from tuner.setup.settings import Settings, load_settings


@pytest.fixture
def hub(tmp_path, monkeypatch):
    for variable in ("TUNER_CACHE", "LLAMA_CACHE", "HF_HUB_CACHE"):
        monkeypatch.setenv(variable, str(tmp_path / "cache"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    write_model(tmp_path / "large/m-Q4_K_M.gguf", layer_mib=4000)
    write_model(tmp_path / "large/m-Q6_K.gguf", layer_mib=5600)
    write_model(tmp_path / "large/Q8_0/m-Q8_0.gguf", layer_mib=8000, shards=2)
    write_model(tmp_path / "small/m-Q4_K_M.gguf", layer_mib=1, shards=2)
    write_model(tmp_path / "small/m-Q8_0.gguf", layer_mib=2)
    with serving_hub({"u/large": tmp_path / "large", "u/small": tmp_path / "small"}) as served:
        monkeypatch.setenv("MODEL_ENDPOINT", served.url)
        yield served


def test_each_quantisation_has_its_size_and_its_largest_context_and_nothing_is_downloaded(hub, tmp_path, tuner_home):
    plan = plan_document(api.plan(Settings(command="llama-server -hf u/large -c 32768 -np 1 -ngl 99", gpu="4090")))
    small, middle, large = plan["quantisations"]
    assert [(one["name"], one["size_bytes"] // 2**20, one["fits"]) for one in (small, middle, large)] == [
        ("Q4_K_M", 16000, True),
        ("Q6_K", 22400, False),
        ("Q8_0", 32000, False),
    ]
    assert 32768 == small["largest_context_tokens"] > middle["largest_context_tokens"] > 0
    assert (large["largest_context_tokens"], small["is_baseline"], middle["is_baseline"]) == (0, True, False)
    assert hub.sent_bytes < 2 * 2**20
    assert not (hub.downloaded or (tmp_path / "cache").exists() or any(tuner_home.iterdir()))


def test_the_printed_plan_has_the_load_the_name_and_the_quantisations(hub):
    options = ["optimize", "--plan", "--model", "u/large:Q6_K", "--gpu", "4090", "--concurrency", "4"]
    printed = CliRunner().invoke(app, options, catch_exceptions=False).output
    assert all(words in printed for words in ("with 4 users", "Study: 4090-m-q6-k-", "Q6_K (baseline)", "33.55"))


def test_a_study_downloads_only_its_file_after_one_question_and_has_the_planned_name(hub, tmp_path):
    engine = ScriptedEngine(tmp_path)
    settings = Settings(command=engine.command(), model="u/small", machine=engine.machine)
    planned, questions = api.plan(settings).setup, []
    with pytest.raises(CannotRun, match="Nothing was downloaded"), prepared(settings, lambda _: False):
        pass
    assert not hub.downloaded
    with prepared(settings, lambda downloads: not questions.append(downloads)) as (setup, _):
        assert (setup.name, setup.baseline.command) == (planned.name, planned.baseline.command)
    assert len(questions) == 1
    assert hub.downloaded == [f"m-Q4_K_M-0000{number}-of-00002.gguf" for number in (1, 2)]


@pytest.mark.parametrize("knows_ranges", [True, False])
def test_what_a_header_rules_out_is_refused_before_its_download_where_the_hub_can_tell(knows_ranges, hub, tmp_path):
    engine, hub.knows_ranges, questions = ScriptedEngine(tmp_path), knows_ranges, []
    settings = Settings(command=engine.command(), model="u/small", min_context="64k", machine=engine.machine)
    with pytest.raises(BadInput, match="trained for 32,768"), prepared(settings, lambda it: not questions.append(it)):
        pass
    assert len(questions) == (tmp_path / "cache").exists() == (not knows_ranges)


def test_a_cached_model_is_planned_though_the_hub_does_not_answer_for_it(hub, tmp_path):
    write_model(tmp_path / "cache/models--u--gone/snapshots/0/m-Q8_0.gguf", layer_mib=1)
    plan = api.plan(Settings(model="u/gone", gpu="4090"))
    assert (bool(plan.footprints), plan.quantisations) == (True, ())
    assert "other quantisations are not shown" in plan.setup.notes[-1]


@pytest.mark.parametrize("flags", ["-np 1", "-np 4", "-np 4 -kvu", "-np 3 -ctk q8_0 -ctv q8_0 -fa on"])
def test_a_row_fits_just_where_its_largest_context_reaches_the_wanted_one(flags, hub):
    seen = set()
    for context, limit in product((3000, 32768, 200_000), ("16.5GiB", "23GiB")):
        command = f"llama-server -hf u/large -ngl 99 -c {context} {flags}"
        plan = api.plan(Settings(command=command, gpu="4090", vram_limit=limit))
        for row in (*plan.footprints, *(one.footprint for one in plan.quantisations)):
            assert row.fits == (row.largest_context_tokens >= plan.context_tokens) == (row.memory_mib <= plan.limit_mib)
            assert row.largest_context_tokens <= plan.setup.target.trained_context
            seen.add(row.fits)
    assert seen == {True, False}


def test_a_space_may_name_a_knob_of_the_users_own_engine_file(hub, tmp_path):
    engine, space = tmp_path / "mine.yaml", tmp_path / "space.yaml"
    engine.write_text(
        "title: Mine\nextends: llama.cpp-v1\ndetect: {rank: 99, words: [--mine]}\n"
        "knobs: {reuse: {flag: --cache-reuse, least: 0, affects: [cache]}}"
    )
    space.write_text("knobs: {reuse: [0, 256]}")
    plan = api.plan(Settings(model="u/small", gpu="4090", engine=str(engine), space=str(space)))
    assert plan.space.values["reuse"] == (0, 256)


@pytest.mark.parametrize(("limit", "is_barred"), [("64g", False), ("1g", True)])
def test_a_deployments_memory_limit_bounds_what_is_pinned(limit, is_barred, toys, tmp_path):
    unit = tmp_path / "llama.service"
    flags = f"-m {toys / 'toy-moe.gguf'} -ngl 99 -cmoe -c 4096 --cache-ram 900"
    unit.write_text(f"[Service]\nMemoryMax={limit}\nExecStart=llama-server {flags}\n")
    plan = api.plan(Settings(source=str(unit), gpu="3060", engine="llama.cpp-v1"))
    assert any("1,024 MiB have no room for load_mode none" in note for note in plan.space.notes) == is_barred


def test_a_plan_for_another_machines_card_says_nothing_of_this_hosts_memory():
    plan = api.plan(load_settings(options={"gpu": "3060", "concurrency": 256}))
    assert not any("host's" in note for note in (*plan.setup.notes, *plan.space.notes))


def test_experts_give_way_to_a_plans_largest_context(hub):
    plan = api.plan(load_settings("small-card-moe-cache", {"gpu": "3060"}))
    assert {row.largest_context_tokens for row in plan.footprints} == {plan.setup.target.trained_context}


def test_a_plan_promises_no_choice_that_cannot_be_had(hub, tmp_path):
    others = {"other_models": ("u/large:Q9_9", "u/large:Q6_K"), "other_drafts": (str(tmp_path / "absent.gguf"),)}
    notes = api.plan(Settings(model="u/large:Q4_K_M", gpu="4090", **others)).setup.notes
    assert notes[0].endswith("The study also tries the model Q6_K.")
    assert [note.partition(":")[0] for note in notes[1:]] == [
        "Left out, the model Q9_9",
        "Left out, the drafter absent",
    ]
    assert not hub.downloaded
