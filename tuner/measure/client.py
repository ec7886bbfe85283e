"""Requests to one server, any number at once, each with a guard against a hang and a limit on its bytes."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import httpx

from tuner.core.records import Failure, Outcome
from tuner.measure.clock import Clock
from tuner.measure.stream import StreamReader
from tuner.measure.wire import Answer, Model, ServerError, parsed

PREFILL_PATIENCE = 10  # prefill reports once a batch, and a batch can take minutes on a CPU
GUARD_TICKS = 20  # in each `hang_s`
HEALTH_TIMEOUT_S = 2

T = TypeVar("T")


@dataclass(frozen=True)
class BodyLimits:
    stream_mib: int = 256  # an event takes about 600 bytes
    body_mib: int = 64  # the ids of a million tokens take 7 MiB
    error_mib: int = 1


@dataclass(eq=False)
class _Flight:
    reader: StreamReader | None
    events: int = 0  # at the guard's last look
    silence: float = 0.0  # the share of its patience that it has used up


class Client:
    def __init__(self, url: str, key: str | None, hang_s: float, clock: Clock, limits: BodyLimits | None = None):
        headers = {"Connection": "close", "Accept-Encoding": "identity"}  # the limits count bytes as they are sent
        headers |= {"Authorization": f"Bearer {key}"} if key else {}
        transport = clock.transport(url)  # with a transport of its own, no proxy comes between
        self._http = httpx.AsyncClient(base_url=url, headers=headers, timeout=None, transport=transport)
        self.clock = clock
        self.hang_s = hang_s
        self._limits = limits or BodyLimits()
        self._flights: list[_Flight] = []  # in the order sent
        self._loop = clock.event_loop()
        self._thread = ThreadPoolExecutor(1, "client")  # the caller's may have a loop running, as in a notebook

    def close(self) -> None:
        self.run(self._http.aclose())
        self.run(self._loop.shutdown_asyncgens())
        self._thread.shutdown()
        self._loop.close()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Returns or raises only once no request of `work` is left, also on Ctrl-C."""
        task = self._loop.create_task(self._guarded(work))
        running = self._thread.submit(self._loop.run_until_complete, task)
        try:
            return running.result()
        except BaseExceptionGroup as group:
            raise _first(group) from None
        finally:
            if not running.done():
                self._loop.call_soon_threadsafe(task.cancel)
                wait([running])

    async def is_healthy(self) -> bool:
        try:
            async with asyncio.timeout(HEALTH_TIMEOUT_S), self._http.stream("GET", "/health") as response:
                return response.is_success
        except (httpx.TransportError, TimeoutError):
            return False

    async def call(self, route: str, model: type[Model], body: Mapping[str, Any] | None = None) -> Model:
        with self._watched(None):
            async with self._opened(route, body) as response:
                return parsed(model, await self._whole(response, self._limits.body_mib))

    async def stream(self, route: str, body: Mapping[str, Any], reader: StreamReader) -> None:
        body = {**body, "stream": True, "timings_per_token": True, "return_progress": True}
        started = self.clock.now()
        with self._watched(reader):
            async with (
                self._opened(route, body) as response,
                aclosing(_bounded(response, self._limits.stream_mib)) as chunks,
            ):
                async for chunk in chunks:
                    reader.receive(chunk, self.clock.now() - started)

    @asynccontextmanager
    async def _opened(self, route: str, body: Mapping[str, Any] | None) -> AsyncIterator[httpx.Response]:
        async with self._http.stream("POST" if body else "GET", route, json=body) as response:
            if response.is_error:
                content, error = await self._whole(response, self._limits.error_mib), None
                with suppress(Failure):  # a proxy in between answers in its own way
                    error = parsed(Answer, content).error
                raise ServerError(error or {"code": response.status_code, "message": response.reason_phrase})
            yield response

    async def _whole(self, response: httpx.Response, limit_mib: int) -> bytes:
        return b"".join([chunk async for chunk in _bounded(response, limit_mib)])

    @contextmanager
    def _watched(self, reader: StreamReader | None) -> Iterator[None]:
        self._flights.append(flight := _Flight(reader))
        try:
            yield
        finally:
            self._flights.remove(flight)

    async def _guarded(self, work: Coroutine[Any, Any, T]) -> T:
        async with asyncio.TaskGroup() as group:
            guard = group.create_task(self._guard())
            result = await work
            guard.cancel()
        return result

    async def _guard(self) -> None:
        """A hung server may log on and stay healthy, so only a request's own events count as its progress.

        While any prompt is read, every reply waits for that batch. A queued request waits for those ahead of it.
        """
        while True:
            await asyncio.sleep(self.hang_s / GUARD_TICKS)
            readers = [flight.reader for flight in self._flights if flight.reader]
            is_reading = any(reader.events and not reader.decoding for reader in readers)
            is_moving_ahead = False
            for flight in self._flights:
                events = flight.reader.events if flight.reader else 0
                patience = 1 if flight.reader and flight.reader.decoding and not is_reading else PREFILL_PATIENCE
                has_moved = events > flight.events if events else is_moving_ahead
                flight.events, flight.silence = events, 0 if has_moved else flight.silence + 1 / GUARD_TICKS / patience
                is_moving_ahead |= has_moved
                if flight.silence >= 1:
                    among = f" for one of {len(readers)} requests" if len(readers) > 1 else ""
                    raise Failure(Outcome.HANG, f"No token came for {patience * self.hang_s:.0f} s{among}.")


async def _bounded(response: httpx.Response, limit_mib: int) -> AsyncGenerator[bytes, None]:
    total_bytes = 0
    async for chunk in response.aiter_raw():
        total_bytes += len(chunk)
        if total_bytes > limit_mib * 2**20:
            raise Failure(Outcome.BAD_OUTPUT, f"The reply to {response.request.url.path} ran past {limit_mib} MiB.")
        yield chunk


def _first(error: BaseException) -> BaseException:
    """When a server dies, all its requests fail for the one cause."""
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
