"""Container images for the test cluster, made of this machine's own tools so that no registry is needed."""

import hashlib
import io
import json
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

IMAGE = "localhost/llama-server:test"
SANDBOX_IMAGE = "localhost/sandbox:test"
IMAGE_WITH_FLAGS = f"{IMAGE}-with-flags"
TOOLS = ("sh", "cat", "env", "grep", "head", "sleep", "stat", "tail")
GLIBC = ("libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libresolv.so.2")  # the engine's other needs


def _add(archive, name, data):
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode = len(data), 0o755
    archive.addfile(entry, io.BytesIO(data))


def _layer(engine):
    tools = {f"bin/{tool}": Path(shutil.which(tool)) for tool in TOOLS}
    linked = subprocess.run(["ldd", *tools.values()], check=True, capture_output=True, text=True).stdout
    libraries = {Path(path) for path in re.findall(r"(/\S+) \(0x", linked)}
    libc = next(path for path in libraries if path.name == "libc.so.6")
    libraries |= {libc.with_name(name) for name in GLIBC}
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as archive:
        for name, path in (tools | {str(path).lstrip("/"): path for path in libraries}).items():
            _add(archive, name, path.read_bytes())
        link = tarfile.TarInfo("app/llama-server")  # the engine itself comes in a volume
        link.type, link.linkname = tarfile.SYMTYPE, str(engine)
        archive.addfile(link)
    return layer.getvalue()


def write_images(path, engine):
    layer = _layer(engine)
    entrypoints = {
        IMAGE: ["/app/llama-server"],
        IMAGE_WITH_FLAGS: ["/app/llama-server"],
        SANDBOX_IMAGE: ["sleep", "infinity"],
    }
    with tarfile.open(path, "w") as archive:
        _add(archive, "layer.tar", layer)
        manifest = []
        for index, (name, entrypoint) in enumerate(entrypoints.items()):
            flags = ["LLAMA_ARG_HOST=0.0.0.0", "LLAMA_ARG_THREADS=3"] if name == IMAGE_WITH_FLAGS else []
            config = {
                "os": "linux",
                "architecture": "amd64",
                "config": {"Entrypoint": entrypoint, "Env": ["PATH=/bin", *flags]},
                "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
            }
            _add(archive, f"{index}.json", json.dumps(config).encode())
            manifest.append({"Config": f"{index}.json", "RepoTags": [name], "Layers": ["layer.tar"]})
        _add(archive, "manifest.json", json.dumps(manifest).encode())
