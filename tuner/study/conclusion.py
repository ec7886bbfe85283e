"""What a finished run decided. Its figures are not here: they are derived from the stored launches."""

from enum import StrEnum

from pydantic import BaseModel

from tuner.core.records import Finding
from tuner.core.statistics import Interval
from tuner.prove.estimate import Argv, Counts, Estimated
from tuner.prove.proof import Divergence, Proof, Quality


class Verdict(StrEnum):
    IMPROVED = "improved"
    KEEP_CURRENT = "keep-current"
    NOTHING_FITS = "nothing-fits"
    UNFINISHED = "unfinished"


class Checked(BaseModel):
    argv: Argv
    proof: Proof


class SteppedDown(BaseModel):
    """The recommendation was timed at a context that it then failed to fill."""

    timed_argv: Argv
    context_tokens: int


class OpenQuestion(BaseModel):
    """A gain that is neither shown nor ruled out."""

    argv: Argv
    gain: Interval | None
    settling_s: float  # about how much more measuring would settle it


class Conclusion(BaseModel):
    verdict: Verdict
    reason: str = ""  # where the verdict is not a matter of speed
    baseline: Argv | None = None
    recommended: Argv | None = None
    stepped_down: SteppedDown | None = None
    checked: list[Checked] = []
    quality: dict[str, Quality] = {}
    divergences: dict[str, Divergence] = {}
    notes: list[str] = []
    open_question: OpenQuestion | None = None
    counts: list[Counts] = []
    estimated: list[Estimated] = []  # trials that were not measured again
    earlier_runs: tuple[int, ...] = ()  # whose rounds are part of its evidence
    finalists: tuple[Argv, ...] = ()  # which those rounds count for

    def proof(self, argv: Argv) -> Proof | None:
        return next((one.proof for one in reversed(self.checked) if one.argv == argv), None)

    def findings(self, argv: Argv) -> tuple[Finding, ...]:
        proof = self.proof(argv)
        return proof.findings if proof else ()
