"""A clock that runs by the scripted server's account, whatever the machine's load.

The server answers at once, and says how long each event should have taken. The transport plays the events out on an
event loop whose time jumps ahead whenever nothing is ready, through the server's slots and a queue.
"""

import asyncio
import http.client
import json
import selectors
from contextlib import aclosing, asynccontextmanager, closing
from urllib.parse import urlsplit

from tuner.measure.clock import Clock
from tuner.measure.transport import Disconnected, Transport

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

    def transport(self, url, key):
        self.time_s += LOAD_S
        return _Transport(url)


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


class _Transport(Transport):
    def __init__(self, url):
        super().__init__(url, None)
        self._address, self._busy, self._slots = urlsplit(url).netloc, 0, None

    @asynccontextmanager
    async def open(self, route, body):
        if "completion" not in route:
            status, content = self._fetch(route, body)
            if route == "/props":
                self._slots = asyncio.Semaphore(json.loads(content)["total_slots"])
            yield status, self._played(content)
            return
        async with self._slots:
            status, content = self._fetch(route, body)
            self._busy += 1
            try:
                async with aclosing(self._played(content)) as chunks:
                    yield status, chunks
            finally:
                self._busy -= 1

    async def _played(self, content):
        """A round takes longer for each other slot that is busy, and the reported times say so."""
        crowded_ms = 0.0
        for part in content.split(b"\n\n"):
            if not (part.startswith(b"data: ") and b'"takes_ms"' in part and part.endswith(b"}")):
                yield part + b"\n\n"
                continue
            event = json.loads(part.removeprefix(b"data: "))
            more_ms = event["crowding_ms"] * (self._busy - 1)
            if event["takes_ms"]:
                await asyncio.sleep((event["takes_ms"] + more_ms) / 1000)
            crowded_ms += more_ms
            event["timings"]["predicted_ms"] += crowded_ms
            yield f"data: {json.dumps(event)}\n\n".encode()

    def _fetch(self, route, body):
        with closing(http.client.HTTPConnection(self._address)) as connection:
            try:
                connection.request(
                    "POST" if body else "GET", route, body and json.dumps(body), {"Scripted-Clock": "on"}
                )
                response = connection.getresponse()
                return response.status, response.read()
            except OSError as error:
                raise Disconnected(str(error)) from error
