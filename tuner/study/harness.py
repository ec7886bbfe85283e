"""A server under test, ready to launch within one stored run: what `bench`, `verify` and `nightly` share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from tuner.core.errors import BadInput
from tuner.core.history import Launch, Purpose, Study
from tuner.core.records import Finding, Outcome
from tuner.measure.runner import Runner, Session
from tuner.measure.server import Testbed
from tuner.prove import checks
from tuner.prove.compare import compare, failure
from tuner.prove.figures import broken_slos, figures
from tuner.prove.goal import Launches
from tuner.prove.proof import Check, Proof
from tuner.prove.soak import SOAK_TASKS
from tuner.setup.budget import launch_allowance_s
from tuner.setup.prepare import prepared
from tuner.setup.progress import Consent, Progress, Watcher, label
from tuner.setup.setup import Setup
from tuner.setup.sizing import Prompts
from tuner.store.store import Store
from tuner.study.housekeeping import logs_folder, prune_logs
from tuner.study.subject import ServerUnderTest

MIN_ALLOWANCE_S = 1.0
MAX_SOAK_S = 90


class Harness:
    def __init__(
        self,
        server: ServerUnderTest,
        setup: Setup,
        testbed: Testbed,
        store: Store,
        study: Study,
        kind: str,
        watcher: Watcher,
        stack: ExitStack,
    ) -> None:
        self.setup, self.testbed, self.store, self.study, self.watcher = setup, testbed, store, study, watcher
        self.server, self.settings, self.config = server, setup.settings, setup.baseline.config
        self.until = testbed.now() + setup.settings.budget
        self.remarks: list[str] = []
        self.run = stack.enter_context(store.running(study, kind, testbed.identity, testbed.card, setup.info))
        self.runner = Runner(
            testbed, logs_folder(study), partial(store.add_launch, self.run.id), setup.workload.warmup[0]
        )
        self._kind, self._stack = kind, stack

    def beside(self, other: ServerUnderTest, consent: Consent) -> "Harness":
        """Another command or engine on the same card, with a run of its own."""
        preparing = prepared(other.settings, consent, self.tell, other.deployment, beside=self.testbed.card)
        setup, testbed = self._stack.enter_context(preparing)
        return Harness(other, setup, testbed, self.store, self.study, f"{self._kind}-other", self.watcher, self._stack)

    @property
    def notes(self) -> list[str]:
        return [*self.setup.notes, *self.runner.notes(), *self.remarks]

    def tell(self, message: str, stage: str = "confirm") -> None:
        self.watcher(Progress(stage, message, left_s=max(self.until - self.testbed.now(), 0)))

    def size(
        self, launch_s: float, *, replies_s: float | None = None, timed: bool = False
    ) -> tuple[Launch, Prompts | None]:
        """One launch that finds how much of the workload a launch of at most `launch_s` can answer."""
        found: list[Prompts] = []

        def work(session: Session) -> None:
            load_s = session.server.startup.load_s
            spare_s = launch_s - load_s - sum(sample.reply.wall_s for sample in session.samples)
            wanted_s = max(replies_s, load_s) if replies_s else launch_allowance_s(self.settings, load_s)
            prompts = self.setup.prompts_sized_by(session, min(wanted_s, max(spare_s, MIN_ALLOWANCE_S)))
            if not prompts.confirm(0, 1, 0):
                first, why = prompts.sizing.unfit[0]
                raise BadInput(
                    f"None of the workload's prompts can be served. The first is {first}: {why}.",
                    "Give shorter prompts, or a command with a larger context.",
                )
            found.append(prompts)
            if timed:
                session.serve(prompts.search(), prompts.load)

        launch = self.runner.measure(self.config, Purpose.CONFIRM if timed else Purpose.SIZING, work)
        return launch, found[-1] if found else None

    def time(
        self,
        other: "Harness | None",
        prompts: Prompts,
        rounds: int,
        *,
        tasks: int | None = None,
        until: float,
        enough: Callable[[Launches, Launches], bool],
    ) -> tuple[Launches, Launches]:
        """Its launches and the other's, interleaved. They end once it fails."""
        sides = [self, other] if other else [self]

        def tell(launch: Launch) -> None:
            same = [(side.config, side.testbed.identity) == (launch.config, launch.engine) for side in sides]
            speed = f", {figures([launch]).decode_tokens_per_s.value:,.1f} t/s" if launch.counted else ""
            self.tell(
                f"Round {launch.round + 1}{'' if all(same) else ', ' + 'AB'[same.index(True)]}: "
                f"{label(launch.config.knobs, self.config.knobs)}: {launch.outcome}{speed}, {launch.total_s:.1f} s"
            )

        own, *others = compare(
            [(side.runner, side.config) for side in sides],
            lambda round: {prompts.load: prompts.confirm(round, tasks or prompts.sizing.tasks, self.settings.seed)},
            [rounds] * len(sides),
            until=until,
            on_launch=tell,
            enough=lambda done: bool(failure(done[0])) or enough(done[0], done[1] if other else ()),
        )
        return own, others[0] if others else ()

    def prove(self, prompts: Prompts, *, until: float, soak_share: float) -> Proof:
        """`soak_share` is of the budget: slow spells that come by the clock need time to show."""
        self.tell("Soaking it, filling its context and checking its output.", "prove")
        load = self.setup.load
        tasks = prompts.soak(self.settings.seed + 1, max(SOAK_TASKS, load.concurrency or 0))
        soak_s = min(soak_share * self.settings.budget, MAX_SOAK_S)
        proof = checks.prove(
            self.runner, self.setup.baseline, self.config, tasks, until=until, load=load, soak_s=soak_s
        )
        overrun = self.setup.prompt_cache_warning(self.config, proof)
        return proof + Proof.without(Check.PROMPT_CACHE, why=overrun) if overrun else proof

    def findings(self, launches: Launches) -> tuple[Finding, ...]:
        """Why these launches of it will not do."""
        if not launches:
            return ()
        if failed := failure(launches) or (None if served(launches) else launches[-1]):
            if failed.outcome == Outcome.OK:
                return (Finding("context", "It served none of the workload's prompts."),)
            return (Finding(str(failed.outcome), f"{failed.message} Log: {failed.log_path}"),)
        found = [Finding("slo", message) for message in broken_slos(launches, self.settings.slo)]
        tokens, needed = launches[0].context_tokens, self.settings.min_context or 0
        if tokens < needed:
            found.append(Finding("context", f"It gives {tokens:,} tokens of context, not {needed:,}."))
        return tuple(found)


@contextmanager
def harnessed(
    server: ServerUnderTest,
    kind: str,
    watcher: Watcher,
    consent: Consent,
    *,
    find_study: Callable[[Store, Setup], Study] = lambda store, setup: store.open_study(setup.name, setup.spec),
    tolerant: bool = False,
) -> Iterator[Harness]:
    def say(message: str) -> None:
        watcher(Progress("start", message))

    with ExitStack() as stack:
        store = stack.enter_context(closing(Store(server.settings.storage)))
        setup, testbed = stack.enter_context(
            prepared(server.settings, consent, say, server.deployment, store=store, tolerant=tolerant)
        )
        prune_logs()
        yield Harness(server, setup, testbed, store, server.study or find_study(store, setup), kind, watcher, stack)


def served(launches: Sequence[Launch]) -> list[Launch]:
    return [launch for launch in launches if launch.counted]
