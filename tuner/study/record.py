"""Recording a sweep: a space's configs in random order, each on the same search and held-out prompts."""

import random
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tuner.core import paths
from tuner.core.errors import BadInput, CannotRun
from tuner.core.history import Launch, Purpose, Trial
from tuner.core.records import Config, Outcome, Task
from tuner.describe.space_file import LARGEST
from tuner.measure.runner import Runner, Session
from tuner.measure.server import Testbed
from tuner.search.trials import Trials
from tuner.setup.progress import Progress, Watcher, label
from tuner.setup.recording import Header, Writer
from tuner.setup.setup import Setup
from tuner.setup.sizing import Prompts
from tuner.study.housekeeping import prune_logs

HELD_OUT_ROUNDS = 4  # each with one task of every kind: enough for a replay to confirm on, and two halves
SOLVED = (LARGEST, "experts", "ffn", "layers")  # a replay would solve these anew, to values that were not recorded


def check_output(path: Path) -> None:
    if path.exists():
        raise BadInput(f"{path} exists.", "Give a new file, or delete that one.")
    try:
        path.touch()
        path.unlink()
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}.", "Check the folder and its permissions.") from error


class Recorder:
    def __init__(
        self, setup: Setup, testbed: Testbed, path: Path, watcher: Watcher, *, tasks: int | None, held_out: int | None
    ) -> None:
        self._setup = setup
        self._trials: list[Trial] = []
        self._runner = Runner(testbed, paths.logs() / "recordings", lambda _: None, setup.workload.warmup[0])
        self._writer = Writer(path)
        self._watcher = watcher
        self._counts = tasks, held_out or HELD_OUT_ROUNDS * max(setup.workload.mix, 2)
        self._tasks: list[Task] = []
        self._unwritten: list[Launch] = []  # the header has to wait for a launch that can size the prompts

    def run(self) -> list[Trial]:
        """Configs that should not fit are launched too: a replay must know whether they did."""
        prune_logs()
        settings, now, own = self._setup.settings, self._runner.testbed.now, self._setup.baseline.config
        until = now() + settings.budget
        for config in self._configs():
            if Trials(own, self._trials).find(config):
                continue
            if now() >= until or len(self._trials) == settings.trials:
                self._watcher(Progress("search", "The sweep was stopped before it had covered the space."))
                break
            launch = self._record(config)
            name = label(config.knobs, own.knobs)
            message = (
                f"Launch {len(self._trials)}: {name}: {launch.outcome} in {launch.total_s:.1f} s. {launch.message}"
            )
            self._watcher(Progress("search", message.strip(), len(self._trials), left_s=max(until - now(), 0)))
        if not self._tasks:
            raise CannotRun("No config ran, so nothing was recorded.", "Give a smaller context or a larger budget.")
        return self._trials

    def _configs(self) -> Iterator[Config]:
        setup = self._setup
        yield setup.baseline.config
        space = setup.problem(
            setup.fit(self._runner.testbed.limit_mib, self._runner.testbed.limits_mib),
            Trials(setup.baseline.config, self._trials),
        ).space
        yield space.without_speculation
        for candidate in space.shuffled(random.Random(setup.settings.seed)):
            is_solved = any(value in SOLVED for value in candidate.values())
            if not is_solved and not space.host.may_overrun(config := space.config(candidate)):
                yield config

    def _record(self, config: Config) -> Launch:
        is_own = config == self._setup.baseline.config
        launch = self._runner.measure(config, Purpose.SEARCH, self._work, as_it_is=is_own)
        if is_own and not self._tasks and launch.outcome != Outcome.OUT_OF_MEMORY:
            raise CannotRun(f"Your command fails ({launch.outcome}): {launch.message}", f"Read {launch.log_path}.")
        self._trials.append(Trial(config, launch.outcome, launch.message, launch.total_s, launch))
        self._unwritten.append(launch)
        while self._tasks and self._unwritten:
            self._writer.add(self._unwritten.pop(0))
        return launch

    def _work(self, session: Session) -> None:
        if not self._tasks:
            setup, (tasks, held_out) = self._setup, self._counts
            prompts = setup.prompts_sized_by(session)
            search = prompts.search(tasks)
            seen = {task[0].id for task in search}
            unseen = [task for task in prompts.confirm(0, held_out, setup.settings.seed) if task[0].id not in seen]
            if not search or not unseen:
                raise BadInput("The workload has too few prompts that fit to hold some out.", "Give 12 or more.")
            self._writer.begin(_header(setup, self._runner.testbed, prompts, search, unseen))
            self._tasks = search + unseen
        session.serve(self._tasks, self._setup.load)


def _header(setup: Setup, testbed: Testbed, prompts: Prompts, search: list[Task], held_out: list[Task]) -> Header:
    return Header(
        format="tuner recording 2",
        card=replace(testbed.card, uuid=None),
        identity=testbed.identity,
        limit_mib=testbed.limit_mib,
        dialect=setup.baseline.engine.dialect,
        options=setup.baseline.engine.table.options,
        probed=setup.baseline.engine.probed,
        argv=setup.baseline.command.argv,
        has_command=bool(setup.given_argv),
        env=dict(setup.env),
        drafter_path=setup.baseline.drafter,
        target=setup.target,
        drafter=setup.drafter,
        projector_mib=setup.projector_mib,
        min_context=setup.settings.min_context,
        space_file=setup.space_file,
        workload=setup.workload.name,
        mix=setup.workload.mix,
        load=setup.load,
        sizing=replace(prompts.sizing, tasks=len(search)),
        warmup=_without_messages(setup.workload.warmup[0]),
        search=tuple(map(_without_messages, search)),
        held_out=tuple(map(_without_messages, held_out)),
    )


def _without_messages(task: Task) -> Task:
    return tuple(replace(request, messages=(), fields={}) for request in task)
