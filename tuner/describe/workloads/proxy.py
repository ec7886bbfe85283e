"""A proxy on loopback that passes every request on unchanged, and hands a copy of each generation to a recorder.

It relays bytes and rewrites only the heads, so that a token costs it next to nothing; the copies are parsed afterwards.
Each connection carries one request, and so the end of a connection is the end of its exchange.
"""

import asyncio
import json
import re
import socket
import ssl
import time
from asyncio import StreamReader, StreamWriter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx

from tuner.core.errors import BadInput, CannotRun
from tuner.describe.workloads.recorder import Exchange

LOOPBACK = "127.0.0.1"
CONNECT_S = 10  # the only time limit: a long prompt can take many minutes, and the client has its own patience
FINISH_S = 5  # for replies that are under way when the proxy is told to stop
STOP_POLL_S = 0.1
READ_BYTES = 2**18
END_OF_HEAD = b"\r\n\r\n"
GENERATING = re.compile(rb"POST [^ ?]*/(completions?|messages|responses|infill)/?[ ?]")
BROKEN = (OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError)


def upstream_url(text: str, port: int) -> httpx.URL:
    """Clients bring their own /v1, so one at the end of the address is left off."""
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 1) < 2**16:
        raise BadInput("--upstream is not an HTTP address.", "Write it like http://127.0.0.1:8080.")
    if url.userinfo or url.query:
        raise BadInput("--upstream holds a password or a query.", "Leave it out: each client's own key is passed on.")
    if url.host in (LOOPBACK, "localhost", "0.0.0.0") and url.port == port:
        raise BadInput(f"The proxy cannot take port {port}, which is the server's.", "Give another with --port.")
    return url.copy_with(raw_path=url.raw_path.rstrip(b"/").removesuffix(b"/v1") or b"/")


def listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise CannotRun(f"Cannot listen on port {port}: {error.strerror}.", "Give another with --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a token waits for the last one's receipt
    return listener


class Proxy:
    def __init__(self, upstream: httpx.URL, record: Callable[[Exchange], None]) -> None:
        self._upstream, self._record = upstream, record
        self._tls = ssl.create_default_context() if upstream.scheme == "https" else None
        self._writer = ThreadPoolExecutor(1)  # no request waits for the parser or the disk
        self._under_way: set[asyncio.Task[None]] = set()
        self._is_stopping = False

    def serve(self, listener: socket.socket) -> None:
        """Until `stop`, and then until all is recorded."""
        with self._writer:
            asyncio.run(self._serve(listener))

    def stop(self) -> None:
        self._is_stopping = True

    async def _serve(self, listener: socket.socket) -> None:
        server = await asyncio.start_server(self._accept, sock=listener)
        while not self._is_stopping:
            await asyncio.sleep(STOP_POLL_S)
        server.close()
        if self._under_way:
            await asyncio.wait(self._under_way, timeout=FINISH_S)

    def _accept(self, from_client: StreamReader, to_client: StreamWriter) -> None:
        task = asyncio.create_task(self._handle(from_client, to_client))
        self._under_way.add(task)
        task.add_done_callback(self._under_way.discard)
        task.add_done_callback(lambda _: to_client.close())

    async def _handle(self, from_client: StreamReader, to_client: StreamWriter) -> None:
        with suppress(*BROKEN):
            head = await from_client.readuntil(END_OF_HEAD)
            if cause := await self._relay(head, from_client, to_client):
                to_client.write(_bad_gateway(f"The server at {self._upstream} {cause}."))
            to_client.write_eof()
            async with asyncio.timeout(FINISH_S):  # closing on an unread request would reset the reply away
                while await from_client.read(READ_BYTES):
                    pass

    async def _relay(self, head: bytes, from_client: StreamReader, to_client: StreamWriter) -> str:
        """Why there is no response, if there is none."""
        arrival_s = time.time()
        try:
            async with asyncio.timeout(CONNECT_S):
                port = self._upstream.port or (443 if self._tls else 80)
                from_server, to_server = await asyncio.open_connection(self._upstream.host, port, ssl=self._tls)
        except OSError as error:
            return f"cannot be reached ({type(error).__name__})"
        to_server.write(self._forwarded(head))
        is_kept = bool(GENERATING.match(head))
        request, response = [head], list[bytes]()
        upward = asyncio.create_task(_pipe(from_client, to_server, request if is_kept else None))
        # The server stops generating for a client that has left only if its own connection closes too.
        upward.add_done_callback(lambda _: to_server.transport.abort())
        try:
            while not response:
                answer = await from_server.readuntil(END_OF_HEAD)
                is_final = not re.match(rb"\S+ 10[^1]", answer)  # as 100 Continue is not
                to_client.write(_last_on_connection(answer) if is_final else answer)
                response += [answer] if is_final else []
            await _pipe(from_server, to_client, response if is_kept else None)
        except BROKEN:
            return "closed the connection without an answer"
        finally:
            if is_kept and response and re.match(rb"\S+ 2", response[0]):
                exchange = Exchange(b"".join(request), b"".join(response), round(arrival_s, 3), time.time() - arrival_s)
                self._writer.submit(self._record, exchange)
            to_server.transport.abort()
            upward.cancel()
            await asyncio.wait([upward])
        return ""

    def _forwarded(self, head: bytes) -> bytes:
        method, _, rest = _last_on_connection(head).partition(b" ")
        rest = re.sub(rb"(?i)\r\nhost:[^\r]*", lambda _: b"\r\nHost: " + self._upstream.netloc, rest)
        return b"%b %b%b" % (method, self._upstream.raw_path.rstrip(b"/"), rest)


async def _pipe(source: StreamReader, sink: StreamWriter, copy: list[bytes] | None) -> None:
    """Until either side closes. A reply that breaks off here breaks off for the client likewise."""
    with suppress(OSError):
        while data := await source.read(READ_BYTES):
            sink.write(data)
            if copy is not None:
                copy.append(data)
            await sink.drain()


def _last_on_connection(head: bytes) -> bytes:
    if re.search(rb"(?i)\r\nupgrade: *websocket", head):
        return head
    others = re.sub(rb"(?i)\r\n(connection|keep-alive|upgrade):[^\r]*", b"", head.removesuffix(END_OF_HEAD))
    return others + b"\r\nConnection: close" + END_OF_HEAD


def _bad_gateway(message: str) -> bytes:
    """In the shape of the server's own errors, which clients know how to show."""
    body = json.dumps({"error": {"code": 502, "message": message, "type": "bad_gateway"}}).encode()
    head = b"HTTP/1.1 502 Bad Gateway\r\nContent-Type: application/json\r\nContent-Length: %d" % len(body)
    return _last_on_connection(head) + body
