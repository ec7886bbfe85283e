"""A recording's replies in three parts: those a strategy sees, those that choose the reference, those that score."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property

from tuner.core.history import Launch
from tuner.core.records import Outcome, Task
from tuner.prove.figures import speedup
from tuner.setup.recording import Recording

Speeds = dict[object, float]  # by knob key, relative to no speculation on the same prompts


@dataclass(frozen=True, eq=False)
class Split:
    whole: Recording
    block: int  # the one that is searched
    search: tuple[Task, ...]
    choosing: tuple[Task, ...]
    scoring: tuple[Task, ...]

    @property
    def recording(self) -> Recording:
        """As a strategy gets it: it can ask for no reply that is not among the searched ones."""
        return replace(
            self.whole, header=self.whole.header.model_copy(update={"search": self.search, "held_out": self.search})
        )

    @cached_property
    def seen(self) -> Speeds:
        return self._speeds(self.search)

    @cached_property
    def chosen(self) -> Speeds:
        return self._speeds(self.choosing)

    @cached_property
    def scored(self) -> Speeds:
        return self._speeds(self.scoring)

    @cached_property
    def sweep_s(self) -> float:
        """What it takes to launch every config on the searched prompts."""
        asked = _ids((*self.search, self.whole.header.warmup))
        launches = self.whole.launches
        unasked_s = sum(one.reply.wall_s for it in launches for one in it.samples if one.request_id not in asked)
        return sum(launch.total_s for launch in launches) - unasked_s

    def _speeds(self, tasks: tuple[Task, ...]) -> Speeds:
        ids = _ids(tasks)
        parts = [
            replace(launch, samples=tuple(one for one in launch.samples if one.request_id in ids))
            for launch in sound(self.whole)
        ]
        plain = next(launch for launch in parts if launch.config.knobs["speculation"] == "none")
        return {launch.config.key: speedup(launch, plain) or 0 for launch in parts}


def sound(recording: Recording) -> list[Launch]:
    return [launch for launch in recording.launches if launch.outcome == Outcome.OK]


def splits(recording: Recording, *, rotate: bool) -> list[Split]:
    """Every way to halve the held-out blocks; with `rotate`, for each block in turn as the searched one."""
    header = recording.header
    tasks, size = (*header.search, *header.held_out), len(header.search)
    blocks = [tasks[start : start + size] for start in range(0, len(tasks) - size + 1, size)]
    found = []
    for block in range(len(blocks) if rotate else 1):
        others = [place for place in range(len(blocks)) if place != block]
        for half in itertools.combinations(others, len(others) // 2):
            choosing = tuple(task for place in half for task in blocks[place])
            scoring = tuple(task for place in others if place not in half for task in blocks[place])
            found.append(Split(recording, block, blocks[block], choosing, scoring))
    return [split for split in found if split.choosing]


def _ids(tasks: tuple[Task, ...]) -> set[str]:
    return {request.id for task in tasks for request in task}
