"""Measuring the finalists again, for as long as the verdict is in doubt."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from tuner.core.history import Launch, Purpose, build_of
from tuner.core.records import Config, Finding, Outcome
from tuner.core.statistics import Interval
from tuner.core.text import many
from tuner.predict.performance import PerformanceModel
from tuner.prove.compare import MIN_ROUNDS, Cost, compare, failure, more_flawed, schedule
from tuner.prove.counting import MIN_COUNTED_TASKS, RoundCounter
from tuner.prove.estimate import Estimated, Estimates
from tuner.prove.goal import Goal, Launches
from tuner.setup.sizing import Prompts
from tuner.study.conclusion import Conclusion, OpenQuestion
from tuner.study.finalists import without_spare_context
from tuner.study.related import SEARCHES
from tuner.study.search import Search

COUNTING_SHARE = 0.5  # of the time for the confirmation
MAX_COUNTED_TASKS = 320
AMPLE_TASKS = 100  # these tell two drafts apart within 2%, so beyond them half that time goes to the rounds
MAX_ESTIMATED = 24  # trials
MAX_ROUNDS = 40
TIGHT = 1.015  # an interval this close to its value leaves nothing to learn


@dataclass
class Confirmed:
    """What the rounds showed. A config that failed in them has a finding, and no launches."""

    estimates: Estimates
    launches: dict[Config, Launches]
    findings: dict[Config, Finding]
    winners: list[Config]
    open_question: OpenQuestion | None
    runs: tuple[int, ...]  # the earlier ones, whose rounds count too
    objection: str = ""  # to a config that may be quicker under the load
    notes: list[str] = field(default_factory=list)
    estimated: list[Estimated] = field(default_factory=list)


class Confirmation:
    def __init__(self, search: Search, prompts: Prompts, goal: Goal, entrants: Mapping[Config, Launch]) -> None:
        self._search = search
        self._prompts = prompts
        self._goal = goal
        self._entrants = entrants
        self._problem = search.problem()
        self._own = search.setup.baseline.config
        self._now = search.runner.testbed.now
        self._runs, earlier = self._earlier()
        self._counted = [launch for launch in earlier if launch.purpose == Purpose.COUNT]
        confirming = [
            launch for launch in earlier if launch.purpose == Purpose.CONFIRM and launch.outcome == Outcome.OK
        ]
        self._launches = {config: [one for one in confirming if one.config == config] for config in entrants}
        self._next_round = max((launch.round + 1 for launch in earlier), default=0)
        self._tasks = prompts.soak(self._seed, min(len(prompts.workload.confirm), MAX_COUNTED_TASKS))

    def run(self, planned_until: float, open_until: float, until: float) -> Confirmed:
        """An open verdict takes it on to `open_until`, and a machine that is slower than in the search to `until`."""
        prompts, configs = self._prompts, list(self._entrants)
        costs = [Cost.of(launch, prompts.sizing.tasks) for launch in self._entrants.values()]
        costs = [replace(cost, startup_s=cost.seconds(prompts.other_load_tasks)) for cost in costs]
        users, left_s = prompts.load.concurrency or 1, planned_until - self._now()
        fewest_rounds_s = MIN_ROUNDS * sum(cost.seconds(users) for cost in costs[:2])
        self._count(configs[1::-1], min(COUNTING_SHARE * left_s, left_s - fewest_rounds_s))
        is_counted = any(launch.outcome == Outcome.OK for launch in self._counted)
        most = prompts.least_tasks if is_counted else prompts.tasks_per_round
        plan = schedule(costs, planned_until - self._now(), most, prompts.least_tasks, users=users, counted=is_counted)
        configs = configs[: len(plan.rounds)]
        self._search.tell(
            "confirm",
            f"Confirming {many(len(configs), 'config')} in {many(plan.rounds[0], 'round')} "
            f"of {many(plan.tasks, 'new prompt')}, or until the result is clear.",
        )
        for_show = [one for one in configs if "model" in one.knobs and not self._goal.holds(self._entrants[one])]
        rounds = [min(n, MIN_ROUNDS + 1) if one in for_show else n for one, n in zip(configs, plan.rounds, strict=True)]
        self._compare(configs, rounds, plan.tasks, until)
        while (found := self._judge()).open_question and self._next_round < MAX_ROUNDS * (len(self._runs) + 1):
            pair = [self._own, next(one for one in configs if one.id == found.open_question.argv)]
            round_s = sum(self._launches[config][-1].total_s for config in pair)
            lacks_text = found.estimates.lacks_text(pair[1].id, self._own.id)
            if lacks_text and self._count(pair[::-1], COUNTING_SHARE * (open_until - self._now())):
                continue
            if self._now() + round_s > open_until or not self._compare(pair, (1, 1), plan.tasks, until):
                break
        found.estimated = self._estimated(configs)
        if (kinds := plan.tasks * self._next_round) < min(prompts.workload.mix, prompts.sizing.tasks):
            found.notes.append(f"The budget let only {kinds} of the kinds of prompt into the confirmation.")
        if (left_out := len(self._entrants) - len(configs)) and not found.estimated:
            found.notes.append(f"The budget left no time to confirm {many(left_out, 'more candidate')} for the front.")
        return found

    @property
    def _seed(self) -> int:
        return self._search.setup.settings.seed + 100 * self._search.run_id

    def _earlier(self) -> tuple[tuple[int, ...], list[Launch]]:
        """The finished runs on this build. Their pairs were each timed on one machine, so they add to the evidence."""
        search = self._search
        runs = [
            run
            for run in search.store.runs(search.study)
            if run.kind in SEARCHES and run.conclusion and run.info.baseline_argv == self._own.id
            if build_of(run.engine) == self._own.build and not self._prompts.once  # which leaves none for more rounds
        ]
        ids = (*Conclusion.model_validate(runs[-1].conclusion).earlier_runs, runs[-1].id) if runs else ()
        return ids, [launch for run_id in ids for launch in search.store.launches(run_id, traces=True)]

    def _counter(self, model: PerformanceModel) -> RoundCounter:
        return RoundCounter(self._search.runner, model, self._tasks, self._prompts.workload.mix)

    def _count(self, main: Sequence[Config], seconds: float) -> bool:
        """Only where that gives far more text than the rounds have of their own."""
        wide = [found for config in main if (found := self._problem.space.on_many_slots(config, self._tasks))]
        counter, load_s = self._counter(self._problem.model), self._entrants[main[0]].load_s
        if sum(map(counter.can_count, wide)) < 2 or all(config.knobs["speculation"] == "none" for config in main):
            return False
        affordable = counter.tasks_within(wide, seconds, load_s)
        tasks = min(counter.tasks_left(wide, self._counted), affordable)
        if tasks < max(1.5 * MIN_COUNTED_TASKS, 2 * MIN_ROUNDS * self._prompts.least_tasks):
            return False
        seconds *= min(max(AMPLE_TASKS / affordable, 0.5), 1)
        tell = partial(self._search.tell_counted, "confirm")
        self._counted += counter.count(wide, self._counted, self._now() + seconds, tell)
        return self._counted[-1].outcome == Outcome.OK

    def _estimated(self, compared: Sequence[Config]) -> list[Estimated]:
        """Of this run's other trials. Those without a drafter are counted at no cost."""
        problem, run_id = self._problem, self._search.run_id
        if not self._counted or not (baseline := problem.trials.baselines.get(run_id)):
            return []
        ours = {trial.config for trial in problem.trials.all if trial.run_id == run_id}.difference(compared)
        launches = [launch for launch in problem.ranked if launch.config in ours][:MAX_ESTIMATED]
        counter = self._counter(problem.model)
        return [found for launch in launches if (found := counter.estimated(launch, baseline, self._counted))]

    def _compare(self, configs: Sequence[Config], rounds: Sequence[int], tasks: int, until: float) -> bool:
        """Returns whether every config had new prompts to answer."""
        search, first = self._search, self._next_round

        def keep(launch: Launch) -> None:
            self._launches[launch.config].append(launch)
            self._next_round = launch.round + 1
            search.tell("confirm", f"Round {launch.round + 1}: {search.label(launch.config)}: {launch.outcome}")

        def is_sharp(so_far: Sequence[Launches]) -> bool:
            if len(so_far[0]) < MIN_ROUNDS:
                return False
            found = self._judge()
            gains = (found.estimates.gain(one.id, self._own.id) for one in found.launches if one != self._own)
            return (
                self._own in found.launches
                and not found.open_question
                and all(it and it.high < TIGHT * it.value for it in gains)
            )

        launches = compare(
            [(search.runner, config) for config in configs],
            lambda round: self._prompts.traffic(round, tasks, self._seed),
            rounds,
            until=until,
            first_round=first,
            as_it_is=self._own,
            on_launch=keep,
            enough=is_sharp,
        )
        return all(one and one[-1].counted for one in launches)

    def _contenders(self, configs: Sequence[Config]) -> list[Config]:
        """Those that could be recommended over the user's config."""
        return [
            config
            for config in configs
            if config != self._own and config == without_spare_context(self._problem, config)
            if self._goal.holds(next(iter(self._launches[config]), self._entrants[config]))
        ]

    def _judge(self) -> Confirmed:
        sound: dict[Config, Launches] = {}
        findings: dict[Config, Finding] = {}
        for config, launches in self._launches.items():
            counted = [launch for launch in launches if launch.counted]
            if failed := failure(launches, tolerant=config == self._own) or (
                None if counted else next(iter(launches), None)
            ):
                findings[config] = Finding(failed.outcome, failed.message or "It served no prompt.")
            elif self._own in sound and (flaws := more_flawed(launches, self._launches[self._own])):
                findings[config] = Finding(Outcome.BAD_OUTPUT, flaws)
            elif counted:
                sound[config] = counted
        estimates = Estimates({config.id: launches for config, launches in sound.items()})
        if self._counted:
            rounds = [(self._search.run_id, launch) for launches in sound.values() for launch in launches[-MIN_ROUNDS:]]
            model = self._problem.model.with_launches(rounds)
            estimates = replace(estimates, counts=self._counter(model).counts(sound, self._counted))
        corrected: dict[Config, Launches] = {config: estimates.corrected(config.id) for config in sound}
        contenders = [one for one in self._contenders(list(sound)) if self._goal.feasible(corrected[one])]
        if self._own not in sound:
            return Confirmed(estimates, corrected, findings, [], None, self._runs)
        gains = self._goal.gains(estimates, contenders, self._own, attempt=len(self._runs) + 1)
        losses = {one: loss for one in gains if (loss := self._goal.loss_alone(estimates, one, self._own))}
        winners = [one for one in gains if self._goal.better(gains[one]) and one not in losses]
        if winners:  # the claim is made, so the choice among its rivals needs only their usual intervals
            usual = {one: estimates.gain(one.id, self._own.id) for one in gains if one not in losses}
            winners = sorted((one for one in usual if self._goal.better(usual[one])), key=lambda it: -_wary(usual[it]))
        hopeful = [] if winners else [one for one in gains if self._goal.may_be_better(gains[one])]
        in_doubt = [one for one in hopeful if one not in losses or losses[one].high >= 1]
        objection = next((self._objection(one, losses[one]) for one in hopeful if one in losses), "")
        question = None
        if in_doubt:
            config = max(in_doubt, key=lambda one: _value(gains[one]))
            spent_s = sum(launch.total_s for one in (self._own, config) for launch in self._launches[one])
            spent_s += sum(launch.total_s for launch in self._counted)
            gain = gains[config]
            question = OpenQuestion(argv=config.id, gain=gain, settling_s=spent_s * self._goal.more_evidence(gain))
        return Confirmed(estimates, corrected, findings, winners, question, self._runs, objection)

    def _objection(self, config: Config, alone: Interval) -> str:
        users = self._prompts.load.concurrency
        remedy = f" If you always have {users} users, give --concurrency {users}." if users else ""
        return f"For a lone user, {self._search.label(config)} ran at only {alone.value:.2f}× your speed.{remedy}"


def _wary(gain: Interval | None) -> float:
    """Two thirds of the way up from its lower end, since the quickest of several is partly luck."""
    return gain.value**2 * gain.low if gain else -math.inf


def _value(gain: Interval | None) -> float:
    return gain.value if gain else -math.inf
