"""Pausing a container, on a real daemon. Deployments are paused in kubernetes/test_pause_deployment.py."""

import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import pytest

from tests.support.scripted import ScriptedEngine
from tuner.core.errors import BadInput, CannotRun
from tuner.machine.pause import paused, restore_paused
from tuner.setup.prepare import prepared
from tuner.setup.settings import Settings

real = pytest.mark.real
TUNER = """
import sys
from tuner.machine.pause import paused
with paused(sys.argv[1]):
    print("down", flush=True)
    sys.stdin.read()
"""


@contextmanager
def pausing_tuner(target):
    """Another tuner, which is killed in the middle of its study."""
    command = [sys.executable, "-c", TUNER, target]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as tuner:
        try:
            assert tuner.stdout.readline() == "down\n"
            yield
        finally:
            tuner.kill()


@pytest.fixture
def serve(docker_client, docker_image, toys):
    def start(**options):
        argv = ["-m", "/models/toy.gguf", "-t", "1", "-c", "256", "--no-warmup"]
        options |= {"name": "chat", "volumes": [f"{toys}:/models:ro"], "stop_signal": "SIGKILL", "detach": True}
        return docker_client.containers.run(docker_image, argv, **options)

    return start


def status(container):
    container.reload()
    return container.status


@real
def test_the_container_is_down_for_the_study_and_back_after_its_error(serve):
    container = serve(restart_policy={"Name": "always"})
    with pytest.raises(ZeroDivisionError), paused("container:chat"):
        assert status(container) == "exited"
        raise ZeroDivisionError
    assert status(container) == "running"
    container.stop()
    assert restore_paused() == []


@real
def test_a_stopped_container_stays_stopped(serve):
    container = serve()
    container.stop()
    with paused("container:chat"):
        pass
    assert status(container) == "exited"


@real
def test_a_pause_is_undone_only_once_its_tuner_is_dead(serve):
    container = serve()
    with pausing_tuner("container:chat"):
        assert (restore_paused(), status(container)) == ([], "exited")
        with pytest.raises(CannotRun, match="Another tuner"), paused(f"container:{container.short_id}"):
            pass
    assert (restore_paused(), status(container)) == (["container:chat"], "running")
    assert restore_paused() == []


@real
def test_the_next_pause_takes_over_a_killed_tuners_debt(serve):
    container = serve()
    with pausing_tuner("container:chat"):
        pass
    with paused("container:chat"):
        assert status(container) == "exited"
    assert status(container) == "running"


@real
def test_a_successor_of_the_same_name_is_not_started(serve):
    container = serve()
    with pausing_tuner("container:chat"):
        container.remove()
    successor = serve()
    successor.stop()
    assert (restore_paused(), status(successor)) == ([], "exited")


@real
def test_what_could_not_be_brought_back_is_left_running(serve):
    container = serve(auto_remove=True)
    with pytest.raises(BadInput, match="--rm"), paused("container:chat"):
        pass
    assert status(container) == "running"
    with pytest.raises(BadInput, match="no container 'other'"), paused("container:other"):
        pass


def test_a_daemon_that_is_down_is_explained(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    with pytest.raises(CannotRun, match="docker ps"), paused("container:chat"):
        pass


@pytest.mark.parametrize("target", ["chat", "container:", "deployment/", "pod/chat"])
def test_other_targets_are_refused(target):
    with pytest.raises(BadInput, match="container:NAME or deployment/NAME"), paused(target):
        pass


@real
def test_a_server_that_is_started_again_ends_the_study_after_the_launch(serve, tmp_path):
    container, engine = serve(), ScriptedEngine(tmp_path)
    settings = Settings(command=engine.command("-c 512"), gpu="cpu", pause="container:chat")
    with prepared(settings, lambda _: False) as (setup, testbed):
        launch = partial(testbed.launch, setup.baseline.config, tmp_path / "log")
        with launch():
            pass
        with pytest.raises(CannotRun, match="started container:chat again"), launch():
            container.start()
