"""What failed, with the engine's own words about it and none of the user's prompts, replies or secrets."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from tuner.core.history import Launch, Trial
from tuner.core.records import Outcome
from tuner.core.text import inert
from tuner.deployments.secrets import masked
from tuner.setup.progress import label
from tuner.study.result import Result

MAX_EXAMPLES = 3  # of each outcome
EXCERPT_LINES = 12
HARMLESS = (Outcome.OK, Outcome.BEATEN, Outcome.INTERRUPTED)
OMITTED = "[…]"

# After these, llama-server goes on to quote a request or a reply.
_QUOTE = re.compile(
    r"(parse input at pos \d+|accepting piece|Invalid diff|Tool call mismatch|Jinja Exception|got exception"
    r"|without function|for grammar|Failed to parse (?!input at pos)\w+"
    r"|\b(?:old|new|request|response|prompt)(?=: +(?!POST|GET)))\b.*",
    re.DOTALL,
)
# How the engine's own lines begin. A quoted text runs on over lines that begin otherwise.
_ENGINE_LINE = re.compile(
    r"\d+\.\d\d\.\d{3}\.\d{3} [A-Z] |(?:srv|slot|res|que) +\S+: |(?:llama|ggml|common|gguf|load|print|alloc|graph)\w*: "
    r"|(?:main|init|error|warning|build|decode|sched_reserve|CUDA error|  what\(\)):|error while |terminate called"
    r"|\S+\.(?:c|cpp|cu|cuh|h):\d+: |#\d+ +0x|\S+: error while loading"
)
_TOKEN_IDS = re.compile(r"\|(?: +\d+){4,}")  # of a prompt, where it parts from the cached one


@dataclass(frozen=True)
class Example:
    config: str
    stage: str
    message: str
    log: str


@dataclass(frozen=True)
class Failures:
    outcome: Outcome
    count: int
    examples: tuple[Example, ...]


def failures(result: Result) -> list[Failures]:
    """By outcome, the most frequent first. A finalist's failure comes before a trial's, as it says more."""
    grouped: dict[Outcome, list[Trial | Launch]] = {}
    attempts: tuple[Trial | Launch, ...] = (*result.failed_checks, *result.trials)
    for attempt in attempts:
        if attempt.outcome not in HARMLESS:
            grouped.setdefault(attempt.outcome, []).append(attempt)
    own = result.own_knobs
    found = []
    for outcome, failed in grouped.items():
        examples = []
        for one in failed[:MAX_EXAMPLES]:
            launch = one.launch if isinstance(one, Trial) else one
            stage, log = (str(launch.purpose), excerpt(launch.log_tail)) if launch else ("fit check", "")
            examples.append(Example(label(one.config.knobs, own), stage, shareable(one.message), log))
        found.append(Failures(outcome, len(failed), tuple(examples)))
    return sorted(found, key=lambda group: -group.count)


def shareable(message: str) -> str:
    """A message or a note, which may end in a line of the log."""
    message = re.sub(
        r"(It last printed: )(.*)",
        lambda found: found[1] + (found[2] if _ENGINE_LINE.match(found[2]) else OMITTED),
        inert(message),
    )
    return masked(_QUOTE.sub(rf"\1 {OMITTED}", message))


def excerpt(log: str) -> str:
    return "\n".join(list(_engine_lines(inert(log).splitlines()))[-EXCERPT_LINES:])


def _engine_lines(lines: Iterable[str]) -> Iterable[str]:
    omitting = False
    for line in filter(str.strip, lines):
        if _ENGINE_LINE.match(line) and not _TOKEN_IDS.search(line):
            omitting = False
            yield shareable(line)
        elif not omitting:
            omitting = True
            yield OMITTED
