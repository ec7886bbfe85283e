"""Repeated --model, --draft, --binary and --image."""

import shlex
import subprocess
from dataclasses import replace

import pytest

from tests.support.cli import tuner, tuner_json, write_prompts, write_space
from tests.support.simulated import SimulatedTestbed, study, with_choices
from tuner.setup.settings import load_settings


@pytest.mark.real
def test_two_quantisations_two_drafters_and_two_builds_in_one_study(engine_9222, engine_v1, toys, tmp_path):
    own, smaller = toys / "toy.gguf", tmp_path / "toy-Q4_0.gguf"
    quantize = [engine_9222.with_name("llama-quantize"), "--allow-requantize", own, smaller, "Q4_0", "1"]
    subprocess.run(quantize, check=True, capture_output=True)
    result = tuner_json(
        *("optimize", "--command", f"llama-server -m {own} -c 512 -np 1 -t 1 --fit off", "--gpu", "cpu"),
        *("--workload", write_prompts(tmp_path / "prompts.jsonl", 6, 16), "--reply-tokens", 16),
        *("--space", write_space(tmp_path / "space.yaml", speculation=["none", "dflash"], draft_max=[3])),
        *("--model", own, "--model", smaller, "--model", tmp_path / "missing.gguf"),
        *("--draft", toys / "toy-dflash.gguf", "--draft", toys / "toy-dflash-fork.gguf"),
        *("--binary", engine_9222, "--binary", engine_v1, "--trials", 5, "--budget", "90s"),
    )

    assert str(engine_9222) in result["baseline"]["engine"]
    assert any(str(toys / "toy-dflash.gguf") in one["argv"] for one in result["trials"] if one["outcome"] == "ok")
    assert len({one["engine"] for one in result["trials"] if one["outcome"] == "ok"}) == 2
    assert result["recommended"]["model"] == "toy"
    for name in ("the model missing", "the drafter toy-dflash-fork"):
        assert any(note.startswith(f"Left out, {name}") for note in result["notes"])
    rows = [*result["front"], *result["unconfirmed"]]
    number, row = next((number, row) for number, row in enumerate(rows, 1) if row["model"] == "toy-Q4_0")
    assert 0.001 < row["divergence"]["nats"] < 1
    assert f"-m {smaller} " in tuner("export", "command", "--row", number).stdout

    deployment = tmp_path / "serve.sh"
    deployment.write_text(f"llama-server -m {own} -c 512 -np 1 -t 1 --fit off\n")
    forced = ["--force"] * ("build" in row["knobs"])
    assert "toy-Q4_0.gguf" in tuner("apply", deployment, "--row", number, "--binary", engine_v1, *forced).stdout


def test_a_row_on_another_build_is_exported_with_it_and_applied_only_by_force(tmp_path):
    setup = with_choices("-c 4096 -ngl 99", builds={"new": "llama.cpp-v1"}, knobs={"ubatch": [512]}, held_out=24)
    others = {choice: replace(one, image="server:new") for choice, one in setup.others.items()}
    study(SimulatedTestbed(setup.with_others(others), slowness=lambda knobs: 0.7 if "build" in knobs else 1))
    assert "image: server:new" in tuner("export", "compose").stdout.replace('"', "")
    deployment = tmp_path / "serve.sh"
    deployment.write_text(f"llama-server {shlex.join(setup.given_argv)}\n")
    assert "is not the build of the study's baseline" in tuner("apply", deployment, code=2).stderr
    tuner("apply", deployment, "--force", "--engine", "llama.cpp-v1")


@pytest.mark.parametrize(("command", "option"), [("bench", "--model"), ("demo", "--binary")])
def test_a_command_that_measures_one_config_refuses_a_repeated_option(command, option):
    assert f"{option} is given 2 times" in tuner(command, option, "a", option, "b", code=2).stderr


def test_a_study_file_keeps_the_choices_until_an_option_replaces_them(tmp_path):
    for name in ("a.gguf", "b.gguf"):
        (tmp_path / name).touch()
    choices = ("--model", "a.gguf", "--model", "b.gguf", "--image", "server:1", "--image", "server:2")
    tuner("init", *choices, cwd=tmp_path)
    file = str(tmp_path / "tuner.yaml")
    settings = load_settings(file)
    assert (settings.model, settings.other_models) == (str(tmp_path / "a.gguf"), (str(tmp_path / "b.gguf"),))
    assert (settings.image, settings.other_images) == ("server:1", ("server:2",))
    replaced = load_settings(file, {"model": ["c.gguf"], "binary": "llama-server"})
    assert (replaced.model, replaced.other_models, replaced.other_images) == ("c.gguf", (), ())
