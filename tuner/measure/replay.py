"""Recorded launches behind the same seam as live ones, on a clock that is charged their recorded seconds."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tuner.core.files import write_files
from tuner.core.history import Launch
from tuner.core.records import Card, Config, Failure, Outcome, Reply, Request
from tuner.measure.server import Completion, Server, Startup, Testbed, Unservable

NOT_RECORDED = "it is not in the recording"


class RecordedTestbed(Testbed):
    def __init__(self, card: Card, identity: str, limit_mib: float, launches: Sequence[Launch]) -> None:
        self.card, self.identity, self.limit_mib = card, identity, limit_mib
        self._launches = {frozenset(launch.config.knobs.items()): launch for launch in launches}
        self._clock_s = 0.0

    def now(self) -> float:
        return self._clock_s

    def charge(self, seconds: float) -> None:
        self._clock_s += seconds

    @contextmanager
    def launch(self, config: Config, log_path: Path) -> Iterator[Server]:
        """Only for a recorded config. Whatever its launch spent outside requests is charged at once."""
        recorded = self._launches[frozenset(config.knobs.items())]
        self.charge(recorded.total_s - sum(sample.reply.wall_s for sample in recorded.samples))
        if recorded.log_tail:
            write_files({log_path: recorded.log_tail}, private=True)
        if not recorded.load_s:
            raise Failure(recorded.outcome, recorded.message)
        yield _ReplayServer(self, recorded)


class _ReplayServer(Server):
    def __init__(self, testbed: RecordedTestbed, recorded: Launch) -> None:
        instead = recorded.message if recorded.outcome == Outcome.NOT_IN_EFFECT else ""
        self.startup = Startup(recorded.load_s, recorded.context_tokens, instead)
        self._testbed = testbed
        self._recorded = recorded
        self._replies = {sample.request_id: sample.reply for sample in reversed(recorded.samples)}

    def ask(self, request: Request, limit_s: float | None = None) -> Reply:
        reply = self._reply(request)
        if limit_s is not None and reply.wall_s > limit_s:
            self._testbed.charge(limit_s)
            raise Failure(Outcome.BEATEN, f"One request was still running after {limit_s:.0f} s.")
        self._testbed.charge(reply.wall_s)
        return reply

    def prompt_ids(self, request: Request) -> tuple[int, ...]:
        return self._reply(request).prompt_ids

    def tokenize(self, text: str) -> tuple[int, ...]:
        raise Unservable(NOT_RECORDED)

    def complete(self, ids: Sequence[int], max_tokens: int, *, top: int = 0, reuse: bool = False) -> Completion:
        raise Unservable(NOT_RECORDED)

    def peak_memory_mib(self) -> float:
        return self._recorded.peak_memory_mib

    def _reply(self, request: Request) -> Reply:
        if request.id in self._replies:
            return self._replies[request.id]
        if self._recorded.outcome in (Outcome.OUT_OF_MEMORY, Outcome.CRASH, Outcome.HANG):
            raise Failure(self._recorded.outcome, self._recorded.message)
        raise Unservable(NOT_RECORDED)
