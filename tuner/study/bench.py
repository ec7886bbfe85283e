"""One config over several fresh launches, alone or interleaved with another."""

import re
import shlex
import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace

from tuner.core.errors import BadInput
from tuner.core.history import Launch, Purpose
from tuner.core.paths import at_home
from tuner.core.records import Card, Config, Finding, Outcome
from tuner.core.statistics import Interval
from tuner.core.text import many
from tuner.deployments import read_command
from tuner.describe.knobs import DRAFTER, chain
from tuner.machine.install import named_build
from tuner.measure.runner import ALWAYS_DRAFTING
from tuner.prove.checks import reprocessed_prefix
from tuner.prove.compare import FAIR_ROUNDS, MAX_ROUNDS, MIN_ROUNDS, compare, failure
from tuner.prove.figures import decode_speedup, figures, paired, prefill_speedup
from tuner.prove.goal import Launches
from tuner.prove.proof import Unchecked
from tuner.setup import engines
from tuner.setup.prepare import prepared
from tuner.setup.progress import Consent, label
from tuner.setup.settings import with_options
from tuner.setup.setup import Setup
from tuner.store.store import Store
from tuner.study.conclusion import Conclusion, Verdict
from tuner.study.result import Row, make_row
from tuner.study.subject import Side, Subject, finding_of

BENCH = "bench"
TIGHT = 1.02  # an interval within 2% of its value leaves nothing more to learn


@dataclass(frozen=True)
class Measured:
    """A config on an engine. It has no row if it served nothing."""

    config: Config
    engine: str
    row: Row | None


@dataclass(frozen=True)
class Assessment:
    """What `bench` or `verify` found."""

    study: str
    card: Card
    own: Measured
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()
    other: Measured | None = None
    decode_speedup: Interval | None = None  # these two, like the row's speedup, are of `own` over `other`
    prefill_speedup: Interval | None = None
    unchecked: tuple[Unchecked, ...] = ()

    @property
    def stored(self) -> dict[str, object]:
        """The figures are not here: they follow from the stored launches."""
        row = self.own.row
        return {
            "findings": [asdict(finding) for finding in self.findings],
            "notes": self.notes,
            "proof": asdict(row.proof) if row and row.proof else None,
            "quality": asdict(row.quality) if row and row.quality else None,
        }


def bench(
    subject: Subject,
    against: str | None,
    rounds: int | None,
    tasks: int | None,
    tell: Callable[[str], None],
    consent: Consent,
) -> Assessment:
    with ExitStack() as stack:
        store = stack.enter_context(closing(Store(subject.settings.storage)))
        setup, testbed = stack.enter_context(prepared(subject.settings, consent, tell, subject.deployment, store=store))
        pairs = [(setup, testbed)]
        if against is not None:
            other = rival(subject, setup, against)
            pairs.append(
                stack.enter_context(prepared(other.settings, consent, tell, other.deployment, beside=testbed.card))
            )
        study = subject.stored_under(store, setup)
        info = setup.info.with_fields(against_argv=pairs[1][0].baseline.command.argv if against else None)
        with store.running(study, BENCH, testbed.identity, testbed.card, info) as (run_id, conclusion):
            sides = [Side.of(*pair, store, study, run_id) for pair in pairs]
            assessment = _measure(study.name, sides, rounds, tasks, tell)
            conclusion |= assessment.stored
        return assessment


def rival(subject: Subject, setup: Setup, against: str) -> Subject:
    """`against` is flags to set over the first config, a whole command, a binary, a build's number or an image."""
    replaced = {"model": None, "draft": None, "command": against, "source": None, "gpu": setup.settings.gpu}
    settings = subject.settings.model_copy(update=replaced)
    same = replace(subject.deployment, argv=setup.baseline.command.argv)

    def on(**engine: str) -> Subject:
        return Subject(with_options(settings.model_dump(exclude_unset=True), engine), same)

    against = against.strip()
    if not against:
        raise BadInput("--against is empty.", "Give flags, a command, a binary or an image.")
    if against.startswith("-"):
        return Subject(
            settings, replace(same, argv=_set_over(setup, read_command(f"{engines.PROGRAM} {against}").argv))
        )
    if named_build(against):
        other = on(engine=against)
        return replace(other, settings=other.settings.model_copy(update={"binary": None, "image": None}))
    if at_home(against).is_file() or shutil.which(against) or re.fullmatch(r"[./~]\S*", against):
        return on(binary=against)
    if len(against.split()) == 1:
        return on(image=against)
    deployment = read_command(against)
    if deployment.program in ((), (engines.PROGRAM,)) and not deployment.image:  # it names no engine of its own
        return Subject(settings, replace(same, argv=deployment.argv, env=deployment.env))
    unnamed = dict.fromkeys(("binary", "image", "engine", "launcher"))
    return Subject(settings.model_copy(update=unnamed), deployment)


def _set_over(setup: Setup, argv: Sequence[str]) -> tuple[str, ...]:
    base = setup.baseline
    flags, command = base.engine.split(argv), base.command
    if flags.last("--spec-type"):  # the server would add the new type to the old ones
        drafts = ALWAYS_DRAFTING.intersection(chain(base.read(flags)["speculation"]))
        command = command.without({"--spec-type"} if drafts else {"--spec-type", DRAFTER})
    for flag in flags.flags:
        command = command.with_flag(flag)
    if not flags.flags:
        raise BadInput(f"--against sets no flag: {shlex.join(argv)}", 'Write it as in --against "--ubatch-size 128".')
    return command.argv


def _measure(
    study: str, sides: Sequence[Side], rounds: int | None, tasks: int | None, tell: Callable[[str], None]
) -> Assessment:
    """Without `rounds` it ends as soon as the interval is tight."""
    first = sides[0]
    settings, now = first.setup.settings, first.runner.testbed.now
    until = now() + settings.budget
    most = rounds or (MAX_ROUNDS if len(sides) > 1 else FAIR_ROUNDS)
    tell("Launching it once to size the prompts.")
    probe, prompts = first.sized(settings.budget / (most * len(sides) + 1), Purpose.SIZING)
    if prompts is None or probe.outcome != Outcome.OK:
        return _assessed(study, sides, [[probe], *([] for _ in sides[1:])], [])
    count = tasks or prompts.sizing.tasks
    tell(f"Up to {many(most, 'round')} of {many(count, 'task')}, with new prompts or seeds in each.")
    arms = compare(
        [(side.runner, side.config) for side in sides],
        lambda round: prompts.confirm(round, count, settings.seed),
        [most] * len(sides),
        until=until,
        on_launch=lambda launch: tell(
            f"Round {launch.round + 1}{_side_of(launch, sides)}: {pace(launch, first.config)}"
        ),
        enough=lambda arms: any(map(failure, arms)) or (not rounds and _is_tight(arms)),
    )
    notes = prompts.sizing.notes(prompts.workload)
    if len(arms[0]) < (rounds or MIN_ROUNDS) and not any(map(failure, arms)):
        notes.append(f"The budget allowed only {many(len(arms[0]), 'round')}. A larger --budget narrows the intervals.")
    return _assessed(study, sides, arms, notes)


def pace(launch: Launch, own: Config | None = None) -> str:
    speed = f", {figures([launch]).decode_tokens_per_s.value:,.1f} t/s" if launch.counted else ""
    return (
        f"{label(launch.config.knobs, (own or launch.config).knobs)}: {launch.outcome}{speed}, {launch.total_s:.1f} s"
    )


def served(arm: Launches) -> list[Launch]:
    return [launch for launch in arm if launch.counted]


def _side_of(launch: Launch, sides: Sequence[Side]) -> str:
    """Nothing where there is one side, or where the two are the same."""
    same = [(side.config, side.runner.testbed.identity) == (launch.config, launch.engine) for side in sides]
    return "" if all(same) else f", {'AB'[same.index(True)]}"


def _is_tight(arms: Sequence[Launches]) -> bool:
    own, *others = map(served, arms)
    if len(own) < MIN_ROUNDS + bool(others):
        return False
    interval = paired(own, others[0]) if others else figures(own).decode_tokens_per_s
    return interval is not None and interval.high <= TIGHT * interval.value


def _assessed(study: str, sides: Sequence[Side], arms: Sequence[Launches], notes: list[str]) -> Assessment:
    findings: list[Finding] = []
    for side, arm, whose in zip(sides, arms, ("", "The other config: "), strict=False):
        failed = failure(arm) or (arm[-1] if arm and not served(arm) else None)
        found = [finding_of(failed)] if failed else side.too_small(arm[0]) if arm else []
        findings += [replace(finding, message=whose + finding.message) for finding in found]
        remarks = [*side.notes(), reprocessed_prefix([sample for launch in arm[:1] for sample in launch.samples])]
        notes += [whose + remark for remark in remarks if remark and remark not in notes]
    own, other, *_ = [*map(served, arms), []]
    unproved = Conclusion(verdict=Verdict.UNFINISHED)

    def measured(side: Side, arm: Launches, against: Launches | None) -> Measured:
        row = make_row(arm, unproved, against, [*own, *other], confirmed=True) if arm else None
        return Measured(side.config, side.runner.testbed.identity, row)

    return Assessment(
        study,
        sides[0].runner.testbed.card,
        measured(sides[0], own, other),
        tuple(findings),
        tuple(notes),
        measured(sides[1], other, None) if len(sides) > 1 else None,
        paired(own, other, decode_speedup),
        paired(own, other, prefill_speedup),
    )
