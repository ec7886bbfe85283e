"""A hub reference is looked up as the user's own server would look it up."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tuner.core.errors import BadInput
from tuner.deployments import read_command
from tuner.setup.model_files import model_files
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
def mirror():
    """A stand-in hub with one empty repository, which notes how each request signs in."""
    signed = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if "user/repo" in self.path:
                signed.append(self.headers["Authorization"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"id": "user/repo", "siblings": []}')

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", signed
        server.shutdown()


def test_the_commands_token_reaches_its_mirror_and_the_shells_does_not(mirror, monkeypatch):
    url, signed = mirror

    def ask(command):
        with pytest.raises(BadInput, match="holds no GGUF"):
            model_of(command).download()
        return signed.pop()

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
