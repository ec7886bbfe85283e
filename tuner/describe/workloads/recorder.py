"""The file that the proxy writes: one whole line for each answered request."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h11
import httpx

from tuner.core.errors import BadInput
from tuner.core.files import MAX_FILE_MIB, cannot_write, write_files
from tuner.describe.workloads.entries import CHAT_ENDPOINT, entries, line_of


@dataclass(frozen=True)
class Exchange:
    """A request that the server accepted and its response, as they went over the wire."""

    request: bytes = field(repr=False)
    response: bytes = field(repr=False)
    arrival_s: float
    duration_s: float


class TrafficLog:
    """Lines are appended as requests end, so that a killed recording keeps all that it has seen."""

    def __init__(self, path: Path, say: Callable[[str], None], limit_bytes: int = MAX_FILE_MIB * 2**20) -> None:
        if os.path.isfile(path) and path.stat().st_size:  # noqa: PTH113  pathlib raises on an overlong name
            raise BadInput(
                f"{path} already exists.", "Give another name with -o. --workload takes a folder of recordings too."
            )
        write_files({path: ""}, private=True)
        self.recorded = self.skipped = 0
        self._path, self._say, self._limit_bytes = path, say, limit_bytes
        self._said: set[str] = set()

    def add(self, exchange: Exchange) -> None:
        """Never raises: a failure is counted, and each cause is said once."""
        try:
            self._append(_line(exchange))
            self.recorded += 1
        except Exception as error:
            self.skipped += 1
            cause = cannot_write(self._path, error).cause if isinstance(error, OSError) else f"{error}."
            if cause not in self._said:
                self._said.add(cause)
                self._say(f"A request was passed on but not recorded. {cause}")

    def _append(self, line: bytes) -> None:
        with open(self._path, "ab", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            size = os.fstat(file.fileno()).st_size
            if size + len(line) > self._limit_bytes:
                raise ValueError(f"{self._path} has reached the largest size of a workload")
            try:
                while line:
                    line = line[file.write(line) :]
            except OSError:
                file.truncate(size)
                raise


def _line(exchange: Exchange) -> bytes:
    """Of the request's head only the path is looked at, and none of it is written."""
    request, body = _message(h11.Connection(h11.SERVER), exchange.request)
    path = request.target.partition(b"?")[0].decode()
    if not CHAT_ENDPOINT.search(path):
        raise ValueError("A workload holds chat requests, and this one was a raw completion")
    record = {"path": path, "body": json.loads(body), "response": _response_text(exchange.response)}
    (entry,) = entries("", record | {"arrival_s": exchange.arrival_s, "duration_s": exchange.duration_s})
    if entry.request is None:
        raise ValueError(entry.remark.replace("Entries skipped", "Requests are skipped"))
    return json.dumps(line_of(entry.request, entry.duration_s), ensure_ascii=False).encode() + b"\n"


def _response_text(data: bytes) -> str:
    client = h11.Connection(h11.CLIENT)
    client.send(h11.Request(method="POST", target="/", headers=[("Host", "upstream")]))
    try:
        response, body = _message(client, data)
        return httpx.Response(200, headers=list(response.headers), content=body).text  # which unpacks gzip
    except (ValueError, httpx.DecodingError):
        return ""


def _message(connection: h11.Connection, data: bytes) -> tuple[Any, bytes]:
    """The head, and as much of the body as came."""
    connection.receive_data(data)
    try:
        head, pieces = connection.next_event(), []
        while isinstance(event := connection.next_event(), h11.Data):
            pieces.append(event.data)
    except h11.ProtocolError:
        raise ValueError("It is not well-formed HTTP") from None  # the parser's own words would quote a header
    return head, b"".join(pieces)
