"""What earlier studies of the same model, and this one on earlier builds, leave to a search."""

from collections.abc import Sequence
from dataclasses import dataclass

from tuner.core.history import Launch, Study, Trial, build_of
from tuner.core.records import Knobs, Outcome
from tuner.search.forecast import Forecast
from tuner.setup.setup import Setup
from tuner.store.run import Run
from tuner.store.store import Store
from tuner.study.result import NIGHTLY_SEARCH, OPTIMIZE

SEARCHES = (OPTIMIZE, NIGHTLY_SEARCH)
MAX_STUDIES = 3
MAX_TEXTS = 8  # each is replayed for every n-gram config that is considered
SAMPLING_FLAGS = ("--temp", "--top-k", "--top-p", "--min-p")
UNMODELLED_MEMORY_FLAGS = ("--mmproj", "--no-kv-offload")


@dataclass(frozen=True)
class Earlier:
    on_this_card: Sequence[Trial] = ()  # their peaks correct the memory model
    texts: Sequence[Launch] = ()  # replies to this workload's search prompts
    best: Knobs | None = None


def earlier_studies(store: Store, setup: Setup, current: Study, identity: str) -> Earlier:
    """A replay neither learns from live studies nor teaches them."""
    if setup.replay:
        return Earlier()
    on_this_card: list[Trial] = []
    texts: list[Launch] = []
    best = None
    alike = [
        one for kind in SEARCHES for one in store.studies(with_run=kind) if one.spec["model"] == setup.spec["model"]
    ]
    for study in [one for one in reversed(alike) if "replay" not in one.spec][:MAX_STUDIES]:
        runs = {
            run.id: run
            for run in store.runs(study)
            if run.kind in SEARCHES and run.info.dialect == setup.baseline.engine.dialect.name
            if study.id != current.id or build_of(run.engine) != build_of(identity)
        }
        trials = [trial for trial in store.trials(study, traces=True) if trial.run_id in runs] if runs else []
        on_this_card += [trial for trial in trials if _takes_memory_alike(trial, runs[trial.run_id], setup)]
        if study.spec["workload"][0] == setup.workload.digest:
            sound = [trial.launch for trial in trials if trial.launch and trial.outcome == Outcome.OK]
            sound = [launch for launch in sound if _same_flags(SAMPLING_FLAGS, launch, setup)]
            texts += sound
            if sound and best is None:
                forecast = Forecast(sound[0], sound, (), setup.baseline.engine, is_recurrent=setup.target.is_recurrent)
                best = max(sound, key=forecast.judged).config.knobs
    return Earlier(on_this_card, texts[:MAX_TEXTS], best)


def _takes_memory_alike(trial: Trial, run: Run, setup: Setup) -> bool:
    same_card = run.card.name == setup.card.name and run.info.env == setup.env
    return same_card and trial.launch is not None and _same_flags(UNMODELLED_MEMORY_FLAGS, trial.launch, setup)


def _same_flags(names: Sequence[str], launch: Launch, setup: Setup) -> bool:
    theirs, ours = setup.baseline.engine.split(launch.config.argv), setup.baseline.command
    return all(bool(theirs.last(name)) == bool(ours.last(name)) for name in names) and all(
        theirs.value(name) == ours.value(name) for name in names
    )
