import errno
import os
import shutil
import socket
from pathlib import Path

import pytest

from tests.machine.launchers.contract import LauncherContract
from tests.support.docker_daemon import SERVER
from tests.support.serving import call, eventually, wait_until_serving
from tuner.core.errors import BadInput, CannotRun
from tuner.core.history import Purpose
from tuner.core.records import Card, Outcome
from tuner.describe.workloads.material import warmup
from tuner.machine.launchers.base import Exit, LaunchSpec
from tuner.machine.launchers.docker import OWNER_LABEL, DockerLauncher
from tuner.machine.launchers.docker_files import bind_files
from tuner.machine.launchers.stamp import Stamp
from tuner.measure.runner import Runner
from tuner.setup.prepare import prepared
from tuner.setup.settings import load_settings

CPU = Card("processor", 1024, is_cpu=True)


class TestDockerLauncher(LauncherContract):
    @pytest.fixture(autouse=True)
    def daemon(self, docker_client):
        self.client = docker_client

    @pytest.fixture
    def launcher(self, docker_image):
        return DockerLauncher(docker_image, card=CPU)

    def leftovers(self, launcher):
        return self.client.containers.list(all=True)

    def test_a_linked_model_is_read_only_and_the_port_is_on_loopback(self, start, spec, model, tmp_path, monkeypatch):
        (tmp_path / "a, link.gguf").symlink_to(model)
        monkeypatch.chdir(tmp_path)
        running = wait_until_serving(start(spec(model="a, link.gguf")))
        (container,) = self.client.containers.list()
        assert [(mount["Source"], mount["RW"]) for mount in container.attrs["Mounts"]] == [(model, False)]
        assert [port["HostIp"] for port in container.ports["8080/tcp"]] == ["127.0.0.1"]
        assert "Health" not in container.attrs["State"]
        # What a daemon in a virtual machine would be asked.
        assert 5 < running._reported_mib() < 2 * running.host_memory_mib()

    def test_a_mount_gives_the_server_its_own_paths(self, docker_image, spec, toys):
        launcher = DockerLauncher(docker_image, card=CPU, program=[SERVER], mounts={"/models": str(toys)})
        with launcher.open("/models/toy.gguf") as file:
            assert file.read(4) == b"GGUF"
        running = launcher.start(spec(model="/models/toy.gguf"))
        assert call(f"{wait_until_serving(running).url}/props").json()["model_path"] == "/models/toy.gguf"
        running.stop()

    def test_reads_files_in_the_image_and_in_volumes(self, docker_image, engine_9222, model):
        volume = self.client.volumes.create("models").attrs["Mountpoint"]
        Path(volume, "current.gguf").symlink_to("toy.gguf")
        shutil.copy(model, volume)
        launcher = DockerLauncher(docker_image, card=CPU, mounts={"/models": "models"})
        with launcher.open(SERVER) as file:
            assert file.seek(0, os.SEEK_END) == engine_9222.stat().st_size
            file.seek(3_000_000)
            assert file.read(100) == engine_9222.read_bytes()[3_000_000:3_000_100]
        left_open = [launcher.open("/models/current.gguf"), launcher.open("bin/llama-server")]
        assert [file.read(4) for file in left_open] == [b"GGUF", b"\x7fELF"]
        assert launcher.remove_orphans() == []
        launcher.close()
        assert self.leftovers(launcher) == []

    def test_passing_the_memory_limit_is_an_oom_kill(self, docker_image, spec):
        running = DockerLauncher(docker_image, card=CPU, memory_limit_bytes=100 * 2**20).start(spec("-c", "200000"))
        assert eventually(running.exit) == Exit(-9, oom_killed=True)
        running.stop()

    def test_other_peoples_containers_are_left_alone(self, launcher, docker_image):
        elsewhere = Stamp(place="another machine", pid=2**22, started="0").model_dump_json()
        for labels in ({}, {OWNER_LABEL: elsewhere}, {OWNER_LABEL: "someone"}):
            self.client.containers.create(docker_image, labels=labels)
        assert launcher.remove_orphans() == []
        assert len(self.leftovers(launcher)) == 3

    def test_a_gpu_that_docker_cannot_give_is_explained(self, docker_image, spec):
        launcher = DockerLauncher(docker_image, card=Card("H100", 81559, uuid="GPU-absent"))
        with pytest.raises(CannotRun, match="NVIDIA Container Toolkit"):
            launcher.start(spec())
        assert self.leftovers(launcher) == []

    def test_a_refusal_does_not_repeat_a_secret(self, launcher, spec):
        with pytest.raises(CannotRun, match="Docker refused") as refusal:
            launcher.start(spec(env={"=LLAMA_API_KEY": "sesame"}))
        assert "sesame" not in str(refusal.value)

    def test_a_wrong_image_program_or_mount_is_explained(self, launcher, docker_image, tmp_path):
        # The registry is on the daemon's own loopback, where nothing listens.
        with pytest.raises(CannotRun, match="could not be pulled"):
            DockerLauncher("127.0.0.1:5000/absent:1", card=CPU).identity()
        with pytest.raises(CannotRun, match="does not start"):
            DockerLauncher(docker_image, card=CPU, program=["/absent"]).run(["--help"])
        with pytest.raises(BadInput, match="refused a mount"):
            DockerLauncher(docker_image, card=CPU, mounts={"/models": str(tmp_path / "absent")}).run(["--help"])
        assert self.leftovers(launcher) == []


def test_no_daemon_is_explained(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/socket")
    with pytest.raises(CannotRun, match="No Docker daemon answers at unix://"):
        DockerLauncher("image", card=CPU).start(LaunchSpec((), tmp_path / "log"))


def test_a_daemon_that_is_not_ours_to_use_is_explained(tmp_path, monkeypatch):
    def refuse(*_):  # root, who runs the other tests, is never refused
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/socket")
    monkeypatch.setattr(socket.socket, "connect", refuse)
    with pytest.raises(CannotRun, match="'docker' group"):
        DockerLauncher("image", card=CPU).identity()


def test_every_shard_is_bound_from_where_its_link_leads(tmp_path):
    links = [tmp_path / f"m-0000{index}-of-00002.gguf" for index in (1, 2)]
    for index, link in enumerate(links):
        (tmp_path / f"blob{index}").touch()
        link.symlink_to(f"blob{index}")
    expected = {str(link): str(tmp_path / f"blob{index}") for index, link in enumerate(links)}
    assert bind_files([str(links[0]), "/only/in/the/image.gguf"], {}) == (expected, {})
    assert bind_files([str(links[0])], {str(tmp_path): "/elsewhere"}) == ({}, {})


def test_repeated_images_are_choices_in_one_study(docker_image, docker_client, toys, tmp_path):
    container = docker_client.containers.create(docker_image)
    second = container.commit("tuner-test/llama-server", "second", changes=["LABEL build=second"])
    container.remove()
    command = f"llama-server -m {toys}/toy-dense.gguf -c 512 -np 1 -t 1 --fit off"
    images = [docker_image, second.tags[0], "tuner-test/llama-server:not-pulled"]
    settings = load_settings(options={"command": command, "gpu": "cpu", "image": images})
    with prepared(settings, lambda _: False, searches=True) as (setup, testbed):
        assert list(setup.others) == [(("build", "second"),)]
        assert "Left out, the build not-pulled: It was not downloaded. Add --yes to agree." in setup.notes
        runner = Runner(testbed, tmp_path, lambda _: None, warmup()[0])
        launch = runner.measure(setup.baseline.render({"build": "second"}), Purpose.SEARCH, lambda _: None)
    assert (launch.outcome, launch.engine) == (Outcome.OK, f"{second.tags[0]} ({second.id})")
    assert not docker_client.containers.list(all=True)
