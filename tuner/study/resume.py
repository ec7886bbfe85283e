"""Which of a study's stored trials a resumed run may take as they are. It launches the others again."""

from collections.abc import Sequence
from dataclasses import replace

from tuner.core.history import Study, Trial, build_of
from tuner.core.records import Outcome, choice_of
from tuner.core.units import duration
from tuner.describe.knobs import DRAFTER, Baseline
from tuner.measure.server import Testbed
from tuner.setup.setup import Setup
from tuner.store.run import Run, RunInfo
from tuner.store.store import Store
from tuner.study.conclusion import Conclusion
from tuner.study.result import OPTIMIZE

MEMORY_SLACK = 1.02  # what is on offer moves this much with a desktop
REQUIREMENTS = ("min_context", "max_quality_loss", "slos")
OUTGROWN = 2  # a budget this many times the first would have sized the prompts otherwise


def complete_run(setup: Setup, testbed: Testbed, store: Store, study: Study) -> Run | None:
    """The last verdict, if the study has the trials that are asked for and no more can be asked of that verdict."""
    runs = [run for run in store.runs(study) if build_of(run.engine) == build_of(testbed.identity)]
    last = next((run for run in reversed(runs) if run.kind == OPTIMIZE and run.conclusion), None)
    if setup.settings.trials is None or last is None or Conclusion.model_validate(last.conclusion).open_question:
        return None
    trials = standing_trials(store.trials(study), runs, setup.baseline, testbed.limit_mib)
    asks_the_same = all(getattr(last.info, key) == getattr(setup.info, key) for key in REQUIREMENTS)
    asks_the_same &= [(it.choice, it.build, it.shapes) for it in last.info.others] == [
        (it.choice, it.build, it.shapes) for it in setup.info.others
    ]
    has_all = len({trial.config for trial in trials}) >= setup.settings.trials
    return last if has_all and asks_the_same and last.info.budget_s >= setup.settings.budget else None


def resumable_trials(trials: Sequence[Trial], runs: Sequence[Run], baseline: Baseline, limit_mib: float) -> list[Trial]:
    """With their knobs read again, since an earlier release knew fewer."""
    kept = _without_doubtful_failures(standing_trials(trials, runs, baseline, limit_mib), baseline)
    configs = [baseline.of(trial.config.knobs).parse(trial.config.argv) for trial in kept]
    return [
        replace(trial, config=config, launch=trial.launch and replace(trial.launch, config=config))
        for trial, config in zip(kept, configs, strict=True)
    ]


def standing_trials(trials: Sequence[Trial], runs: Sequence[Run], base: Baseline, limit_mib: float) -> list[Trial]:
    """The finished trials of these runs, less those that depended on other free memory or on files that have moved."""
    infos = {run.id: run.info for run in runs}
    limits = {run.id: run.info.limit_mib or limit_mib for run in runs}
    return [
        trial
        for trial in trials
        if trial.run_id in limits and trial.outcome != Outcome.INTERRUPTED
        if _holds_under(trial, limits[trial.run_id], limit_mib, base.on_cpu)
        if _has_todays_files(trial, base.of(trial.config.knobs))
        if not choice_of(trial.config.knobs) or _is_still_a_choice(trial, infos[trial.run_id], base)
    ]


def _without_doubtful_failures(trials: Sequence[Trial], base: Baseline) -> list[Trial]:
    """The user's command is not condemned on an old failure, nor is any config where nothing has ever served."""
    served = [bool(trial.launch and trial.launch.counted) for trial in trials]
    own, any_served = base.config, any(served)
    return [
        trial
        for trial, did_serve in zip(trials, served, strict=True)
        if did_serve
        or trial.launch is None
        or (trial.config != own and (any_served or trial.outcome == Outcome.OUT_OF_MEMORY))
    ]


def outgrown_sizing(study: Study, runs: Sequence[Run], budget_s: float) -> list[str]:
    """Trials compare only on the same prompts, so a short first run sets them for a long one too. Say so early."""
    if not study.sizing or not runs or budget_s < OUTGROWN * runs[0].info.budget_s:
        return []
    tasks, reply_tokens = study.sizing["tasks"], study.sizing["reply_tokens"]
    replies = f" and replies of {reply_tokens} tokens" if reply_tokens else ""
    return [
        f"This study was sized for a budget of {duration(runs[0].info.budget_s)}, and keeps its {tasks} prompts "
        f"a launch{replies}. To size it for {duration(budget_s)}, give a new --name."
    ]


def _holds_under(trial: Trial, then_mib: float, now_mib: float, on_cpu: bool) -> bool:
    more, less = now_mib > MEMORY_SLACK * then_mib, then_mib > MEMORY_SLACK * now_mib
    if trial.outcome == Outcome.OUT_OF_MEMORY:
        return not more
    knobs = trial.config.knobs
    fitted_by_the_server = not on_cpu and (knobs.get("placement") == "fit" or "context" not in knobs)
    return not (fitted_by_the_server and (more or less))


def _is_still_a_choice(trial: Trial, info: RunInfo, base: Baseline) -> bool:
    """The other choices are no part of a study's identity, so they may have been replaced or taken away."""
    then, now = info.of(trial.config.knobs).shapes, base.of(trial.config.knobs)
    same_files = then is not None and (then.target, then.drafter) == (now.target_shape, now.drafter_shape)
    return now is not base and same_files and trial.config.build == now.build


def _has_todays_files(trial: Trial, base: Baseline) -> bool:
    """A study knows its models by their content, so their paths can differ from run to run."""
    command = base.engine.split(trial.config.argv)
    same = all(command.value(name) == base.command.value(name) for name in ("--model", "--mmproj"))
    return same and command.value(DRAFTER) in (None, base.drafter, base.command.value(DRAFTER))
