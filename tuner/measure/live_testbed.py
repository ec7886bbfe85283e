"""Launches real servers on a real card."""

import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

from tuner.core.records import Config, Failure, Outcome
from tuner.describe.dialect import server_facts
from tuner.describe.engine import Engine
from tuner.describe.flags import Flag
from tuner.machine.gpu import Gpu
from tuner.machine.launchers.base import Launcher, LaunchSpec
from tuner.machine.launchers.local import read_log
from tuner.measure.client import Client
from tuner.measure.clock import Clock
from tuner.measure.conditions import Conditions
from tuner.measure.diagnosis import Unexplained
from tuner.measure.effect import not_in_effect
from tuner.measure.imposed import refuse_imposed
from tuner.measure.live_server import LiveServer
from tuner.measure.server import HANG_S, HEADROOM_MIB, Server, Testbed
from tuner.measure.watchdog import POLL_S, Watchdog

READY_POLL_S = 0.02
LOAD_TIMEOUT_S = 900  # 100 GB from a hard disk
LOAD_ATTEMPTS = 8
QUICK_FAILURE_S = 5
RELEASE_WAIT_S = 5  # the driver frees a process's memory a moment after it has gone
RELEASE_SLACK_MIB = 64


def offered_mib(gpu: Gpu, headroom_mib: float, vram_limit_mib: float | None) -> dict[str, float]:
    """By device. A limit is for all of them together, and each has its part of it by its size."""
    card, readings = gpu.card, gpu.read_each()
    share = vram_limit_mib / card.total_mib if vram_limit_mib else 1
    return {
        one.name: min(readings[one.name].free_mib - headroom_mib, round(share * one.total_mib, 3))
        for one in card.members
    }


class LiveTestbed(Testbed):
    def __init__(
        self,
        launcher: Launcher,
        gpu: Gpu,
        engine: Engine,
        *,
        env: Mapping[str, str] | None = None,
        imposed: Mapping[Flag, str] = {},
        checks: Sequence[Callable[[], None]] = (),
        vram_limit_mib: float | None = None,
        headroom_mib: float = HEADROOM_MIB,
        hang_s: float = HANG_S,
        clock: Clock | None = None,
        poll_s: float = POLL_S,
    ) -> None:
        self.card = gpu.card
        self.identity = launcher.identity()
        self.conditions = Conditions(gpu)
        self.limits_mib = offered_mib(gpu, headroom_mib, vram_limit_mib)
        self.limit_mib = sum(self.limits_mib.values())
        self._launcher = launcher
        self._gpu = gpu
        self._engine = engine
        self._env = dict(env or {})
        self._imposed = imposed
        self._checks = checks  # each raises if the launch that has just ended was disturbed
        self._hang_s = hang_s
        self._clock = clock or Clock()
        self._poll_s = poll_s

    def now(self) -> float:
        return self._clock.now()

    @contextmanager
    def launch(self, config: Config, log_path: Path) -> Iterator[Server]:
        """Builds before 1.0 often exit ahead of their log when a load fails, so that is repeated to learn why."""
        refuse_imposed(self._engine.split(config.argv), self._imposed)
        quick_until = self.now() + QUICK_FAILURE_S
        for attempt in range(1, LOAD_ATTEMPTS + 1):
            with ExitStack() as stack:
                try:
                    server = self._start(stack, config, log_path)
                except Failure as failure:
                    port_taken = server_facts().port_taken in read_log(log_path)
                    log_lost = isinstance(failure, Unexplained) and (attempt == 1 or self.now() < quick_until)
                    if attempt < LOAD_ATTEMPTS and (port_taken or log_lost):
                        continue
                    raise
                yield server
                for check in self._checks:
                    check()
                return

    def _start(self, stack: ExitStack, config: Config, log_path: Path) -> LiveServer:
        facts = server_facts()
        command = self._engine.split(config.argv).without(facts.muted)
        # A key of its own keeps others off the trial, and shows that the port is really this server's.
        key = secrets.token_urlsafe()
        spec = LaunchSpec(
            argv=(*command.argv, *self._engine.dialect.launch_flags),
            log_path=log_path,
            env=self._env | {"GGML_NO_BACKTRACE": "1", "LLAMA_API_KEY": key},
            files=tuple(flag.values[0] for flag in command.flags if flag.name in facts.files and flag.values),
        )
        others_mib = {name: one.used_mib for name, one in self._gpu.read_each().items()}
        started = self.now()
        stack.callback(self._wait_for_release, sum(others_mib.values()))
        running = self._launcher.start(spec)
        stack.callback(running.stop)
        watchdog = Watchdog(
            self._gpu, running, self.conditions, others_mib=others_mib, limits_mib=self.limits_mib, poll_s=self._poll_s
        )
        stack.callback(watchdog.close)
        client = stack.enter_context(closing(Client(running.url, key, self._hang_s, self._clock)))
        while not client.run(client.is_healthy()):
            if watchdog.failure or running.exit():
                raise watchdog.explain("")
            if self.now() > started + LOAD_TIMEOUT_S:
                raise Failure(Outcome.HANG, f"The model did not load in {LOAD_TIMEOUT_S} s.")
            time.sleep(READY_POLL_S)
        load_s = self.now() - started
        server = LiveServer(client, watchdog)
        speculating = server.slots()[0].speculative
        watchdog.read_report()
        watchdog.checked_memory_mib()
        instead = not_in_effect(
            config.knobs,
            running.log(),
            context_tokens=server.startup.context_tokens,
            speculating=speculating,
            used_mib={} if self.card.is_cpu else {one: watchdog.peaks_mib[one.name] for one in self.card.members},
        )
        server.startup = replace(server.startup, load_s=load_s, not_in_effect=instead)
        return server

    def _wait_for_release(self, others_mib: float) -> None:
        deadline = time.monotonic() + (0 if self.card.is_cpu else RELEASE_WAIT_S)
        while time.monotonic() < deadline and self._gpu.read().used_mib > others_mib + RELEASE_SLACK_MIB:
            time.sleep(0.02)
