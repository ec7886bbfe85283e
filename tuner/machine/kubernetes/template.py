"""The user's workload, and the pods that are made from it. No I/O."""

import copy
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import PurePosixPath
from typing import Any

from tuner.core.errors import BadInput, suggest
from tuner.machine.kubernetes.cluster import Json
from tuner.machine.launchers.local import STOP_GRACE_S, acts_as_flag

LAUNCH_LABEL = "tuner/launch"
OLARES_GPU = "applications.app.bytetrade.io/gpu-inject"  # its webhook gives a GPU to no bare pod
NAME_THE_PROGRAM = "Give the server's path in the image with --binary, together with --launcher kubernetes."

_CONTROLLER_LABELS = {"pod-template-hash", "controller-revision-hash", "statefulset.kubernetes.io/pod-name"}
_POD_DROPS = (
    *("readinessGates", "hostname", "subdomain", "topologySpreadConstraints"),  # of use only to a serving replica
    *("ephemeralContainers", "activeDeadlineSeconds", "priority", "preemptionPolicy", "overhead"),  # from a live pod
    "hostPID",  # memory is summed over the processes in sight
)
_CONTAINER_DROPS = ("livenessProbe", "readinessProbe", "startupProbe", "lifecycle", "ports", "command", "args", "tty")


@dataclass(frozen=True)
class PodTemplate:
    namespace: str | None
    labels: Json  # without those that the workload's controller selects
    selected: Json  # those
    annotations: Json
    deployment_annotations: Json  # where there are any, pods must come from a Deployment
    pod: Json  # the spec, without its containers
    container: Json
    program: tuple[str, ...]  # empty for the image's entrypoint


def read_template(
    workload: Mapping[str, Any], container: str | None, program: Sequence[str] = (), image: str | None = None
) -> PodTemplate:
    source = json.loads(json.dumps(workload, default=str))
    metadata, spec = source.get("metadata") or {}, source.get("spec") or {}
    template = source if source.get("kind") == "Pod" else spec.get("template") or {}
    pod, pod_metadata = _without(template.get("spec"), _POD_DROPS), template.get("metadata") or {}
    server = _choose(pod.pop("containers", None) or [], container)
    for claim in spec.get("volumeClaimTemplates") or ():
        name = claim["metadata"]["name"]
        volume = {"name": name, "persistentVolumeClaim": {"claimName": f"{name}-{metadata['name']}-0"}}
        pod["volumes"] = [*(other for other in pod.get("volumes") or () if other["name"] != name), volume]
    selector = spec.get("selector") or {}
    keys = {*(selector.get("matchLabels") or ()), *(rule["key"] for rule in selector.get("matchExpressions") or ())}
    labels = _without(pod_metadata.get("labels"), keys | _CONTROLLER_LABELS)
    return PodTemplate(
        namespace=metadata.get("namespace"),
        labels=labels,
        selected=_without(pod_metadata.get("labels"), labels),
        annotations=pod_metadata.get("annotations") or {},
        deployment_annotations={k: v for k, v in (metadata.get("annotations") or {}).items() if k == OLARES_GPU},
        pod=pod,
        container=_without(server, _CONTAINER_DROPS) | ({"image": image} if image else {}),
        program=tuple(program) or _own_program(server),
    )


def _choose(containers: Sequence[Json], name: str | None) -> Json:
    by_name = {container["name"]: container for container in containers}
    if not by_name:
        raise BadInput("The workload has no containers.", "Give a Deployment, a StatefulSet or a Pod.")
    if name is None and len(by_name) > 1:
        raise BadInput("The workload has several containers.", f"Select the server among: {', '.join(by_name)}.")
    if name is not None and name not in by_name:
        raise BadInput(f"The workload has no container '{name}'.", suggest(name, by_name))
    return by_name[name] if name else containers[0]


def _own_program(container: Json) -> tuple[str, ...]:
    program = tuple(takewhile(lambda word: not word.startswith("-"), map(str, container.get("command") or ())))
    if program and PurePosixPath(program[-1]).name in ("sh", "bash"):
        raise BadInput(f"Container {container['name']} runs a script.", NAME_THE_PROGRAM)
    return program


def unselected_labels(template: PodTemplate, services: Iterable[Json]) -> Json:
    """The labels with which a trial can be sent none of the user's traffic."""
    labels = (template.labels | template.selected).items()
    selectors = (service["spec"].get("selector") or {} for service in services)
    return _without(template.labels, [key for selector in selectors if selector.items() <= labels for key in selector])


def inherited_env(container: Json, keys: Mapping[tuple[str, str], Sequence[str]]) -> list[Json]:
    """The container's `envFrom` and `env` as one list, without the variables that act as flags.

    A pod cannot unset a variable, and the server does not take an empty one for unset, so each `envFrom` becomes one
    reference for each of its `keys`. The values stay in the cluster. A later entry wins, as `env` does over `envFrom`.
    """
    entries: list[Json] = [
        {"name": prefix + key, "valueFrom": {f"{kind}KeyRef": {"name": name, "key": key}}}
        for kind, name, prefix, _ in env_sources(container)
        for key in keys[kind, name]
    ]
    entries += container.get("env") or ()
    return [entry for entry in entries if not acts_as_flag(entry["name"])]


def env_sources(container: Json) -> list[tuple[str, str, str, bool]]:
    """The kind, name and prefix of each `envFrom`, and whether it is optional."""
    return [
        (kind, reference["name"], source.get("prefix") or "", bool(reference.get("optional")))
        for source in container.get("envFrom") or ()
        for kind in ("configMap", "secret")
        if (reference := source.get(f"{kind}Ref"))
    ]


@dataclass(frozen=True)
class Errand:
    """What one pod is for."""

    command: Sequence[str]
    args: Sequence[str]
    env: Mapping[str, str]
    with_resources: bool = True  # false for a pod that must fit beside the user's own server


def manifest(template: PodTemplate, errand: Errand, name: str, annotations: Json, node: str | None) -> Json:
    """A Pod, or a Deployment of one. `template.container` must hold no `envFrom` any more."""
    pod, container = copy.deepcopy((template.pod, template.container))
    container |= {"command": list(map(_literal, errand.command)), "args": list(map(_literal, errand.args))}
    container["env"] += [{"name": key, "value": _literal(value)} for key, value in errand.env.items()]
    pod |= {"containers": [container], "terminationGracePeriodSeconds": STOP_GRACE_S}
    if not errand.with_resources:
        container.pop("resources", None)
        pod = _without(pod, ("resources", "resourceClaims"))
    if node:  # every figure of a study comes from one machine and one build, though the image's tag may move
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        pod["affinity"] = (pod.get("affinity") or {}) | {"nodeAffinity": required}
        if container.get("imagePullPolicy") != "Never":
            container["imagePullPolicy"] = "IfNotPresent"
    own = {LAUNCH_LABEL: name}
    labels = template.labels | own
    if not (template.deployment_annotations and errand.with_resources):
        metadata = {"name": name, "labels": labels, "annotations": template.annotations | annotations}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod | {"restartPolicy": "Never"}}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "labels": own, "annotations": template.deployment_annotations | annotations},
        "spec": {
            "replicas": 1,
            "selector": {"matchLabels": own},
            "template": {"metadata": {"labels": labels, "annotations": template.annotations}, "spec": pod},
        },
    }


def _literal(text: str) -> str:
    """The kubelet expands `$(NAME)`, and reads `$$` as `$`."""
    return text.replace("$", "$$")


def _without(mapping: Json | None, keys: Iterable[str]) -> Json:
    dropped = set(keys)
    return {key: value for key, value in (mapping or {}).items() if key not in dropped}
