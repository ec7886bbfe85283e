"""A study as JSON. Scripts rely on these keys: add to them, and rename none."""

from dataclasses import asdict
from pathlib import PureWindowsPath
from typing import Any

from tuner.core.history import Trial
from tuner.core.records import Load
from tuner.core.statistics import Interval
from tuner.deliver.report.excerpts import shareable
from tuner.prove.figures import Figures
from tuner.study.result import Result, Row


def study_document(result: Result) -> dict[str, Any]:
    run = result.run
    return {
        "study": result.study.name,
        "gpu": {"name": run.card.name, "total_mib": run.card.total_mib, "driver": run.card.driver},
        "engine": run.engine,
        "model": run.info.model,
        "workload": run.info.workload,
        "replay": run.info.replay,
        "load": traffic_document(run.info.load),
        "slo": [str(slo) for slo in run.info.slos],
        "verdict": result.verdict,
        "settled": result.settled,
        "counted_replies": result.counted_replies,
        "reason": shareable(result.reason),
        "baseline": result.baseline and config_document(result.baseline),
        "recommended": result.recommended and config_document(result.recommended),
        "no_speculation": result.no_speculation and config_document(result.no_speculation),
        "undecided": result.undecided and config_document(result.undecided),
        "gain_over_no_speculation": _interval(result.gain_over_no_speculation),
        "front": [config_document(row) for row in result.front],
        "unconfirmed": [config_document(row) for row in result.unconfirmed],
        "trials": [_trial(trial) for trial in result.trials],
        "notes": [shareable(note) for note in result.notes],
    }


def traffic_document(load: Load) -> dict[str, float | None]:
    return {"concurrency": load.concurrency, "request_rate": load.request_rate}


def config_document(row: Row) -> dict[str, Any]:
    figures = row.figures
    return {
        "argv": row.config.argv,
        "knobs": dict(row.config.knobs),
        "engine": row.engine,
        "model": PureWindowsPath(row.config.files.get("model", "")).name.removesuffix(".gguf") or None,
        **_figures(figures),
        "peak_memory_by_device_mib": _by_device(row),
        "by_load": [_figures(one) for one in row.by_load.values()],
        "speedup": _interval(row.speedup),
        "speedup_on_a_rerun": _interval(row.speedup and row.speedup.rerun),
        "confirmed": row.confirmed,
        "proved_context_tokens": row.proved_context_tokens,
        "at_depth": asdict(row.proof.depth) if row.proof and row.proof.depth else None,
        "divergence": row.divergence and asdict(row.divergence),
        "kv_quality": row.quality and asdict(row.quality),
    }


def _by_device(row: Row) -> dict[str, int]:
    """A fill of the context is measured over all devices together, so it counts only where there is one."""
    peaks = row.timed_memory_by_device_mib
    return {name: round(mib if len(peaks) > 1 else row.figures.peak_memory_mib) for name, mib in peaks.items()}


def _figures(figures: Figures) -> dict[str, Any]:
    return {
        **asdict(figures),
        "load": traffic_document(figures.load),
        "peak_memory_mib": round(figures.peak_memory_mib),
    }


def _trial(trial: Trial) -> dict[str, Any]:
    return {
        "argv": trial.config.argv,
        "engine": trial.launch.engine if trial.launch else None,
        "outcome": trial.outcome,
        "seconds": round(trial.seconds, 2),
        "message": trial.message and shareable(trial.message),
        "log": trial.launch.log_path if trial.launch else None,
    }


def _interval(interval: Interval | None) -> dict[str, float] | None:
    return asdict(interval) if interval else None
