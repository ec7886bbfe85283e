"""The time that budgets and requests are measured by."""

import asyncio
import time

import httpx

from tuner.machine.cpu_wait import cpu_wait_s


class Clock:
    """The real one. A clock of another kind must also carry the requests, since they take its time."""

    def now(self) -> float:
        return time.monotonic()

    def cpu_wait_s(self, pids: frozenset[int]) -> float:
        return cpu_wait_s(pids)

    def event_loop(self) -> asyncio.AbstractEventLoop:
        """One whose `time` is `now`."""
        return asyncio.new_event_loop()

    def transport(self, url: str) -> httpx.AsyncBaseTransport:
        """To one server. Loading certificates would cost every launch 60 ms, so plain HTTP goes without."""
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)  # it may close one as it is reused
        return httpx.AsyncHTTPTransport(verify=url.startswith("https:"), limits=limits)
