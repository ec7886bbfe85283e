"""From a finished search to a verdict: confirm the finalists, prove the winner, and weigh the cache types."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from tuner.core.history import Launch
from tuner.core.records import Config, Finding, Outcome
from tuner.core.text import many
from tuner.describe.workloads import Workload
from tuner.measure.runner import Runner
from tuner.predict.buffers import CONTEXT_STEP
from tuner.prove import checks
from tuner.prove.compare import MIN_ROUNDS, Schedule, compare, failure, more_flawed, schedule
from tuner.prove.figures import paired_ratios
from tuner.prove.goal import Goal, Launches
from tuner.prove.proof import Check, Proof
from tuner.prove.requirements import Requirements
from tuner.search.state import SearchState
from tuner.setup.progress import label
from tuner.setup.sizing import Prompts
from tuner.store.store import Store
from tuner.study.conclusion import Checked, Conclusion, SteppedDown, Verdict
from tuner.study.finalists import cost, finalists, without_spare_context

# Shares of the time that is left when each stage begins.
QUALITY_FIRST_SHARE = 0.15
CONFIRM_SHARE = 0.7
PROOF_SHARE = 0.7  # where other rows wait for theirs
GRACE_SHARE = 0.08  # of the budget, for proving the next in line when the winner has failed
STEP_DOWN = 0.75
MAX_STEPS_DOWN = 4
SOAK_TASKS = 30
REPLAY_ROUNDS = 4
NOT_RECORDED = (
    "Not proved, as a recording does not hold them: the full context, a soak, the output, the cache's quality."
)


class Concluding:
    def __init__(
        self,
        state: SearchState,
        runner: Runner,
        prompts: Prompts,
        store: Store,
        *,
        seed: int,
        allowance_s: float,
        until: float,
        tell: Callable[[str, str], None],
    ) -> None:
        """It is planned for `allowance_s`. Where launches turn out slower than in the search, it goes on to `until`."""
        self._state = state
        self._base = state.setup.baseline
        self._runner = runner
        self._prompts = prompts
        self._store = store
        self._seed = seed
        self._latest = until
        self._until = min(until, runner.testbed.now() + allowance_s)
        self._tell = tell
        self._result = Conclusion(verdict=Verdict.NOTHING_FITS)

    def run(self) -> Conclusion:
        requirements = self._requirements()
        arms = self._confirm(finalists(self._state, requirements))
        own = self._base.config
        eligible = {config: arm for config, arm in arms.items() if requirements.met_by(arm[0])}
        if own in arms and not self._state.setup.settings.min_context:
            eligible[own] = arms[own]  # a context that the server chooses differs a little from launch to launch
        others = {
            one: arm for one, arm in eligible.items() if one != own and one == without_spare_context(self._state, one)
        }
        quickest_first = self._ranked(others)
        faster = Goal().winners(others, arms[own]) if own in arms else []
        line = [*faster, *([own] if own in eligible else []), *(one for one in quickest_first if one not in faster)]
        chosen = self._first_proved(line, arms) or self._stepped_down(line, arms)
        self._decide(chosen, faster, arms, requirements)
        sound = {config: arm for config, arm in arms.items() if not self._result.findings(config.argv)}
        if not self._state.setup.replay:
            self._prove_front(sound, chosen)
        return self._result

    def _requirements(self) -> Requirements:
        requirements, limit = self._state.requirements, self._state.setup.settings.max_quality_loss
        tried = {str(launch.config.knobs["kv_type"]) for launch in self._state.ranked()}
        if limit is None or all(map(requirements.precise_enough, tried)):
            return requirements
        self._measure_quality({requirements.kv_type, *tried}, self._deadline(QUALITY_FIRST_SHARE))
        quality = self._result.quality
        goal = Goal(0, requirements.kv_type, limit, quality, self._base.engine.kv_bits)
        accepted = set(filter(goal.precise_enough, quality))
        return replace(requirements, lossier_types=frozenset(accepted))

    def _confirm(self, entrants: dict[Config, Launch]) -> dict[Config, Launches]:
        """The arms that served all their rounds."""
        prompts, until = self._prompts, self._deadline(CONFIRM_SHARE)
        costs = [cost(launch, prompts.sizing.tasks) for launch in entrants.values()]
        plan = schedule(costs, until - self._runner.testbed.now(), prompts.sizing.tasks, prompts.workload.mix)
        if self._state.setup.replay:
            plan = _once_through(prompts.workload, len(entrants))
        proofs_s = self._until - until
        configs, own = list(entrants)[: len(plan.rounds)], self._base.config
        self._tell(
            "confirm",
            f"Confirming {many(len(configs), 'config')} "
            f"in up to {many(plan.rounds[0], 'round')} of {many(plan.tasks, 'new task')}.",
        )
        launches = compare(
            [(self._runner, config) for config in configs],
            lambda round: prompts.confirm(round, plan.tasks, self._seed),
            plan.rounds,
            until=self._latest - proofs_s / 2,
            as_it_is=own,
            on_launch=lambda one: self._tell(
                "confirm", f"Round {one.round + 1}: {self._label(one.config)}: {one.outcome}"
            ),
        )
        self._until = min(self._latest, max(self._until, self._runner.testbed.now() + proofs_s))
        if plan.tasks < min(prompts.workload.mix, prompts.sizing.tasks):
            self._result.notes.append(f"The budget let only {plan.tasks} of the kinds of prompt into the confirmation.")
        if left_out := len(entrants) - len(configs):
            self._result.notes.append(
                f"The budget left no time to confirm {many(left_out, 'more candidate')} for the front."
            )
        arms: dict[Config, Launches] = {}
        for config, arm in zip(configs, launches, strict=True):
            counted = [launch for launch in arm if launch.counted]
            if failed := failure(arm, tolerant=config == own) or (None if counted else arm[0]):
                self._record(config, Proof((Finding(failed.outcome, failed.message or "It served no prompt."),)))
            elif own in arms and (flaws := more_flawed(arm, launches[configs.index(own)])):
                self._record(config, Proof((Finding(Outcome.BAD_OUTPUT, flaws),)))
            else:
                arms[config] = counted
        return arms

    def _ranked(self, arms: dict[Config, Launches]) -> list[Config]:
        def gain(config: Config) -> float:
            ratios = paired_ratios(arms[config], next(iter(arms.values())))
            return len(ratios) / sum(1 / ratio for ratio in ratios) if ratios else 0

        return sorted(arms, key=gain, reverse=True)

    def _first_proved(self, line: Iterable[Config], arms: dict[Config, Launches]) -> Config | None:
        """Time is kept back for the other rows only where it is enough for them to use."""
        until = self._deadline(PROOF_SHARE)
        if len(arms) < 2 or self._until - until < min(arm[0].total_s for arm in arms.values()):
            until = self._until
        for config in line:
            if not self._prove(config, until).findings:
                return config
            until = self._with_grace()
        return None

    def _stepped_down(self, line: list[Config], arms: dict[Config, Launches]) -> Config | None:
        """Where no config survives the context that it promises, the first in line that survives less."""
        at_depth = [one for one in line if [found.kind for found in self._result.findings(one.argv)] == ["depth"]]
        for timed in at_depth[:1]:
            context = arms[timed][0].context_tokens
            for _ in range(MAX_STEPS_DOWN):
                context = int(context * STEP_DOWN) // CONTEXT_STEP * CONTEXT_STEP
                if context < (self._state.setup.settings.min_context or CONTEXT_STEP):
                    break
                config = self._base.render({**timed.knobs, "context": context})
                proof = self._prove(config, self._with_grace())
                if proof.depth and not proof.findings:
                    self._result.stepped_down = SteppedDown(timed_argv=timed.argv, context_tokens=context)
                    return config
        return None

    def _decide(
        self, chosen: Config | None, faster: list[Config], arms: dict[Config, Launches], needs: Requirements
    ) -> None:
        result, own = self._result, self._base.config
        result.baseline = own.argv if own in arms else None
        result.recommended = chosen.argv if chosen else None
        trial = self._state.baseline
        fault = next((found.message for found in result.findings(own.argv)), trial.message if trial else "")
        if chosen is None:
            result.reason = (
                f"No config passed with {needs.context_tokens:,} tokens of context and a {needs.kv_type} cache."
            )
            if any(arm[0].context_tokens >= needs.context_tokens and not needs.met_by(arm[0]) for arm in arms.values()):
                result.reason += " A less precise cache fits: allow it with --max-quality-loss."
            return
        result.verdict = Verdict.KEEP_CURRENT if chosen == own else Verdict.IMPROVED
        if chosen == own and len(arms) > 1 and len(arms[own]) < MIN_ROUNDS:
            result.reason = "The budget allowed too few rounds to tell a gain from noise: give it more with --budget."
        elif chosen != own and chosen not in faster:
            result.reason = (
                f"Your config does not hold. {fault}" if fault else "Your config has less than --min-context."
            )

    def _prove_front(self, arms: dict[Config, Launches], chosen: Config | None) -> None:
        """With what time is left: the cache types' quality, then the context of each other row, the largest first."""
        ranked = sorted(self._ranked(arms), key=lambda config: config != chosen)
        rows = Goal(quality=self._result.quality).front([arms[config] for config in ranked], keep_first=chosen in arms)
        waiting = [arm for arm in rows if not self._result.proof(arm[0].config.argv)]
        kv_types = {str(arm[0].config.knobs["kv_type"]) for arm in rows}
        if kv_types != {"f16"} and not kv_types <= self._result.quality.keys():
            self._measure_quality(kv_types, self._deadline(0.6 if waiting else 1))
        for arm in sorted(waiting, key=lambda arm: -arm[0].context_tokens):
            if self._runner.testbed.now() + 2 * arm[0].load_s + arm[0].total_s / 2 < self._until:
                self._tell("prove", f"Filling the context of {self._label(arm[0].config)}.")
                self._record(arm[0].config, checks.fill(self._runner, arm[0].config, until=self._until))

    def _prove(self, config: Config, until: float) -> Proof:
        if self._state.setup.replay:
            return self._record(config, Proof.without(*Check, why=NOT_RECORDED))
        self._tell("prove", f"Soaking, filling and checking the output of {self._label(config)}.")
        tasks = self._prompts.soak(self._seed, SOAK_TASKS)
        return self._record(config, checks.prove(self._runner, self._base, config, tasks, until=until))

    def _measure_quality(self, kv_types: set[str], until: float) -> None:
        self._tell("prove", f"Measuring the quality of the cache types {', '.join(sorted(kv_types))}.")
        model = self._state.setup.target.fingerprint
        config = (self._state.reference or self._state.sound[0]).config
        self._result.quality = checks.kv_quality(
            self._runner, self._base, config, sorted(kv_types), store=self._store, model=model, until=until
        )
        if missing := kv_types - self._result.quality.keys():
            self._result.notes.append(f"The quality of {', '.join(sorted(missing))} was not measured.")

    def _record(self, config: Config, proof: Proof) -> Proof:
        self._result.checked.append(Checked(argv=config.argv, proof=proof))
        for finding in proof.findings:
            note = f"Ruled out, {self._label(config)}: {finding.message}"
            self._result.notes.append(note)
            self._tell("prove", note)
        return proof

    def _deadline(self, share: float) -> float:
        now = self._runner.testbed.now()
        return now + share * max(self._until - now, 0)

    def _with_grace(self) -> float:
        now = self._runner.testbed.now()
        return now + (self._until + GRACE_SHARE * self._state.setup.settings.budget - now) / 2

    def _label(self, config: Config) -> str:
        return label(config.knobs, self._state.own_knobs)


def _once_through(held_out: Workload, arms: int) -> Schedule:
    """A recorded reply counts once: asked again, it would pass for a second measurement."""
    rounds = max(min(len(held_out.confirm) // held_out.mix, REPLAY_ROUNDS), 1)
    tasks = len(held_out.confirm) // held_out.mix // rounds * held_out.mix
    return Schedule((rounds,) * arms, tasks or len(held_out.confirm))
