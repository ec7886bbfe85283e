"""The servers in a set of Kubernetes objects."""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from tuner.deployments.deployment import REFERENCE, Deployment, unknown
from tuner.deployments.files import Files
from tuner.deployments.llama_swap import behind_llama_swap
from tuner.deployments.script import servers_in
from tuner.deployments.unread import unread_object
from tuner.deployments.words import substituted
from tuner.deployments.yaml_text import dig, items, mapping, scalar

Object = Mapping[str, Any]


def read_objects(objects: Sequence[Object], files: Files) -> list[Deployment]:
    servers = []
    for workload in objects:
        pod = pod_spec(workload)
        if "containers" not in pod and (shape := unread_object(workload)):
            files.unread.append(f"{dig(workload, 'metadata', 'name')} is {shape}")
        others = tuple(other for other in objects if other is not workload) if "containers" in pod else ()
        for container in items(pod, "containers"):
            servers += _container(container, workload, others, files)
        for container in items(pod, "initContainers"):
            env = _environment(container, others)
            files.note_bystander([_expand(str(word), env) for word in _written(container)], env)
    theirs = str([pod_spec(server.workload) for server in servers])
    for one in objects:
        name = scalar(dig(one, "metadata", "name"))
        data = None if repr(name) in theirs else one.get("data")  # what a server's pod reads is seen through the pod
        for field in _fields({"spec": one.get("spec"), "data": data}, name):
            files.note_bystander(field)
    return servers


def pod_spec(workload: Object | None) -> dict[str, Any]:
    return mapping(workload, "spec", "template", "spec") or mapping(workload, "spec")


def mounted_text(server: Deployment, path: str) -> str | None:
    """A file that a ConfigMap puts into the server's container."""
    pod, container = pod_spec(server.workload), _own_container(server)
    volumes = {str(dig(volume, "name")): dig(volume, "configMap", "name") for volume in items(pod, "volumes")}
    file = PurePosixPath(path)
    for mount in items(container, "volumeMounts"):
        if PurePosixPath(scalar(dig(mount, "mountPath"))) in (file, file.parent):
            data = _data(server.objects, "ConfigMap", volumes.get(str(dig(mount, "name")))) or {}
            return data.get(scalar(dig(mount, "subPath")) or file.name)
    return None


def absent_config_maps(server: Deployment) -> list[str]:
    """Those that give the server variables, and that only the cluster holds."""
    absent = _absent_sources(_own_container(server), server.objects)
    return [scalar(one.get("name")) for kind, one in absent if kind == "ConfigMap" and not one.get("optional")]


def _sources(container: Any) -> Iterator[tuple[str, Mapping[str, Any], str]]:
    """The kind, the reference and the prefix of each `envFrom`."""
    for source in items(container, "envFrom"):
        kind, key = ("Secret", "secretRef") if dig(source, "secretRef") else ("ConfigMap", "configMapRef")
        yield kind, mapping(source, key), scalar(dig(source, "prefix"))


def _absent_sources(container: Any, objects: Sequence[Object]) -> list[tuple[str, Mapping[str, Any]]]:
    return [(kind, one) for kind, one, _ in _sources(container) if _data(objects, kind, one.get("name")) is None]


def _own_container(server: Deployment) -> Any:
    containers = items(pod_spec(server.workload), "containers")
    return next((each for each in containers if dig(each, "name") == server.container), None)


def _written(container: Any) -> list[Any]:
    return [*items(container, "command"), *items(container, "args")]


def _fields(node: Any, place: str) -> Iterator[tuple[str, Any]]:
    """All but those that make up a container's command."""
    if isinstance(node, dict):
        carriers = ("command", "args", "env") if "image" in node else ()
        for key in node.keys() - {*carriers, "annotations"}:  # a checksum there is meant to follow
            yield from _fields(node[key], f"{place}.{key}")
    elif isinstance(node, list):
        for index, item in enumerate(node):
            yield from _fields(item, f"{place}[{index}]")
    else:
        yield place, node


def _container(container: Any, workload: Object, others: tuple[Object, ...], files: Files) -> list[Deployment]:
    env, absent = _environment(container, others), _absent_sources(container, others)
    unseen = "is not among the files. Only a study in the cluster sees its flags."
    notes = [f"{kind} {source.get('name')} {unseen}" for kind, source in absent]
    written = _written(container)
    values = [dig(entry, "value") or "" for entry in items(container, "env")]
    if bare := sum(not isinstance(word, str) for word in (*written, *values)):
        notes.append(f"{bare} of the container's args and variables lack quotes; Kubernetes takes only strings.")
    volumes = {str(dig(one, "name")): dig(one, "hostPath", "path") for one in items(pod_spec(workload), "volumes")}
    folder = scalar(dig(container, "workingDir"))
    base = Deployment(
        env=env,
        image=scalar(dig(container, "image")) or None,
        cwd=Path(folder) if folder else None,
        mounts={
            scalar(dig(mount, "mountPath")): str(PurePosixPath(str(host), scalar(dig(mount, "subPath"))))
            for mount in items(container, "volumeMounts")
            if (host := volumes.get(str(dig(mount, "name"))))
        },
        memory_limit_bytes=_quantity(scalar(dig(container, "resources", "limits", "memory"))),
        workload=workload,
        container=scalar(dig(container, "name")),
        objects=others,
        notes=tuple(notes),
    )
    words = [_expand(scalar(word), env) for word in written]
    name, text_at = scalar(dig(workload, "metadata", "name")), partial(mounted_text, base)
    servers = behind_llama_swap(base, words, text_at, files) or servers_in(
        replace(base, name=name), words, files, text_at
    )
    return [
        _without_variables(_with_doubts(server, bool(absent)), _from_secrets(container, others)) for server in servers
    ]


def _with_doubts(server: Deployment, has_unseen_variables: bool) -> Deployment:
    """A value that only the cluster knows leaves a gap that is seen. Whole flags and switches would vanish."""
    variables = (value for name, value in server.env.items() if name.startswith("LLAMA_ARG_"))
    references = {name for word in (*server.argv, *variables) for name in REFERENCE.findall(word)}
    lost = sorted(references - set(server.settled().unresolved))
    why = "The server gets flags from {}, whose value only the cluster knows."
    doubts = (why.format(name) for name in lost if has_unseen_variables or name.startswith("$("))
    return replace(server, undecided=(*server.undecided, *doubts))


def _from_secrets(container: Any, objects: Sequence[Object]) -> set[str]:
    """The names of the variables that Secrets fill, but for those that stand for flags."""
    names = {scalar(dig(one, "name")) for one in items(container, "env") if dig(one, "valueFrom", "secretKeyRef")}
    for source in items(container, "envFrom"):
        data = _data(objects, "Secret", dig(source, "secretRef", "name")) or {}
        names |= {scalar(dig(source, "prefix")) + key for key in data}
    return {name for name in names if not name.startswith("LLAMA_ARG_")}


def _without_variables(server: Deployment, names: set[str]) -> Deployment:
    """Whatever it is called, a Secret's value is neither shown nor stored. A trial's pod gets it from the cluster."""
    return replace(server, env={name: value for name, value in server.env.items() if name not in names})


def _environment(container: Any, objects: Sequence[Object]) -> dict[str, str]:
    """`env` beats `envFrom`."""
    env: dict[str, str] = {}
    for kind, source, prefix in _sources(container):
        env |= {prefix + name: value for name, value in (_data(objects, kind, source.get("name")) or {}).items()}
    for entry in items(container, "env"):
        name, secret = scalar(dig(entry, "name")), dig(entry, "valueFrom", "secretKeyRef")
        if dig(entry, "valueFrom"):
            reference = secret or dig(entry, "valueFrom", "configMapKeyRef")
            data = _data(objects, "Secret" if secret else "ConfigMap", dig(reference, "name")) or {}
            env[name] = data.get(scalar(dig(reference, "key")), unknown(f"$({name})"))
        else:
            env[name] = _expand(scalar(dig(entry, "value")), env)
    return env


def _data(objects: Sequence[Object], kind: str, name: str | None) -> dict[str, str] | None:
    found = next((each for each in objects if (each.get("kind"), dig(each, "metadata", "name")) == (kind, name)), None)
    if found is None:
        return None
    data = {str(key): scalar(value) for key, value in mapping(found, "data").items()}
    for key, value in data.items() if kind == "Secret" else ():
        data[key] = unknown(f"$({key})")
        with suppress(ValueError):  # encrypted, or no text
            data[key] = base64.b64decode(value, validate=True).decode()
    return data | {str(key): scalar(value) for key, value in mapping(found, "stringData").items()}


def _expand(word: str, env: Mapping[str, str]) -> str:
    """The kubelet's $(NAME), which it leaves standing where there is no such variable."""

    def value(found: re.Match[str]) -> str:
        if not found[1]:
            return "$"
        return env.get(found[1], unknown(found[0]) if found[1].isupper() else found[0])

    return substituted(r"\$\$|\$\(([\w.-]+)\)", value, word)


def _quantity(text: str) -> int | None:
    found = re.fullmatch(r"(\d{1,20}(?:\.\d+)?)([kKMGT]?)(i?)", text)
    return (
        int(float(found[1]) * (1024 if found[3] else 1000) ** " KMGT".index(found[2].upper() or " ")) if found else None
    )
