import os
import shlex
import shutil
import subprocess
import sys

import psutil
import pytest

from tests.machine.launchers.contract import LauncherContract, alive
from tests.support.serving import eventually, is_healthy, wait_until_serving
from tuner.core.errors import CannotRun
from tuner.core.records import Card
from tuner.machine.launchers.base import Exit, LaunchSpec
from tuner.machine.launchers.process import ProcessLauncher
from tuner.machine.launchers.stamp import Stamp

CPU = Card("processor", 1024, is_cpu=True)


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


class TestProcessLauncher(LauncherContract):
    @pytest.fixture
    def launcher(self, engine_v1, tmp_path):
        """The hard case: a wrapper that stays, as the server's parent."""
        return ProcessLauncher([script(tmp_path / "run it", f'{shlex.quote(str(engine_v1))} "$@"; exit $?')], card=CPU)

    def test_the_server_dies_with_its_tuner(self, other_tuner):
        owner, _ = other_tuner
        pids = [child.pid for child in psutil.Process(owner.pid).children(recursive=True)]
        assert len(pids) == 3  # the keeper, the wrapper and the server
        owner.kill()
        eventually(lambda: not alive(pids))

    def test_an_orphan_whose_keeper_was_killed_too_is_named_and_removed(self, launcher, other_tuner):
        owner, url = other_tuner
        (keeper,) = (child for child in psutil.Process(owner.pid).children() if os.getpgid(child.pid) == child.pid)
        keeper.kill()
        owner.kill()
        owner.wait()
        assert is_healthy(url)
        with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as stranger:
            (removed,) = launcher.remove_orphans()
            assert stranger.poll() is None
            stranger.communicate(b"\n")
        assert "run it" in removed
        assert not is_healthy(url)

    def test_follows_a_prefix_that_leaves_the_process_group(self, engine_v1, spec):
        running = ProcessLauncher(["timeout", "600", str(engine_v1)], card=CPU).start(spec())
        try:
            pids = wait_until_serving(running).pids()
            assert running.host_memory_mib() > 20
            sockets = [found for pid in pids for found in psutil.Process(pid).net_connections()]
            assert [found.laddr.ip for found in sockets if found.status == "LISTEN"] == ["127.0.0.1"]
        finally:
            running.stop()
        assert (len(pids), alive(pids)) == (2, [])


def test_stop_ends_what_a_finished_wrapper_left_in_the_background(tmp_path):
    launcher = ProcessLauncher([script(tmp_path / "start", "sleep 600 & exit 3")], card=CPU)
    running = launcher.start(LaunchSpec((), tmp_path / "log"))
    assert eventually(running.exit) == Exit(3)
    pids = running.pids()
    running.stop()
    assert (len(pids), alive(pids)) == (1, [])


@pytest.mark.parametrize(("card", "seen"), [(CPU, "none"), (Card("H100", 81559, uuid="GPU-12ab"), "GPU-12ab")])
def test_the_server_sees_only_its_card_and_runs_in_its_folder(tmp_path, monkeypatch, card, seen):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    script(tmp_path / "show", 'echo "$CUDA_VISIBLE_DEVICES$LLAMA_ARG_DEVICE|$(cat model)"')
    (tmp_path / "model").write_text("here")
    launcher = ProcessLauncher(["./show"], card=card, cwd=tmp_path)
    assert launcher.run([]) == f"{seen}|here\n"
    with launcher.open("model") as file:
        assert file.read() == b"here"


def test_a_reused_pid_or_another_machines_is_not_the_stamped_process():
    own = Stamp.own()
    assert (own.process().pid, own.is_gone()) == (os.getpid(), False)
    assert own.model_copy(update={"started": "earlier"}).is_gone()
    elsewhere = own.model_copy(update={"place": "another machine"})
    assert (elsewhere.process(), elsewhere.is_gone()) == (None, False)


@pytest.mark.parametrize("changed", ["bin/llama-server", "bin/libllama.so", "lib/libggml-cuda.so"])
@pytest.mark.parametrize("started", ["directly", "after a prefix", "by a wrapper"])
def test_identity_changes_with_the_binary_or_its_libraries(tmp_path, changed, started):
    for name in ("bin/llama-server", "bin/libllama.so", "lib/libggml-cuda.so"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        script(tmp_path / name, "old")
    server = str(tmp_path / "bin/llama-server")
    wrapper = script(tmp_path / "wrapper", f'exec {server} "$@"')
    program = {"directly": [server], "after a prefix": ["nice", "-n", "1", server], "by a wrapper": [wrapper]}
    launcher = ProcessLauncher(program[started], card=CPU)
    before = launcher.identity()
    script(tmp_path / changed, "new")
    assert launcher.identity() != before
    assert before.startswith(server)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (["no-such-server"], "not on the PATH"),
        (["./missing"], "no program at"),
        (["nice", "./llama-server"], "no program at"),
        (["./plain"], "chmod \\+x"),
        (["./garbage"], "Cannot start"),
        (["./broken"], "does not start: .*gone"),
        (["./mac"], "does not start: .*libllama"),
    ],
)
def test_a_program_that_cannot_run_is_explained(tmp_path, tuner_home, program, message):
    (tmp_path / "plain").write_text("not a program")
    shutil.copy(tmp_path / "plain", tmp_path / "garbage")
    (tmp_path / "garbage").chmod(0o755)
    script(tmp_path / "broken", "exec ./gone")
    script(tmp_path / "mac", "echo 'dyld[1]: Library not loaded: @rpath/libllama.dylib'; exit 134")
    with pytest.raises(CannotRun, match=message):
        ProcessLauncher(program, card=CPU, cwd=tmp_path).run(["--help"])
    assert not list(tuner_home.glob("running/*"))
