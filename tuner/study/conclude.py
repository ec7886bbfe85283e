"""From a finished search to a verdict: confirm the finalists, prove the winner, and weigh the cache types."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from tuner.core.records import Config, Outcome, choice_of
from tuner.core.text import many
from tuner.measure.server import Unservable
from tuner.predict.buffers import CONTEXT_STEP
from tuner.prove import checks
from tuner.prove.divergence import MAX_PROMPTS, model_divergences
from tuner.prove.goal import Goal, Launches
from tuner.prove.proof import Check, Proof
from tuner.prove.quality import kv_quality
from tuner.prove.soak import SOAK_TASKS, reprocessed_prefix
from tuner.search.choices import left_out
from tuner.search.problem import Problem
from tuner.setup.budget import concluding_seconds
from tuner.setup.sizing import Prompts
from tuner.study.conclusion import Checked, Conclusion, SteppedDown, Verdict
from tuner.study.confirm import Confirmation, Confirmed
from tuner.study.finalists import finalists, without_spare_context
from tuner.study.search import Search

# Shares of the time that is left when each stage begins.
QUALITY_FIRST_SHARE = 0.15
CONFIRM_SHARE = 0.77
PROOF_SHARE = 0.7  # where other rows wait for theirs
OVERTIME = 2  # a study of few trials goes on for at most this many times its plan, while the verdict is open
GRACE_SHARE = 0.08  # of the budget, for proving the next in line when the winner has failed
STEP_DOWN = 0.75
MAX_STEPS_DOWN = 4


def conclude(search: Search, stopped: str) -> Conclusion:
    trials, prompts = search.problem().trials, search.prompts
    if prompts and (trials.baseline or search.problem().ranked):
        conclusion = _Verdict(search, prompts).run()
    else:
        conclusion = Conclusion(verdict=Verdict.NOTHING_FITS, reason=f"No config ran. {trials.all[0].message}")
    notes = [*search.setup.notes, *search.problem().space.notes]
    notes += left_out(search.problem(), list(search.setup.others))
    if prompts and not search.setup.sizing:  # where they are fixed, no option would change them
        notes += prompts.sizing.notes(prompts.workload, search.setup.settings)
    notes.append(f"The search ended after {many(len(trials.all), 'trial')}: {stopped}.")
    if (own := trials.find(trials.own)) and own.outcome != Outcome.OK:
        notes.append(f"Your own command failed ({own.outcome}). {own.message}")
    elif own and own.launch and (again := reprocessed_prefix(own.launch.samples)):
        notes.append(f"Your own command: {again}")
    conclusion.notes[:0] = [*notes, *_abort_notes(search.problem()), *search.runner.notes()]
    return conclusion


def _abort_notes(problem: Problem) -> list[str]:
    space, own = problem.space, problem.trials.own
    slots = min(map(space.safe_slots, [own.knobs["speculation"], *space.choices.active]))
    if (problem.goal.load.concurrency or math.inf) <= slots:
        return []
    fault = f"this engine can abort when over {slots} slots of a hybrid model use MTP, DFlash or the like at once"
    remedy = [f"Your own command: {fault}. If it does, give it -np {slots}."] * problem.may_abort(own)
    return [f"The search kept clear of a known fault: {fault}.", *remedy]


class _Verdict:
    def __init__(self, search: Search, prompts: Prompts) -> None:
        self._search = search
        self._prompts = prompts
        self._problem = problem = search.problem()
        self._own = search.setup.baseline.config
        self._now = search.runner.testbed.now
        typical = [
            launch.total_s
            for launch in (problem.trials.baseline, problem.best() or problem.ranked[0] if problem.ranked else None)
            if launch
        ]
        self._allowance_s = concluding_seconds(search.setup.settings, sum(typical) / len(typical))
        self._until = min(search.until, self._now() + self._allowance_s)
        self._result = Conclusion(verdict=Verdict.NOTHING_FITS)

    def run(self) -> Conclusion:
        goal, own = self._goal(), self._own
        confirmed = self._confirm(goal)
        launches = confirmed.launches
        eligible = [config for config in _quickest_first(confirmed) if goal.feasible(launches[config])]
        others = [one for one in eligible if one != own and one == without_spare_context(self._problem, one)]
        # A context that the server chooses differs a little from launch to launch.
        own_goal = goal if self._search.setup.settings.min_context else replace(goal, context_tokens=0)
        keeps_own = own in launches and own_goal.feasible(launches[own])
        line = [
            *confirmed.winners,
            *([own] if keeps_own else []),
            *(it for it in others if it not in confirmed.winners),
        ]
        if confirmed.open_question and keeps_own:  # the time went to the question, and the user runs this already
            chosen: Config | None = own
            self._result.open_question = confirmed.open_question
        else:
            chosen = self._first_proved(line, launches) or self._stepped_down(line, launches)
        self._decide(chosen, confirmed, goal)
        if chosen and (overrun := self._search.setup.prompt_cache_warning(chosen, self._result.proof(chosen.id))):
            self._result.notes.append(overrun)
        sound = [one for one in _quickest_first(confirmed) if not self._result.findings(one.id)]
        self._prove_front([launches[one] for one in sorted(sound, key=lambda one: one != chosen)], goal, chosen)
        return self._result

    def _goal(self) -> Goal:
        """A user with no working command gets the most that some launch gave."""
        goal, trials, setup = self._problem.goal, self._problem.trials, self._search.setup
        tried = sorted({str(launch.config.knobs["kv_type"]) for launch in trials.sound}, key=goal.bits, reverse=True)
        if not trials.baseline or not setup.given_argv:
            goal = goal.within_reach(tried, lambda one: one.largest_context(trials.sound))
            goal = replace(goal, context_tokens=max(goal.context_tokens, setup.settings.min_context or 0))
        if goal.max_quality_loss is not None and not all(map(goal.precise_enough, tried)):
            self._measure_quality({goal.kv_type, *tried}, self._deadline(QUALITY_FIRST_SHARE))
        self._measure_divergences(self._deadline(QUALITY_FIRST_SHARE))
        return replace(goal, quality=self._result.quality, divergences=self._result.divergences)

    def _confirm(self, goal: Goal) -> Confirmed:
        search, planned_until = self._search, self._deadline(CONFIRM_SHARE)
        proofs_s = self._until - planned_until
        latest = min(search.until, self._now() + OVERTIME * self._allowance_s)
        confirmation = Confirmation(search, self._prompts, goal, finalists(self._problem, goal))
        confirmed = confirmation.run(planned_until, latest - proofs_s / 2, search.until - proofs_s / 2)
        self._until = min(search.until, max(self._until, self._now() + proofs_s))
        for config, finding in confirmed.findings.items():
            self._record(config, Proof((finding,)))
        self._result.notes += confirmed.notes
        self._result.counts, self._result.earlier_runs = list(confirmed.estimates.counts), confirmed.runs
        self._result.estimated = confirmed.estimated
        self._result.finalists = tuple(config.id for config in confirmed.launches)
        return confirmed

    def _first_proved(self, line: Iterable[Config], launches: Mapping[Config, Launches]) -> Config | None:
        """Time is kept back for the other rows only where it is enough for them to use. The user's own can wait."""
        until = self._deadline(PROOF_SHARE)
        if len(launches.keys() - {self._own}) < 2 or self._until - until < min(
            one[0].total_s for one in launches.values()
        ):
            until = self._until
        for config in line:
            if not self._prove(config, until).findings:
                return config
            until = self._with_grace()
        return None

    def _stepped_down(self, line: Sequence[Config], launches: Mapping[Config, Launches]) -> Config | None:
        """Where no config survives the context that it promises, the first in line that survives less."""
        at_depth = [one for one in line if [found.kind for found in self._result.findings(one.id)] == ["depth"]]
        for timed in at_depth[:1]:
            context = launches[timed][0].context_tokens
            for _ in range(MAX_STEPS_DOWN):
                context = int(context * STEP_DOWN) // CONTEXT_STEP * CONTEXT_STEP
                if context < (self._search.setup.settings.min_context or CONTEXT_STEP):
                    break
                config = self._search.setup.baseline.render({**timed.knobs, "context": context})
                proof = self._prove(config, self._with_grace())
                if proof.depth and not proof.findings:
                    self._result.stepped_down = SteppedDown(timed_argv=timed.id, context_tokens=context)
                    return config
        return None

    def _decide(self, chosen: Config | None, confirmed: Confirmed, goal: Goal) -> None:
        result, own, launches = self._result, self._own, confirmed.launches
        result.baseline = own.id if own in launches else None
        result.recommended = chosen.id if chosen else None
        trial = self._problem.trials.find(own)
        fault = next((found.message for found in result.findings(own.id)), trial.message if trial else "")
        if chosen is None:
            result.reason = f"No config met the requirements: {goal}."
            if any(
                one[0].context_tokens >= goal.context_tokens and not goal.holds(one[0]) for one in launches.values()
            ):
                what = "cache or model" if any("model" in one.knobs for one in launches) else "cache"
                result.reason += f" A less precise {what} fits: allow it with --max-quality-loss."
            return
        result.verdict = Verdict.KEEP_CURRENT if chosen == own else Verdict.IMPROVED
        if chosen == own:
            result.reason = confirmed.objection
        elif chosen not in confirmed.winners:
            result.reason = f"Your config failed. {fault}" if fault else f"Your config cannot give {goal}."

    def _prove_front(self, ranked: Sequence[Launches], goal: Goal, chosen: Config | None) -> None:
        """With what time is left: the cache types' quality, then the context of each other row, the largest first."""
        keep_first = any(one[0].config == chosen for one in ranked)
        rows = [row[0] for row in replace(goal, quality=self._result.quality).front(ranked, keep_first=keep_first)]
        waiting = [row for row in rows if not self._result.proof(row.config.id)]
        if self._result.open_question:  # the user runs theirs already
            waiting = [row for row in waiting if row.config != self._own]
        kv_types = {str(row.config.knobs["kv_type"]) for row in rows}
        if kv_types != {"f16"} and not kv_types <= self._result.quality.keys():
            self._measure_quality(kv_types, self._deadline(0.6 if waiting else 1))
        for row in sorted(waiting, key=lambda row: -row.context_tokens):
            if self._now() + 2 * row.load_s + row.total_s / 2 < self._until:
                self._search.tell("prove", f"Filling the context of {self._search.label(row.config)}.")
                fill = partial(checks.fill, self._search.runner, row.config, until=self._until)
                self._check(row.config, fill, [Check.CONTEXT])

    def _prove(self, config: Config, until: float) -> Proof:
        search, load = self._search, self._prompts.load
        search.tell("prove", f"Soaking, filling and checking the output of {search.label(config)}.")
        tasks = self._prompts.soak(
            search.setup.settings.seed + 100 * search.run_id, max(SOAK_TASKS, load.concurrency or 0)
        )
        return self._check(
            config, lambda: checks.prove(search.runner, search.setup.baseline, config, tasks, until=until, load=load)
        )

    def _check(self, config: Config, prove: Callable[[], Proof], tried: Iterable[Check] = Check) -> Proof:
        try:
            proof = prove()
        except Unservable as reason:
            why = f"The full context, steady speed and the output were not proved: {reason}."
            proof = Proof.without(*Check, why=why)
        runs = (run for run in self._search.store.runs(self._search.study) if run.id in self._result.earlier_runs)
        earlier = [found for run in runs if (found := Conclusion.model_validate(run.conclusion).proof(config.id))]
        return self._record(config, proof.after(earlier[-1], tried) if earlier else proof)

    def _measure_quality(self, kv_types: set[str], until: float) -> None:
        search, trials = self._search, self._problem.trials
        search.tell("prove", f"Measuring the quality of the cache types {', '.join(sorted(kv_types))}.")
        config = (trials.baseline or trials.sound[0]).config
        model = search.setup.others.get(choice_of(config.knobs), search.setup).target.fingerprint
        with suppress(Unservable):
            self._result.quality = kv_quality(
                search.runner,
                search.setup.baseline,
                config,
                sorted(kv_types),
                store=search.store,
                model=model,
                until=until,
            )
        if missing := kv_types - self._result.quality.keys():
            self._result.notes.append(f"The quality of the KV cache was not measured for {', '.join(sorted(missing))}.")

    def _measure_divergences(self, until: float) -> None:
        """Each model as it first ran, which is as near to the user's command as it could."""
        search, trials = self._search, self._problem.trials
        first = {
            one.config.knobs.get("model"): one for one in reversed([*filter(None, [trials.baseline]), *trials.sound])
        }
        plain = {
            name: search.setup.baseline.render({**one.config.knobs, "speculation": "none"})
            for name, one in first.items()
        }
        own = plain.pop(None, None)
        if own and plain:
            search.tell("prove", f"Measuring the divergence of {many(len(plain), 'other model')} from yours.")
            requests = [task[0] for task in self._prompts.confirm(0, MAX_PROMPTS, search.setup.settings.seed)]
            self._result.divergences = model_divergences(search.runner, own, [*plain.values()], requests, until=until)
        if missing := [str(name) for name in plain if name not in self._result.divergences]:
            why = "it takes two models that run and share a tokenizer"
            self._result.notes.append(
                f"The divergence of {', '.join(missing)} from your model was not measured: {why}."
            )

    def _record(self, config: Config, proof: Proof) -> Proof:
        self._result.checked.append(Checked(argv=config.id, proof=proof))
        for finding in proof.findings:
            note = f"Ruled out, {self._search.label(config)}: {finding.message}"
            self._result.notes.append(note)
            self._search.tell("prove", note)
        return proof

    def _deadline(self, share: float) -> float:
        return self._now() + share * max(self._until - self._now(), 0)

    def _with_grace(self) -> float:
        return (self._now() + self._until + GRACE_SHARE * self._search.setup.settings.budget) / 2


def _quickest_first(confirmed: Confirmed) -> list[Config]:
    first = next(iter(confirmed.launches), None)

    def gain(config: Config) -> float:
        found = first and confirmed.estimates.gain(config.id, first.id)
        return found.value if found else 0

    return sorted(confirmed.launches, key=gain, reverse=True)
