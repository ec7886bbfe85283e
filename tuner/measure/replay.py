"""Recorded launches behind the same seam as live ones, on a clock that is charged their recorded seconds."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tuner.core.files import write_files
from tuner.core.history import Launch, Sample
from tuner.core.records import ONE_USER, Card, Config, Failure, Load, Outcome, PinnedText, Request, Task
from tuner.measure.server import Completion, Server, Serving, Startup, Testbed, Unservable

NOT_RECORDED = "it is not in the recording"
FATAL = (Outcome.OUT_OF_MEMORY, Outcome.CRASH, Outcome.HANG, Outcome.OVERLOADED)


class RecordedTestbed(Testbed):
    def __init__(self, card: Card, identity: str, limit_mib: float, launches: Sequence[Launch]) -> None:
        self.card, self.identity, self.limit_mib = card, identity, limit_mib
        self._launches: dict[object, list[Launch]] = defaultdict(list)
        for launch in launches:
            self._launches[_key(launch.config)].append(launch)
        self._clock_s = 0.0

    def now(self) -> float:
        return self._clock_s

    def can_launch(self, config: Config) -> bool:
        return _key(config) in self._launches

    def charge(self, seconds: float) -> None:
        self._clock_s += seconds

    @contextmanager
    def launch(self, config: Config, log_path: Path) -> Iterator[Server]:
        """Only for a recorded config. Whatever its first launch spent outside requests is charged at once."""
        recorded = self._launches[_key(config)]
        first = recorded[0]
        self.charge(first.total_s - sum(seconds for _, seconds in sample_costs(first)))
        if first.log_tail:
            write_files({log_path: first.log_tail}, private=True)
        if not first.load_s:
            raise Failure(first.outcome, first.message)
        yield _ReplayServer(self, recorded)


class _ReplayServer(Server):
    """A request is answered by its first recorded sample under the same load, or its first pinned one."""

    def __init__(self, testbed: RecordedTestbed, launches: Sequence[Launch]) -> None:
        self._testbed, self._first = testbed, launches[0]
        instead = self._first.message if self._first.outcome == Outcome.NOT_IN_EFFECT else ""
        self.startup = Startup(self._first.load_s, self._first.context_tokens, instead)
        costs = [pair for launch in launches for pair in sample_costs(launch)][::-1]
        self._samples = {(one.request_id, None if one.pinned else one.load): (one, cost_s) for one, cost_s in costs}

    def serve(self, tasks: Sequence[Task], load: Load, serving: Serving) -> None:
        for task in tasks:
            for request in task:
                if not (found := self._next(request.id, load, serving)):
                    break
                (sample, cost_s), limit_s = found, serving.limit_s(request)
                if limit_s is not None and sample.reply.wall_s > limit_s:
                    self._testbed.charge(limit_s)
                    raise Failure(Outcome.BEATEN, f"One request was still running after {limit_s:.0f} s.")
                self._testbed.charge(cost_s)
                serving.add(request, replace(sample, kind=request.kind, seed=request.seed))

    def pin(self, texts: Sequence[PinnedText], users: int, serving: Serving) -> None:
        for text in texts:
            if found := self._next(text.request_id, None, serving):
                sample, cost_s = found
                if sample.flaw or sample.reply.output_ids == tuple(text.output_ids):
                    self._testbed.charge(cost_s)
                    serving.samples.append(sample)
                else:
                    serving.refused(text.request_id, "the recording pins another reply to it")

    def prompt_ids(self, request: Request) -> tuple[int, ...]:
        for sample, _ in self._samples.values():
            if sample.request_id == request.id:
                return sample.reply.prompt_ids
        raise Unservable(NOT_RECORDED)

    def tokenize(self, text: str) -> tuple[int, ...]:
        raise Unservable(NOT_RECORDED)

    def complete(self, ids: Sequence[int], max_tokens: int, *, top: int = 0, reuse: bool = False) -> Completion:
        raise Unservable(NOT_RECORDED)

    def peak_memory_mib(self) -> float:
        return self._first.peak_memory_mib

    def _next(self, request_id: str, load: Load | None, serving: Serving) -> tuple[Sample, float] | None:
        if self._testbed.now() >= serving.until:
            return None
        if found := self._samples.get((request_id, load)):
            return found
        if self._first.outcome in FATAL:
            raise Failure(self._first.outcome, self._first.message)
        serving.refused(request_id, NOT_RECORDED)
        return None


def _key(config: Config) -> object:
    return config.files.get("model"), frozenset(config.knobs.items())


def sample_costs(launch: Launch) -> list[tuple[Sample, float]]:
    """Requests that overlapped share the time in which any of them ran."""
    groups: dict[tuple[Load, bool], list[Sample]] = defaultdict(list)
    for sample in launch.samples:
        groups[sample.load, sample.pinned].append(sample)
    shares = {key: 1.0 if key[0] == ONE_USER else _busy_share(samples) for key, samples in groups.items()}
    return [(one, one.reply.wall_s * shares[one.load, one.pinned]) for one in launch.samples]


def _busy_share(samples: Sequence[Sample]) -> float:
    busy_s = reached_s = 0.0
    for start_s, end_s in sorted((one.started_s, one.started_s + one.reply.wall_s) for one in samples):
        busy_s += max(end_s - max(start_s, reached_s), 0)
        reached_s = max(reached_s, end_s)
    return busy_s / sum(one.reply.wall_s for one in samples) if busy_s else 1.0
