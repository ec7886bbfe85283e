import os
from pathlib import Path

import pytest

from tests.deployments.shapes import FLAGS, SHAPES, pod, save, texts
from tuner.core.errors import BadInput
from tuner.deliver.apply import plan_change, read_flags, with_flags
from tuner.deliver.apply_engine import engine_for
from tuner.deployments import read_command, read_deployment
from tuner.deployments.source import Source
from tuner.describe.dialect import find_dialect
from tuner.describe.engine import Engine

ENGINE = Engine.assumed(find_dialect("llama.cpp"))
MANIFEST = "metadata:\n  # version: 0.3.9\n  name: owl\n  version: '0.3.9'\nspec:\n  x:\n    versionName: 0.0.1\n"


@pytest.fixture(autouse=True)
def no_daemon(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")


def change_of(path, flags, *, remove=(), select=None, bump=False):
    source, words = Source(path, select=select), read_flags(flags)
    engine, _ = engine_for(source.server, words)
    return plan_change(source, with_flags(source.server, words, engine, remove), engine, bump=bump)


def test_flags_are_written_in_the_dialect_of_those_present(tmp_path):
    path = save(tmp_path, {"a.sh": "/none/llama-server -md d.gguf --draft-max 8\n"})
    change_of(path, "--spec-draft-n-max 4").write()
    assert Path(path).read_text() == "/none/llama-server -md d.gguf --draft-max 4\n"
    assert "guessed from the flags present" in engine_for(read_deployment(path), ())[1]


def test_an_edit_holds_whichever_way_a_test_comes_out(tmp_path):
    choice = "C=8\nif command -v nvidia-smi; then C=9; fi\n"
    path = save(tmp_path, {"a.sh": f"{choice}/none/llama-server -m a.gguf -c $C\n"})
    change_of(path, "-c 77").write()
    assert Path(path).read_text() == f"{choice}/none/llama-server -m a.gguf -c 77\n"


def test_renaming_a_type_sets_no_other_flag():
    target = with_flags(read_command("--spec-draft-n-max 3"), ["--spec-type", "mtp"], ENGINE)
    assert target.command.argv == ("--spec-draft-n-max", "3", "--spec-type", "draft-mtp")


@pytest.mark.real
def test_flags_are_written_in_the_dialect_of_the_deployments_binary(tmp_path, engine_8646):
    path = save(tmp_path, {"a.sh": f"'{engine_8646}' -m a.gguf -md d.gguf\n"})
    change_of(path, "--spec-draft-n-max 4").write()
    assert read_deployment(path).flags["--draft-max"] == "4"
    with pytest.raises(BadInput, match="no 'mtp' speculation"):
        change_of(path, "--spec-type draft-mtp")


@pytest.mark.parametrize(
    ("flags", "cause"), [("--ubatch-sise 1", "Did you mean"), ("-c 128k", "leading digits"), ("-ctk q9", "cache type")]
)
def test_flags_that_would_not_work_are_refused(flags, cause, tmp_path):
    with pytest.raises(BadInput, match=cause):
        change_of(save(tmp_path, SHAPES["compose"]), flags)


def test_a_shared_flag_goes_back_to_its_default_or_is_left_to_the_user(tmp_path):
    path = save(tmp_path, {"a.ini": "[*]\nctk = q4_0\nmlock = 1\n[owl]\nm = a.gguf\n[wren]\nm = b.gguf\n"})
    assert change_of(path, "-c 1", remove=["-ctk"], select="owl").draft.server.flags["--cache-type-k"] == "f16"
    assert "--mlock: set -> not set" in change_of(path, "-c 1", remove=["mlock"], select="owl").by_hand


def test_it_says_when_the_pod_will_not_restart(tmp_path):
    path = save(tmp_path, SHAPES["manifest"])
    assert "kubectl rollout restart deployment/owl" in change_of(path, "-c 1").notes[-1]
    assert not change_of(path, "-ub 1").notes


def test_bump_raises_the_chart_and_its_olares_manifest(tmp_path, helm, monkeypatch):
    monkeypatch.setenv("PATH", f"{helm.parent}{os.pathsep}{os.environ['PATH']}")
    manifest = MANIFEST + "  versionName: 0.3.9\n"
    path = save(tmp_path, SHAPES["chart-values"] | {"OlaresManifest.yaml": manifest})
    assert not change_of(path, f"-c {FLAGS['--ctx-size']}", bump=True).diff
    change_of(path, "-c 1", bump=True).write()
    assert texts(tmp_path)["Chart.yaml"].endswith(b"version: 0.3.10\nappVersion: b9222\n")
    raised = manifest.replace("'0.3.9'", "'0.3.10'").replace("Name: 0.3.9", "Name: 0.3.10")
    assert texts(tmp_path)["OlaresManifest.yaml"].decode() == raised


def change_in(folder, files, *words):
    source = Source(save(folder, files))
    return plan_change(source, with_flags(source.server, words, ENGINE), ENGINE)


def test_a_diff_shows_no_neighbour_among_variables(tmp_path):
    secret = '---\nkind: Secret\nmetadata: {name: s}\nstringData:\n  LOGIN: hunter2\n  LLAMA_ARG_CTX_SIZE: "5"\n'
    for files in (
        {"a.yaml": pod("envFrom: [{secretRef: {name: s}}]") + secret},
        {"compose.yaml": "services: {owl: {image: llama.cpp, command: -c $C}}", ".env": "PGPW=hunter2\nC=5\n"},
    ):
        diff = change_in(tmp_path, files, "-c", "77").diff
        assert "77" in diff
        assert "hunter2" not in diff
