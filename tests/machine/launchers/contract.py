"""What every launcher must do, on a real server.

Subclass LauncherContract as Test..., with a `launcher` fixture. Override `model`, `launcher_code`, `send_signal`
and `leftovers` where the server does not run among this machine's files and processes.
"""

import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import psutil
import pytest

from tests.support.serving import call, eventually, is_healthy, wait_until_serving
from tuner.machine.launchers.base import Exit, LaunchSpec

OWNER = """
import pickle, sys
{launcher_code}
running = launcher.start(pickle.loads({spec!r}))
print(running.url, flush=True)
sys.stdin.read()
running.stop()
"""


def alive(pids):
    found = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            found += [pid] if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE else []
    return found


@pytest.mark.real
class LauncherContract:
    @pytest.fixture
    def model(self, toys):
        """A GGUF's path, as the server is to be told it."""
        return str(toys / "toy.gguf")

    @pytest.fixture
    def launcher_code(self, launcher):
        """Python that sets `launcher` to the same launcher in another process."""
        return f"launcher = pickle.loads({pickle.dumps(launcher)!r})"

    def send_signal(self, running, number):
        (server,) = (pid for pid in running.pids() if psutil.Process(pid).name() == "llama-server")
        os.kill(server, number)

    def leftovers(self, launcher):
        """Containers or pods that still exist."""
        return []

    @pytest.fixture
    def spec(self, model, tmp_path_factory):
        def make(*flags, model=model, env=None):
            log_path = tmp_path_factory.mktemp("logs") / "not yet made" / "server.log"
            argv = ("-m", model, "-t", "1", "-c", "256", "-np", "1", "--fit", "off", "--no-warmup", *flags)
            return LaunchSpec(argv, log_path, env or {}, (model,))

        return make

    @pytest.fixture
    def start(self, launcher):
        with ExitStack() as cleanup:
            cleanup.callback(launcher.close)

            def start(spec):
                running = launcher.start(spec)
                cleanup.callback(running.stop)
                return running

            yield start

    @pytest.fixture
    def other_tuner(self, launcher_code, spec):
        """Another process that owns a server, and that server's address."""
        script = OWNER.format(launcher_code=launcher_code, spec=pickle.dumps(spec()))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", script], text=True, **pipes) as owner:
            url = owner.stdout.readline().strip()
            assert url, "the other tuner could not start its server"
            eventually(lambda: is_healthy(url))
            yield owner, url

    def test_serves_and_leaves_nothing_but_its_log(self, launcher, start, spec):
        launch = spec()
        running = wait_until_serving(start(launch))
        reply = call(f"{running.url}/completion", {"prompt": "one two three " * 20, "n_predict": 4}).json()
        assert reply["timings"]["predicted_n"] == 4
        assert running.host_memory_mib() > 20
        eventually(lambda: "listening" in running.log())
        pids = running.pids()

        running.stop()

        assert running.exit() is not None
        assert not is_healthy(running.url)
        assert (alive(pids), running.pids(), running.host_memory_mib()) == ([], frozenset(), 0)
        assert "listening" in running.log()
        assert launch.log_path.read_bytes().decode(errors="replace") == running.log()
        launcher.close()
        assert self.leftovers(launcher) == []

    def test_passes_its_variables_and_inherits_no_flags(self, start, spec, monkeypatch):
        monkeypatch.setenv("LLAMA_ARG_ALIAS", "inherited")
        running = wait_until_serving(start(spec(env={"LLAMA_API_KEY": "sesame"})))
        assert call(f"{running.url}/tokenize", {"content": "a"}).status_code == 401
        assert call(f"{running.url}/props", authorization="Bearer sesame").json()["model_alias"].endswith("toy.gguf")

    def test_a_rejected_flag_gives_its_exit_code_and_message(self, start, spec):
        running = start(spec("--no-such-flag"))
        assert eventually(running.exit) == Exit(1)
        assert "invalid argument: --no-such-flag" in running.log()

    def test_a_signal_gives_a_negative_code_and_is_no_oom(self, start, spec):
        running = wait_until_serving(start(spec()))
        self.send_signal(running, signal.SIGKILL)
        assert eventually(running.exit) == Exit(-signal.SIGKILL, oom_killed=False)

    def test_stops_a_hung_server_from_two_threads(self, launcher, start, spec):
        running = wait_until_serving(start(spec()))
        pids = running.pids()
        self.send_signal(running, signal.SIGSTOP)

        def stop(_):
            running.stop()
            return alive(pids)

        with ThreadPoolExecutor() as pool:
            assert list(pool.map(stop, range(2))) == [[], []]
        assert running.exit() is not None
        launcher.close()
        assert self.leftovers(launcher) == []

    def test_stops_a_server_that_is_still_loading(self, launcher, start, spec):
        running = start(spec())
        pids = running.pids()
        running.stop()
        assert running.exit() is not None
        assert alive(pids) == []
        launcher.close()
        assert self.leftovers(launcher) == []

    def test_removes_a_killed_tuners_server_and_no_living_ones(self, launcher, other_tuner, start, spec):
        owner, url = other_tuner
        ours = wait_until_serving(start(spec()))
        assert launcher.remove_orphans() == []
        assert is_healthy(url)

        owner.kill()
        owner.wait()
        launcher.remove_orphans()

        assert not is_healthy(url)
        assert is_healthy(ours.url)
        assert launcher.remove_orphans() == []
        ours.stop()
        launcher.close()
        assert self.leftovers(launcher) == []

    def test_runs_the_program_for_both_of_its_streams(self, launcher):
        assert "--spec-type" in launcher.run(["--help"])
        assert "version:" in launcher.run(["--version"])
        launcher.close()
        assert self.leftovers(launcher) == []

    def test_opens_files_as_the_server_sees_them(self, launcher, model):
        with launcher.open(model) as file:
            assert file.seek(0, os.SEEK_END) > 2**20
            file.seek(1)
            assert file.read(3) == b"GUF"
        with pytest.raises(FileNotFoundError):
            launcher.open(f"{model}.missing")
        launcher.close()
        assert self.leftovers(launcher) == []

    def test_it_knows_the_memory_of_the_servers_host(self, launcher):
        assert 0 < launcher.host_mib() <= psutil.virtual_memory().total / 2**20

    def test_its_identity_is_stable(self, launcher):
        assert launcher.identity() == launcher.identity() != ""
