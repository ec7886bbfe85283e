"""A clock that runs by the scripted server's account, whatever the machine's load.

The server answers at once, and says how long each event should have taken. The transport plays the events out on an
event loop whose time jumps ahead whenever nothing is ready, through the server's slots and a queue.
"""

import asyncio
import http.client
import json
import selectors
from contextlib import closing

import httpx

from tuner.measure.clock import Clock

LOAD_S = 1.0


class ScriptedClock(Clock):
    def __init__(self):
        self.time_s = 0.0

    def now(self):
        return self.time_s

    def cpu_wait_s(self, pids):
        return 0.0

    def event_loop(self):
        return _Loop(self)

    def transport(self, url):
        self.time_s += LOAD_S
        return _Transport()


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self, clock):
        super().__init__(_Selector(clock))
        self.time = clock.now


class _Selector(selectors.DefaultSelector):
    def __init__(self, clock):
        super().__init__()
        self._clock = clock

    def select(self, timeout=None):
        ready = super().select(None if timeout is None else 0)
        if timeout and not ready:
            self._clock.time_s += timeout
        return ready


class _Transport(httpx.AsyncBaseTransport):
    def __init__(self):
        self.busy, self.slots = 0, None

    async def handle_async_request(self, request):
        if "completion" not in request.url.path:
            status, body = _fetch(request)
            if request.url.path == "/props":
                self.slots = asyncio.Semaphore(json.loads(body)["total_slots"])
            return httpx.Response(status, stream=httpx.ByteStream(body))
        await self.slots.acquire()
        status, body = _fetch(request)
        return httpx.Response(status, stream=_Played(self, body))


class _Played(httpx.AsyncByteStream):
    """Holds a slot. A round takes longer for each other slot that is busy, and the reported times say so."""

    def __init__(self, transport, body):
        self._transport, self._body = transport, body
        transport.busy += 1

    async def __aiter__(self):
        crowded_ms = 0.0
        for part in self._body.split(b"\n\n"):
            if b'"takes_ms"' not in part or not part.endswith(b"}"):
                yield part + b"\n\n"
                continue
            event = json.loads(part.removeprefix(b"data: "))
            more_ms = event["crowding_ms"] * (self._transport.busy - 1)
            if event["takes_ms"]:
                await asyncio.sleep((event["takes_ms"] + more_ms) / 1000)
            crowded_ms += more_ms
            event["timings"]["predicted_ms"] += crowded_ms
            yield f"data: {json.dumps(event)}\n\n".encode()

    async def aclose(self):
        self._transport.busy -= 1
        self._transport.slots.release()


def _fetch(request):
    with closing(http.client.HTTPConnection(request.url.host, request.url.port)) as connection:
        try:
            connection.request(request.method, request.url.path, request.content, {"Scripted-Clock": "on"})
            response = connection.getresponse()
            return response.status, response.read()
        except OSError as error:
            raise httpx.ConnectError(str(error)) from error
