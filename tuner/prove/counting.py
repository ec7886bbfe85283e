"""Counting each config's rounds on one large text, which many slots write at once.

Tokens per round do not depend on the hardware or the load. N-gram types are replayed on the text offline. A drafter
runs for real while a grammar pins the reply to that text, so that all configs are judged on the same words.
"""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tuner.core.history import Launch, Purpose, Sample
from tuner.core.records import Config, Load, Outcome, PinnedText, Task
from tuner.core.statistics import CONFIDENCE, widened
from tuner.measure.runner import Runner, Session
from tuner.predict.performance import PerformanceModel
from tuner.predict.round_time import LAUNCH_DOUBT
from tuner.prove.estimate import Counts, Estimated, Estimates
from tuner.prove.goal import Launches

WRITING_SHARE = 0.9  # of its due, since a grammar slows the others by a tenth
LAST_WAVE = 0.7  # of a task's time: none is begun with less left, since a launch must wait for its last
MIN_COUNTED_TASKS = 12  # fewer would add more noise than they take out


@dataclass(frozen=True)
class RoundCounter:
    runner: Runner
    model: PerformanceModel
    tasks: Sequence[Task]
    mix: int
    purpose: Purpose = Purpose.COUNT

    def count(
        self, configs: Sequence[Config], earlier: Sequence[Launch], until: float, on_launch: Callable[[Launch], None]
    ) -> list[Launch]:
        """One launch for each drafter among `configs`, which have many slots. The first adds to the `earlier` text."""
        waiting, launches = self._to_launch(configs), list(earlier)
        costs = [self._task_s(config, int(config.knobs["parallel"])) for config in waiting]
        for place, config in enumerate(waiting):
            now = self.runner.testbed.now()
            share = costs[place] / sum(costs[place:]) * (WRITING_SHARE if len(waiting) > place + 1 else 1)
            work = partial(self._work, launches, writes=not place, until=now + share * (until - now))
            launches.append(self.runner.measure(config, self.purpose, work))
            on_launch(launches[-1])
        return launches[len(earlier) :]

    def tasks_within(self, configs: Sequence[Config], seconds: float, load_s: float) -> float:
        """How many could be counted."""
        waiting = self._to_launch(configs)
        return (seconds - load_s * len(waiting)) / sum(self._task_s(it, int(it.knobs["parallel"])) for it in waiting)

    def can_count(self, config: Config) -> bool:
        return self.model.speculation(config.knobs).can_be_counted

    def tasks_left(self, configs: Sequence[Config], earlier: Sequence[Launch]) -> int:
        """That have not been asked of one of these."""
        by_config = (self._alike(config, earlier) for config in configs)
        asked = [{sample.request_id for launch in launches for sample in launch.samples} for launches in by_config]
        return sum(any(task[-1].id not in names for names in asked) for task in self.tasks)

    def counts(self, timed: Mapping[Config, Launches], counted: Sequence[Launch]) -> list[Counts]:
        """Of the configs that have been counted, on the tasks that all of those were counted on."""
        found = {config: self._counted(config, counted) for config in timed if self.can_count(config)}
        found = {config: samples for config, samples in found.items() if len(samples) >= MIN_COUNTED_TASKS}
        shared = [
            (place % self.mix, names)
            for place, task in enumerate(self.tasks)
            if (names := [one.id for one in task if all(one.id in samples for samples in found.values())])
        ]
        if len(shared) < MIN_COUNTED_TASKS:
            return []
        return [
            self._counts(config, timed[config], load, [(kind, [samples[it] for it in names]) for kind, names in shared])
            for config, samples in found.items()
            for load in timed[config][0].loads
        ]

    def estimated(self, launch: Launch, baseline: Launch, counted: Sequence[Launch]) -> Estimated | None:
        """Each reply stands for a round. They all share their launch's error, which is added."""
        places = {sample.request_id: place for place, sample in enumerate(baseline.counted)}
        by_reply = {
            side.config: [
                replace(side, samples=(one,), round=places[one.request_id])
                for one in side.counted
                if one.request_id in places
            ]
            for side in (launch, baseline)
        }
        counts = self.counts(by_reply, counted) if all(by_reply.values()) else []
        estimates = Estimates({config.id: launches for config, launches in by_reply.items()}, counts)
        if len(counts) < 2 or not (gain := estimates.gain(launch.config.id, baseline.config.id)):
            return None
        whole = self.counts({launch.config: [launch], baseline.config: [baseline]}, counted)[0]
        return Estimated(gain=widened(gain, math.sqrt(2) * LAUNCH_DOUBT, CONFIDENCE), counts=whole)

    def _to_launch(self, configs: Sequence[Config]) -> list[Config]:
        by_speculation = {self.model.speculation(config.knobs): config for config in configs}
        drafting = [config for speculation, config in by_speculation.items() if speculation.drafter]
        writer, *others = sorted(drafting, key=self._can_be_pinned) or configs[:1]
        return [writer, *filter(self._can_be_pinned, others)]

    def _users(self, config: Config, seconds: float) -> int:
        """As many at once as get the most tasks done in that time."""
        counts = (1 << power for power in range(int(config.knobs["parallel"]).bit_length()))
        return max(counts, key=lambda users: users * (seconds // (users * self._task_s(config, users))))

    def _task_s(self, config: Config, users: int) -> float:
        request_s = self.model.request_seconds(config.knobs, Load(users))
        return max(request_s * statistics.fmean(map(len, self.tasks)), 1e-6)

    def _work(self, launches: Sequence[Launch], session: Session, *, writes: bool, until: float) -> None:
        done, left_s = self._counted(session.config, launches), until - self.runner.testbed.now()
        users = self._users(session.config, left_s)
        until -= LAST_WAVE * min(users * self._task_s(session.config, users), left_s)
        texts = [one for name, one in _usable(launches).items() if name not in done]
        if texts and self._can_be_pinned(session.config):
            pins = [PinnedText(one.request_id, one.kind, one.reply.prompt_ids, one.reply.output_ids) for one in texts]
            session.pinned(pins, users, until=until)
        if writes:
            asked = {sample.request_id for launch in launches for sample in launch.samples if sample.timed}
            fresh = [task for task in self.tasks if not any(request.id in asked for request in task)]
            session.serve(fresh, Load(users), until=until)

    def _counted(self, config: Config, launches: Sequence[Launch]) -> dict[str, Sample]:
        return _usable(self._alike(config, launches))

    def _alike(self, config: Config, launches: Sequence[Launch]) -> list[Launch]:
        """Any text will do without a drafter. With one, its own rounds are needed."""
        wanted = self.model.speculation(config.knobs)
        launches = [one for one in launches if one.config.knobs.get("model") == config.knobs.get("model")]
        return [one for one in launches if not wanted.drafter or self.model.speculation(one.config.knobs) == wanted]

    def _counts(self, config: Config, timed: Launches, load: Load, tasks: Sequence[tuple[int, list[Sample]]]) -> Counts:
        per_launch = max(len(launch.under(load).counted) for launch in timed)

        def predicted(samples: Sequence[Sample]) -> tuple[list[float], int]:
            works = self.model.works(config.knobs, [sample.reply for sample in samples], per_launch)
            return self.model.decode_ms(works, config.knobs, load), sum(work.tokens for work in works)

        reply_ms, tokens = predicted([sample for _, samples in tasks for sample in samples])
        each_ms = iter(reply_ms)
        own = {launch.round: predicted(launch.under(load).counted) for launch in timed}
        return Counts(
            argv=config.id,
            load=load,
            task_ms=tuple(round(sum(next(each_ms) for _ in samples), 2) for _, samples in tasks),
            task_kinds=tuple(kind for kind, _ in tasks),
            replies=len(reply_ms),
            tokens=tokens,
            timed_ms_per_token={number: sum(ms) / count for number, (ms, count) in own.items() if count},
        )

    def _can_be_pinned(self, config: Config) -> bool:
        drafter = self.model.speculation(config.knobs).drafter
        return not drafter or drafter.can_be_pinned


def _usable(launches: Sequence[Launch]) -> dict[str, Sample]:
    """By request, in the order first written."""
    found: dict[str, Sample] = {}
    for sample in (sample for launch in launches if launch.outcome == Outcome.OK for sample in launch.samples):
        reply = sample.reply
        if (
            (sample.timed or sample.pinned)
            and not sample.flaw
            and reply.rounds
            and reply.prompt_ids
            and reply.output_ids
        ):
            found.setdefault(sample.request_id, sample)
    return found
