"""One config over several fresh launches, alone or interleaved with another."""

import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tuner.core.errors import BadInput
from tuner.core.paths import at_home
from tuner.core.records import ONE_USER, Card, Config, Finding, Load, Outcome
from tuner.core.statistics import Interval
from tuner.core.text import many
from tuner.deployments import read_command
from tuner.describe.knobs import DRAFTER
from tuner.machine.install import named_build
from tuner.prove.compare import FAIR_ROUNDS, MAX_ROUNDS, MIN_ROUNDS, failure
from tuner.prove.figures import decode_speedup, figures, paired, prefill_speedup
from tuner.prove.goal import Launches
from tuner.prove.proof import Proof, Unchecked
from tuner.prove.soak import reprocessed_prefix
from tuner.setup import engines
from tuner.setup.progress import Consent, Watcher
from tuner.setup.settings import with_options
from tuner.setup.setup import Setup
from tuner.study.conclusion import Checked, Conclusion, Verdict
from tuner.study.harness import Harness, harnessed, served
from tuner.study.result import Row, make_row
from tuner.study.subject import ServerUnderTest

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
    load: Load = ONE_USER


def bench(
    server: ServerUnderTest,
    against: str | None,
    rounds: int | None,
    tasks: int | None,
    watcher: Watcher,
    consent: Consent,
) -> Assessment:
    """Without `rounds` it ends as soon as the interval is tight."""
    with harnessed(server, BENCH, watcher, consent) as own:
        other = None if against is None else own.beside(rival(server, own.setup, against), consent)
        most = rounds or (MAX_ROUNDS if other else FAIR_ROUNDS)
        own.tell("Launching it once to size the prompts.")
        probe, prompts = own.size(own.settings.budget / (most * (2 if other else 1) + 1))
        if prompts is None or probe.outcome != Outcome.OK:
            return _assessed(own, [probe], other, ())
        count = tasks or prompts.sizing.tasks
        own.tell(f"Up to {many(most, 'round')} of {many(count, 'prompt')}, with new prompts or seeds in each.")
        ours, theirs = own.time(
            other,
            prompts,
            most,
            tasks=count,
            until=(other or own).until,
            enough=lambda ours, theirs: (
                bool(failure(theirs)) or (not rounds and _is_tight(served(ours), served(theirs)))
            ),
        )
        own.remarks += prompts.sizing.notes(prompts.workload, own.settings)
        if len(ours) < (rounds or MIN_ROUNDS) and not failure(ours) and not failure(theirs):
            own.remarks.append(
                f"The budget allowed only {many(len(ours), 'round')}. Raise --budget for narrower intervals."
            )
        return _assessed(own, ours, other, theirs)


def rival(server: ServerUnderTest, setup: Setup, against: str) -> ServerUnderTest:
    """`against` is flags to set over the first config, a whole command, a binary, a build's number or an image."""
    replaced = {"model": None, "draft": None, "command": against, "source": None, "gpu": setup.settings.gpu}
    settings = server.settings.model_copy(update=replaced)
    same = server.deployment.with_config(setup.baseline.command.argv)

    def on(**engine: str) -> ServerUnderTest:
        return ServerUnderTest(with_options(settings.model_dump(exclude_unset=True), engine), same)

    against = against.strip()
    if not against:
        raise BadInput("--against is empty.", "Give flags, a command, a binary or an image.")
    if against.startswith("-"):
        return ServerUnderTest(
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
        own = replace(same, argv=deployment.argv, folded=deployment.folded, env=deployment.env, is_config=False)
        return ServerUnderTest(settings, own)
    unnamed = dict.fromkeys(("binary", "image", "engine", "launcher"))
    return ServerUnderTest(settings.model_copy(update=unnamed), deployment)


def _set_over(setup: Setup, argv: Sequence[str]) -> tuple[str, ...]:
    base = setup.baseline
    flags, command = base.engine.split(argv), base.command
    if flags.last("--spec-type"):  # the server would add the new type to the old ones
        drafts = base.uses_drafter(base.read(flags)["speculation"])
        command = command.without({"--spec-type"} if drafts else {"--spec-type", DRAFTER})
    for flag in flags.flags:
        command = command.with_flag(flag)
    if not flags.flags:
        raise BadInput(f"--against sets no flag: {shlex.join(argv)}", 'Write it as in --against "--ubatch-size 128".')
    return command.argv


def _is_tight(ours: Launches, theirs: Launches) -> bool:
    if len(ours) < MIN_ROUNDS + bool(theirs):
        return False
    interval = paired(ours, theirs) if theirs else figures(ours).decode_tokens_per_s
    return interval is not None and interval.high <= TIGHT * interval.value


def _assessed(own: Harness, ours: Launches, other: Harness | None, theirs: Launches) -> Assessment:
    findings: list[Finding] = []
    notes: list[str] = []
    for side, launches, whose in ((own, ours, ""), (other, theirs, "The other config: ")):
        if side:
            findings += [replace(finding, message=whose + finding.message) for finding in side.findings(launches)]
            remarks = [*side.notes, *(reprocessed_prefix(launch.samples) for launch in launches[:1])]
            notes += [whose + remark for remark in remarks if remark and remark not in notes]
    ours, theirs = served(ours), served(theirs)
    unproved = Conclusion(verdict=Verdict.UNFINISHED)

    def measured(side: Harness, launches: Launches, against: Launches | None) -> Measured:
        peers, slos = [*ours, *theirs], own.settings.slo
        row = make_row(launches, unproved, against, peers, slos, confirmed=True) if launches else None
        return Measured(side.config, side.testbed.identity, row)

    checked = Checked(argv=own.config.id, proof=Proof(tuple(findings)))
    own.run.conclusion = Conclusion(verdict=Verdict.UNFINISHED, checked=[checked], notes=notes)
    return Assessment(
        own.study.name,
        own.testbed.card,
        measured(own, ours, theirs),
        tuple(findings),
        tuple(notes),
        measured(other, theirs, None) if other else None,
        paired(ours, theirs, decode_speedup),
        paired(ours, theirs, prefill_speedup),
        load=own.setup.load,
    )
