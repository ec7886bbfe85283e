"""What earlier studies of the same model, and this one on earlier builds, leave to a search."""

from collections.abc import Sequence

from tuner.core.history import Launch, Purpose, Study
from tuner.core.records import Outcome, choice_of
from tuner.search.problem import Related
from tuner.setup.setup import Setup
from tuner.store.store import Store
from tuner.study.result import NIGHTLY_SEARCH, OPTIMIZE

SEARCHES = (OPTIMIZE, NIGHTLY_SEARCH)
MAX_STUDIES = 3
MAX_TEXTS = 8  # each is replayed for every n-gram config that is considered
SAMPLING_FLAGS = ("--temp", "--top-k", "--top-p", "--min-p")
UNMODELLED_MEMORY_FLAGS = ("--mmproj", "--no-kv-offload")


def related_launches(store: Store, setup: Setup, current: Study) -> Related:
    """A replay's spec is its own, so it neither learns from other studies nor teaches them."""
    memory: list[Launch] = []
    texts: list[Launch] = []
    gathered: list[Launch] = []
    alike = [
        study
        for kind in SEARCHES
        for study in store.studies(with_run=kind)
        if all(study.spec.get(key) == setup.spec.get(key) for key in ("model", "replay"))
    ]
    for study in alike[-MAX_STUDIES:][::-1]:
        runs = {run.id: run for run in store.runs(study) if run.info.dialect == setup.info.dialect}
        same_prompts = study.spec["workload"][0] == setup.workload.digest
        if same_prompts and not gathered:
            stored = (one for run_id in runs for one in store.launches(run_id, traces=True, purpose=Purpose.TEXT))
            gathered = [one for one in stored if one.outcome == Outcome.OK and _same_flags(SAMPLING_FLAGS, one, setup)]
        for trial in store.trials(study, traces=True):
            run, launch = runs.get(trial.run_id), trial.launch
            if not run or not launch or trial.outcome != Outcome.OK or choice_of(trial.config.knobs):
                continue
            if study.id == current.id and trial.config.build == setup.baseline.config.build:
                continue
            same_card = run.card.name == setup.card.name and run.info.env == setup.env
            if same_card and _same_flags(UNMODELLED_MEMORY_FLAGS, launch, setup):
                memory.append(launch)
            if same_prompts and _same_flags(SAMPLING_FLAGS, launch, setup):
                texts.append(launch)
    return Related(memory, [*gathered, *texts][:MAX_TEXTS], has_text=bool(gathered))


def _same_flags(names: Sequence[str], launch: Launch, setup: Setup) -> bool:
    theirs, ours = setup.baseline.engine.split(launch.config.argv), setup.baseline.command
    return all((bool(theirs.last(it)), theirs.value(it)) == (bool(ours.last(it)), ours.value(it)) for it in names)
