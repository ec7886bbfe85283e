import subprocess
import sys

import pytest
from typer.testing import CliRunner

from tests.support.cli import tuner, tuner_json
from tests.support.scripted import ScriptedEngine
from tuner.cli.main import app


def test_help_imports_none_of_the_heavy_libraries():
    code = "import sys, tuner.cli.main; print(*sys.modules)"
    loaded = set(
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    )
    assert not loaded & {"numpy", "pydantic", "optuna", "sqlalchemy", "httpx", "docker", "rich"}


def test_init_writes_a_study_that_plans_and_holds_no_secret(tmp_path):
    command = "GGML_X=1 HF_TOKEN=hunter2 " + ScriptedEngine(tmp_path).command("-c 1024 --api-key hunter2")
    said = tuner("init", "--command", command, "--gpu", "cpu", "--budget", "90s", cwd=tmp_path).stderr
    assert "left out of the file: --api-key, HF_TOKEN." in said
    written = (tmp_path / "tuner.yaml").read_text()
    assert "hunter2" not in written
    assert "GGML_X=1" in written
    plan = tuner_json("optimize", "--plan", cwd=tmp_path)
    assert (plan["baseline_argv"][-2:], plan["expected_seconds"] <= 90) == (["-c", "1024"], True)
    assert "--force" in tuner("init", "--command", "-m other", cwd=tmp_path, code=2).stderr
    assert (tmp_path / "tuner.yaml").read_text() == written


def test_doctor_gives_a_remedy_for_each_problem(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent")
    arguments = ("doctor", "--gpu", "cpu", "--binary", ScriptedEngine(tmp_path).binary)
    checks = {check["name"]: check for check in tuner_json(*arguments)["checks"]}
    assert [checks[name]["ok"] for name in ("gpu", "engine", "storage", "docker")] == [True, True, True, False]
    assert checks["docker"]["remedy"]
    assert "problem docker" in tuner(*arguments, "--launcher", "docker", code=1).stdout


@pytest.mark.real
def test_an_installed_engine_can_be_probed(engine_8646):
    assert tuner("engine", "install", "8646", "--cpu").stdout.strip() == str(engine_8646)
    probed = tuner_json("engine", "probe", "--engine", "8646")
    assert (probed["dialect"], probed["speculation"]["draft"]["draft_max"]) == ("llama.cpp-old", "--draft-max")


def test_a_study_on_a_local_engine_imports_no_client_that_it_does_not_use():
    code = "import sys, tuner.setup.prepare; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"docker", "rattler", "kubernetes", "huggingface_hub"}.intersection(loaded)


def test_the_list_of_commands_cuts_no_sentence_short(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert "..." not in tuner("-h").stdout.partition("Commands:")[2]
    assert tuner("--version").stdout.startswith("tuner ")


def test_a_command_without_quotes_is_told_to_have_them():
    assert "quotes" in tuner("optimize", "--command", "llama-server", "-m", "m.gguf", code=2).stderr
    assert "quotes" not in tuner("optimize", "--command", "llama-server -m m.gguf", "-x", code=2).stderr


def test_the_shell_is_offered_presets(monkeypatch):
    for name, value in {
        "_TUNER_COMPLETE": "complete_bash",
        "COMP_WORDS": "tuner optimize qwen-",
        "COMP_CWORD": "2",
    }.items():
        monkeypatch.setenv(name, value)
    assert CliRunner().invoke(app, prog_name="tuner").stdout.split() == ["qwen-mtp"]
