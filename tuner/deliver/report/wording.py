"""A result in words and table cells, the same in every format."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from tuner.core.records import Knobs, Outcome
from tuner.core.statistics import Interval
from tuner.core.text import many
from tuner.deliver.report.excerpts import shareable
from tuner.prove.proof import Check, Unchecked
from tuner.setup.progress import label
from tuner.study.conclusion import Verdict
from tuner.study.nightly import Night
from tuner.study.result import Result, Row

COLUMNS = ("#", "Config", "Speed-up", "Decode t/s", "Prefill t/s", "Accepted", "Context", "KV cache", "Peak MiB")
HELD = ("#", "Config", "Context", "KV cache", "Peak MiB")
UNCONFIRMED = "These ran in the search and hold more, but were not confirmed. 'tuner verify' proves one."
FULL_SHARE = 0.9  # of a context, filled and decoded from, proves it
QUALITY_COLUMNS = ("Cache type", "Against", "Depth, tokens", "Divergence, nats", "Same top token", "Facts recalled")
NIGHT_COLUMNS = ("Night", "Status", "Decode t/s", "Prefill t/s", "Accepted", "Peak MiB", "Engine", "What changed")
NIGHTS_LISTED = 14
CHECK_NAMES = {
    Check.CONTEXT: "the full context",
    Check.IMAGE: "a large image",
    Check.STEADY_SPEED: "steady speed",
    Check.OUTPUT: "the output under speculation",
    Check.KV_QUALITY: "the quality of the KV cache",
}
KNOB_NAMES = {
    "speculation": "Type of speculation",
    "draft_max": "Longest draft",
    "draft_min": "Shortest draft",
    "draft_p_min": "Least draft probability",
    "cross_context": "Cross-context",
    "adaptive_depth": "Adaptive depth",
    "ngram_size": "N-gram size",
    "ngram_draft_max": "Longest n-gram draft",
    "ngram_draft_min": "Shortest n-gram draft",
    "ngram_min_hits": "Least n-gram hits",
    "batch": "Batch size",
    "ubatch": "Ubatch size",
    "kv_type": "KV cache type",
    "threads": "Threads",
    "placement": "Placement",
}
EFFECTS = (
    "From one additive fit of the search's log speeds to all knobs at once: the ratio is a knob's best value over its "
    "worst, of those tried. It is not confirmed. Knobs that only changed together share their effect, and with few "
    "trials a ratio under 1.15× may be noise."
)


@dataclass(frozen=True)
class Shown:
    number: str  # for --row; empty off the front
    name: str
    row: Row
    marks: tuple[str, ...]


def ratio(interval: Interval) -> str:
    return f"{interval.value:.2f}× ({interval.low:.2f}–{interval.high:.2f})"


def figure(tokens_per_s: float) -> str:
    return f"{tokens_per_s:,.{0 if tokens_per_s >= 100 else 1}f}"


def speed(interval: Interval) -> str:
    if interval.low == interval.high:  # one reply has no interval
        return figure(interval.value)
    digits = 0 if interval.value >= 100 else 1
    return f"{interval.value:,.{digits}f} ({interval.low:,.{digits}f}–{interval.high:,.{digits}f})"


def when(timestamp: float) -> str:
    return f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%d %H:%M} UTC"


def context(row: Row) -> str:
    tokens, proved = row.figures.context_tokens, row.proved_context_tokens
    return f"{tokens:,}" + ("" if proved >= FULL_SHARE * tokens else f" (proved to {proved:,})")


def unchecked(left: Sequence[Unchecked]) -> str:
    """The end of a sentence."""
    return f"this was not checked: {', '.join(dict.fromkeys(CHECK_NAMES[one.check] for one in left))}."


def subject(result: Result) -> str:
    info = result.run.info
    replayed = ", replayed from a recording" if info.replay else ""
    return f"{info.model}, {info.workload} workload, on {result.run.card.name}{replayed}"


def headline(result: Result) -> str:
    row = result.recommended
    if result.verdict == Verdict.UNFINISHED:
        return f"Unfinished after {many(len(result.trials), 'trial')}."
    if row is None:
        return f"Nothing fits. {result.reason}"
    if result.verdict == Verdict.KEEP_CURRENT:
        traded = any(one.speedup and one.speedup.low > 1 for one in result.front)
        rival = "nothing with its context and cache precision" if traded else "nothing"
        return f"Keep your current config: {rival} beat it beyond noise. {result.reason}".strip()
    gain = f"{ratio(row.speedup)} your current config" if row.speedup else "the quickest config that holds"
    if result.gain_over_no_speculation and result.no_speculation != result.baseline:
        gain += f", and {ratio(result.gain_over_no_speculation)} no speculation"
    tokens, proved = row.figures.context_tokens, row.proved_context_tokens
    if proved < FULL_SHARE * tokens:
        gain += f". Only {proved / tokens:.0%} of its context was proved: {proved:,} of {tokens:,} tokens"
    return f"{result.reason} Recommended: {gain}.".strip()


def shown(result: Result) -> list[Shown]:
    """The front, numbered for --row, and under it the user's config and no speculation where they are not on it."""
    numbered = [(str(number), row) for number, row in enumerate(result.front, 1)]
    for row in (result.baseline, result.no_speculation):
        if row and all(row.config != other.config for _, other in numbered):
            numbered.append(("", row))
    own = result.own_knobs
    found = []
    for number, row in numbered:
        marks = _marks(result, row)
        name = label(row.config.knobs, own) + "".join(f" ({mark})" for mark in marks)
        found.append(Shown(number, f"{number}. {name}" if number else name, row, tuple(marks)))
    return found


def rows(result: Result) -> list[tuple[str, ...]]:
    own = result.own_knobs
    return [(one.number, *cells(one.row, own, one.marks)) for one in shown(result)]


def unconfirmed_rows(result: Result) -> list[tuple[str, ...]]:
    """Numbered on from the front. Their speeds are not quoted."""
    own = result.own_knobs
    return [
        (str(number), *(cell for column, cell in zip(COLUMNS[1:], cells(row, own), strict=True) if column in HELD))
        for number, row in enumerate(result.unconfirmed, len(result.front) + 1)
    ]


def provenance(result: Result) -> str:
    source = (
        "These figures are the search's own, from one launch each, and the best of them are partly luck."
        if result.verdict == Verdict.UNFINISHED
        else "Confirmed on fresh launches, with prompts that the search never saw."
    )
    return f"{source} Intervals are 95%. Accepted is of proposed / of generated tokens."


def knob(name: str, speculation: str) -> str:
    return f"{KNOB_NAMES.get(name, name)} ({speculation})" if speculation else KNOB_NAMES.get(name, name)


def quality_rows(result: Result) -> list[tuple[str, ...]]:
    return [
        (
            *(one.kv_type, one.reference, f"{one.depth_tokens:,}", f"{one.divergence:.4f}"),
            *(f"{one.same_top_token:.1%}", f"{one.recall:.0%}, against {one.reference_recall:.0%}"),
        )
        for one in sorted(result.quality, key=lambda one: one.divergence)
        if one.kv_type != one.reference
    ]


def night_rows(nights: Sequence[Night]) -> list[tuple[str, ...]]:
    """The latest first."""
    return [
        (
            *(when(night.started_at), night.status),
            *(figure(rate) if rate else "" for rate in (night.decode_tokens_per_s, night.prefill_tokens_per_s)),
            "" if night.acceptance is None else f"{night.acceptance:.0%}",
            f"{night.peak_memory_mib:,.0f}" if night.peak_memory_mib else "",
            night.engine,
            " ".join(filter(None, (night.explanation, *(shareable(found.message) for found in night.findings)))),
        )
        for night in reversed(nights[-NIGHTS_LISTED:])
    ]


def cells(row: Row, own: Knobs, marks: Sequence[str] = ()) -> tuple[str, ...]:
    figures, knobs = row.figures, row.config.knobs
    named = {knob: value for knob, value in knobs.items() if knob not in ("context", "kv_type")}
    accepted = (
        f"{figures.acceptance:.0%} / {figures.accepted_of_generated:.0%}" if figures.acceptance is not None else ""
    )
    return (
        label(named, own) + "".join(f" ({mark})" for mark in marks),
        ratio(row.speedup) if row.speedup else "",
        speed(figures.decode_tokens_per_s),
        speed(figures.prefill_tokens_per_s),
        accepted,
        context(row),
        str(knobs["kv_type"])
        + (f" (loss {row.quality.divergence:.3f})" if row.quality and row.quality.divergence else ""),
        f"{figures.peak_memory_mib:,.0f}",
    )


def particulars(row: Row) -> list[str]:
    """What the table has no room for."""
    figures = row.figures
    energy = f", {figures.energy_j_per_token:.2f} J a token" if figures.energy_j_per_token else ""
    lines = [
        f"{figures.seconds_per_request.value:.2f} s a request, first token after {figures.first_token_s.value:.2f} s"
        f"{energy}; from {many(figures.replies, 'reply', 'replies')} in {many(figures.launches, 'launch', 'launches')}."
    ]
    if row.speedup:
        again = row.speedup.rerun
        lines.append(f"A rerun of this size should show between {again.low:.2f}× and {again.high:.2f}×.")
    if depth := row.proof and row.proof.depth:
        lines.append(
            f"Filled to {depth.filled_tokens:,} tokens at {depth.prefill_tokens_per_s:,.0f} t/s, it decodes "
            f"{depth.decode_tokens_per_s:,.1f} t/s, against {depth.empty_decode_tokens_per_s:,.1f} when empty."
        )
    return lines


def tally(result: Result) -> str:
    counts = Counter(trial.outcome for trial in result.trials)
    return (
        f"{many(len(result.trials), 'trial')}: "
        + ", ".join(f"{count} {name}" for name, count in counts.most_common())
        + "."
    )


def failures(result: Result) -> list[str]:
    """One example of each way in which trials failed."""
    harmless = (Outcome.OK, Outcome.BEATEN, Outcome.INTERRUPTED)
    first = {trial.outcome: trial for trial in reversed(result.trials) if trial.outcome not in harmless}
    own = result.own_knobs
    return [
        f"{outcome}, as with {label(trial.config.knobs, own)}: {trial.message}"
        + (f" Log: {trial.launch.log_path}" if trial.launch else "")
        for outcome, trial in first.items()
    ]


def _marks(result: Result, row: Row) -> list[str]:
    roles = {"recommended": result.recommended, "yours": result.baseline}
    return [mark for mark, other in roles.items() if other and other.config == row.config]
