"""Requests to one server, any number at once, each with a guard against a hang and a limit on its bytes."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, TypeVar

from tuner.core.records import Failure, Outcome
from tuner.measure.clock import Clock
from tuner.measure.stream import StreamReader
from tuner.measure.transport import Disconnected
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
        self._transport = clock.transport(url, key)
        self.clock = clock
        self.hang_s = hang_s
        self._limits = limits or BodyLimits()
        self._flights: list[_Flight] = []  # in the order sent
        self._loop = clock.event_loop()
        self._thread = ThreadPoolExecutor(1, "client")  # the caller's may have a loop running, as in a notebook

    def close(self) -> None:
        self.run(self._transport.close())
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
            async with asyncio.timeout(HEALTH_TIMEOUT_S), self._transport.open("/health", None) as (status, _):
                return status == HTTPStatus.OK
        except (Disconnected, TimeoutError):
            return False

    async def call(self, route: str, model: type[Model], body: Mapping[str, Any] | None = None) -> Model:
        content = bytearray()
        with self._watched(None):
            await self._request(route, body, content.extend, self._limits.body_mib)
        return parsed(model, bytes(content))

    async def stream(self, route: str, body: Mapping[str, Any], reader: StreamReader) -> None:
        body = {**body, "stream": True, "timings_per_token": True, "return_progress": True}
        now, started = self.clock.now, self.clock.now()
        with self._watched(reader):
            await self._request(
                route, body, lambda chunk: reader.receive(chunk, now() - started), self._limits.stream_mib
            )

    async def _request(
        self, route: str, body: Mapping[str, Any] | None, receive: Callable[[bytes], None], limit_mib: int
    ) -> None:
        total_bytes, refusal = 0, bytearray()
        async with self._transport.open(route, body) as (status, chunks):
            if status != HTTPStatus.OK:
                receive, limit_mib = refusal.extend, self._limits.error_mib
            async for chunk in chunks:
                total_bytes += len(chunk)
                if total_bytes > limit_mib * 2**20:
                    raise Failure(Outcome.BAD_OUTPUT, f"The reply to {route} ran past {limit_mib} MiB.")
                receive(chunk)
        if status != HTTPStatus.OK:
            error = None
            with suppress(Failure):  # a proxy in between answers in its own way
                error = parsed(Answer, bytes(refusal)).error
            raise ServerError(error or {"code": status, "message": f"HTTP status {status}"})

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


def _first(error: BaseException) -> BaseException:
    """When a server dies, all its requests fail for the one cause."""
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
