"""studies-0.1.0.sql is a database that the first release wrote, with three studies of OPTIONS in its default space."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.store.test_released import restore, scripted_study
from tests.support.scripted import ScriptedEngine
from tuner import api
from tuner.cli.main import app
from tuner.core.errors import BadInput
from tuner.core.records import Load
from tuner.setup.naming import continued
from tuner.setup.prepare import prepared
from tuner.store.store import Store

OPTIONS = {"workload": "chat", "trials": 2, "budget": "5s", "reply_tokens": 8}
UNNAMED = "scripted-gpu-model-chat-03d5f2"
WARM = "LLAMA_ARG_TEMPERATURE=0.5"  # of the study `warm`; that release dropped it


@pytest.fixture
def settings(tuner_home, tmp_path, monkeypatch):
    scripted = scripted_study(tmp_path, monkeypatch)
    restore(Path(__file__).parent / "studies-0.1.0.sql", tuner_home)

    def load(variables="", **more):
        command = f"{variables} TZ=UTC GGML_FOO=1 {scripted['command']}"
        return api.load_settings(options=OPTIONS | {"command": command, "machine": scripted["machine"]} | more)

    return load


def opened(settings):
    """The study's name, and the notes that tell of a new one."""
    with closing(Store()) as store, prepared(settings, lambda _: False, store=store) as (setup, _):
        return store.open_study(setup.name, setup.spec).name, [note for note in setup.notes if "new study" in note]


@pytest.mark.parametrize("name", [None, "mine"])
def test_the_same_command_resumes_a_released_study(name, settings):
    before = api.result(name or UNNAMED)
    after = api.optimize(settings(name=name, budget="20s"))
    assert (after.study.id, after.trials[:1], len(after.trials)) == (before.study.id, before.trials, 2)


def test_a_plan_names_the_released_study_that_would_resume_and_leaves_the_database_as_it_is(settings, tuner_home):
    before = (tuner_home / "tuner.db").read_bytes()
    assert api.plan(settings()).setup.name == UNNAMED
    assert (tuner_home / "tuner.db").read_bytes() == before


@pytest.mark.parametrize("name", [None, "warm"])
def test_a_study_that_measured_another_baseline_is_left_as_it_is_and_a_new_one_says_why(name, settings):
    new, (note,) = opened(settings(WARM, name=name))
    assert new not in (UNNAMED, "mine", "warm")
    assert f"measured {name or UNNAMED} without some of the settings in its variables" in note
    assert opened(settings(WARM, name=name)) == (new, [])
    assert len(api.result("warm").trials) == 1


def test_a_load_that_the_release_did_not_see_starts_a_new_study(settings):
    with closing(Store()) as store, prepared(settings(name="mine"), lambda _: False) as (setup, _):
        setup = continued(replace(setup, workload=replace(setup.workload, load=Load(4))), store)
    assert setup.name.startswith("mine-")
    assert "measured mine with one user at a time" in setup.notes[0]


@pytest.mark.parametrize(
    ("change", "key"),
    [({"space": "ngram"}, "space"), ({"variables": "GGML_BAR=1"}, "command"), ({"reply_tokens": 9}, "workload")],
)
def test_what_the_user_changes_is_still_another_study(change, key, settings):
    assert opened(settings(**change))[0] != UNNAMED
    with pytest.raises(BadInput, match=f"exists with another {key}"):
        opened(settings(name="mine", **change))


def test_its_export_leaves_out_the_variables_that_the_engine_does_not_read(settings):
    exported = CliRunner().invoke(app, ["export", "command", "mine"], catch_exceptions=False).output
    assert ("GGML_FOO=1" in exported, "TZ=" in exported) == (True, False)


@pytest.mark.parametrize("name", [None, "retrained"])
def test_other_weights_under_the_same_header_start_a_new_study(name, tmp_path):
    engine = ScriptedEngine(tmp_path)
    options = OPTIONS | {"command": engine.command("-c 2048"), "machine": engine.machine, "name": name}
    settings = api.load_settings(options=options)
    first, original = api.optimize(settings), engine.model.read_bytes()
    assert first.run.info.version == "1 (scripted)"
    engine.model.write_bytes(original[: -(2**14)] + b"\1" * 2**14)
    new, notes = opened(settings)
    assert (new.startswith(f"{first.study.name}-"), "other weights" in notes[0]) == (True, True)
    assert opened(settings) == (new, [])
    engine.model.write_bytes(original)
    assert opened(settings) == (first.study.name, [])
