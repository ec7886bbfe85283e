"""Helm values, for charts/llama-server or for a key of the user's own chart."""

import re
import shlex

from tuner.core.errors import BadInput
from tuner.deliver.export.container import ADDRESS, container_for
from tuner.deliver.export.exported import Exported
from tuner.deliver.export.header import comments, header
from tuner.deliver.export.quoted_yaml import quoted_yaml

PRODUCT_LABEL = "nvidia.com/gpu.product"
KEY_SECRET = "llama-server-api-key"


def render(exported: Exported) -> str:
    container, command = container_for(exported), exported.command
    # Left without its key, the server would be open to the whole cluster. This way it waits for the Secret.
    needs_key = not {"--api-key", "LLAMA_API_KEY"}.isdisjoint(exported.left_out)
    values = {
        "image": container.image,
        "command": container.entrypoint,
        "args": exported.argv,
        "env": exported.env,
        "apiKeySecret": needs_key and {"name": KEY_SECRET},
        "workingDir": container.directory,
        "models": [{"mountPath": target, "hostPath": source} for target, source in container.mounts.items()],
        "gpu": exported.gpu_count != 1 and {"count": exported.gpu_count},
        "nodeSelector": _node_selector(exported),
        "healthPath": command.value("--api-prefix") and f"{command.value('--api-prefix')}/health",
        "healthScheme": command.value("--ssl-cert-file") and "HTTPS",
    }
    notes = [*header(exported, ADDRESS), *container.notes]
    if exported.device_files:
        notes.append(f"The pod needs {' and '.join(exported.device_files)}: ask for your device plugin's resource.")
    if needs_key:
        notes.append(f"Give the API key first: kubectl create secret generic {KEY_SECRET} --from-file=api-key=FILE")
    return comments(notes) + quoted_yaml({key: value for key, value in values.items() if value})


def render_at(exported: Exported, key: str) -> str:
    """The flags alone, since another chart has its own names for the rest. As in --set, `\\.` is a dot in a name."""
    names = [name.replace(r"\.", ".") for name in re.split(r"(?<!\\)\.", key)]
    if not all(names) or "[" in key:
        raise BadInput(
            f"'{key}' is not a path of keys.",
            "Write it as server.args. Helm replaces a list whole, so for a key inside one use 'tuner apply'.",
        )
    nested: object = exported.argv
    for name in reversed(names[1:]):
        nested = {name: nested}
    notes = header(exported)
    if exported.image:
        notes.append(f"Set your chart to the image {exported.image}.")
    if paths := [*exported.files, *exported.written_files]:
        start = f" Relative paths start in {exported.directory}." if exported.directory else ""
        notes.append(f"Your chart must mount {', '.join(paths)}.{start * exported.has_relative_paths}")
    if exported.env:
        notes.append(f"Set these variables too: {shlex.join(exported.variables)}")
    if any(re.search(r"\$[$(]|\{\{", word) for word in exported.argv):
        notes.append("A value holds $$, $( or {{. Unless your chart escapes it, Kubernetes or tpl will expand it.")
    selector = _node_selector(exported)
    return comments(notes) + quoted_yaml({names[0]: nested} | ({"nodeSelector": selector} if selector else {}))


def product_label(card_name: str) -> str:
    """The name as NVIDIA's GPU feature discovery writes it on a node."""
    return "-".join(re.sub(r"[^A-Za-z0-9_. -]", "", card_name).split())


def _node_selector(exported: Exported) -> dict[str, str]:
    """A node's label names one product."""
    names = {device.description for device in exported.card.members}
    is_labelled = exported.measured and exported.gpu_count and len(names) == 1
    return {PRODUCT_LABEL: product_label(*names)} if is_labelled else {}
