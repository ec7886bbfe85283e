"""The seam: `Testbed.launch(config)` gives a `Server`, and `Server.serve(tasks, load)` its samples.

Search, confirmation and every proof are procedures over these two. A live server and a replay both implement them.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path

from tuner.core.history import Sample
from tuner.core.records import Card, Config, Load, PinnedText, Reply, Request, Task
from tuner.measure.flaws import CLOCK_SLACK_S, flaw

HEADROOM_MIB = 128  # what a desktop or the driver may take at any moment
HANG_S = 30.0


class Unservable(Exception):
    """This request does not fit the context, or the server refuses it. It says nothing about the config's speed."""


@dataclass(frozen=True)
class Startup:
    load_s: float
    context_tokens: int  # what one request can use, by the server's own account
    not_in_effect: str = ""  # what the server did in place of what the flags asked for
    sees_images: bool = False
    slots: int = 1


@dataclass(frozen=True)
class Completion:
    reply: Reply
    logprobs: tuple[Mapping[int, float], ...] = ()  # for each output token, the likeliest ids; empty under speculation


@dataclass
class Serving:
    """The caller's side of one `Server.serve`. What was served is here however that ends."""

    refused: Callable[[str, str], object]  # is told a request's id and why; its task ends there
    limit_s: Callable[[Request], float | None] = lambda _: None  # past it the launch ends as beaten
    until: float = math.inf  # on the testbed's clock; no request is sent after it
    seen: set[str] = field(default_factory=set)
    samples: list[Sample] = field(default_factory=list)  # in the order in which they ended

    def add(self, request: Request, sample: Sample, slack_s: float = CLOCK_SLACK_S) -> None:
        """A prompt that this launch has seen is not timed again: n-gram tables and drafters remember the answer."""
        timed = request.timed and request.id not in self.seen
        self.seen.add(request.id)
        self.samples.append(replace(sample, timed=timed, flaw=flaw(request, sample.reply, slack_s)))


class Server(ABC):
    """Every method raises `Failure` when the server has died, hung or run out of memory."""

    startup: Startup

    @abstractmethod
    def serve(self, tasks: Sequence[Task], load: Load, serving: Serving) -> None: ...

    @abstractmethod
    def pin(self, texts: Sequence[PinnedText], users: int, serving: Serving) -> None:
        """Write exactly these replies, that many at once."""

    @abstractmethod
    def tokenize(self, text: str) -> tuple[int, ...]: ...

    @abstractmethod
    def prompt_ids(self, request: Request) -> tuple[int, ...]:
        """The request as the model sees it, chat template included."""

    @abstractmethod
    def complete(self, ids: Sequence[int], max_tokens: int, *, top: int = 0, reuse: bool = False) -> Completion:
        """Continue these tokens greedily. `reuse` keeps the cached prefix; `top` asks for that many logprobs."""

    @abstractmethod
    def peak_memory_mib(self) -> float: ...

    def peak_memory_by_device_mib(self, devices: Sequence[str]) -> Mapping[str, float]:
        """Empty where the total cannot be told apart."""
        return {devices[0]: self.peak_memory_mib()} if len(devices) == 1 else {}

    def cpu_wait_s(self) -> float:
        """A running total of the time for which other programs may have kept it from the processor."""
        return 0.0


class Testbed(ABC):
    """One engine on one card."""

    card: Card
    identity: str  # of the engine's build
    limit_mib: float  # the memory on offer to a server
    limits_mib: Mapping[str, float] = {}  # the same by device, where that is known
    builds: Mapping[str, "Testbed"] = {}  # a study's other builds on the same card, by their digest

    @abstractmethod
    def now(self) -> float:
        """Seconds on the clock that the budget is charged by."""

    def can_launch(self, config: Config) -> bool:
        return True

    @abstractmethod
    def launch(self, config: Config, log_path: Path) -> AbstractContextManager[Server]:
        """Raises `Failure` if the server does not come up. Nothing is left running afterwards."""
