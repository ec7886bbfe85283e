"""Every check that a recommendation has to pass, on any one config."""

from collections.abc import Callable
from contextlib import closing

from tuner.core.history import Purpose
from tuner.core.records import Outcome
from tuner.describe.engine import kv_pair
from tuner.describe.knobs import UNQUANTIZED
from tuner.measure.runner import Session
from tuner.prove import checks
from tuner.prove.proof import Proof, Quality
from tuner.prove.soak import SOAK_TASKS
from tuner.setup.prepare import prepared
from tuner.setup.progress import Consent
from tuner.setup.sizing import Prompts
from tuner.store.store import Store
from tuner.study.bench import Assessment, Measured
from tuner.study.conclusion import Checked, Conclusion, Verdict
from tuner.study.result import make_row
from tuner.study.subject import Side, Subject, finding_of

VERIFY = "verify"
TIMING_SHARE = 0.15  # of the budget, for the launch that is timed
SOAK_SHARE, MAX_SOAK_S = 0.6, 90  # of the budget: slow spells that come by the clock need time to show
QUALITY_SHARE = 0.35  # of what is left after it, where the cache is quantized


def verify(subject: Subject, tell: Callable[[str], None], consent: Consent) -> Assessment:
    with (
        closing(Store(subject.settings.storage)) as store,
        prepared(subject.settings, consent, tell, subject.deployment, store=store) as (setup, testbed),
    ):
        study = subject.stored_under(store, setup)
        with store.running(study, VERIFY, testbed.identity, testbed.card, setup.info) as (run_id, conclusion):
            assessment = _check(study.name, Side.of(setup, testbed, store, study, run_id), store, tell)
            conclusion |= assessment.stored
        return assessment


def _check(study: str, side: Side, store: Store, tell: Callable[[str], None]) -> Assessment:
    """A stage is left out once an earlier one has failed."""
    settings, config, testbed = side.setup.settings, side.config, side.runner.testbed
    until = testbed.now() + settings.budget

    def timed(session: Session, prompts: Prompts) -> None:
        for task in prompts.search():
            session.run(task)

    tell("Checking that the flags are in effect, and timing it.")
    launch, prompts = side.sized(TIMING_SHARE * settings.budget, Purpose.CONFIRM, timed)
    # Few replies prove no bad output: the soak has more of them, and decides.
    failed = launch.outcome != Outcome.OK and not (launch.outcome == Outcome.BAD_OUTPUT and launch.counted)
    proof = Proof((finding_of(launch),) if failed else tuple(side.too_small(launch)))
    quality: dict[str, Quality] = {}
    if prompts and not proof.findings:
        kv_type = str(config.knobs["kv_type"])
        quantized = not UNQUANTIZED.issuperset(kv_pair(kv_type))
        tell("Soaking it, filling its context and checking its output.")
        proof_until = until - QUALITY_SHARE * quantized * (until - testbed.now())
        soak_s = min(SOAK_SHARE * settings.budget, MAX_SOAK_S)
        tasks = prompts.soak(settings.seed + 1, SOAK_TASKS)
        proof = checks.prove(side.runner, side.setup.baseline, config, tasks, until=proof_until, soak_s=soak_s)
        if quantized and not proof.findings:
            tell(f"Measuring what the {kv_type} cache loses.")
            model = side.setup.target.fingerprint
            cache, own = checks.prove_cache(
                side.runner,
                side.setup.baseline,
                config,
                settings.max_quality_loss,
                store=store,
                model=model,
                until=until,
            )
            proof, quality = proof + cache, {kv_type: own} if own else {}
    conclusion = Conclusion(
        verdict=Verdict.UNFINISHED, checked=[Checked(argv=config.argv, proof=proof)], quality=quality
    )
    row = make_row([launch], conclusion, None, (), confirmed=True) if launch.counted else None
    notes = (*side.notes(), *(prompts.sizing.notes(prompts.workload) if prompts else ()), *proof.all_notes)
    return Assessment(
        study, testbed.card, Measured(config, testbed.identity, row), proof.findings, notes, unchecked=proof.unchecked
    )
