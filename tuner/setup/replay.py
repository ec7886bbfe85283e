"""A recording in place of everything that a study would resolve: the card, the engine, the model and the prompts."""

import hashlib
import shlex

from tuner.core.errors import BadInput
from tuner.core.paths import at_home
from tuner.describe.workloads import Workload
from tuner.measure.replay import RecordedTestbed
from tuner.setup.recording import Recording, read_recording
from tuner.setup.settings import Settings
from tuner.setup.setup import Setup

# What a replay can still choose. Every other setting was fixed when the sweep was recorded.
FREE = {
    "replay",
    "command",
    "sampler",
    "budget",
    "trials",
    "seed",
    "min_context",
    "name",
    "storage",
    "description",
    "directory",
    "machine",
    "slo",
}
NOTE = (
    "This is a replay of a recorded sweep: nothing was launched. Each config was launched once, and is confirmed on "
    "that launch's held-out replies, so intervals leave out how launches differ."
)


def open_replay(settings: Settings) -> tuple[Setup, RecordedTestbed]:
    if fixed := sorted(settings.model_dump(exclude_defaults=True).keys() - FREE):
        option = (Settings.model_fields[fixed[0]].alias or fixed[0]).replace("_", "-")
        raise BadInput(f"A replay takes its {option} from the recording.", f"Leave out --{option}, or --replay.")
    return replayed(read_recording(at_home(settings.replay or "")), settings)


def replayed(recording: Recording, settings: Settings) -> tuple[Setup, RecordedTestbed]:
    header = recording.header
    if settings.command:  # its flags are set over the recorded command, to start from another recorded config
        header = header.model_copy(update={"argv": (*header.argv, *shlex.split(settings.command))})
        if header.baseline.config.key not in {launch.config.key for launch in recording.launches}:
            raise BadInput("The recording has no launch with the flags of --command.", "Leave it out, or give others.")
    figures = [(launch.config.argv, launch.total_s) for launch in recording.launches]
    digest = hashlib.sha256(repr(figures).encode()).hexdigest()
    setup = Setup(
        settings=settings.model_copy(update={"min_context": settings.min_context or header.min_context}),
        card=header.card,
        baseline=header.baseline,
        target=header.target,
        drafter=header.drafter,
        space_file=header.space_file,
        workload=Workload(
            header.workload, digest, [header.warmup], header.search, header.held_out, header.mix, load=header.load
        ),
        given_argv=header.argv if header.has_command else (),
        projector_mib=header.projector_mib,
        env=header.env,
        notes=(NOTE,),
        replay=True,
        sizing=header.sizing,
    )
    return setup, RecordedTestbed(header.card, header.identity, header.limit_mib, recording.launches)
