"""Measuring the finalists again: interleaved, on fresh launches, with new prompts and seeds in every round."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tuner.core.history import Launch, Purpose
from tuner.core.records import Config, Load, Outcome, Task
from tuner.measure.runner import Runner, Session
from tuner.prove.goal import Launches

MIN_ROUNDS = 3  # two give an interval of 12.7 standard errors
FAIR_ROUNDS = 5
GOOD_ROUNDS = 6
MAX_ROUNDS = 8
CHANCE_OF_FLAWS = 0.02  # six spoiled replies against none


@dataclass(frozen=True)
class Cost:
    """What a launch of one config takes."""

    startup_s: float
    task_s: float

    @classmethod
    def of(cls, launch: Launch, tasks: int) -> "Cost":
        """From a search launch of this many tasks. Whatever came before its first task belongs to the start."""
        served = launch.samples[next(place for place, sample in enumerate(launch.samples) if sample.timed) :]
        served_s = max(one.started_s + one.reply.wall_s for one in served) - min(one.started_s for one in served)
        calibration_s = sum(sample.reply.wall_s for sample in launch.samples if sample.kind == "calibration")
        return cls(launch.total_s - served_s - calibration_s, served_s / tasks)

    def seconds(self, tasks: int) -> float:
        return self.startup_s + tasks * self.task_s


@dataclass(frozen=True)
class Schedule:
    rounds: tuple[int, ...]  # for each arm that there is time for
    tasks: int  # in a launch


def schedule(
    costs: Sequence[Cost], seconds: float, tasks: int, mix: int, *, users: int = 1, counted: bool = False
) -> Schedule:
    """The first two arms decide the verdict and get the most rounds. The others take part in the first few.

    A round has a task for each user. Where the text is `counted` apart, more rounds are worth more than longer ones.
    """
    main, others = costs[:2], costs[2:]

    def round_s(arms: Sequence[Cost], count: int) -> float:
        return sum(cost.seconds(count) for cost in arms)

    def main_rounds(joined: int, count: int) -> int:
        return int((seconds - MIN_ROUNDS * round_s(others[:joined], count)) / round_s(main, count))

    one_of_each = min(tasks, max(mix, 2))
    options = [(len(others), count, GOOD_ROUNDS) for count in range(tasks, one_of_each, -mix)]
    options += [(joined, one_of_each, FAIR_ROUNDS) for joined in range(len(others), 0, -1)]
    fewest = min(users, one_of_each)
    options += [(0, count, FAIR_ROUNDS if counted else MIN_ROUNDS) for count in range(one_of_each, fewest, -1)]
    joined, count = next(((j, count) for j, count, least in options if main_rounds(j, count) >= least), (0, fewest))
    rounds = max(min(main_rounds(joined, count), MAX_ROUNDS if len(main) > 1 else MIN_ROUNDS), 1)
    spare_s = seconds - rounds * round_s(main, count)
    rounds_of_others = min(int(spare_s / round_s(others[:joined], count)), rounds) if joined else 0
    return Schedule((*[rounds] * len(main), *[rounds_of_others] * joined), count)


def compare(
    arms: Sequence[tuple[Runner, Config]],
    traffic_of: Callable[[int], Mapping[Load, Sequence[Task]]],
    rounds: Sequence[int],
    *,
    until: float,
    first_round: int = 0,
    as_it_is: Config | None = None,
    on_launch: Callable[[Launch], None] = lambda _: None,
    enough: Callable[[Sequence[Launches]], bool] = lambda _: False,
) -> list[list[Launch]]:
    """Each arm's launches. The order turns round every time, so that a drifting machine favours none.

    An arm ends with its first failure. A round is started only if it will about end by `until`.
    """
    launches: list[list[Launch]] = [[] for _ in arms]
    now = arms[0][0].testbed.now
    for round in range(first_round, first_round + max(rounds)):
        playing = [
            (*arm, done) for arm, done, most in zip(arms, launches, rounds, strict=True) if round < first_round + most
        ]
        round_s = sum(done[-1].total_s for _, _, done in playing if done)
        if round > first_round and (now() + round_s / 2 > until or enough(launches)):
            break
        traffic = traffic_of(round)
        if not any(traffic.values()):
            break

        def work(session: Session, traffic: Mapping[Load, Sequence[Task]] = traffic) -> None:
            for load, tasks in traffic.items():
                session.serve(tasks, load)

        for runner, config, done in reversed(playing) if round % 2 else playing:
            if not failure(done, tolerant=config == as_it_is):
                done.append(runner.measure(config, Purpose.CONFIRM, work, round=round, as_it_is=config == as_it_is))
                on_launch(done[-1])
    return launches


def failure(arm: Launches, *, tolerant: bool = False) -> Launch | None:
    """The launch that rules an arm out. One launch has too few replies to prove bad output; two of them do."""
    excused = {Outcome.OK, Outcome.BAD_OUTPUT, *([Outcome.NOT_IN_EFFECT] if tolerant else [])}
    timed = [sample for launch in arm for sample in launch.samples if sample.timed]
    bad = [launch for launch in arm if launch.outcome == Outcome.BAD_OUTPUT]
    if len(bad) > 1 and 2 * sum(bool(sample.flaw) for sample in timed) > len(timed):
        return bad[-1]
    return next((launch for launch in arm if launch.outcome not in excused), None)


def more_flawed(arm: Launches, baseline: Launches) -> str:
    """How it spoils more of the same prompts' replies than chance explains, by a sign test; or nothing."""
    ours, theirs = (
        {(launch.round, one.request_id): one.flaw for launch in side for one in launch.samples if one.timed}
        for side in (arm, baseline)
    )
    shared = [key for key in ours if key in theirs]
    worse = Counter(ours[key] for key in shared if ours[key] and not theirs[key])
    better = sum(bool(theirs[key]) and not ours[key] for key in shared)
    differing = worse.total() + better
    if sum(math.comb(differing, count) for count in range(better + 1)) / 2**differing > CHANCE_OF_FLAWS:
        return ""
    return f"In {worse.total()} of {len(shared)} replies, where yours was sound: {worse.most_common(1)[0][0]}."
