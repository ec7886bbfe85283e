import pytest

from tuner import api
from tuner.core.errors import BadInput
from tuner.machine.profiles import profiles
from tuner.setup.prepare import preset_notice, read_source
from tuner.setup.settings import default_preset, load_settings, presets

STUDY = (
    "# Größe\r\n\r\ncommand: llama-server -m m.gguf\r\nmin_context: 128K\r\nbudget: 5 min\r\ngpu: 4090\r\n"
    "workload: my prompts.jsonl\r\n"
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_study_file_as_people_save_it(tmp_path, encoding):
    (tmp_path / "s.yaml").write_bytes(STUDY.encode(encoding))
    (tmp_path / "my prompts.jsonl").touch()
    settings = load_settings(str(tmp_path / "s.yaml"))
    assert (settings.min_context, settings.budget, settings.gpu) == (131072, 300, "4090")
    assert (settings.workload, settings.directory) == (str(tmp_path / "my prompts.jsonl"), tmp_path)


def test_options_override_the_file_and_its_alternatives(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tuner.yaml").write_text("from: chart\nmodel: m\nimage: x\nbudget: 5m\nseed: 3\n")
    settings = load_settings(options={"command": "-m m", "binary": "b", "budget": "1m", "seed": None})
    assert settings.model is None
    assert (settings.source, settings.image, settings.budget, settings.seed) == (None, None, 60, 3)


def test_an_unknown_key_is_named_with_its_line_and_the_nearest_one(tmp_path):
    (tmp_path / "s.yaml").write_text("gpu: cpu\nbudgit: 5m\n")
    with pytest.raises(BadInput, match=r"line 2: unknown key 'budgit'. Did you mean 'budget'"):
        load_settings(str(tmp_path / "s.yaml"))


@pytest.fixture
def nothing_at_hand(tmp_path, monkeypatch):
    for variable in ("TUNER_CACHE", "LLAMA_CACHE", "HF_HUB_CACHE", "PATH"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", [name for name in presets() if load_settings(name).preset])
def test_every_preset_plans_with_nothing_downloaded_and_its_own_command_fits(name, nothing_at_hand, tmp_path):
    plan = api.plan(load_settings(name, {"gpu": load_settings(name).gpu or "4090"}))
    own = plan.setup.baseline.config.knobs
    assert plan.space.size > 100
    assert any(one.fits and one.kv_type == own["kv_type"] for one in plan.footprints)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("profile", profiles(), ids=lambda profile: profile.key)
def test_every_known_card_has_a_preset(profile):
    assert default_preset(profile.key)


@pytest.mark.parametrize("gpu", ["5090m", "5080", "3090", "5090", "2060"])
def test_a_cards_preset_is_upstream_and_its_command_fits_that_card(gpu, nothing_at_hand):
    plan = api.plan(load_settings(options={"gpu": gpu}))
    own = plan.setup.baseline.config
    assert plan.setup.baseline.engine.dialect.name.startswith("llama.cpp")
    assert plan.setup.fit(plan.limit_mib).should_fit(own)


def test_the_preset_that_is_taken_is_named_with_its_image_and_the_others(nothing_at_hand):
    notice = preset_notice(load_settings(options={"gpu": "5090m", "workload": "coding"}))
    assert all(words in notice for words in ("preset 5090m-qwen38", "llama.cpp:server-cuda12", "5090m-dflash"))
    assert "ghcr.io" not in preset_notice(load_settings(options={"gpu": "5090m", "binary": "mine"}))
    assert preset_notice(load_settings("5090m-dflash")) == ""


def test_on_a_small_card_the_plan_solves_for_the_fewest_experts_on_the_cpu(nothing_at_hand):
    on_cpu = [
        int(api.plan(load_settings(options={"gpu": gpu})).footprints[0].placement.split(":")[1])
        for gpu in ("2060", "4070")
    ]
    assert on_cpu[0] > on_cpu[1] > 0


def test_variables_exported_in_the_shell_are_flags_and_the_command_wins(monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_CTX_SIZE", "512")
    monkeypatch.setenv("LLAMA_ARG_UBATCH", "64")
    server = read_source(load_settings(options={"command": "llama-server -ub 128"}))
    assert server.argv == ("--ctx-size", "512", "-ub", "128")


def test_a_command_given_as_a_deployment_is_not_echoed_with_its_key():
    with pytest.raises(BadInput, match="Give it with --command") as refused:
        load_settings(options={"source": "llama-server -m m.gguf --api-key hunter2"})
    assert "hunter2" not in str(refused.value)
