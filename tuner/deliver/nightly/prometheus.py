"""Nights as Prometheus metrics, for the node exporter's textfile collector or a Pushgateway."""

from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from tuner.deliver.nightly.wording import Entry, NotRun
from tuner.study.nightly import Status

MIB = 2**20


def render_prometheus(entries: Sequence[Entry]) -> str:
    registry = CollectorRegistry()
    gauges: dict[str, Gauge] = {}

    def put(name: str, help: str, value: float | None, **labels: str) -> None:
        if value is not None:
            if name not in gauges:
                gauges[name] = Gauge(f"tuner_nightly_{name}", help, list(labels), registry=registry)
            gauges[name].labels(**labels).set(value)

    for entry in entries:
        study = entry.study
        status = "error" if isinstance(entry, NotRun) else entry.night.status
        for one in (*Status, "error"):
            put("status", "1 for the status of the last night.", one == status, study=study, status=one)
        if isinstance(entry, NotRun):
            continue
        night = entry.night
        put("engine_info", "The engine and the GPU.", 1, study=study, engine=night.engine, gpu=entry.card.name)
        for name, help, value in (
            ("timestamp_seconds", "When the last night began.", night.started_at),
            ("findings", "Regressions and failed checks.", len(night.findings)),
            ("gains", "Figures that are better than before.", len(night.gains)),
            ("unchecked", "Checks that were left out or cut short.", len(night.unchecked)),
            ("decode_tokens_per_second", "Decode speed.", night.decode_tokens_per_s),
            ("prefill_tokens_per_second", "Prefill speed.", night.prefill_tokens_per_s),
            ("round_seconds", "The mean time of a round of decoding.", night.seconds_per_round),
            ("tokens_per_round", "What a round yields.", night.tokens_per_round),
            ("acceptance_ratio", "Accepted of proposed tokens.", night.acceptance),
            ("peak_memory_bytes", "Of the timed launches.", night.peak_memory_mib and night.peak_memory_mib * MIB),
            ("context_tokens", "What one request can use.", night.context_tokens),
            ("proved_context_tokens", "Filled and decoded from.", night.depth.filled_tokens if night.depth else None),
            ("better_config", "1 if the search found a better config.", night.offer is not None),
        ):
            put(name, help, value, study=study)
        for comparison in night.comparisons:
            for figure, ratio in comparison.ratios.items():
                labels = {"study": study, "figure": figure, "against": comparison.against}
                put("change_ratio", "Tonight over earlier; below 1 is worse.", ratio.value, **labels)
    return generate_latest(registry).decode()
