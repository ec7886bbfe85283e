"""A path or a container, the shape that it has, and the servers in it."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any

from tuner.core.errors import BadInput, suggest
from tuner.core.files import read_text
from tuner.core.paths import at_home
from tuner.deployments import dockerfile
from tuner.deployments.chart import Chart
from tuner.deployments.compose import read_compose
from tuner.deployments.container import read_container
from tuner.deployments.deployment import Deployment
from tuner.deployments.doubts import decided
from tuner.deployments.files import MAX_DEPLOYMENT_FILE_MIB, Files, is_file
from tuner.deployments.helm_release import release_objects
from tuner.deployments.kubernetes import mounted_text, read_objects
from tuner.deployments.llama_swap import is_llama_swap, read_llama_swap
from tuner.deployments.mentions import YAML_SUFFIXES
from tuner.deployments.programs import is_server_image
from tuner.deployments.router import read_presets
from tuner.deployments.script import read_script
from tuner.deployments.systemd import read_unit
from tuner.deployments.unread import REMEDY, sets_flags, unread_file
from tuner.deployments.words import BY_SUFFIX
from tuner.deployments.yaml_text import dig, documents, items, mapping

_SUFFIXES = (".yaml", ".yml", ".ini", ".service", ".container", *BY_SUFFIX)
_PATCH_KEYS = ("patches", "patchesStrategicMerge", "patchesJson6902", "replacements")
# Where values name no model in args or env, the chart's templates make flags from keys of its own.
_NAMES_MODEL = re.compile(r"(?<![\w-])(?:-m|--model\S*|-hf|--hf-repo|-mu)\b|LLAMA_ARG_(?:MODEL|HF_REPO)")


def read_deployment(
    source: str, *, select: str | None = None, values: Sequence[Path] = (), sets: Sequence[str] = ()
) -> Deployment:
    """The server in a file, a folder or `container:NAME`. `values` and `sets` are for a Helm chart."""
    return decided(Source(source, select=select, values=values, sets=sets).server)


class Source:
    """Reads once on creation, and again with any edits."""

    def __init__(
        self, source: str, *, select: str | None = None, values: Sequence[Path] = (), sets: Sequence[str] = ()
    ) -> None:
        self.name = source
        self.path = None if source.startswith("container:") else at_home(source).absolute()
        self.files = Files()
        overrides = [at_home(path).absolute() for path in values]
        self.chart = _chart_around(self.path, overrides, sets) if self.path else None
        if (values or sets) and not self.chart:
            raise BadInput(f"--values and --set are for a Helm chart, and {source} is none.", "Leave them out.")
        self.servers = self.read(self.files)
        self.server = self._choose(select)

    @cached_property
    def bystanders(self) -> Counter[str]:
        """Those that are the same in every reading: a chart may make up a password each time."""
        again = Files(self.files.saved)
        if self.chart:
            self.read(again)
        return Counter(self.files.bystanders) & Counter((again if self.chart else self.files).bystanders)

    @cached_property
    def neighbours(self) -> list[str]:
        """The texts of the scripts, units and YAML files beside this one that are no part of it."""
        texts = []
        for path in self.path.parent.iterdir() if self.path else ():
            if path.suffix in _SUFFIXES and path not in self.files.saved and is_file(path):
                with suppress(BadInput):
                    texts.append(read_text(path, MAX_DEPLOYMENT_FILE_MIB))
        return texts

    def read(self, files: Files) -> dict[str, Deployment]:
        if not self.path:
            found = read_container(self.name.removeprefix("container:"), files)
        elif self.chart:
            found = self.chart.servers(files)
        elif self.path.is_dir():
            present = [path for path in sorted(self.path.iterdir()) if path.is_file() and ".override." not in path.name]
            found = _read_files([path for path in present if path.suffix in _SUFFIXES], files)
            found = found or _read_files([path for path in present if dockerfile.NAME.fullmatch(path.name)], files)
        else:
            found = _read_files([self.path], files)
        found = _without_lookalikes(found, files)
        found = [model for server in found for model in self._behind_router(server.settled(), files)]
        totals, seen = Counter(server.name for server in found), Counter[str]()
        named, notes = {}, [*files.lookalikes(), *(f"{what}, which is not read." for what in files.unread)]
        for server in found:
            seen[server.name] += 1
            name = server.name if totals[server.name] == 1 else f"{server.name}-{seen[server.name]}"
            named[name] = replace(server, name=name, notes=(*server.notes, *notes))
        return named

    def _behind_router(self, server: Deployment, files: Files) -> list[Deployment]:
        """A router starts one server for each preset."""
        preset = str(dict(zip(server.argv, server.argv[1:], strict=False)).get("--models-preset", ""))
        if not preset:
            return [server]
        places = server.places_of(preset)
        if self.path and server.workload:  # Kustomize makes the ConfigMap from a file nearby
            folder = self.path if self.path.is_dir() else self.path.parent
            places += [each / PureWindowsPath(preset).name for each in (folder, *sorted(folder.iterdir()))]
        text = mounted_text(server, preset) or next((files.text(path) for path in places if is_file(path)), None)
        if text is None:
            return [
                replace(server, notes=(*server.notes, f"This is a router, and its presets ({preset}) are not here."))
            ]
        return read_presets(text, preset, server)

    def _choose(self, select: str | None) -> Deployment:
        if not self.servers and self.files.unread:
            raise BadInput(f"{self.files.unread[0]}, which is not read.", REMEDY)
        if not self.servers:
            charts = [chart.parent.name for chart in sorted(self.path.glob("*/Chart.yaml"))] if self.path else []
            shapes = "a chart, manifest, Compose file, Dockerfile, llama-swap config, preset, unit, quadlet or script"
            remedy = (
                f"Give one of its charts: {', '.join(charts)}."
                if charts
                else f"Give {shapes} that starts one itself, or its command with --command."
            )
            raise BadInput(" ".join([f"Found no llama-server in {self.name}.", *self.files.lookalikes()]), remedy)
        if select is None and len(self.servers) > 1:
            raise BadInput(
                f"{self.name} holds {len(self.servers)} servers: {', '.join(self.servers)}.",
                "Choose one with --select NAME.",
            )
        if select is not None and select not in self.servers:
            raise BadInput(f"{self.name} has no server named '{select}'.", suggest(select, self.servers))
        return self.servers[select or next(iter(self.servers))]


def _chart_around(path: Path, values: list[Path], sets: Sequence[str]) -> Chart | None:
    """A chart's folder, or any of its templates or values files, stands for the chart."""
    if is_file(path / "Chart.yaml"):
        return Chart(path, values, sets)
    folder = next((parent for parent in path.parents if is_file(parent / "Chart.yaml")), None)
    if not folder or not path.exists():
        return None
    if path.relative_to(folder).parts[0] in ("templates", "Chart.yaml", "values.yaml", "OlaresManifest.yaml"):
        return Chart(folder, values, sets)
    return Chart(folder, [path, *values], sets) if "values" in path.name else None


def _without_lookalikes(servers: Sequence[Deployment], files: Files) -> list[Deployment]:
    """A container that only shares the variables of a real server is none. Nor is a server two for being read twice."""
    sure = [server for server in servers if server.program or server.argv or is_server_image(server.image)]
    for server in servers if sure else ():
        if server not in sure:
            files.note_bystander(server.name, server.env)
    distinct: dict[object, Deployment] = {}
    for server in sure or servers:
        key = server.name, server.container, server.settled().argv
        if key not in distinct or (server.image and not distinct[key].image):
            distinct[key] = server
    return list(distinct.values())


def _read_files(paths: Sequence[Path], files: Files) -> list[Deployment]:
    servers: list[Deployment] = []
    objects: list[dict[str, Any]] = []
    unseen = []
    for path in paths:
        text = files.text(path)
        if path.suffix.lower() in YAML_SUFFIXES:
            is_kubernetes = bool(re.search(r'(?m)^[\s{]*"?apiVersion"?:', text))
            for document in documents(text, path, kubernetes=is_kubernetes):
                if "services" in document or "include" in document:
                    servers += read_compose(document, path, files)
                elif is_llama_swap(document):
                    servers += read_llama_swap(document, Deployment(cwd=path.parent), files)
                else:
                    objects += _objects(document, path, files)
                    if dig(document, "spec", "valuesFrom"):
                        unseen.append(f"In {path.name}, valuesFrom is not followed, and may set flags.")
        elif dockerfile.NAME.fullmatch(path.name):
            servers += dockerfile.read_dockerfile(path, files)
        elif re.search(r"(?m)^\[(?:Service|Container)\]", text) and path.suffix not in BY_SUFFIX:
            servers += read_unit(path, files)
        elif shape := unread_file(path, text):
            files.unread.append(f"{path.name} is {shape}")
        elif path.suffix.lower() == ".ini":
            servers += read_presets(text, path, Deployment(cwd=path.parent))
        else:
            servers += read_script(path, files)
    in_pods = read_objects(objects, files)
    if in_pods:
        _refuse_patches(paths[0].with_name("kustomization.yaml"), in_pods)
    return servers + [replace(server, undecided=(*server.undecided, *unseen)) for server in in_pods]


def _objects(document: dict[str, Any], path: Path, files: Files) -> list[dict[str, Any]]:
    if "kind" in document and document["kind"] != "HelmRelease":
        return [item for item in items(document, "items") or [document] if isinstance(item, dict)]
    if sets_flags(dig(document, "spec", "postRenderers")):
        files.unread.append(f"{path.name} has a post-renderer that patches a command or its variables")
        return []
    # Without a kind, these are values for a chart that is kept elsewhere.
    release = document if "kind" in document else {"metadata": {"name": path.stem}, "spec": {"values": document}}
    objects, values = release_objects(release), mapping(release, "spec", "values")
    if "controllers" not in values and not _NAMES_MODEL.search(str(objects)):
        if is_server_image(str(values)):
            files.unread.append(f"{path.name} has values for a chart that is not here")
        return []
    return objects


def _refuse_patches(path: Path, servers: Sequence[Deployment]) -> None:
    for kustomization in documents(read_text(path), path) if is_file(path) else ():
        for patch in (one for key in _PATCH_KEYS for one in items(kustomization, key)):
            file = path.parent / str(dig(patch, "path") or patch)
            text = f"{patch} {read_text(file) if is_file(file) else ''}"
            is_for_others = "name" in text and not any(
                str(dig(one.workload, "metadata", "name")) in text for one in servers
            )
            if sets_flags(text) and not is_for_others:
                raise BadInput(
                    f"{path.name} patches a command or its variables, and Kustomize's patches are not read.",
                    "Give the file that 'kubectl kustomize' prints.",
                )
