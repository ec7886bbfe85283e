"""Shapes of deployment that are not read, so that each can be refused by its name."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tuner.deployments.words import BY_SUFFIX
from tuner.deployments.yaml_text import scalar

REMEDY = (
    "Give the command that it starts with --command, or what is running as container:NAME or as the pod's manifest."
)
_BY_NAME = {
    r"(?:gnu)?makefile|.*\.mk": "a Makefile",
    r".*\.py": "a Python program",
    r".*\.(?:[cm]?js|ts)": "a JavaScript program",
    r".*\.nix": "a Nix expression",
    r".*\.tf": "a Terraform file",
    r".*\.(?:hcl|nomad)": "a Nomad job",
    r".*\.plist": "a launchd job",
    r".*\.md": "a Markdown page",
    r".*\.(?:j2|jinja2?|tmpl|template)": "a template",
    r".*\.(?:kube|pod)": "a Podman quadlet of a pod",
    r"\.?(?:just|proc|model|jenkins|vagrant|earth|tilt)file": "a {name}",
}
_BY_GROUP = {"llmkube": "LLMKube", "kserve": "KServe", "kubeai": "KubeAI", "argoproj": "Argo", "knative": "Knative"}
_ABOUT_FLAGS = re.compile(r"\b(?:args|extraArgs|command|env|envFrom)\b|LLAMA_ARG_")


def unread_file(path: Path, text: str) -> str | None:
    """What a file is, unless it is a script for sh, cmd or PowerShell."""
    if re.search(r"(?m)^\[program:", text):
        return "a supervisord config"
    if interpreter := re.match(r"#! *(?:\S*/env +(?:-\S+ +)*)?(?:\S*/)?([\w-]+)", text):
        is_shell = re.fullmatch(r"(?:ba|da|a|k|z)?sh|pwsh|with-contenv", interpreter[1])
        return None if is_shell else f"a script for {interpreter[1]}"
    if named := next((what for name, what in _BY_NAME.items() if re.fullmatch(name, path.name, re.I)), None):
        return named.format(name=path.name)
    if path.suffix.lower() in (*BY_SUFFIX, ".ini") or not text.strip():
        return None
    if path.suffix.lower() in (".txt", ".command", ""):
        is_data = re.match(r"(?:\s*#.*\n)*\s*(?:[\w-]+:\s|---|<[?\w]|\{\s*\")", text)
        return "YAML, JSON or XML under another name" if is_data else None
    return f"a {path.suffix} file"


def unread_object(resource: Mapping[str, Any]) -> str | None:
    """What a Kubernetes object is, if it is one from which an operator may make a server."""
    group, kind = scalar(resource.get("apiVersion")).rpartition("/")[0], scalar(resource.get("kind"))
    owner = next((name for word, name in _BY_GROUP.items() if word in group), None)
    is_custom = "." in group and not group.endswith("k8s.io")
    is_about_us = owner == "LLMKube" or re.search(r"(?i)llama[._-]?(?:cpp|server)|\.gguf", str(resource.get("spec")))
    if is_custom and is_about_us and not re.search("Monitor|Route|Secret|Policy|Rule|Dashboard|Certificate", kind):
        return f"{owner or group}'s {kind}"
    return None


def sets_flags(patch: object) -> bool:
    """Whether a Kustomize patch may change a container's command or variables."""
    return bool(_ABOUT_FLAGS.search(str(patch)))
