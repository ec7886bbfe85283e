"""Every check that a recommendation has to pass, on any one config."""

from tuner.describe.engine import kv_pair
from tuner.describe.knobs import UNQUANTIZED
from tuner.prove.proof import Proof
from tuner.prove.quality import prove_cache
from tuner.setup.progress import Consent, Watcher
from tuner.study.bench import Assessment, Measured
from tuner.study.conclusion import Checked, Conclusion, Verdict
from tuner.study.harness import harnessed
from tuner.study.result import make_row
from tuner.study.subject import ServerUnderTest

VERIFY = "verify"
TIMING_SHARE = 0.15  # of the budget, for the launch that is timed
SOAK_SHARE = 0.6  # of the budget
QUALITY_SHARE = 0.35  # of what is left after the timing, where the cache is quantized


def verify(server: ServerUnderTest, watcher: Watcher, consent: Consent) -> Assessment:
    """A stage is left out once an earlier one has failed."""
    with harnessed(server, VERIFY, watcher, consent) as harness:
        config, settings, testbed = harness.config, harness.settings, harness.testbed
        kv_type = str(config.knobs["kv_type"])
        quantized = not UNQUANTIZED.issuperset(kv_pair(kv_type))
        harness.tell("Checking that the flags are in effect, and timing it.", "prove")
        launch, prompts = harness.size(TIMING_SHARE * settings.budget, timed=True)
        proof, quality = Proof(harness.findings([launch])), None
        if prompts and not proof.findings:
            harness.remarks += prompts.sizing.notes(prompts.workload, harness.settings)
            kept_s = QUALITY_SHARE * quantized * (harness.until - testbed.now())
            proof = harness.prove(prompts, until=harness.until - kept_s, soak_share=SOAK_SHARE)
        if quantized and not proof.findings:
            harness.tell(f"Measuring what the {kv_type} cache loses.", "prove")
            cache, quality = prove_cache(
                harness.runner,
                harness.setup.baseline,
                config,
                settings.max_quality_loss,
                store=harness.store,
                model=harness.setup.target.fingerprint,
                until=harness.until,
            )
            proof += cache
        conclusion = Conclusion(
            verdict=Verdict.UNFINISHED,
            checked=[Checked(argv=config.argv, proof=proof)],
            quality={kv_type: quality} if quality else {},
            notes=[*harness.notes, *proof.all_notes],
        )
        harness.run.conclusion = conclusion
        row = make_row([launch], conclusion, None, (), settings.slo, confirmed=True) if launch.counted else None
        own, notes = Measured(config, testbed.identity, row), tuple(conclusion.notes)
        return Assessment(
            harness.study.name,
            testbed.card,
            own,
            proof.findings,
            notes,
            unchecked=proof.unchecked,
            load=harness.setup.load,
        )
