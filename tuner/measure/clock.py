"""The time that budgets and requests are measured by."""

import asyncio
import time

from tuner.machine.cpu_wait import cpu_wait_s
from tuner.measure.flaws import CLOCK_SLACK_S
from tuner.measure.transport import Transport


class Clock:
    """The real one. A clock of another kind must also carry the requests, since they take its time."""

    slack_s = CLOCK_SLACK_S  # by which a reply may take longer on it than the server says

    def now(self) -> float:
        return time.monotonic()

    def cpu_wait_s(self, pids: frozenset[int]) -> float:
        return cpu_wait_s(pids)

    def event_loop(self) -> asyncio.AbstractEventLoop:
        """One whose `time` is `now`."""
        return asyncio.new_event_loop()

    def transport(self, url: str, key: str | None) -> Transport:
        return Transport(url, key)
