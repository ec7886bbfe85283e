"""Stand-ins for a Kubernetes API server and a Docker daemon, for the faults that real ones cannot be made to have."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tuner.core.errors import CannotRun
from tuner.machine.host import HostGpu
from tuner.machine.kubernetes.cluster import Cluster, Patience
from tuner.machine.launchers.docker import DockerLauncher

CUT = 0  # in place of a status: the connection is closed without an answer


@pytest.fixture
def answers(tmp_path, monkeypatch):
    """The statuses and documents that the next requests get, of Kubernetes or of Docker. The last is repeated."""
    queue = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.rfile.read(int(self.headers["Content-Length"] or 0))
            status, *documents = queue.pop(0) if len(queue) > 1 else queue[0]
            if status != CUT:
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Transfer-Encoding", "chunked")
                self.send_header("Connection", "close")
                self.end_headers()
                for chunk in (*(json.dumps(document).encode() for document in documents), b""):
                    self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            self.close_connection = True

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{server.server_port}")
        yield queue
        server.shutdown()


def test_a_cluster_that_sheds_load_or_restarts_is_asked_again(answers):
    answers += [(429, {"message": "slow down"}), (CUT,), (200, {"items": [1]})]
    assert Cluster().find("pods") == [1]


def test_a_pod_whose_creation_was_not_confirmed_is_not_made_twice(answers):
    answers += [(504, {"message": "timed out"}), (409, {"message": "exists"}), (200, {"items": [1]})]
    cluster = Cluster()
    cluster.create("pods", {})
    assert cluster.find("pods") == [1]


@pytest.mark.parametrize(("status", "remedy", "left"), [(503, "overloaded", 1), (403, "credentials", 2)])
def test_a_lasting_outage_is_told_from_a_refusal(status, remedy, left, answers):
    answers += [(status, {"message": "no"})] * 3
    with pytest.raises(CannotRun, match=remedy):
        Cluster(patience=Patience(outage_s=0.5)).find("pods")
    assert len(answers) == left


def test_a_pull_that_fails_midway_keeps_its_cause(answers):
    absent, full = (404, {"message": "No such image: llm:1"}), "write /var/lib/docker/tmp: no space left on device"
    answers += [(200, {"ApiVersion": "1.44"}), absent, (200, {"status": "Downloading"}, {"error": full}), absent]
    with pytest.raises(CannotRun, match="no space left on device"):
        DockerLauncher("llm:1", card=HostGpu().card).identity()
