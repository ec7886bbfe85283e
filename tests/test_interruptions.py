"""Whatever ends a study, nothing is lost, nothing is left, and the same command resumes it."""

import errno
import signal
import subprocess
import sys
from contextlib import closing, contextmanager, suppress

import psutil
import pytest

from benchmarks.interruptions import Interrupted, Moment
from tests.support.cli import TUNER, servers_of, tuner, write_prompts
from tests.support.nvml_stand_in import Device, attach
from tests.support.scripted import ScriptedEngine, when
from tests.support.serving import eventually
from tuner import api
from tuner.core.errors import CannotRun
from tuner.store.store import Store

FLAGS = "-c 512 -np 1 -t 1 --fit off --spec-type ngram-mod"


@pytest.fixture
def engine(tmp_path):
    return ScriptedEngine(tmp_path, when({}, sleep=0.1))


@pytest.fixture
def short(tmp_path):
    """A command with speculation, and the same without, are measured whatever the budget."""
    return ["--workload", write_prompts(tmp_path / "prompts.jsonl", 6, 16), "--trials", 2, "--budget", "10s"]


@pytest.fixture
def optimize(engine, short):
    return ["optimize", "--gpu", "cpu", "--command", engine.command(FLAGS), *short]


@contextmanager
def past_its_first_trial(arguments):
    with subprocess.Popen([*TUNER, *map(str, arguments)], stderr=subprocess.PIPE, text=True) as study:
        assert any(line.startswith("Trial 1") for line in study.stderr)
        yield study


def assert_one_error(study, words):
    said = study.stderr.read()
    assert (study.wait(), said.count("Error: "), "Traceback" in said) == (1, 1, False), said
    assert any(word in said for word in words), said


def assert_resumes(arguments):
    assert "resumed after" in tuner(*arguments).stderr
    with closing(Store()) as store:
        study = store.study()
        launches = [launch for run in store.runs(study) for launch in store.launches(run.id)]
        assert {one.outcome for one in (*store.trials(study), *launches)} <= {"ok", "beaten", "interrupted"}
    assert api.result().recommended


def test_a_study_that_is_stopped_in_every_stage_is_finished_by_the_same_command(engine, optimize, tuner_home):
    study = Interrupted([*optimize, "--budget", "10m"], tuner_home, engine.model)
    for moment in [
        Moment("start-up", 0.15, signal.SIGTERM),
        Moment("database creation", 0, signal.SIGKILL),
        Moment("later trials", 0.1, signal.SIGHUP),
        Moment("confirmation", 0, signal.SIGKILL),
        Moment("proofs", 0, signal.SIGINT),
    ]:
        assert study.interrupt(moment) == [], moment
    assert study.finish() == []
    assert len(study.finished) == 2


@pytest.mark.parametrize(
    "library",
    [
        "class Held:\n  def __del__(self): stop()\n Held(); time.sleep(20)",
        "try: stop()\n except BaseException as error: raise ImportError from error",
        "exec('stop()')",
    ],
    ids=["drops it", "raises its own error", "is generated code"],
)
def test_a_stop_is_heeded_whatever_a_library_makes_of_it(library):
    script = "import signal, time\nfrom tuner.cli.stopping import stoppable\n"
    script += f"def stop(): signal.raise_signal(signal.SIGTERM)\nwith stoppable():\n {library}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "")


STOP_THAT_BECOMES_AN_ERROR = """
import signal
from tuner.cli.optimize import run
from tuner.cli.stopping import stoppable
from tuner.setup.prepare import ThisMachine
from tuner.setup.settings import Settings

class CutShort(ThisMachine):
    def select_gpu(self, wanted):
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            raise RuntimeError

with stoppable():
    run(Settings(command="llama-server -m a.gguf", machine=CutShort()), yes=False, as_json=False)
"""


def test_a_stop_that_becomes_another_error_still_says_how_to_resume():
    done = subprocess.run([sys.executable, "-c", STOP_THAT_BECOMES_AN_ERROR], capture_output=True, text=True)
    assert (done.returncode, "resumes" in done.stderr) == (130, True)


STOP_WITHIN_A_WRITE = """
import signal, time, sqlalchemy
from tuner.cli.stopping import stoppable
from tuner.store import sqlite_locks, store

def stop(*_):
    signal.raise_signal(signal.SIGTERM)

sqlite_locks.TIMEOUT_S = 1
kept = store.Store()
sqlalchemy.event.listen(kept.database.engine, "commit", stop, once=True)
with stoppable():
    try:
        kept.remember("first", 1)
        time.sleep(20)
    finally:
        kept.remember("second", 2)
"""


def test_a_stop_lets_a_write_end_and_the_next_one_follow():
    done = subprocess.run([sys.executable, "-c", STOP_WITHIN_A_WRITE], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "")
    with closing(Store()) as store:
        assert (store.recall("first"), store.recall("second")) == (1, 2)


def test_a_server_that_someone_else_stops_is_not_held_against_its_config(engine, optimize):
    with past_its_first_trial(optimize) as study:
        engine.follow(when({}, sleep=100))

        def has_ended():
            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(study.pid).children():
                    if "--port" in child.cmdline():
                        child.terminate()
            return study.poll() is not None

        eventually(has_ended)
        assert_one_error(study, ["Something else stopped the server"])
    engine.follow()
    assert_resumes(optimize)


@pytest.fixture
def small_disk(tuner_home):
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", tuner_home]
    if sys.platform != "linux" or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("a tmpfs cannot be mounted here")
    yield tuner_home
    subprocess.run(["umount", "--lazy", tuner_home], check=True)


def fill(file):
    with pytest.raises(OSError) as raised:
        file.write_bytes(bytes(9 * 2**20))
    assert raised.value.errno == errno.ENOSPC


@pytest.mark.parametrize("database", ["on it", "elsewhere"])
def test_a_full_disk_is_explained_and_blames_no_config(database, small_disk, engine, optimize, tmp_path):
    if database == "elsewhere":
        (small_disk / "tuner.db").symlink_to(tmp_path / "tuner.db")
    with past_its_first_trial(optimize) as study:
        fill(small_disk / "filler")
        assert_one_error(study, ["No space left", "disk is full"])
    assert not servers_of(engine.model)
    (small_disk / "filler").unlink()
    assert_resumes(optimize)


@pytest.mark.real
def test_a_restart_of_docker_is_explained_and_leaves_no_container(docker_daemon, docker_image, toys, short):
    command = f"llama-server -m {toys}/toy.gguf {FLAGS}"
    arguments = ["optimize", "--gpu", "cpu", "--image", docker_image, "--command", command, *short]
    with docker_daemon.client() as client, past_its_first_trial(arguments) as study:
        eventually(lambda: client.containers.list(ignore_removed=True))
        docker_daemon.restart()
        assert_one_error(study, ["Docker"])
    assert_resumes(arguments)
    with docker_daemon.client() as client:
        assert client.containers.list(all=True) == []


def test_a_second_tuner_launches_nothing_on_a_card_that_a_study_holds(engine, short, new_uuid, tmp_path, monkeypatch):
    attach(monkeypatch, Device("NVIDIA GeForce RTX 3090", 24_576, new_uuid()))
    settings = api.load_settings(None, {"command": engine.command(FLAGS), "workload": str(short[1])})
    second = settings.model_copy(update={"storage": str(tmp_path / "second.db")})

    def start_the_second(_):
        with pytest.raises(CannotRun, match=r"Another tuner is using the .*3090"):
            api.optimize(second, watcher=lambda progress: pytest.fail(progress.message))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        api.optimize(settings, watcher=start_the_second)
    assert api.results(second.storage) == []


def test_an_object_that_a_stop_leaves_half_built_prints_no_traceback():
    program = """
import signal
from tuner.cli.stopping import stoppable
class Loop:
    def __init__(self):
        signal.raise_signal(signal.SIGTERM)
        self.is_closed = False
    def __del__(self):
        self.is_closed
with stoppable():
    Loop()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "")
