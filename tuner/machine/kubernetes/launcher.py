"""Starts each server in a pod of its own, and learns about the image, its files and the card through a probe pod."""

import base64
import re
import secrets
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, BinaryIO

from tuner.core.errors import BadInput, CannotRun, suggest
from tuner.machine.gpu import Gpu
from tuner.machine.kubernetes import orphans
from tuner.machine.kubernetes.cluster import TIMEOUT_S, Cluster, Json, NotFound, Output, Patience
from tuner.machine.kubernetes.files import open_in_pod
from tuner.machine.kubernetes.meter import Meter, PodSample
from tuner.machine.kubernetes.pod import Pod
from tuner.machine.kubernetes.pod_gpu import pod_gpus
from tuner.machine.kubernetes.server import PodServer
from tuner.machine.kubernetes.status import Unschedulable, container_status
from tuner.machine.kubernetes.template import (
    NAME_THE_PROGRAM,
    Errand,
    PodTemplate,
    env_sources,
    inherited_env,
    manifest,
    read_template,
    unselected_labels,
)
from tuner.machine.launchers.base import Launcher, LaunchSpec, Running

_IDLE = Errand(("sh", "-c", "trap exit TERM; while :; do sleep 3600 & wait; done"), (), {})
_PORTS = range(20000, 30000)  # below NodePorts and ephemeral ports, for a pod on the host's network


def find_deployment(cluster: Cluster, name: str) -> Json:
    names = [found["metadata"]["name"] for found in cluster.find("deployments")]
    if name not in names:
        remedy = suggest(name, names) if names else "It has none at all: check the namespace."
        raise BadInput(f"Namespace {cluster.namespace} has no Deployment '{name}'.", remedy)
    return cluster.get("deployments", name)


class KubernetesLauncher(Launcher):
    """The probe pod has the workload's GPU and volumes, so it is removed before a trial and made again on demand."""

    def __init__(
        self,
        workload: Mapping[str, Any],
        container: str | None,
        *,
        program: Sequence[str] = (),
        image: str | None = None,
        namespace: str | None = None,
        patience: Patience | None = None,
    ) -> None:
        self._source = workload, container
        self._given = read_template(workload, container, program, image)
        self.cluster = Cluster(namespace or self._given.namespace, patience)
        self._lock = threading.RLock()
        self._node: str | None = None
        self._probe: Pod | None = None
        self._probe_has_resources = False
        self._image_id = ""
        self._with_card = False
        self._idle_meter: Meter | None = None
        self._trials: list[Meter] = []
        self._builds = [self]  # the launchers that take turns on its devices

    def of_build(self, image: str | None, program: Sequence[str]) -> "KubernetesLauncher":
        """Another engine on the same node, whose trials the cards of gpus() read too."""
        other = KubernetesLauncher(*self._source, program=program, image=image, namespace=self.cluster.namespace)
        other._lock, other._node, other._with_card, other._builds = (
            self._lock,
            self._node,
            self._with_card,
            self._builds,
        )
        self._builds.append(other)
        return other

    def identity(self) -> str:
        if not self._image_id:
            self._running_pod()
        return f"{self._given.container['image']} ({self._image_id.rpartition('@')[2]})"

    def run(self, argv: Sequence[str], env: Mapping[str, str] = {}) -> str:
        program = self._given.program
        command = ["sh", "-c", 'exec env "$@" 2>&1', "sh", *(f"{name}={value}" for name, value in env.items())]
        output = self._execute([*command, *program, *argv]) if program else self._run_pod(argv, env)
        text = output.stdout.decode(errors="replace")
        if output.code in (126, 127):  # from the shell or the loader: the program or a library is missing
            remedy = f"{NAME_THE_PROGRAM} If it needs the GPU, add --pause."
            raise CannotRun(f"The server does not start in its pod: {text.strip()[-500:]}.", remedy)
        return text

    def open(self, path: str) -> BinaryIO:
        return open_in_pod(self._execute, path)

    def host_mib(self) -> float:
        return pod_gpus(self._execute, self._latest_sample, cpu=True)[0].card.total_mib

    def flag_variables(self) -> dict[str, str]:
        """A tuner's pod has only the image's, of which upstream's all set the address."""
        listed = self._execute(["env"]).stdout.decode(errors="replace")
        return dict(re.findall(r"(?m)^(LLAMA_ARG_(?!HOST=|PORT=)\w+)=(.*)", listed)) | {
            prefix + key: base64.b64decode(value).decode(errors="replace") if kind == "secret" else value
            for kind, name, prefix, optional in env_sources(self._given.container)
            for key, value in self._data(kind, name, optional).items()
            if (prefix + key).startswith("LLAMA_ARG_")
        }

    def gpus(self, cpu: bool = False) -> list[Gpu]:
        """The NVIDIA cards that the workload is given; with `cpu`, the node's processor and the pod's memory."""
        with self._lock:
            pod = self._running_pod(needs_resources=True)
            gpus = pod_gpus(self._execute, self._latest_sample, cpu)
            self._with_card = not cpu
            if pod is self._probe:
                self._idle_meter = Meter(pod, self._with_card)
        return gpus

    def start(self, spec: LaunchSpec) -> Running:
        """Returns once the container runs, so that scheduling and pulling do not count as the server's load time."""
        port = secrets.choice(_PORTS)
        host = "0.0.0.0" if self.cluster.inside else "127.0.0.1"
        errand = Errand(self._given.program, (*spec.argv, "--host", host, "--port", str(port)), spec.env)
        with self._lock:
            pod = self._launch("trial", errand)
            meter = Meter(pod, self._with_card)
            self._trials = [*(trial for trial in self._trials if not trial.pod.removed), meter]
        try:
            return PodServer(pod, port, spec.log_path, meter)
        except BaseException:
            pod.remove()
            raise

    def remove_orphans(self) -> list[str]:
        return orphans.remove_orphans(self.cluster)

    def close(self) -> None:
        with self._lock:
            self._remove_probe()
            for trial in self._trials:
                trial.pod.remove()

    @cached_property
    def _template(self) -> PodTemplate:
        """The workload's template, completed with what only the cluster knows."""
        given = self._given
        sources = env_sources(given.container)
        keys = {(kind, name): list(self._data(kind, name, optional)) for kind, name, _, optional in sources}
        container = given.container | {"env": inherited_env(given.container, keys), "envFrom": []}
        return replace(given, container=container, labels=unselected_labels(given, self.cluster.find("services")))

    def _data(self, kind: str, name: str, optional: bool) -> dict[str, str]:
        try:
            return dict(self.cluster.get(f"{kind.lower()}s", name).get("data", ()))
        except NotFound:
            if optional:
                return {}
            raise

    def _launch(self, purpose: str, errand: Errand) -> Pod:
        for build in self._builds:
            build._remove_probe()
        name, container = f"tuner-{purpose}-{secrets.token_hex(4)}", self._given.container["name"]
        pod = Pod(self.cluster, manifest(self._template, errand, name, orphans.ownership(), self._node), container)
        if errand.with_resources:
            self._node = pod.seen["spec"]["nodeName"]
        self._image_id = container_status(pod.seen, container).get("imageID") or self._image_id
        return pod

    def _launch_even_without_resources(self, purpose: str, errand: Errand) -> tuple[Pod, bool]:
        """A CUDA build may need the driver even for --help, so the GPU is left out only if it is taken."""
        try:
            return self._launch(purpose, errand), True
        except Unschedulable:
            return self._launch(purpose, replace(errand, with_resources=False)), False

    def _run_pod(self, argv: Sequence[str], env: Mapping[str, str]) -> Output:
        """Only the container runtime knows the image's entrypoint, so running it takes a pod of its own."""
        with self._lock:
            pod, _ = self._launch_even_without_resources("run", Errand((), argv, env))
        try:
            pod.finished.wait(4 * TIMEOUT_S)
            if not (ending := pod.exit()):
                raise CannotRun("The image's entrypoint did not end.", NAME_THE_PROGRAM)
            return Output(ending.code, b"".join(self.cluster.log(pod.name, pod.container, pod.restarted())), "")
        finally:
            pod.remove()

    def _running_pod(self, needs_resources: bool = False) -> Pod:
        with self._lock:
            if trial := self._running_trial():
                return trial.pod
            if self._probe and (self._probe.finished.is_set() or needs_resources > self._probe_has_resources):
                self._remove_probe()
            if not self._probe and needs_resources:
                self._probe, self._probe_has_resources = self._launch("probe", _IDLE), True
            elif not self._probe:
                self._probe, self._probe_has_resources = self._launch_even_without_resources("probe", _IDLE)
            return self._probe

    def _remove_probe(self) -> None:
        if self._probe:
            self._probe.remove()
            self._probe = None

    def _execute(self, command: Sequence[str]) -> Output:
        with self._lock:
            pod = self._running_pod()
            return self.cluster.execute(pod.name, pod.container, command)

    def _running_trial(self) -> Meter | None:
        return next((trial for trial in self._trials if not trial.pod.finished.is_set()), None)

    def _latest_sample(self) -> PodSample | None:
        meters = (*(build._running_trial() for build in self._builds), self._idle_meter)
        return next((meter.sample for meter in meters if meter and meter.sample), None)
