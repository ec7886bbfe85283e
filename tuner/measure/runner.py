"""A testbed with a notebook: every launch made through it is judged and stored, however it ends."""

import errno
import math
import os
import shutil
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tuner.core.history import Launch, Purpose, Sample
from tuner.core.records import ONE_USER, Config, Failure, Load, Outcome, PinnedText, Request, Task
from tuner.core.text import many
from tuner.machine.launchers.local import read_log, unwritable
from tuner.measure.effect import always_drafts
from tuner.measure.server import Completion, Server, Serving, Testbed, Unservable

LOG_TAIL_LINES = 25
MIN_FREE_MIB = 1
DISTURBED_ATTEMPTS = 2
CPU_WARMUP_TOKENS = 8  # a CPU has no kernels to load and no graphs to capture for each length of draft

MIN_TOKENS_TO_EXPECT_A_DRAFT = 100


class Session:
    """One launch in progress."""

    def __init__(
        self, server: Server, config: Config, unserved: dict[str, str], retakes: Callable[[str], bool]
    ) -> None:
        self.server = server
        self.config = config
        self._servings: list[Serving] = []
        self._unserved = unserved
        self._retakes = retakes

    @property
    def samples(self) -> list[Sample]:
        return [sample for serving in self._servings for sample in serving.samples]

    @property
    def launch(self) -> Launch:
        """What has been measured so far."""
        samples, startup = tuple(self.samples), self.server.startup
        return Launch(
            self.config,
            Purpose.SEARCH,
            samples,
            load_s=startup.load_s,
            context_tokens=startup.context_tokens,
            peak_memory_mib=self.server.peak_memory_mib(),
            load=next((sample.load for sample in samples if sample.timed), ONE_USER),
            peak_memory_by_device_mib=self.server.peak_memory_by_device_mib(self.config.devices),
        )

    @property
    def will_be_retaken(self) -> bool:
        """The GPU was disturbed and the runner will launch again, so further work here is wasted."""
        disturbances = (sample.reply.disturbance for sample in self.samples if sample.counts)
        return self._retakes(next(filter(None, disturbances), ""))

    def serve(
        self,
        tasks: Sequence[Task],
        load: Load = ONE_USER,
        *,
        limit: Callable[[Request], float | None] = lambda _: None,
        until: float = math.inf,
    ) -> list[Sample]:
        """A task ends at its first request that cannot be served, which is noted for the report.

        A request that runs past its `limit` in seconds ends the launch as beaten. None is sent after `until`.
        """
        serving = Serving(self._unserved.setdefault, limit, until, {one.request_id for one in self.samples})
        self._servings.append(serving)
        self.server.serve(tasks, load, serving)
        return list(serving.samples)

    def ask(self, request: Request) -> Sample:
        if samples := self.serve([(request,)]):
            return samples[0]
        raise Unservable(self._unserved.pop(request.id))

    def pinned(self, texts: Sequence[PinnedText], users: int = 1, *, until: float = math.inf) -> list[Sample]:
        """Untimed samples, whose counts are those that free replies with this text would have had."""
        self._servings.append(serving := Serving(self._unserved.setdefault, until=until))
        self.server.pin(texts, users, serving)
        return list(serving.samples)

    def complete(
        self, kind: str, ids: Sequence[int], max_tokens: int, *, top: int = 0, reuse: bool = False
    ) -> Completion:
        completion = self.server.complete(ids, max_tokens, top=top, reuse=reuse)
        sample = Sample(f"{kind}-{len(self.samples)}", kind, completion.reply, timed=False, continues=reuse)
        self._servings.append(Serving(self._unserved.setdefault, samples=[sample]))
        return completion


class Runner:
    def __init__(self, testbed: Testbed, logs: Path, keep: Callable[[Launch], None], warmup: Task) -> None:
        self.testbed = testbed
        self.unserved: dict[str, str] = {}  # request id -> why
        self.lasting: set[str] = set()  # disturbances that a second attempt met too, and that are now lived with
        self.keep = keep
        self._logs = logs
        self._warmup = tuple(
            replace(one, timed=False, seed=0, max_tokens=CPU_WARMUP_TOKENS if testbed.card.is_cpu else one.max_tokens)
            for one in warmup
        )

    def measure(
        self,
        config: Config,
        purpose: Purpose,
        work: Callable[[Session], object],
        *,
        round: int = 0,
        as_it_is: bool = False,
        keep: Callable[[Launch], None] | None = None,
    ) -> Launch:
        """Launch, warm up and do `work`. A `Failure`, the server's or the work's own, becomes the outcome.

        `as_it_is` goes on with a server whose flags are not in effect, since that is what the user runs today.
        A launch that the GPU's conditions disturbed is set aside and taken again, so `work` may run twice.
        """
        for attempts_left in reversed(range(DISTURBED_ATTEMPTS)):
            retakes = partial(self._retakes, attempts_left)
            launch, interruption = self._launch(config, purpose, work, as_it_is, retakes)
            launch = replace(launch, round=round)
            if retakes(launch.disturbance) and not interruption:
                self.keep(replace(launch, purpose=Purpose.DISTURBED))
                continue
            if launch.disturbance:
                self.lasting.add(launch.disturbance)
            (keep or self.keep)(launch)
            if interruption:
                raise interruption
            break
        return launch

    def notes(self) -> list[str]:
        unserved = [
            f"Not served: {many(len(self.unserved), 'request')}. The first is {request_id}: {why}."
            for request_id, why in self.unserved.items()
        ]
        disturbed = [f"Even when taken again, some measurements were disturbed: {what}." for what in self.lasting]
        return [*unserved[:1], *disturbed]

    def _retakes(self, attempts_left: int, disturbance: str) -> bool:
        return bool(attempts_left and disturbance) and disturbance not in self.lasting

    def _launch(
        self,
        config: Config,
        purpose: Purpose,
        work: Callable[[Session], object],
        as_it_is: bool,
        retakes: Callable[[str], bool],
    ) -> tuple[Launch, KeyboardInterrupt | None]:
        _require_room(self._logs)
        log_path = self._logs / f"{purpose}-{uuid.uuid4().hex[:8]}.log"
        started = self.testbed.now()
        session = interruption = None
        testbed = self.testbed.builds.get(config.build, self.testbed)
        try:
            with testbed.launch(config, log_path) as server:
                session = Session(server, config, self.unserved, retakes)
                instead = server.startup.not_in_effect
                if as_it_is or not instead:
                    session.serve([self._warmup])
                    work(session)
                failure = Failure(Outcome.NOT_IN_EFFECT, instead) if instead else _judge(config, session.samples)
        except Failure as error:
            failure = error
        except KeyboardInterrupt as error:
            failure, interruption = Failure(Outcome.INTERRUPTED, "The run was interrupted."), error
        if not interruption:
            _require_room(self._logs)
        total_s = self.testbed.now() - started
        launch = replace(session.launch, purpose=purpose) if session else Launch(config, purpose)
        launch = replace(launch, engine=testbed.identity, total_s=total_s, log_path=str(log_path))
        if failure:
            launch = replace(launch, outcome=failure.outcome, message=failure.message, log_tail=_tail(log_path))
        return launch, interruption


def _require_room(logs: Path) -> None:
    """A launch is judged by its log, so one whose log may have been cut short says nothing about its config."""
    try:
        logs.mkdir(0o700, parents=True, exist_ok=True)
        if shutil.disk_usage(logs).free < MIN_FREE_MIB * 2**20:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    except OSError as error:
        raise unwritable(logs, error) from error


def _judge(config: Config, samples: Sequence[Sample]) -> Failure | None:
    timed = [sample for sample in samples if sample.timed]
    flaws = Counter(sample.flaw for sample in timed if sample.flaw)
    # Any model loops now and then. Those replies are left out; a config is at fault when most of them do.
    if 2 * flaws.total() > len(timed):
        return Failure(Outcome.BAD_OUTPUT, f"{flaws.total()} of {len(timed)} replies: {flaws.most_common(1)[0][0]}.")
    tokens = sum(sample.reply.output_tokens for sample in timed)
    if (
        always_drafts(config)
        and tokens >= MIN_TOKENS_TO_EXPECT_A_DRAFT
        and not any(one.reply.drafted for one in samples)
    ):
        return Failure(Outcome.NOT_IN_EFFECT, f"Speculation is on, but nothing was drafted in {tokens} tokens.")
    return None


def _tail(log_path: Path) -> str:
    lines = read_log(log_path).splitlines() if log_path.exists() else []
    return "\n".join(line[:300].replace("\0", "") for line in lines[-LOG_TAIL_LINES:])
