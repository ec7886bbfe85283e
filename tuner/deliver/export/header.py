"""What was measured, where and when, at the top of an export."""

from collections.abc import Container, Iterable

from tuner.core.text import inert
from tuner.deliver.export.exported import Exported, MeasuredRow
from tuner.deliver.report import wording


def header(exported: Exported, supplied: Container[str] = ()) -> list[str]:
    """`supplied` are the left-out flags that the format sets by itself."""
    lines = _measured(exported.measured) if exported.measured else ["These flags are as given: nothing was measured."]
    if missing := [name for name in exported.left_out if name not in supplied]:
        lines.append(wording.add_back(missing))
    if replaced := [name for name in exported.left_out if name in supplied]:
        lines.append(f"The container has its own values for: {', '.join(replaced)}.")
    return lines


def comments(lines: Iterable[str]) -> str:
    """A line break in a name would end the comment, and the rest would be read as content."""
    return "".join(f"# {inert(' '.join(line.split()))}\n" for line in lines)


def _measured(measured: MeasuredRow) -> list[str]:
    result, row = measured.result, measured.row
    figures = row.figures
    lines = [
        f"Study {result.study.name}.",
        f"{wording.subject(result)}, with {result.run.info.load}.",
        f"{'Replayed' if result.run.info.replay else 'Measured'} {wording.when(result.run.started_at)} "
        f"with {row.engine}.",
    ]
    if devices := result.run.card.devices:
        lines.append(f"Its devices: {', '.join(f'{device.name} ({device.description})' for device in devices)}.")
    lines += wording.choices(row)
    if not row.confirmed:
        return [*lines, "This config ran once in the search, and its speed is not confirmed."]
    gain = f"{wording.ratio(row.speedup)} your config, " if row.speedup else ""
    filled = " with the context filled" if wording.is_filled(row) else ""
    own = "Your own config: " if result.baseline and row.config == result.baseline.config else ""
    return [
        *lines,
        f"{own}{gain}decode {wording.speed(figures.decode_tokens_per_s)} t/s, "
        f"prefill {wording.speed(figures.prefill_tokens_per_s)} t/s.",
        f"Output {wording.speed(figures.output_tokens_per_s)} t/s in all. At p50 / p90, "
        f"TTFT {wording.percentiles(figures.ttft_ms)} ms and TPOT {wording.percentiles(figures.tpot_ms)} ms.",
        f"Context {wording.context(row)}, peak memory {figures.peak_memory_mib:,.0f} MiB{filled}.",
    ]
