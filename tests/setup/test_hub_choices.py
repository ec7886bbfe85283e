"""A repository without a quantisation stands for several files."""

from types import SimpleNamespace

import pytest

from tests.support.hub import serving_hub, write_model
from tuner import api
from tuner.setup.prepare import prepared
from tuner.setup.settings import Settings

pytestmark = pytest.mark.real

LAYER_MIB = {"Q2_K": 1, "Q3_K_S": 2, "Q3_K_M": 3, "Q4_K_M": 4, "Q6_K": 5, "Q8_0": 8}
DRAFTERS = {"mtp-m-Q8_0": "toy-mtp-head", "dflash-m-Q8_0": "toy-dflash"}
OTHERS = {"Q2_K", "Q3_K_M", "Q6_K"}
LIMIT = "184MiB"  # every file is far smaller, but Q8_0 does not fit with its cache and buffers


@pytest.fixture
def hub(tmp_path, monkeypatch, toys):
    for name, layer_mib in LAYER_MIB.items():
        write_model(tmp_path / "repo" / f"m-{name}.gguf", layer_mib, context=512)
    for name, toy in DRAFTERS.items():
        (tmp_path / "repo" / f"{name}.gguf").symlink_to(toys / f"{toy}.gguf")
    monkeypatch.setenv("LLAMA_CACHE", str(tmp_path / "cache"))
    with serving_hub({"u/m": tmp_path / "repo"}) as served:
        monkeypatch.setenv("MODEL_ENDPOINT", served.url)
        yield served


@pytest.fixture
def offered(engine_v1):
    def prepare(model, agrees=True, **more):
        asked = []
        settings = Settings(**{"model": model, "binary": str(engine_v1), "gpu": "cpu", "vram_limit": LIMIT} | more)
        with prepared(settings, lambda what: asked.append(what) or agrees, searches=True) as (setup, _):
            return setup, {name for choice in setup.others for _, name in choice}, asked

    return prepare


def test_what_fits_and_the_drafters_are_downloaded_after_one_question(hub, offered):
    setup, names, asked = offered("u/m")
    assert (setup.model_name, names) == ("m-Q4_K_M", {*OTHERS, *DRAFTERS})
    assert [len(question) for question in asked] == [len(hub.downloaded)] == [6]
    assert any("fit too, and are not tried: Q3_K_S." in note for note in setup.notes)
    again, same_names, asked = offered("u/m", trials=2)
    assert (again.name, same_names, asked) == (setup.name, names, [])


def test_nothing_is_downloaded_that_the_engine_cannot_run_or_the_trials_cannot_reach(hub, offered, engine_9222):
    setup, names, _ = offered("u/m", binary=str(engine_9222), trials=4)
    assert names - {"mtp-m-Q8_0"} == {"Q6_K"}
    assert len(hub.downloaded) == 1 + len(names)
    assert any("dflash-m-Q8_0.gguf: this engine or this space cannot" in note for note in setup.notes)


def test_a_named_quantisation_stands_for_itself_and_declined_choices_cost_only_themselves(hub, offered):
    assert offered("u/m:Q4_K_M")[1] == set()
    setup, names, _ = offered("u/m", agrees=False)
    assert (names, hub.downloaded) == (set(), ["m-Q4_K_M.gguf"])
    assert "Left out, the model Q6_K: It was not downloaded. Add --yes to agree." in setup.notes


def test_a_file_that_the_hub_refuses_or_the_disk_cannot_hold_costs_that_choice(hub, offered, monkeypatch):
    hub.refused.add("m-Q2_K.gguf")
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=18 * 2**20))
    setup, names, _ = offered("u/m")
    assert names == {"Q3_K_M", *DRAFTERS}
    assert [sum(quant in note for note in setup.notes) for quant in ("Q2_K", "Q6_K")] == [1, 1]
    assert any(note.startswith("Left out, the model Q6_K") and "GB free" in note for note in setup.notes)


def test_a_plan_names_the_choices_that_its_table_says_fit_and_downloads_nothing(hub, engine_v1):
    plan = api.plan(Settings(model="u/m", binary=str(engine_v1), gpu="cpu", vram_limit=LIMIT))
    assert [one.name for one in plan.quantisations if not one.footprint.fits] == ["Q8_0"]
    assert any("the model Q2_K, the model Q3_K_M, the model Q6_K, the drafter" in note for note in plan.setup.notes)
    assert not hub.downloaded
