"""A study as it is shown and exported, derived from what is stored."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tuner.core.errors import BadInput
from tuner.core.history import Launch, Purpose, Study, Trial, build_of
from tuner.core.records import Config, Knobs, Load, Outcome, choice_of
from tuner.core.slo import Slo
from tuner.core.statistics import Interval
from tuner.prove.estimate import Argv, Estimates
from tuner.prove.figures import Figures, figures, paired
from tuner.prove.goal import MIN_MEMORY_GAIN, Goal, Launches
from tuner.prove.proof import Divergence, Proof, Quality
from tuner.store.history import baselines
from tuner.store.run import Run
from tuner.store.store import Store
from tuner.study.conclusion import Conclusion, OpenQuestion, Verdict

OPTIMIZE = "optimize"
MAX_UNCONFIRMED = 4
ON_MANY_SLOTS = (Purpose.TEXT, Purpose.COUNT)  # configs that nobody would be given
NIGHTLY_SEARCH = "nightly-search"  # a kind of run that teaches later searches, and that no report shows


@dataclass(frozen=True)
class Row:
    config: Config
    figures: Figures
    confirmed: bool  # false for figures from the search, whose best is partly luck
    speedup: Interval | None = None  # over the user's config, on the same prompts
    proved_context_tokens: int = 0  # the deepest that it was seen to decode from
    proof: Proof | None = None
    quality: Quality | None = None
    by_load: Mapping[Load, Figures] = field(default_factory=dict)  # every load that it served
    timed_memory_mib: float = 0  # the peak on the workload; that of `figures` includes the fill of the context
    timed_memory_by_device_mib: Mapping[str, float] = field(default_factory=dict)
    engine: str = ""
    divergence: Divergence | None = None  # of its model from the user's own


@dataclass(frozen=True)
class Result:
    study: Study
    run: Run
    verdict: Verdict
    reason: str
    baseline: Row | None
    recommended: Row | None
    no_speculation: Row | None
    gain_over_no_speculation: Interval | None
    front: tuple[Row, ...]
    trials: tuple[Trial, ...]
    notes: tuple[str, ...]
    quality: tuple[Quality, ...] = ()  # of every cache type that was measured
    unconfirmed: tuple[Row, ...] = ()  # trade-offs that the search saw and the confirmation had no room for
    failed_checks: tuple[Launch, ...] = ()  # launches that failed after the search
    open_question: OpenQuestion | None = None
    undecided: Row | None = None  # the config that the open question is about
    compared: int = 0  # the configs that the confirmation timed
    ruled_out: int = 0  # those of them with a finding
    counted_replies: int = 0  # on which tokens per round were counted, beside the rows' timed ones
    baselines: Mapping[int, Launch] = field(default_factory=dict)  # by run: what its trials' speeds are relative to

    @property
    def settled(self) -> bool:
        return self.verdict != Verdict.UNFINISHED and self.open_question is None

    @property
    def own_knobs(self) -> Knobs:
        """What a row's differences are told against."""
        own = next((trial for trial in self.trials if trial.config.id == self.run.info.baseline_argv), None)
        stored = own.config.knobs if own else {}  # by an earlier release, these may be fewer than the baseline's
        if not self.baseline:
            return stored
        return {"context": self.baseline.figures.context_tokens, **stored, **self.baseline.config.knobs}

    def chosen(self, row: int | None = None) -> Row:
        """The recommendation, or a row of the front by its number."""
        numbered = (*self.front, *self.unconfirmed)
        if row is not None and 1 <= row <= len(numbered):
            return numbered[row - 1]
        if row is not None:
            raise BadInput(f"The front of {self.study.name} has no row {row}.", "See its rows with 'tuner report'.")
        if self.recommended:
            return self.recommended
        raise BadInput(
            f"The study {self.study.name} has no recommendation: its verdict is '{self.verdict}'.",
            "Run the same 'tuner optimize' again to finish it, or choose a row of its front with --row.",
        )


def load_result(store: Store, study: Study, run: Run | None = None) -> Result:
    """As of its last finished run, or else of its latest, or of the one given."""
    runs = [one for one in store.runs(study) if one.kind == (run.kind if run else OPTIMIZE)]
    run, trials = run or max(runs, key=lambda one: (bool(one.conclusion), one.id)), store.trials(study)
    checks = store.launches(run.id)
    if run.conclusion:
        conclusion = Conclusion.model_validate(run.conclusion)
        earlier = [one for run_id in conclusion.earlier_runs for one in store.launches(run_id, purpose=Purpose.CONFIRM)]
        launches = [
            launch for launch in earlier if launch.config.id in conclusion.finalists and launch.outcome == Outcome.OK
        ]
        launches += [launch for launch in checks if launch.purpose == Purpose.CONFIRM]
    else:
        note = "These figures are the search's own and are not confirmed. The same 'tuner optimize' resumes the study."
        conclusion = Conclusion(verdict=Verdict.UNFINISHED, baseline=run.info.baseline_argv, notes=[note])
        launches = _sound(trials, run)
    return replace(
        _result(study, run, conclusion, [launch for launch in launches if launch.counted], trials),
        failed_checks=tuple(one for one in checks if one.outcome != Outcome.OK and one.purpose not in ON_MANY_SLOTS),
        baselines=baselines(store, runs, trials),
    )


def _sound(trials: Sequence[Trial], run: Run) -> list[Launch]:
    launches = (trial.launch for trial in trials if trial.launch and trial.outcome == Outcome.OK)
    return [
        launch
        for launch in launches
        if run.info.offers(launch.config.knobs)
        if build_of(launch.engine) == (run.info.of(launch.config.knobs).build or build_of(run.engine))
    ]


def _unconfirmed(launches: Sequence[Launch], on_front: Sequence[Launches], conclusion: Conclusion) -> list[Launches]:
    """Those that extend the front. They share no prompt with its rows, so only what they hold counts."""
    arms = _contenders([[one] for one in launches if one.counted and not conclusion.findings(one.config.id)], None)
    arms.sort(key=lambda arm: figures(arm).seconds_per_request.value)
    kept = [arm for arm in Goal(quality=conclusion.quality).front([*on_front, *arms]) if arm not in on_front]
    return sorted(kept, key=lambda arm: -arm[0].context_tokens)[:MAX_UNCONFIRMED][::-1]


def _result(study: Study, run: Run, conclusion: Conclusion, launches: list[Launch], trials: list[Trial]) -> Result:
    arms: dict[Argv, list[Launch]] = {}
    for launch in launches:
        arms.setdefault(launch.config.id, []).append(launch)
    estimates = Estimates(arms, conclusion.counts)
    arms = {argv: estimates.corrected(argv) for argv in arms} if conclusion.counts else arms
    own = arms.get(conclusion.baseline or ())
    stepped = conclusion.stepped_down
    best = arms.get(stepped.timed_argv if stepped else conclusion.recommended or ())
    sound: list[Launches] = [arm for argv, arm in arms.items() if arm is best or not conclusion.findings(argv)]
    if not run.conclusion:
        sound = _contenders(sound, own)
    peers = [launch for arm in (own, best) if arm and run.conclusion for launch in arm]
    sound.sort(key=lambda arm: (arm is not best, arm is not own, figures(arm, peers).seconds_per_request.value))

    def row(arm: Launches) -> Row:
        made = make_row(arm, conclusion, None, peers, run.info.slos, confirmed=bool(run.conclusion))
        return replace(made, speedup=gain(arm, own))

    def gain(arm: Launches | None, over: Launches | None) -> Interval | None:
        return estimates.gain(arm[0].config.id, over[0].config.id) if arm and over and arm is not over else None

    recommended = row(best) if best else None
    if recommended and stepped and conclusion.recommended:
        recommended = _stepped_down(recommended, conclusion.recommended, stepped.context_tokens, conclusion)
    on_front = Goal(quality=conclusion.quality).front(sound, keep_first=best is not None)
    once = [one for one in _sound(trials, run) if one.config.id not in arms]
    spare = [_searched_row(arm[0], conclusion) for arm in _unconfirmed(once, on_front, conclusion)]
    spare.sort(key=lambda row: not row.speedup)
    plain = next(
        (arm for arm in arms.values() if _is_plain(arm[0], like[0].config if (like := own or best) else None)), None
    )
    proof = recommended.proof if recommended else None
    return Result(
        study=study,
        run=run,
        verdict=conclusion.verdict,
        reason=conclusion.reason,
        baseline=row(own) if own else None,
        recommended=recommended,
        no_speculation=row(plain) if plain else None,
        gain_over_no_speculation=gain(best, plain) if plain else _gain_over_plain_trial(recommended, once, conclusion),
        front=(
            *(recommended if recommended and arm is best else row(arm) for arm in on_front),
            *(one for one in spare if one.speedup),
        ),
        trials=tuple(trials),
        notes=(*conclusion.notes, *(proof.all_notes if proof else ())),
        quality=tuple(conclusion.quality.values()),
        unconfirmed=tuple(one for one in spare if not one.speedup),
        open_question=conclusion.open_question,
        undecided=row(arms[conclusion.open_question.argv]) if conclusion.open_question else None,
        compared=len(arms),
        ruled_out=sum(bool(conclusion.findings(argv)) for argv in arms),
        counted_replies=max((counts.replies for counts in conclusion.counts), default=0),
    )


def _searched_row(launch: Launch, conclusion: Conclusion) -> Row:
    """With a speed-up only where the counted text takes the luck out of its one launch."""
    argv = launch.config.id
    found = next((one for one in conclusion.estimated if one.counts.argv == argv), None)
    arm = Estimates({argv: [launch]}, [found.counts] if found else []).corrected(argv)
    return replace(make_row(arm, conclusion, None, (), confirmed=False), speedup=found.gain if found else None)


def _gain_over_plain_trial(best: Row | None, trials: Sequence[Launch], conclusion: Conclusion) -> Interval | None:
    plain = next((one for one in trials if best and _is_plain(one, best.config)), None)
    gain = _searched_row(plain, conclusion).speedup if plain else None
    return (best.speedup or Interval(1, 1, 1)).over(gain) if best and gain else None


def _contenders(arms: Sequence[Launches], own: Launches | None) -> list[Launches]:
    """Of configs that hold about the same, only the quickest at something can be on the front.

    An unfinished study may have thousands, and comparing them pair by pair would take minutes.
    """
    quickest: dict[object, tuple[float, int]] = {}
    for index, (launch, *_) in enumerate(arms):
        replies = [sample.reply for sample in launch.counted]
        memory_step = round(math.log(launch.peak_memory_mib + 1, MIN_MEMORY_GAIN))
        holds = launch.config.knobs.get("model"), launch.config.knobs["kv_type"], launch.context_tokens, memory_step
        decode_ms = sum(one.decode_ms for one in replies) / max(sum(one.decoded_tokens for one in replies), 1)
        prefill_ms = sum(one.prompt_ms for one in replies) / max(sum(one.prompt_tokens for one in replies), 1)
        for axis, cost in enumerate((decode_ms, prefill_ms, sum(one.wall_s for one in replies) / len(replies))):
            quickest[holds, axis] = min(quickest.get((holds, axis), (math.inf, index)), (cost, index))
    kept = {index for _, index in quickest.values()}
    return [arm for index, arm in enumerate(arms) if index in kept or arm is own]


def make_row(
    arm: Launches,
    conclusion: Conclusion,
    own: Launches | None,
    peers: Sequence[Launch],
    slos: Sequence[Slo] = (),
    *,
    confirmed: bool,
) -> Row:
    config = arm[-1].config  # a launch of an earlier release has fewer knobs
    proof = conclusion.proof(config.id)
    replies = [sample.reply for launch in arm for sample in launch.samples]
    deepest = max(reply.cached_tokens + reply.prompt_tokens + reply.output_tokens for reply in replies)
    fullest = max(arm, key=lambda launch: launch.peak_memory_mib)
    row = Row(
        config=config,
        figures=figures(arm, peers, slos),
        by_load={
            load: figures([one.under(load) for one in arm if load in one.loads], peers, slos) for load in arm[0].loads
        },
        confirmed=confirmed,
        speedup=paired(arm, own) if own and arm is not own else None,
        proved_context_tokens=deepest,
        timed_memory_mib=fullest.peak_memory_mib,
        timed_memory_by_device_mib=fullest.peak_memory_by_device_mib,
        engine=arm[-1].engine,
        quality=None if "model" in config.knobs else conclusion.quality.get(str(config.knobs["kv_type"])),
        divergence=conclusion.divergences.get(str(config.knobs.get("model", ""))),
    )
    return _with_proof(row, proof)


def _with_proof(row: Row, proof: Proof | None) -> Row:
    if not proof or not proof.depth:
        return replace(row, proof=proof)
    peak_mib = max(row.figures.peak_memory_mib, proof.depth.peak_memory_mib)
    deepest = max(row.proved_context_tokens, proof.depth.filled_tokens)
    return replace(
        row, proof=proof, proved_context_tokens=deepest, figures=replace(row.figures, peak_memory_mib=peak_mib)
    )


def _stepped_down(row: Row, argv: Argv, context_tokens: int, conclusion: Conclusion) -> Row:
    flags = argv[len(row.config.id) - len(row.config.argv) :]
    smaller = replace(
        row,
        config=replace(row.config, argv=flags, knobs={**row.config.knobs, "context": context_tokens}),
        figures=replace(row.figures, context_tokens=context_tokens, peak_memory_mib=0),
        proved_context_tokens=0,
        timed_memory_mib=0,
    )
    return _with_proof(smaller, conclusion.proof(argv))


def _is_plain(launch: Launch, like: Config | None) -> bool:
    """Without speculation, and with the cache and the ubatch of the config that it is compared with."""
    knobs = launch.config.knobs
    same = not like or all(knobs.get(knob) == like.knobs.get(knob) for knob in ("kv_type", "ubatch"))
    return knobs["speculation"] == "none" and same and not choice_of(knobs)
