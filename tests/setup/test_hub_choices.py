"""A repository without a quantisation stands for several files."""

import pytest

from tests.support.hub import serving_hub, write_model
from tuner import api
from tuner.setup.prepare import prepared
from tuner.setup.settings import Settings

pytestmark = pytest.mark.real

LAYER_MIB = {"m-Q2_K": 1, "m-Q3_K_M": 2, "m-Q4_K_M": 3, "m-Q6_K": 4, "m-Q8_0": 6, "mtp-m-Q8_0": 1, "dflash-m-Q8_0": 1}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    for name, layer_mib in LAYER_MIB.items():
        write_model(tmp_path / "repo" / f"{name}.gguf", layer_mib)
    monkeypatch.setenv("LLAMA_CACHE", str(tmp_path / "cache"))
    with serving_hub({"u/m": tmp_path / "repo"}) as served:
        monkeypatch.setenv("MODEL_ENDPOINT", served.url)
        yield served


@pytest.fixture
def offered(engine_v1):
    def prepare(model, agrees=True):
        asked = []
        settings = Settings(model=model, binary=str(engine_v1), gpu="cpu", vram_limit="25MiB")
        with prepared(settings, lambda what: asked.append(what) or agrees, searches=True) as (setup, _):
            return setup, {name for choice in setup.others for _, name in choice}, asked

    return prepare


def test_what_fits_and_the_drafters_are_downloaded_after_one_question(hub, offered):
    setup, names, asked = offered("u/m")
    assert (setup.model_name, names) == ("m-Q4_K_M", {"Q3_K_M", "Q6_K", "mtp-m-Q8_0", "dflash-m-Q8_0"})
    assert [len(question) for question in asked] == [len(hub.downloaded)] == [5]
    again, same_names, asked = offered("u/m")
    assert (again.name, same_names, asked) == (setup.name, names, [])


def test_a_named_quantisation_stands_for_itself_and_declined_choices_cost_only_themselves(hub, offered):
    assert offered("u/m:Q4_K_M")[1] == set()
    setup, names, _ = offered("u/m", agrees=False)
    assert (names, hub.downloaded) == (set(), ["m-Q4_K_M.gguf"])
    assert "Left out, the model Q6_K: It was not downloaded. Add --yes to agree." in setup.notes


def test_a_file_that_the_hub_refuses_costs_that_choice(hub, offered):
    hub.refused.add("m-Q6_K.gguf")
    setup, names, _ = offered("u/m")
    assert names == {"Q3_K_M", "mtp-m-Q8_0", "dflash-m-Q8_0"}
    assert sum(note.startswith("Left out, the model Q6_K") for note in setup.notes) == 1


def test_a_plan_names_the_choices_and_downloads_nothing(hub, engine_v1):
    plan = api.plan(Settings(model="u/m", binary=str(engine_v1), gpu="cpu", vram_limit="25MiB"))
    assert any("also tries the model Q3_K_M, the model Q6_K, the drafter" in note for note in plan.setup.notes)
    assert not hub.downloaded
