"""A Compose file with one service."""

from collections.abc import Iterable
from pathlib import PureWindowsPath

from tuner.deliver.export.container import ADDRESS, PORT, container_for
from tuner.deliver.export.exported import Exported
from tuner.deliver.export.header import comments, header
from tuner.deliver.export.quoted_yaml import quoted_yaml


def render(exported: Exported) -> str:
    container = container_for(exported)
    device = {"driver": "nvidia", "count": exported.gpu_count, "capabilities": ["gpu"]}
    service = {
        "image": container.image,
        "entrypoint": _literals(container.entrypoint),
        "command": _literals((*exported.argv, *ADDRESS)),
        "environment": {name: _literal(value) for name, value in exported.env.items()},
        "working_dir": _literal(container.directory),
        "ports": [f"127.0.0.1:{PORT}:{PORT}"],
        "volumes": [_literal(f"{source}:{target}:ro") for target, source in container.mounts.items()],
        "devices": [f"{node}:{node}" for node in exported.device_files],
        "deploy": exported.gpu_count and {"resources": {"reservations": {"devices": [device]}}},
        "restart": "unless-stopped",
    }
    document: dict[str, object] = {"services": {"llama-server": {key: one for key, one in service.items() if one}}}
    if volumes := [source for source in container.mounts.values() if PureWindowsPath(source).name == source]:
        document["volumes"] = {name: {"external": True} for name in volumes}
    return comments([*header(exported, ADDRESS), *container.notes]) + quoted_yaml(document)


def _literal(text: str) -> str:
    """Compose would fill in $NAME, inside quotes too."""
    return text.replace("$", "$$")


def _literals(words: Iterable[str]) -> list[str]:
    return [_literal(word) for word in words]
