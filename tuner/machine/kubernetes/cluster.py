"""One namespace of a cluster, through the official client. Objects are plain JSON, and errors are the tuner's."""

import json
import os
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast
from urllib.parse import quote

from tuner.core.errors import BadInput, CannotRun, TunerError

Json = dict[str, Any]

TIMEOUT_S = 30
POLL_S = 0.25
MAX_BACKOFF_S = 5
_BUSY = (429, 502, 503, 504)
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class NotFound(CannotRun):
    """The cluster has no such object."""


class AlreadyExists(CannotRun):
    """The cluster has an object of that name."""


class Unavailable(CannotRun):
    """The cluster is overloaded or out of reach, and may answer if it is asked again."""

    retry_after_s = 0.0


@dataclass(frozen=True)
class Patience:
    outage_s: float = 60  # an API server that restarts, or sheds load, is back within this
    obstacle_s: float = 10  # the scheduler needs a moment to see that the pod before has gone
    warning_s: float = 120  # a volume may take this long to move between nodes
    heartbeat_s: float = 60


@dataclass(frozen=True)
class Output:
    code: int
    stdout: bytes
    stderr: str


class Cluster:
    """Connects as kubectl does: by KUBECONFIG, else ~/.kube/config, else as the service account of this pod."""

    def __init__(self, namespace: str | None = None, patience: Patience | None = None) -> None:
        try:
            from kubernetes import client, config
        except ImportError as error:
            remedy = "Install the tuner with its `kubernetes` extra, or run: pip install kubernetes"
            raise CannotRun("The Kubernetes client is not installed.", remedy) from error
        kubeconfig = os.environ.get("KUBECONFIG") or "~/.kube/config"
        configured = os.environ.get("KUBECONFIG") or Path(kubeconfig).expanduser().exists()
        self.inside = not configured and "KUBERNETES_SERVICE_HOST" in os.environ
        settings = client.Configuration(retries=False)
        try:
            if self.inside:
                config.load_incluster_config(settings)
                usual = _OWN_NAMESPACE.read_text()
            else:
                config.load_kube_config(kubeconfig, client_configuration=settings, persist_config=False)
                usual = config.list_kube_config_contexts(kubeconfig)[1]["context"].get("namespace")
        except Exception as error:  # a broken file raises anything from YAMLError to TypeError
            # Only the client's own messages are safe to show: a parser's would quote the file, tokens and all.
            why = (
                f": {str(error).split('. Expected')[0].rstrip('.')}"
                if isinstance(error, config.ConfigException)
                else ""
            )
            remedy = "Set KUBECONFIG to a file with which kubectl works."
            raise CannotRun(f"Cannot use {kubeconfig} to reach a Kubernetes cluster{why}.", remedy) from None
        self.namespace: str = namespace or usual or "default"
        self.url: str = settings.host
        self._client = client.ApiClient(settings)
        self.patience = patience or Patience()
        self._has_answered = False
        self._failing_since: float | None = None  # shared by all calls, so that cleaning up does not wait again

    def get(self, kind: str, name: str) -> Json:
        return cast(Json, self._call("GET", kind, name).json())

    def find(self, kind: str, **selectors: str) -> list[Json]:
        return cast(list[Json], self._call("GET", kind, query=list(selectors.items())).json()["items"])

    def create(self, kind: str, manifest: Json) -> None:
        """The tuner's names are random, so one that exists was made by an attempt whose answer was lost."""
        with suppress(AlreadyExists):
            self._call("POST", kind, body=manifest)

    def patch(self, kind: str, name: str, changes: Json, *part: str) -> None:
        self._call("PATCH", kind, name, *part, body=changes)

    def delete(self, kind: str, name: str) -> None:
        """A Deployment stays listed until its pods have gone."""
        policy = "Foreground" if kind == "deployments" else "Background"
        self._call("DELETE", kind, name, query=[("propagationPolicy", policy)])

    def log(self, pod: str, container: str, previous: bool) -> Iterator[bytes]:
        """From the first line, for as long as the container runs."""
        query = [("container", container), ("follow", "true"), ("previous", str(previous).lower())]
        with self._reachable(), closing(self._call("GET", "pods", pod, "log", query=query, quiet_s=None)) as response:
            yield from response.stream()

    def execute(self, pod: str, container: str, command: Sequence[str]) -> Output:
        with self._reachable(), closing(self._shell(pod, container, command)) as shell:
            shell.run_forever(timeout=4 * TIMEOUT_S)
            status = None if shell.is_open() else shell.read_channel(3)
            if not status:
                raise CannotRun(f"A command in pod {pod} did not finish.", "Check the pod's node and volumes.")
            verdict = json.loads(status)
            stdout, stderr = shell.read_channel(1), shell.read_channel(2).decode(errors="replace")
        if verdict["status"] != "Success" and verdict.get("reason") != "NonZeroExitCode":
            raise CannotRun(f"Cannot run {command[0]} in pod {pod}: {verdict['message']}.", "Check the image.")
        return Output(int(verdict["details"]["causes"][0]["message"]) if "details" in verdict else 0, stdout, stderr)

    def lines(self, pod: str, container: str, command: Sequence[str]) -> Iterator[str]:
        """What a command prints, as it prints it."""
        with self._reachable(), closing(self._shell(pod, container, command)) as shell:
            while shell.is_open():
                yield shell.readline_stdout(timeout=TIMEOUT_S).decode(errors="replace")

    def connect(self, pod: str, port: int) -> socket.socket:
        """A connection to a port on the pod's own loopback."""
        from kubernetes.stream import ws_client

        url, headers = self._websocket(pod, "portforward", [("ports", str(port))])
        tunnel = self._patiently(lambda: ws_client.create_websocket(self._client.configuration, url, headers))
        return cast(socket.socket, ws_client.PortForward(tunnel, [port]).socket(port))

    def _shell(self, pod: str, container: str, command: Sequence[str]) -> Any:
        # kubernetes.stream.stream() patches the client while it connects, which no other thread survives, and it
        # turns Ctrl-C into an API error.
        from kubernetes.stream import ws_client

        query = [("container", container), ("stdout", "true"), ("stderr", "true")]
        url, headers = self._websocket(pod, "exec", query + [("command", word) for word in command])
        settings = self._client.configuration
        return self._patiently(lambda: ws_client.WSClient(settings, url, headers, capture_all=False, binary=True))

    def _websocket(self, pod: str, action: str, query: Sequence[tuple[str, str]]) -> tuple[str, Mapping[str, str]]:
        url, headers = self._address("GET", "pods", (pod, action), query)
        return "ws" + url.removeprefix("http"), headers

    def _address(
        self, method: str, kind: str, place: Sequence[str], query: Sequence[tuple[str, str]]
    ) -> tuple[str, dict[str, str]]:
        group = "/apis/apps/v1" if kind == "deployments" else "/api/v1"
        path = "/".join([group, *(quote(step, safe="") for step in ("namespaces", self.namespace, kind, *place))])
        request = self._client.param_serialize(method, path, query_params=list(query), auth_settings=["BearerToken"])
        return request[1], request[2]

    def _call(
        self,
        method: str,
        kind: str,
        *place: str,
        query: Sequence[tuple[str, str]] = (),
        body: Json | None = None,
        quiet_s: float | None = TIMEOUT_S,
    ) -> Any:
        url, headers = self._address(method, kind, place, query)
        headers["Content-Type"] = "application/merge-patch+json" if method == "PATCH" else "application/json"

        def attempt() -> Any:
            response = self._client.call_api(method, url, headers, body, _request_timeout=(TIMEOUT_S, quiet_s)).response
            self._has_answered = True
            if quiet_s or response.status >= 300:
                response.read(cache_content=True)
            if response.status >= 300:
                raise self._refusal(method, response)
            return response

        return self._patiently(attempt)

    def _patiently(self, attempt: Callable[[], Any]) -> Any:
        """Backs off, as the API server asks of its clients. A cluster that has never answered is not waited for."""
        backoff_s = POLL_S
        while True:
            try:
                with self._reachable():
                    answer = attempt()
            except Unavailable as error:
                self._failing_since = since = self._failing_since or time.monotonic()
                left_s = since + self.patience.outage_s - time.monotonic()
                if left_s <= 0 or not self._has_answered:
                    raise
                time.sleep(min(max(backoff_s, error.retry_after_s), left_s))
                backoff_s = min(2 * backoff_s, MAX_BACKOFF_S)
            else:
                self._failing_since = None
                return answer

    def _refusal(self, method: str, response: Any) -> TunerError:
        is_json = response.headers.get("Content-Type") == "application/json"
        said = str(response.json().get("message") if is_json else response.reason).rstrip(".")
        if response.status == 404:
            return NotFound(
                f"In namespace {self.namespace}: {said}.", "Check the namespace, and what is installed there."
            )
        if method == "POST" and response.status in (400, 422):
            return BadInput(f"The cluster rejects the workload: {said}.", "Correct that field in the deployment.")
        if method == "POST" and response.status == 409:
            return AlreadyExists(f"In namespace {self.namespace}: {said}.", "Run this again.")
        if response.status == 429 or response.status >= 500:
            remedy = "It is overloaded or restarting. Run the same command again later, and the study resumes."
            busy = Unavailable(f"The cluster at {self.url} answered: {said}.", remedy)
            wait = response.headers.get("Retry-After", "")
            busy.retry_after_s = float(wait) if wait.isdigit() else 0.0
            return busy
        remedy = "Check your credentials, and the permissions in charts/trial-role.yaml."
        return CannotRun(f"The cluster at {self.url} answered: {said}.", remedy)

    @contextmanager
    def _reachable(self) -> Iterator[None]:
        from kubernetes.client.exceptions import ApiException
        from urllib3.exceptions import HTTPError
        from websocket import WebSocketException

        try:
            yield
        except (ApiException, HTTPError, WebSocketException, OSError) as error:
            why = " ".join(str(error).split())
            remedy = "Check that `kubectl get pods` and `kubectl exec` work from here."
            # A refused handshake, as for a container that has ended, would be refused again.
            kind = Unavailable if getattr(error, "status_code", _BUSY[0]) in _BUSY else CannotRun
            raise kind(f"Cannot reach the Kubernetes cluster at {self.url}: {why}.", remedy) from error
