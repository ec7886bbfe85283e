"""When each request is sent: by users in a closed loop, as a Poisson process, or at a log's times."""

import asyncio
import heapq
import statistics
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, count
from random import Random

from tuner.core.history import Sample
from tuner.core.records import Failure, Load, Outcome, Request, Task

BALLAST = "ballast"  # the kind of a request that only keeps the load up
MIN_REPLIES_TO_JUDGE_A_RATE = 4
MAX_IN_FLIGHT = 512  # each is a connection, and many systems allow a process 1,024 files

Send = Callable[["Traffic", Request, float], Awaitable[bool]]
"""Serves a request that was due at that time. False ends its task."""


class Traffic:
    """The sending of some tasks. The turns of one task always go in order."""

    def __init__(self, send: Send, goes_on: Callable[[], bool], start_s: float) -> None:
        self._send = send
        self._goes_on = goes_on
        self._time = asyncio.get_running_loop().time
        self._shift_s = start_s - self._time()

    def now(self) -> float:
        return self._time() + self._shift_s

    async def closed_loop(self, tasks: Sequence[Task], users: int, *, hold: bool = True) -> None:
        """With `hold`, a user who finds no task left sends ballast, so that the last requests meet the full load."""
        waiting = deque(tasks)

        async def work() -> None:
            while waiting:
                for request in waiting.popleft():
                    if not self._goes_on() or not await self._send(self, request, self.now()):
                        break

        async def weigh_down(user: int, own_work: asyncio.Task[None]) -> None:
            await asyncio.wait([own_work])
            for request in _ballast(tasks, user, users):
                if all(one.done() for one in working) or not await self._send(self, request, self.now()):
                    break

        async with asyncio.TaskGroup() as group:
            working = [group.create_task(work()) for _ in range(users)]
            ballast = [group.create_task(weigh_down(*pair)) for pair in enumerate(working) if hold]
            await asyncio.wait(working)
            for one in ballast:
                one.cancel()

    async def open_loop(self, tasks: Sequence[Task], load: Load) -> None:
        """Time in which the server would stand idle passes at once."""
        began_s = self.now()
        times = [[began_s + at for at in one] for one in arrivals(tasks, load)]
        due = sorted((one[0], number, 0) for number, one in enumerate(times))
        flying = 0
        landed = asyncio.Event()

        async def fly(planned_s: float, number: int, turn: int) -> None:
            nonlocal flying
            if await self._send(self, tasks[number][turn], planned_s) and turn + 1 < len(tasks[number]):
                heapq.heappush(due, (max(times[number][turn + 1], self.now()), number, turn + 1))
            flying -= 1
            landed.set()

        async with asyncio.TaskGroup() as group:
            while (due or flying) and self._goes_on():
                if flying >= MAX_IN_FLIGHT:
                    raise overloaded(load, f"{flying} requests were waiting")
                if due and not flying:
                    self._shift_s += max(due[0][0] - self.now(), 0)
                elif not due or due[0][0] > self.now():
                    landed.clear()
                    try:
                        await asyncio.wait_for(landed.wait(), due[0][0] - self.now() if due else None)
                        continue
                    except TimeoutError:
                        pass
                flying += 1
                group.create_task(fly(*heapq.heappop(due)))


def arrivals(tasks: Sequence[Task], load: Load) -> list[list[float]]:
    """When each request is due, from the first one. The same tasks get the same times under every config."""
    rate = load.request_rate or 1
    logged = [[request.arrival_s for request in task if request.arrival_s is not None] for task in tasks]
    if load.logged and list(map(len, logged)) == list(map(len, tasks)):
        # These tasks are a sample of the log, so their starts are drawn together until they come at its rate.
        first = min(one[0] for one in logged)
        span_s = max(one[-1] for one in logged) - first
        scale = min(1, sum(map(len, tasks)) / rate / span_s) if span_s else 1
        return [[scale * (one[0] - first) + at - one[0] for at in one] for one in logged]
    random = Random(repr([(task[0].id, task[0].seed) for task in tasks]))
    times = accumulate((random.expovariate(rate) for _ in count()), initial=0.0)
    return [[next(times) for _ in task] for task in tasks]


def check_carried(load: Load, samples: Sequence[Sample], slots: int) -> None:
    """Raises once requests are seen to arrive faster than all slots together finish them."""
    seconds = [sample.reply.service_s for sample in samples if sample.timed] if load.request_rate else []
    if load.request_rate and len(seconds) >= max(MIN_REPLIES_TO_JUDGE_A_RATE, slots):
        mean_s = statistics.fmean(seconds)
        least_s = mean_s - 2 * statistics.stdev(seconds) / len(seconds) ** 0.5
        if load.request_rate * least_s > slots:
            raise overloaded(load, f"it finishes about {slots / mean_s:.2g} a second, so its queue would only grow")


def overloaded(load: Load, why: str) -> Failure:
    option = "--concurrency" if load.concurrency else "--request-rate"
    return Failure(Outcome.OVERLOADED, f"The server cannot carry {load}: {why}. Give a lower {option}.")


def _ballast(tasks: Sequence[Task], user: int, users: int) -> Iterator[Request]:
    """The same kind of work, begun differently so that it takes no conversation's slot for its own."""
    for number in count(user, users):
        for request in tasks[number % len(tasks)]:
            messages = list(request.messages)
            if messages and isinstance(text := messages[0].get("content"), str):
                messages[0] = {**messages[0], "content": f"{number}. {text}"}
            fields = {**request.fields, "seed": 2**30 + number}
            yield replace(request, id=f"{BALLAST}-{number}", kind=BALLAST, messages=tuple(messages), fields=fields)
