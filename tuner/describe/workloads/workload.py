"""A workload: three sets of tasks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import overload

from tuner.core.records import Load, Task

# Sizes are needed before any server can tokenize. Code comes to 3 to 4 characters a token and English to 4 to 5.
CHARACTERS_PER_TOKEN = 3
REPLY_TOKENS = 256


@dataclass(frozen=True)
class Workload:
    name: str
    digest: str
    warmup: Sequence[Task]
    search: Sequence[Task]
    confirm: Sequence[Task]
    mix: int  # every run of this many tasks, from the start of a set, holds each kind in its share
    notes: tuple[str, ...] = ()
    load: Load | None = None  # a log's own, if it tells one
    nightly_tasks: int | None = None  # nights go round this many of `confirm`, so that a history outlasts its growth


@dataclass(frozen=True)
class LazyTasks(Sequence[Task]):
    """Tasks composed when they are asked for, since one session can run to a megabyte."""

    make: Callable[[int], Task]
    numbers: Sequence[int]

    def __len__(self) -> int:
        return len(self.numbers)

    @overload
    def __getitem__(self, index: int) -> Task: ...
    @overload
    def __getitem__(self, index: slice) -> "LazyTasks": ...
    def __getitem__(self, index: int | slice) -> "Task | LazyTasks":
        if isinstance(index, slice):
            return LazyTasks(self.make, self.numbers[index])
        return self.make(self.numbers[index])
