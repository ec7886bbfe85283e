"""A result in words and table cells, the same in every format."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from tuner.core.history import build_of
from tuner.core.records import CHOICES, ONE_USER, Knobs, Outcome
from tuner.core.statistics import Interval
from tuner.core.text import many
from tuner.deliver.report.excerpts import HARMLESS, shareable
from tuner.prove.figures import Figures, Percentiles
from tuner.prove.proof import Check, Unchecked
from tuner.setup.progress import label
from tuner.store.run import Run
from tuner.study.conclusion import Verdict
from tuner.study.nightly import Night
from tuner.study.result import Result, Row

COLUMNS = ("#", "Config", "Speed-up", "Decode t/s", "Prefill t/s", "Accepted", "Context", "KV cache", "Peak MiB")
HELD = ("#", "Config", "Context", "KV cache", "Peak MiB")
BRIEF = ("#", "Config", "Speed-up", "Decode t/s", "Context", "KV cache", "Peak MiB")
BRIEF_UNDER_LOAD = ("#", "Config", "Speed-up", "Total t/s", "User t/s", "Context", "KV cache", "Peak MiB")
LOAD_COLUMNS = ("Config", "Load", "Total t/s", "User t/s", "TTFT ms", "TPOT ms", "Goodput /s")
LATENCIES = "TTFT: time to first token, queueing included. TPOT: time per later token. Both are p50 / p90."
ONE_LAUNCH = "one launch"
UNCONFIRMED = (
    "These configs offer more context, a more precise cache or less memory. They ran once in the search, and their "
    "speed was not confirmed."
)
ACCEPTED = "Accepted is the share of drafted tokens that were kept, then their share of all generated tokens."
MAIN_KNOBS = ("speculation", "draft_max", "ngram_draft_max", "placement", "expert_cache", "split", "parallel", *CHOICES)
FULL_SHARE = 0.9  # of a context, filled and decoded from, proves it
QUALITY_COLUMNS = ("Cache type", "Against", "Depth, tokens", "Divergence, nats", "Same top token", "Facts recalled")
NIGHT_COLUMNS = ("Night", "Status", "Decode t/s", "Prefill t/s", "Accepted", "Peak MiB", "Engine", "What changed")
NIGHTS_LISTED = 14
CHECK_NAMES = {
    Check.CONTEXT: "the full context",
    Check.IMAGE: "a large image",
    Check.LOAD: "the full load",
    Check.STEADY_SPEED: "steady speed",
    Check.OUTPUT: "the output under speculation",
    Check.PROMPT_CACHE: "a full prompt cache and checkpoints, which the host cannot hold",
    Check.KV_QUALITY: "the quality of the KV cache",
}
OUTCOMES = {
    Outcome.OK: "completed",
    Outcome.BEATEN: "stopped early as too slow",
    Outcome.OUT_OF_MEMORY: "ran out of memory",
    Outcome.CRASH: "crashed",
    Outcome.HANG: "hung",
    Outcome.OVERLOADED: "could not carry the load",
    Outcome.REJECTED_FLAG: "had a flag rejected",
    Outcome.WRONG_MODEL: "could not load a model",
    Outcome.NOT_IN_EFFECT: "had a flag ignored",
    Outcome.BAD_OUTPUT: "gave bad output",
    Outcome.INTERRUPTED: "got interrupted",
}
KNOB_NAMES = {
    "speculation": "Type of speculation",
    "draft_max": "Longest draft",
    "draft_min": "Shortest draft",
    "draft_p_min": "Minimum draft probability",
    "cross_context": "Cross-context",
    "adaptive_depth": "Adaptive depth",
    "ngram_size": "N-gram size",
    "ngram_draft_max": "Longest n-gram draft",
    "ngram_draft_min": "Shortest n-gram draft",
    "ngram_min_hits": "Minimum n-gram hits",
    "batch": "Batch size",
    "ubatch": "Ubatch size",
    "kv_type": "KV cache type",
    "threads": "Threads",
    "placement": "Placement",
    "parallel": "Slots",
    "kv_unified": "Unified KV cache",
    "cache_ram": "Prompt cache, MiB",
    "expert_cache": "Expert cache, MiB",
    "expert_cache_cpu_share": "Share of expert cache misses on the CPU",
}
EFFECTS = (
    "The ratio is the speed with the best value over that with the worst. Types of speculation are compared by their "
    "fastest trials, and other settings by one fit to all trials. With few trials, a ratio under 1.15× may be noise."
)


@dataclass(frozen=True)
class ListedRow:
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


def is_filled(row: Row) -> bool:
    return row.proved_context_tokens >= FULL_SHARE * row.figures.context_tokens


def context(row: Row) -> str:
    return f"{row.figures.context_tokens:,}" + ("" if is_filled(row) else f" (proved to {row.proved_context_tokens:,})")


def unchecked(left: Sequence[Unchecked]) -> str:
    """The end of a sentence."""
    return f"this was not checked: {', '.join(dict.fromkeys(CHECK_NAMES[one.check] for one in left))}."


def device(run: Run) -> str:
    return run.card.name + (" (replay)" if run.info.replay else "" if run.info.is_own else " (demo)")


def engine(run: Run) -> str:
    """Short enough for a heading: a binary goes without its path."""
    if run.info.version:
        return f"{run.info.image or run.info.dialect}, version {run.info.version}"
    return run.engine if run.info.image else f"{run.info.dialect}, build {build_of(run.engine)}"


def subject(result: Result) -> str:
    info = result.run.info
    kind = "Replay of a recording: " if info.replay else "" if info.is_own else "Demo: "
    return f"{kind}{info.model}, {info.workload} workload, on {result.run.card.name}"


def verdict(result: Result) -> str:
    return "undecided" if result.verdict == Verdict.KEEP_CURRENT and not result.settled else str(result.verdict)


def choices(row: Row) -> list[str]:
    """What it runs in place of the user's own model and build. Its flags name its drafter."""
    knobs, found = row.config.knobs, row.divergence
    lines = [f"It needs another build than yours: {row.engine}."] if "build" in knobs else []
    if found:
        lines.append(
            f"It runs the model {knobs['model']}, which diverges from yours by {found.nats:.4f} nats and picks the "
            f"same top token at {found.same_top_token:.0%} of {found.positions} places in "
            f"{many(found.prompts, 'reply', 'replies')} to your prompts."
        )
    elif "model" in knobs:
        lines.append(f"It runs the model {knobs['model']}, whose divergence from yours was not measured.")
    return lines


def _with_divergence(name: str, row: Row) -> str:
    return f"{name} (diverges {row.divergence.nats:.3f} nats)" if row.divergence else name


def add_back(names: Sequence[str]) -> str:
    return f"Addresses and secrets are left out, so add yours back: {', '.join(names)}."


def listed(result: Result) -> list[ListedRow]:
    """The front, numbered for --row, and under it the user's config, an undecided one and no speculation."""
    numbered = [(str(number), row) for number, row in enumerate(result.front, 1)]
    for row in (result.baseline, result.undecided, result.no_speculation):
        if row and all(row.config != other.config for _, other in numbered):
            numbered.append(("", row))
    return [_listed(result, number, row) for number, row in numbered]


def listed_unconfirmed(result: Result) -> list[ListedRow]:
    """Numbered on from the front."""
    return [_listed(result, str(number), row) for number, row in enumerate(result.unconfirmed, len(result.front) + 1)]


def _listed(result: Result, number: str, row: Row) -> ListedRow:
    roles = {"recommended": result.recommended, "yours": result.baseline, "undecided": result.undecided}
    marks = tuple(mark for mark, other in roles.items() if other and other.config == row.config)
    marks += (ONE_LAUNCH,) * bool(row.speedup and not row.confirmed and result.verdict != Verdict.UNFINISHED)
    name = _marked(label(row.config.knobs, result.own_knobs), marks)
    return ListedRow(number, f"{number}. {name}" if number else name, row, marks)


def short_name(row: Row, own: Knobs) -> str:
    return label({knob: value for knob, value in row.config.knobs.items() if knob in MAIN_KNOBS}, own)


def _marked(name: str, marks: Sequence[str]) -> str:
    return f"{name} ({', '.join(marks)})" if marks else name


def front_table(
    result: Result, rows: Sequence[ListedRow], *, brief: bool = False
) -> tuple[Sequence[str], list[list[str]]]:
    """Its columns and its cells."""
    own = result.own_knobs
    columns = COLUMNS if not brief else BRIEF if result.run.info.load == ONE_USER else BRIEF_UNDER_LOAD
    table = []
    for one, memory_mib in zip(rows, peak_memories_mib(rows), strict=True):
        figures = one.row.figures
        named = dict(zip(COLUMNS, (one.number, *cells(one.row, own, one.marks)), strict=True))
        named["Context"] = f"{figures.context_tokens:,}" + "*" * (not is_filled(one.row))
        named["Peak MiB"] = f"{memory_mib:,.0f}" if memory_mib else ""
        if brief:
            named["Config"] = _marked(_with_divergence(short_name(one.row, own), one.row), one.marks)
            named["Decode t/s"] = figure(figures.decode_tokens_per_s.value)
            named["Total t/s"] = figure(figures.output_tokens_per_s.value)
            named["User t/s"] = figure(figures.user_tokens_per_s.value)
            if ONE_LAUNCH in one.marks:  # these depend on the prompts, and its were the search's
                named["Total t/s"] = named["User t/s"] = ""
            named["KV cache"] = str(one.row.config.knobs["kv_type"])
        table.append([named[column] for column in columns])
    return columns, table


def load_table(result: Result, rows: Sequence[ListedRow]) -> tuple[Sequence[str], list[tuple[str, ...]]]:
    """Each row at each load that it served. Empty where all that was measured is one user, without a limit."""
    own = result.own_knobs
    names = [", ".join(one.marks) or f"{one.number}. {short_name(one.row, own)}".removeprefix(". ") for one in rows]
    columns = LOAD_COLUMNS if result.run.info.slos else LOAD_COLUMNS[:-1]
    if not result.run.info.slos and all(load == ONE_USER for one in rows for load in one.row.by_load):
        return columns, []
    return columns, [
        (
            *(name, str(at.load), figure(at.output_tokens_per_s.value), figure(at.user_tokens_per_s.value)),
            *(percentiles(at.ttft_ms), percentiles(at.tpot_ms), f"{at.goodput_requests_per_s or 0:.2f}"),
        )[: len(columns)]
        for name, one in zip(names, rows, strict=True)
        for at in by_load(one.row)
    ]


def by_load(row: Row) -> list[Figures]:
    """The lightest load first."""
    return sorted(
        row.by_load.values(), key=lambda at: (at.load != ONE_USER, at.load.concurrency or 0, at.load.request_rate or 0)
    )


def percentiles(ms: Percentiles) -> str:
    return f"{figure(ms.p50)} / {figure(ms.p90)}"


def rereading(row: Row) -> str:
    if not (again := row.figures.rereading):
        return ""
    cause = f" The main cause: {again.cause}." if again.cause else ""
    return f"{again.share:.0%} of prompt tokens were read again, at {again.seconds_per_request:.2f} s a request.{cause}"


def peak_memories_mib(rows: Sequence[ListedRow]) -> list[float]:
    """All taken alike: with the context filled where every row's was, and else on the workload."""
    all_filled = all(is_filled(one.row) for one in rows)
    return [one.row.figures.peak_memory_mib if all_filled else one.row.timed_memory_mib for one in rows]


def unconfirmed_rows(result: Result) -> list[tuple[str, ...]]:
    """Numbered on from the front. Their speeds are not quoted."""
    own = result.own_knobs
    return [
        (str(number), *(cell for column, cell in zip(COLUMNS[1:], cells(row, own), strict=True) if column in HELD))
        for number, row in enumerate(result.unconfirmed, len(result.front) + 1)
    ]


def by_device(memory_mib: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {mib:,.0f}" for name, mib in memory_mib.items())


def _device_memory(result: Result) -> str:
    """What the one figure for memory leaves unsaid."""
    row, unmetered = result.recommended, result.run.card.unmetered
    peaks = row.timed_memory_by_device_mib if row else {}
    each = f" The recommended config's MiB on each device: {by_device(peaks)}." * (len(peaks) > 1)
    return each + f" Memory on {', '.join(unmetered)} is by the engine's own report." * bool(unmetered)


def provenance(result: Result, rows: Sequence[ListedRow]) -> str:
    if result.verdict == Verdict.UNFINISHED:
        source = "Not confirmed: these figures are from one launch each, and the best of them are partly luck."
    elif result.run.info.replay:
        source = "Replayed from recorded replies that the search never saw; nothing was launched."
    else:
        source = "Confirmed on fresh launches, with prompts that the search never saw."
    if result.counted_replies and result.recommended:
        timed = many(result.recommended.figures.replies, "timed reply", "timed replies")
        source += f" Speeds come from {timed}, and from draft counts on {result.counted_replies:,}."
    if any(ONE_LAUNCH in one.marks for one in rows):
        source += f" A row marked '{ONE_LAUNCH}' was timed only in the search, and is not proved."
    unfilled = " *Not tested with a full context, so all peaks are as measured on the workload."
    return f"{source} Intervals are 95%.{_device_memory(result)}" + unfilled * (
        not all(is_filled(one.row) for one in rows)
    )


def knob(name: str, speculation: str) -> str:
    title = KNOB_NAMES.get(name) or name.replace("_", " ").capitalize()
    return f"{title} ({speculation})" if speculation else title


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
        _marked(_with_divergence(label(named, own), row), marks),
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
    energy = f"; a token costs {figures.energy_j_per_token:.2f} J" if figures.energy_j_per_token else ""
    lines = [
        f"A request takes {figures.seconds_per_request.value:.2f} s, and its first token "
        f"{figures.first_token_s.value:.2f} s{energy}. "
        f"That is from {many(figures.replies, 'timed reply', 'timed replies')}."
    ]
    lines += filter(None, [rereading(row)])
    if row.speedup:
        again = row.speedup.rerun
        lines.append(f"A rerun of this size should show between {again.low:.2f}× and {again.high:.2f}×.")
    if (depth := row.proof and row.proof.depth) and depth.empty_decode_tokens_per_s:
        lines.append(
            f"With {depth.filled_tokens:,} tokens in its context, it decodes at "
            f"{depth.decode_tokens_per_s / depth.empty_decode_tokens_per_s:.0%} of its speed when empty, "
            f"and peaks at {figures.peak_memory_mib:,.0f} MiB."
        )
    return lines


def tally(result: Result) -> str:
    counts = Counter(trial.outcome for trial in result.trials)
    outcomes = ", ".join(f"{count:,} {OUTCOMES.get(name, name)}" for name, count in counts.most_common())
    return f"{many(len(result.trials), 'trial')}{': ' * bool(outcomes)}{outcomes}."


def failures(result: Result) -> list[str]:
    """One example of each way in which trials failed."""
    first = {trial.outcome: trial for trial in reversed(result.trials) if trial.outcome not in HARMLESS}
    own = result.own_knobs
    return [
        f"{label(trial.config.knobs, own)} {OUTCOMES.get(outcome, outcome)}: {trial.message}"
        + (f" Log: {trial.launch.log_path}" if trial.launch and trial.launch.log_path else "")
        for outcome, trial in first.items()
    ]
