import json
import socket
from contextlib import ExitStack, closing

import pytest

from tuner.machine.kubernetes import KubernetesLauncher
from tuner.machine.launchers.base import LaunchSpec


@pytest.fixture(autouse=True)
def no_other_cluster(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no kubeconfig"))


@pytest.fixture
def launcher_for(cluster):
    with ExitStack() as stack:
        yield lambda workload, **options: stack.enter_context(closing(KubernetesLauncher(workload, None, **options)))


@pytest.fixture
def trial(toys, tmp_path):
    def make(*flags, env=None):
        argv = ("-m", str(toys / "toy.gguf"), "-t", "1", "-c", "256", "-np", "1", "--fit", "off", "--no-warmup")
        return LaunchSpec((*argv, *flags), tmp_path / "server.log", env or {})

    return make


@pytest.fixture
def unreachable_cluster(tmp_path, monkeypatch):
    """KUBECONFIG leads to a port of ours on which nothing listens."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"https://127.0.0.1:{closed.getsockname()[1]}"
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": url}}],
        }
        (tmp_path / "unreachable").write_text(json.dumps(config))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "unreachable"))
        yield url
