"""A long plain measurement of many configs, and their counts on one pinned text."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tuner.core.history import Launch, Purpose, Trial
from tuner.core.records import Config, Outcome, Task
from tuner.prove.counting import RoundCounter
from tuner.search.problem import Problem
from tuner.search.trials import Trials
from tuner.setup.sizing import Prompts, Sizing
from tuner.study.harness import Harness
from tuner.study.search import MAX_TEXT_TASKS

YARDSTICK = "yardstick"
FAR_SEED = 1_000_000  # beyond those of any study
COUNTING_S = 10**6


@dataclass(frozen=True)
class Sweep:
    harness: Harness
    sizing: Sizing  # that of the studies

    @cached_property
    def prompts(self) -> Prompts:
        return self.harness.setup.prompts(self.sizing)

    @cached_property
    def counted_tasks(self) -> list[Task]:
        return self.prompts.soak(FAR_SEED, len(self.prompts.workload.confirm))

    def launches(self, purpose: Purpose) -> list[Launch]:
        store = self.harness.store
        runs = [run.id for run in store.runs(self.harness.study) if run.kind == YARDSTICK]
        stored = (one for run_id in runs for one in store.launches(run_id, traces=True, purpose=purpose))
        return [launch for launch in stored if launch.outcome == Outcome.OK]

    def problem(self, launches: Sequence[Launch] = ()) -> Problem:
        """As a study would pose it after these trials, of which the first is the user's config."""
        harness = self.harness
        trials = [Trial(one.config, one.outcome, launch=one) for one in launches]
        fit = harness.setup.fit(harness.testbed.limit_mib, harness.testbed.limits_mib)
        return harness.setup.problem(fit, Trials(harness.config, trials, dict(enumerate(launches[:1]))))

    def space(self) -> list[Config]:
        space = self.problem().space
        return [space.without_speculation, *map(space.config, space.shuffled(random.Random(0)))]

    def time(self, configs: Sequence[Config], rounds: int, tasks: int) -> None:
        """On search prompts that no study reaches. A seed for each config keeps a CPU from writing them one text."""
        workload, rng = self.prompts.workload, random.Random(self.harness.run.id)
        unseen = workload.search[math.ceil(MAX_TEXT_TASKS / workload.mix) * workload.mix :]
        prompts = Prompts(replace(workload, confirm=unseen), self.sizing, 0)
        first = max((launch.round + 1 for launch in self.launches(Purpose.CONFIRM)), default=0)
        for round in range(first, first + rounds):
            self.harness.tell(f"Round {round + 1} of {len(configs)} configs.")
            for config in rng.sample(configs, len(configs)):
                asked = prompts.confirm(round, tasks, rng.randrange(FAR_SEED, 2 * FAR_SEED))
                self.harness.runner.measure(
                    config, Purpose.CONFIRM, lambda it, asked=asked: it.serve(asked, prompts.load), round=round
                )

    def count(self, configs: Sequence[Config], tasks: int) -> None:
        timed = {launch.config.key: launch for launch in self.launches(Purpose.CONFIRM)}
        problem = self.problem([timed[config.key] for config in configs])
        wide = [found for config in configs if (found := problem.space.on_many_slots(config, self.counted_tasks))]
        counter = RoundCounter(
            self.harness.runner, problem.model, self.counted_tasks[:tasks], self.prompts.workload.mix
        )
        counter.count(
            wide,
            self.launches(Purpose.COUNT),
            self.harness.testbed.now() + COUNTING_S,
            lambda launch: self.harness.tell(f"Counted in {launch.total_s:.0f} s: {launch.outcome}."),
        )
