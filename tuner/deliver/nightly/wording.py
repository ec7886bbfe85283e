"""A night in words and table cells, the same in every format."""

from dataclasses import dataclass

from tuner.core.errors import TunerError
from tuner.core.records import ONE_USER
from tuner.core.text import many
from tuner.deliver.report.wording import ratio, unchecked
from tuner.study.nightly import Night, Status
from tuner.study.nightly.judge import change
from tuner.study.nightly.watch import Watched

INTERVALS = "Intervals are 99.5%, since a watch makes many comparisons."
_VERDICTS = {
    Status.REFERENCE: "This night is the reference",
    Status.OK: "No regression",
    Status.NOISY: "This night was too noisy to judge its speed",
    Status.REGRESSION: "Regression",
    Status.FAILED: "Failed",
}


@dataclass(frozen=True)
class NotRun:
    """A study that could not be watched. The others go on."""

    study: str
    error: TunerError


Entry = Watched | NotRun


def headline(night: Night) -> str:
    kinds = ", ".join(dict.fromkeys(finding.kind for finding in night.findings))
    verdict = "No regression, and a gain" if night.gains and night.status == Status.OK else _VERDICTS[night.status]
    if kinds:
        return f"{verdict}: {kinds}."
    return (
        f"{verdict}, {'but' if night.is_good else 'and'} {unchecked(night.unchecked)}"
        if night.unchecked
        else f"{verdict}."
    )


def columns(night: Night) -> tuple[str, ...]:
    return ("Figure", "Tonight", *(f"Against {one.against} ({many(one.rounds, 'round')})" for one in night.comparisons))


def rows(night: Night) -> list[tuple[str, ...]]:
    round_ms = night.seconds_per_round and 1000 * night.seconds_per_round
    per_minute = 60 / night.seconds_per_request if night.seconds_per_request and night.load != ONE_USER else None
    figures = [
        ("Requests a minute for each user", per_minute, ",.1f", "requests"),
        ("Decode t/s", night.decode_tokens_per_s, ",.1f", "decode"),
        ("Prefill t/s", night.prefill_tokens_per_s, ",.0f", "prefill"),
        ("Milliseconds per round", round_ms, ",.2f", "round-speed"),
        ("Tokens per round", night.tokens_per_round, ".2f", "tokens-per-round"),
        ("Replies counted, on pinned text", night.counts and len(night.counts.rounds), ",", ""),
        ("Accepted of proposed", night.acceptance, ".0%", ""),
        ("Peak MiB", night.peak_memory_mib, ",.0f", ""),
        ("Context", night.context_tokens, ",", ""),
        ("Context proved", night.depth and night.depth.filled_tokens, ",", ""),
        ("Decode t/s at that depth", night.depth and night.depth.decode_tokens_per_s, ",.1f", ""),
    ]

    def against(metric: str) -> list[str]:
        found = (one.ratios.get(metric) for one in night.comparisons)
        return [change(one, inverse=metric == "round-speed") if one else "" for one in found]

    return [
        (name, format(value, style), *against(metric)) for name, value, style, metric in figures if value is not None
    ]


def offer_line(night: Night) -> str:
    speedup = night.offer and night.offer.speedup
    gain = f"runs at {ratio(speedup)} the deployed one" if speedup else "passes where the deployed one does not"
    return f"The search found a config that {gain}:"


def advice(night: Night) -> list[str]:
    is_news = night.status == Status.REGRESSION or (night.status == Status.OK and night.gains)
    return ["If this is the new normal, run the same command with --accept."] if is_news else []


def changes(night: Night) -> list[str]:
    return [*(finding.message for finding in night.findings), *(f"A gain. {gain}" for gain in night.gains)]
