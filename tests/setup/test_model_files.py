"""A hub reference is looked up as the user's own server would look it up."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.deployments.shapes import save
from tests.support.hub import serving_hub
from tuner.core.errors import BadInput
from tuner.deployments import read_command
from tuner.describe.engine import Engine
from tuner.setup.model_files import model_files, with_files
from tuner.setup.settings import Settings


@pytest.fixture(autouse=True)
def shell(tmp_path, monkeypatch):
    for variable in ("LLAMA_CACHE", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "MODEL_ENDPOINT"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "nothing"))
    monkeypatch.setenv("HF_TOKEN", "hf_of_the_shell")


def model_of(command):
    return model_files(Settings(), read_command(f"{command} -hf user/repo"))[0]


@pytest.mark.parametrize(
    ("command", "folder"),
    [
        ("LLAMA_CACHE={here}/a llama-server", "a"),
        ("cd {here} && HF_HOME=b llama-server", "b/hub"),
        ("docker run -e LLAMA_CACHE=/cache -v {here}/c:/cache ghcr.io/ggml-org/llama.cpp:server", "c"),
        ("docker run -v {here}/d:/root/.cache ghcr.io/ggml-org/llama.cpp:server", "d/huggingface/hub"),
    ],
)
def test_the_commands_own_cache_is_searched(command, folder, tmp_path):
    file = tmp_path / folder / "models--user--repo" / "snapshots" / "0" / "m-Q8_0.gguf"
    file.parent.mkdir(parents=True)
    file.touch()
    assert model_of(command.format(here=tmp_path)).path == str(file)
    assert model_of("llama-server").path is None


@pytest.fixture
def mirror(tmp_path):
    with serving_hub({"user/repo": tmp_path / "empty"}) as served:
        yield f"{served.url}/", served.requests


def test_the_commands_token_reaches_its_mirror_and_the_shells_does_not(mirror, monkeypatch):
    url, requests = mirror

    def ask(command):
        with pytest.raises(BadInput, match="holds no GGUF"):
            model_of(command).download()
        return requests.pop()[1]

    assert ask(f"MODEL_ENDPOINT={url} HF_TOKEN=hf_a llama-server") == "Bearer hf_a"
    assert ask(f"HF_ENDPOINT={url} HF_TOKEN=hf_a llama-server --hf-token hf_b") == "Bearer hf_b"
    assert ask(f"MODEL_ENDPOINT={url} llama-server") is None
    monkeypatch.setenv("MODEL_ENDPOINT", url)
    assert ask("llama-server") == "Bearer hf_of_the_shell"
    assert "hf_a" not in repr(model_of("HF_TOKEN=hf_a llama-server"))
    monkeypatch.setenv("HF_TOKEN", "hf_from_a_file\n")
    assert ask("llama-server") == "Bearer hf_from_a_file"
    monkeypatch.delenv("HF_TOKEN")
    monkeypatch.setattr("huggingface_hub.utils._headers.get_token", lambda: "hf_saved_login")
    assert ask("llama-server") is None


def test_a_token_with_a_line_break_is_refused_unshown(mirror, monkeypatch):
    monkeypatch.setenv("MODEL_ENDPOINT", mirror[0])
    monkeypatch.setenv("HF_TOKEN", "hf_one\nhf_two")
    with pytest.raises(BadInput, match="line break") as refusal:
        model_of("llama-server").download()
    assert "hf_one" not in str(refusal.value)


REPOSITORIES = {
    "head": ("toy-Q8_0.gguf", "mtp-toy-Q4_0.gguf", "mtp-toy-Q8_0.gguf"),
    "flash": ("dflash-toy-Q8_0.gguf", "dspark-toy-Q8_0.gguf", "toy-BF16.gguf", "toy-F16.gguf", "toy-Q4_K_M.gguf"),
}
SIDECARS = [
    ("-hf u/head:Q8_0 -hfd u/head:Q8_0", "toy-Q8_0 mtp-toy-Q8_0 draft-mtp"),
    ("-hf u/head:Q8_0 --spec-type draft-mtp", "toy-Q8_0 mtp-toy-Q8_0 draft-mtp"),
    ("-hf u/head:Q8_0 -hfd u/head:Q4_0", "toy-Q8_0 mtp-toy-Q4_0 draft-mtp"),
    ("-hf u/head:Q8_0 -hfd u/head --spec-type draft-simple", "toy-Q8_0 toy-Q8_0 draft-simple"),
    ("-hf u/flash:F16", "toy-F16"),
    ("-hf u/flash --spec-type draft-dflash", "toy-Q4_K_M dflash-toy-Q8_0 draft-dflash"),
    ("-hf u/flash --spec-type draft-mtp", "toy-Q4_K_M draft-mtp"),
    ("-hf u/flash -hfd u/flash", "toy-Q4_K_M dspark-toy-Q8_0 draft-dspark"),
    ("-hf u/flash -hfd u/flash -md dflash-toy-Q8_0.gguf", "toy-Q4_K_M dflash-toy-Q8_0"),
]


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    for repository, names in REPOSITORIES.items():
        root = tmp_path / f"models--u--{repository}"
        save(root, {"refs/main": "a" * 40} | {f"snapshots/{'a' * 40}/{name}": "" for name in names})


@pytest.mark.parametrize(("flags", "expected"), SIDECARS)
def test_a_repositorys_drafters_are_chosen_as_the_server_chooses_them(flags, expected, hub_cache):
    deployment, engine = read_command(f"llama-server {flags}"), Engine.guessed(())
    command = with_files(engine.split(deployment.argv), engine, *model_files(Settings(), deployment))
    values = filter(None, map(command.value, ("--model", "--spec-draft-model", "--spec-type")))
    assert [Path(value).name.removesuffix(".gguf") for value in values] == expected.split()


@pytest.mark.real
@pytest.mark.parametrize(("flags", "expected"), [case for case in SIDECARS if "-toy" in case[1]])
def test_the_real_server_opens_those_files(flags, expected, hub_cache, tmp_path, engine_v1, toys):
    """The drafters are empty files, so it ends once it has opened one."""
    for model in tmp_path.rglob("toy-*.gguf"):
        model.unlink()
        model.symlink_to(toys / "toy.gguf")
    quick = "--offline -lv 4 --port 0 -c 256 -t 1 -np 1 --fit off --no-warmup"
    done = subprocess.run([engine_v1, *f"{flags} {quick}".split()], capture_output=True, timeout=60)
    assert set(re.findall(r"/([\w-]+)\.gguf", done.stderr.decode())) == set(expected.split()[:2])
