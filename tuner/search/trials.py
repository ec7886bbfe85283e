"""The trials of a study so far, and what follows from them without a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tuner.core.history import Launch, Trial
from tuner.core.records import Config, ConfigKey, Outcome
from tuner.prove.figures import speedup


@dataclass(frozen=True)
class Trials:
    own: Config
    all: Sequence[Trial] = ()
    baselines: Mapping[int, Launch] = field(default_factory=dict)  # each run's own timing of the user's command
    begun: Sequence[Config] = ()  # by other workers

    def find(self, config: Config) -> Trial | None:
        return self._by_key.get(config.key)

    def is_new(self, config: Config) -> bool:
        return not self.find(config) and all(config.key != other.key for other in self.begun)

    @property
    def baseline(self) -> Launch | None:
        """The user's command as it runs, in effect or not; None if it does not serve."""
        trial = self.find(self.own)
        return trial.launch if trial and trial.launch and trial.launch.serves else None

    @property
    def granted_context(self) -> int | None:
        """What the user's command gives a request, which the server may choose or shrink."""
        trial = next((trial for trial in reversed(self.all) if trial.config.key == self.own.key), None)
        got = trial.launch.context_tokens if trial and trial.launch else 0
        return min(filter(None, (int(self.own.knobs.get("context", 0)), got)), default=None)

    @cached_property
    def sound(self) -> list[Launch]:
        """The launches that answered all their prompts."""
        return [trial.launch for trial in self.all if trial.launch and trial.outcome == Outcome.OK]

    @cached_property
    def timed(self) -> list[tuple[int | None, Launch]]:
        """Every launch whose times tell something, with its run where that run has timed the user's command.

        Runs differ in speed, by their machine or by the day, and only a config that both timed shows by how much.
        """
        served = [
            (trial.run_id if trial.run_id in self.baselines else None, trial.launch)
            for trial in self.all
            if trial.launch and trial.launch.counted and trial.outcome in (Outcome.OK, Outcome.BEATEN)
            if trial.config.key != self.own.key
        ]
        first = min(self.baselines, default=None)
        return [*self.baselines.items(), *((run or first, launch) for run, launch in served)]

    def speedup(self, trial: Trial) -> float | None:
        """As measured, against the user's command in the same run, or else the first config that ran in it."""
        of_run = (one.launch for one in self.all if one.run_id == trial.run_id and one.outcome == Outcome.OK)
        reference = self.baselines.get(trial.run_id) or next(of_run, None)
        return speedup(trial.launch, reference) if trial.launch and reference else None

    @cached_property
    def _by_key(self) -> dict[ConfigKey, Trial]:
        found = {trial.config.key: trial for trial in self.all}
        if (own := found.get(self.own.key)) and own.outcome == Outcome.OK and self.granted_context:
            written_out = replace(self.own, knobs={**self.own.knobs, "context": self.granted_context})
            found.setdefault(written_out.key, own)
        return found
