"""The life of one of the tuner's pods: made, awaited, watched and removed."""

import threading
import time
from contextlib import suppress

from tuner.core.errors import CannotRun
from tuner.machine.kubernetes import status
from tuner.machine.kubernetes.cluster import POLL_S, Cluster, Json, NotFound
from tuner.machine.kubernetes.orphans import heartbeat, remove
from tuner.machine.kubernetes.template import LAUNCH_LABEL
from tuner.machine.launchers.base import Exit

START_S = 1800  # a CUDA image, and a model that an init container downloads


class Pod:
    """Exists once its container has started, and may by then have ended."""

    def __init__(self, cluster: Cluster, manifest: Json, container: str) -> None:
        self.cluster, self.container = cluster, container
        self.finished = threading.Event()  # it has ended, is lost or is being removed
        self._kind, self._launch = manifest["kind"].lower() + "s", manifest["metadata"]["name"]
        self._exit: Exit | None = None
        self._fault: CannotRun | None = None
        self._removal = threading.Lock()
        self.removed = False
        self._beaten_at = time.monotonic()
        try:
            cluster.create(self._kind, manifest)
            self.seen = self._await_start()
        except BaseException:
            with suppress(CannotRun):  # the first error is the one to show
                self.remove()
            raise
        self.name: str = self.seen["metadata"]["name"]
        threading.Thread(target=self._watch, name=f"watch {self.name}", daemon=True).start()

    def exit(self) -> Exit | None:
        if self._fault:
            raise self._fault
        return self._exit

    def restarted(self) -> bool:
        return bool(status.container_status(self.cluster.get("pods", self.name), self.container).get("restartCount"))

    def remove(self) -> None:
        with self._removal:
            if not self.removed:
                self.finished.set()
                remove(self.cluster, self._kind, self._launch)
                self._exit, self.removed = self._exit or Exit(-15), True

    def _await_start(self) -> Json:
        began = clear_at = time.monotonic()
        patience = self.cluster.patience
        while time.monotonic() - began < START_S:
            self._beat()
            pods = self.cluster.find("pods", labelSelector=f"{LAUNCH_LABEL}={self._launch}")
            if pods and (status.ending(pods[0], self.container) or status.has_started(pods[0], self.container)):
                return pods[0]
            obstacle = status.obstacle(pods[0]) if pods else self._why_no_pod()
            is_overdue = time.monotonic() - began > patience.warning_s
            if not obstacle and pods and status.lacks_sandbox(pods[0]) and is_overdue:
                obstacle = self._warning(pods[0]["metadata"]["name"])
            if not obstacle:
                clear_at = time.monotonic()
            elif time.monotonic() - clear_at > patience.obstacle_s:
                raise obstacle
            time.sleep(POLL_S)
        remedy = "Pull the image and fetch the model on the node first."
        raise CannotRun(f"Pod {self._launch} did not start in {START_S // 60} minutes.", remedy)

    def _why_no_pod(self) -> CannotRun | None:
        if self._kind == "pods":
            return status.deleted(self._launch)
        for condition in self.cluster.get(self._kind, self._launch)["status"].get("conditions", ()):
            if condition["type"] == "ReplicaFailure":
                cause = f"The cluster refuses the trial's pod: {condition['message']}."
                return CannotRun(cause, "Check the namespace's quotas and policies.")
        return None

    def _warning(self, name: str) -> CannotRun | None:
        for event in self.cluster.find("events", fieldSelector=f"involvedObject.name={name},type=Warning"):
            if event["reason"] in ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox"):
                remedy = "Check the workload's volumes and runtime class."
                return CannotRun(f"Pod {name} cannot start: {event['message']}.", remedy)
        return None

    def _watch(self) -> None:
        answered_at = time.monotonic()
        while not self.finished.is_set():
            try:
                self._beat()
                pod = self.cluster.get("pods", self.name)
            except NotFound:
                self._finish(fault=status.deleted(self.name))
            except CannotRun as outage:
                if time.monotonic() - answered_at > self.cluster.patience.outage_s:
                    self._finish(fault=outage)
            else:
                answered_at = time.monotonic()
                self._judge(pod)
            self.finished.wait(POLL_S)

    def _judge(self, pod: Json) -> None:
        try:
            if ending := status.ending(pod, self.container):
                self._finish(ending)
        except CannotRun as fault:
            self._finish(fault=fault)

    def _finish(self, ending: Exit | None = None, fault: CannotRun | None = None) -> None:
        if not self.finished.is_set():  # our own removal is no fault
            self._exit, self._fault = ending, fault
            self.finished.set()

    def _beat(self) -> None:
        if time.monotonic() - self._beaten_at > self.cluster.patience.heartbeat_s:
            self.cluster.patch(self._kind, self._launch, {"metadata": {"annotations": heartbeat()}})
            self._beaten_at = time.monotonic()
