"""What a config needs around it in order to run in a container."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath, PureWindowsPath

from tuner.deliver.export.exported import Exported

UPSTREAM_IMAGE = "ghcr.io/ggml-org/llama.cpp:server"
TAGS = {"CUDA": "-cuda", "ROCm": "-rocm", "Vulkan": "-vulkan", "SYCL": "-intel"}
PORT = 8080
ADDRESS = ("--host", "0.0.0.0", "--port", str(PORT))


@dataclass(frozen=True)
class Container:
    image: str
    entrypoint: tuple[str, ...]
    directory: str  # empty for the image's own
    mounts: Mapping[str, str]  # container path to host path
    notes: tuple[str, ...]


def container_for(exported: Exported) -> Container:
    """A file that no mount of the user's covers is mounted under its own path, so that the flags stay as they are."""
    mounts, notes = dict(exported.mounts), []
    directory = ""
    for file in exported.files:
        path = posixpath.normpath(posixpath.join(exported.directory, file))
        if PureWindowsPath(path).drive or not posixpath.isabs(path):
            notes.append(f"Mount {file} yourself, and give its path inside the container.")
            continue
        directory = directory if posixpath.isabs(file) else exported.directory
        if not any(PurePosixPath(path).is_relative_to(target) for target in mounts):
            mounts[_mounted(path)] = _mounted(path)
    if exported.written_files:
        notes.append(f"The server writes to {', '.join(exported.written_files)}. Give it a writable mount there.")
    if "MTL" in exported.card.backends:
        notes.append("A container cannot use Metal. Run this config as a process.")
    if exported.image is None:
        notes.append("No image was measured. Set one of the same engine and build: flags and speed vary with both.")
    elif mounts != exported.mounts:
        notes.append("The mounts assume that the files have the same paths on the host. Check them.")
    return Container(
        image=exported.image
        or UPSTREAM_IMAGE + next((tag for name, tag in TAGS.items() if name in exported.card.backends), ""),
        entrypoint=exported.program if exported.image else (),
        directory=directory,
        mounts=mounts,
        notes=tuple(notes),
    )


def _mounted(path: str) -> str:
    """What to mount. A model's shards lie beside it, and in the Hugging Face cache it is a link out of its snapshot.

    Any other file is mounted alone, since its folder may be /etc or hold other keys.
    """
    if repository := re.match(r"(.*/models--[^/]+)/snapshots/", path):
        return repository[1]
    folder = posixpath.dirname(path)
    return folder if path.lower().endswith(".gguf") and folder != "/" else path
