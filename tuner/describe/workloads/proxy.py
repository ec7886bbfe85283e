"""A proxy on loopback that passes every request on unchanged, and hands a copy of each generation to a recorder."""

import asyncio
import json
import re
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import uvicorn
from starlette.requests import ClientDisconnect
from starlette.requests import Request as Incoming
from starlette.types import Receive, Scope, Send

from tuner.core.errors import BadInput, CannotRun
from tuner.describe.workloads.recorder import Exchange

LOOPBACK = "127.0.0.1"
CONNECT_S = 10  # the only time limit: a long prompt can take many minutes, and the client has its own patience
FINISH_S = 5  # for replies that are under way when the proxy is told to stop
GENERATING = re.compile(r"/(completions?|messages|responses|infill)/?$")
# These describe one connection, and each side of a proxy has its own.
HOP_HEADERS = {b"connection", b"keep-alive", b"proxy-authorization", b"te", b"transfer-encoding", b"upgrade"}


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
        # A bare transport adds no header, cookie or redirect. No connection is used twice: the server may have closed
        # it meanwhile, and a generation cannot safely be sent again.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self._transport = httpx.AsyncHTTPTransport(limits=limits, verify=upstream.scheme == "https")
        self._writer = ThreadPoolExecutor(1)  # no request waits for the disk
        self._server = uvicorn.Server(
            uvicorn.Config(
                self._handle,
                interface="asgi3",
                lifespan="off",
                ws="none",
                log_level="critical",
                server_header=False,
                date_header=False,
                proxy_headers=False,
                timeout_graceful_shutdown=FINISH_S,
            )
        )

    def serve(self, listener: socket.socket) -> None:
        """Until `stop`, and then until all is recorded."""
        with self._writer:
            self._server.run([listener])

    def stop(self) -> None:
        self._server.should_exit = True

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        arrival_s = time.time()
        with suppress(ClientDisconnect):
            body = await Incoming(scope, receive).body()
            relay = asyncio.create_task(self._relay(scope, body, arrival_s, send))
            gone = asyncio.ensure_future(receive())
            try:
                await asyncio.wait([relay, gone], return_when=asyncio.FIRST_COMPLETED)
            finally:  # the server stops generating for a client that has left only if its connection closes too
                gone.cancel()
                relay.cancel()
                await asyncio.gather(relay, return_exceptions=True)

    async def _relay(self, scope: Scope, body: bytes, arrival_s: float, send: Send) -> None:
        try:
            response = await self._transport.handle_async_request(self._forwarded(scope, body))
        except httpx.TransportError as error:
            await _bad_gateway(f"The server at {self._upstream} did not answer ({type(error).__name__}).", send)
            return
        is_kept = scope["method"] == "POST" and response.is_success and GENERATING.search(scope["path"])
        chunks = []
        try:
            headers = [(name, value) for name, value in response.headers.raw if name.lower() not in HOP_HEADERS]
            await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
            # If this breaks off, the reply is left unfinished, and the client's connection is cut likewise.
            async for chunk in response.aiter_raw():
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
                if is_kept:
                    chunks.append(chunk)
            await send({"type": "http.response.body"})
        finally:
            if is_kept:
                encoding = response.headers.get("content-encoding", "identity")
                times = round(arrival_s, 3), time.time() - arrival_s
                self._writer.submit(self._record, Exchange(scope["path"], body, b"".join(chunks), encoding, *times))
            await response.aclose()

    def _forwarded(self, scope: Scope, body: bytes) -> httpx.Request:
        query = b"?" + scope["query_string"] if scope["query_string"] else b""
        target = self._upstream.raw_path.rstrip(b"/") + scope["raw_path"] + query
        headers = [header for header in scope["headers"] if header[0] not in (*HOP_HEADERS, b"host", b"expect")]
        extensions = {"timeout": {"connect": CONNECT_S}, "target": target}
        return httpx.Request(scope["method"], self._upstream, headers=headers, content=body, extensions=extensions)


async def _bad_gateway(message: str, send: Send) -> None:
    """In the shape of the server's own errors, which clients know how to show."""
    body = json.dumps({"error": {"code": 502, "message": message, "type": "bad_gateway"}}).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 502, "headers": headers})
    await send({"type": "http.response.body", "body": body})
