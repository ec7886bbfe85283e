"""Each mistake gets one message with its remedy, and no server is started for it."""

import shlex
import sys

import pytest

from tests.support.cli import tuner
from tests.support.scripted import ScriptedEngine
from tuner.cli.main import main

CASES = {
    "a missing model": ("--model {folder}/absent.gguf", 2, "absent.gguf"),
    "a truncated model": ("--model {folder}/cut.gguf", 2, "ownload it again"),
    "an unknown GPU": ("--gpu 5090x", 2, "Did you mean '5090"),
    "a GPU that is elsewhere": ("--gpu 5090m", 1, "no NVIDIA GeForce RTX 5090 Laptop GPU"),
    "an unknown workload": ("--workload codng", 2, "Did you mean 'coding'"),
    "an empty prompt file": ("--workload {folder}/empty.jsonl", 2, "empty.jsonl"),
    "an unknown key": ("{folder}/study.yaml", 2, "line 1: unknown key 'worklaod'"),
    "a model in a study's place": ("{folder}/cut.gguf", 2, "Give it with --model"),
    "a command in a study's place": ("'llama-server -m m.gguf --jinja'", 2, "Give it with --command"),
    "a name that cannot be typed": ("--name a\x1b[2J", 2, "--name: A name cannot hold control characters"),
    "the home of nobody": ("--model ~nobody-at-all/m.gguf", 2, "does not exist"),
    "an unknown space": ("--space nope", 2, "Choose from: default"),
    "an unknown sampler": ("--sampler tep", 2, "Choose from: guided"),
    "an unknown engine": ("--engine belama", 2, "Did you mean 'beellama'"),
    "a senseless budget": ("--budget soon", 2, "--budget: 'soon' is not a duration"),
    "no trials": ("--trials 0", 2, "--trials"),
    "more context than the model has": ("--min-context 1m", 2, "trained for 8,192"),
    "no Docker daemon": ("--image any", 1, "Docker"),
    "a missing binary": ("--binary {folder}/absent", 1, "--binary"),
    "a program that is no server": ("--binary {python}", 2, "does not answer --help"),
    "a password in a flag": ("--command '{binary} --mmproj-url https://me:pw@example.invalid'", 2, "a password"),
    "two sources": ("--from {folder}", 2, "Both --command and --from"),
    "storage that is no database": ("--storage {folder}/cut.gguf", 1, "Cannot use the storage"),
}


@pytest.mark.parametrize("case", CASES)
def test_bad_input_is_refused_before_any_launch(case, tmp_path, tuner_home, monkeypatch, capsys):
    arguments, code, message = CASES[case]
    engine = ScriptedEngine(tmp_path)
    (tmp_path / "cut.gguf").write_bytes(engine.model.read_bytes()[:-5000])
    (tmp_path / "empty.jsonl").write_text("\n")
    (tmp_path / "study.yaml").write_text("worklaod: chat\n")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    given = shlex.split(arguments.format(folder=tmp_path, python=sys.executable, binary=engine.command()))
    monkeypatch.setattr(sys, "argv", ["tuner", "optimize", "--gpu", "cpu", "--command", engine.command(), *given])
    with pytest.raises(SystemExit) as ended:
        main()
    printed = capsys.readouterr()
    assert (ended.value.code, printed.out, printed.err.count("Error:")) == (code, "", 1)
    assert message in printed.err
    assert not (tuner_home / "logs").exists()


def test_nothing_is_downloaded_without_consent(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNER_CACHE", str(tmp_path / "cache"))
    done = tuner("optimize", "--gpu", "cpu", "--engine", "9222", "--model", ScriptedEngine(tmp_path).model, code=1)
    assert "needs to download:\n  llama.cpp build 9222" in done.stderr
    assert "--yes" in done.stderr
    assert not (tmp_path / "cache").exists()
