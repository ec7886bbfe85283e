"""Which of the host's files a container gets, and reading those that only the daemon can reach."""

import base64
import errno
import io
import json
import os
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from docker import APIClient
from docker.errors import APIError
from docker.types import Mount

from tuner.core.paths import at_home
from tuner.machine.ranges import RangeReader
from tuner.machine.shards import shards

_CHUNK_BYTES = 2**20


def read_only_mounts(mounts: Mapping[str, str]) -> list[Mount]:
    return [
        Mount(target, source, "volume", read_only=True)
        if _is_volume(source)
        else Mount(target, str(at_home(source).absolute()), "bind", read_only=True)
        for target, source in mounts.items()
    ]


def bind_files(files: Sequence[str], mounts: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Mounts for the host's files that no mount covers, and the new names of those that cannot keep their path."""
    binds, renamed = {}, {}
    for index, path in enumerate(files):
        if _covering(path, mounts) or not at_home(path).exists():
            continue
        if not PurePosixPath(path).is_absolute():  # relative, or a Windows path
            renamed[path] = f"/tuner-files/{index}/{Path(path).name}"
        # File by file and resolved: in the Hugging Face cache each is a link out of its folder.
        for inside, outside in zip(shards(renamed.get(path, path)), shards(path), strict=True):
            if (source := at_home(outside)).exists():
                binds[inside] = str(source.resolve())
    return binds, renamed


def on_host(path: str, mounts: Mapping[str, str]) -> Path | None:
    """Where this machine has the file that the server would see at that path."""
    file = at_home(path)
    if target := _covering(path, mounts):
        if _is_volume(mounts[target]):
            return None
        root = at_home(mounts[target]).resolve()
        file = (root / PurePosixPath(path).relative_to(target)).resolve()
        if not file.is_relative_to(root):  # a link that leads elsewhere inside the container
            return None
    return file if os.access(file, os.R_OK) else None


def open_in(api: APIClient, container_id: str, path: str, cleanup: ExitStack) -> BinaryIO:
    """A file of the image or of a volume. Only as much is copied out as is read, which for a model is its header.

    Closing the file runs `cleanup`. The daemon locks the container until the download is closed, and the client's
    own get_archive() gives no way to close it.
    """
    url = f"{api.base_url}/v{api.api_version}/containers/{container_id}/archive"
    status = api.head(url, params={"path": path}, timeout=api.timeout).headers.get("X-Docker-Container-Path-Stat")
    target = status and json.loads(base64.b64decode(status))["linkTarget"]
    response = cleanup.enter_context(
        api.get(url, params={"path": target or path}, headers={"Accept-Encoding": "identity"}, stream=True)
    )
    if response.status_code == 404:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    if not response.ok:
        raise APIError(response.reason, response, response.text)
    archive = cleanup.enter_context(tarfile.open(fileobj=response.raw, mode="r|"))  # noqa: SIM115
    member = archive.next()
    if not member or not (stream := archive.extractfile(member)):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    copy = cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115

    def fetch(start: int, count: int) -> bytes:
        """The archive is a stream, so what has come is kept to seek in."""
        while copy.seek(0, os.SEEK_END) < start + count and (chunk := stream.read(_CHUNK_BYTES)):
            copy.write(chunk)
        copy.seek(start)
        return copy.read(count)

    return io.BufferedReader(RangeReader(member.size, fetch, cleanup.pop_all().close))


def _is_volume(source: str) -> bool:
    return Path(source).name == source and not source.startswith((".", "~"))


def _covering(path: str, mounts: Mapping[str, str]) -> str | None:
    return max((target for target in mounts if PurePosixPath(path).is_relative_to(target)), key=len, default=None)
