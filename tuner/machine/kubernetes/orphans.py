"""Whose a pod is, and how pods are removed, those of tuners that were killed among them."""

import time
from contextlib import suppress

from tuner.core.errors import CannotRun
from tuner.machine.kubernetes.cluster import POLL_S, Cluster, Json, NotFound
from tuner.machine.kubernetes.template import LAUNCH_LABEL
from tuner.machine.launchers.stamp import Stamp

OWNER, HEARTBEAT = "tuner/owner", "tuner/heartbeat"
ABANDONED_S = 600  # far above the heartbeat, as two machines' clocks differ
REMOVAL_S = 180


def heartbeat() -> Json:
    return {HEARTBEAT: str(int(time.time()))}


def ownership() -> Json:
    return {OWNER: Stamp.own().model_dump_json()} | heartbeat()


def is_orphan(metadata: Json) -> bool:
    """A tuner on this machine is looked for. One on another machine is known only by its heartbeat."""
    try:
        owner = Stamp.model_validate_json(metadata["annotations"][OWNER])
        silent_s = time.time() - int(metadata["annotations"][HEARTBEAT])
    except (KeyError, ValueError):
        return False
    is_no_copy = metadata["labels"][LAUNCH_LABEL] == metadata["name"]
    return is_no_copy and (owner.is_gone() or (silent_s > ABANDONED_S and not owner.process()))


def remove_orphans(cluster: Cluster) -> list[str]:
    removed = []
    for kind in ("deployments", "pods"):
        for found in cluster.find(kind, labelSelector=LAUNCH_LABEL):
            if is_orphan(found["metadata"]):
                remove(cluster, kind, found["metadata"]["name"])
                removed.append(found["metadata"]["name"])
    return removed


def remove(cluster: Cluster, kind: str, name: str) -> None:
    """Returns when the pod has gone, since only then is its GPU free."""
    with suppress(NotFound):
        cluster.delete(kind, name)
    deadline = time.monotonic() + REMOVAL_S
    while any(cluster.find(listed, labelSelector=f"{LAUNCH_LABEL}={name}") for listed in {kind, "pods"}):
        if time.monotonic() > deadline:
            raise CannotRun(f"Pod {name} is still there {REMOVAL_S} s after its deletion.", "Check its node.")
        time.sleep(POLL_S)
