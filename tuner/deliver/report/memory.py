"""Where a config's memory goes, as the memory model predicts it from the shapes that the run stored."""

from collections.abc import Mapping, Sequence

from tuner.core.records import Config
from tuner.describe.dialect import dialects
from tuner.describe.engine import Engine
from tuner.describe.knobs import Baseline
from tuner.describe.space_file import OWN
from tuner.predict.fit import Fit
from tuner.study.result import Result, Row

# The memory model's parts, gathered into as many as a bar can tell apart.
GROUPS = {
    "weights": ("weights", "projector", "expert cache"),
    "KV cache": ("KV cache",),
    "recurrent state": ("recurrent state", "rollback state"),
    "drafter": ("drafter", "MTP head"),
}
OTHER = "compute and runtime"


def predicted_parts(result: Result, rows: Sequence[Row]) -> list[Mapping[str, float]]:
    """MiB by part for each row, with its context full. Empty where the flags do not say what is on the card."""
    fits = ((_fit(result, row), row) for row in rows)
    return [_grouped(fit, row) if fit and _is_placed(row.config) else {} for fit, row in fits]


def _is_placed(config: Config) -> bool:
    return config.knobs.get("placement") not in ("fit", OWN) and not {"-nkvo", "--no-kv-offload"} & set(config.argv)


def _grouped(fit: Fit, row: Row) -> dict[str, float]:
    estimate = fit.model.estimate(fit.demand(row.config, row.figures.context_tokens))
    parts = {name: sum(estimate.parts.get(part, 0) for part in members) for name, members in GROUPS.items()}
    parts[OTHER] = estimate.device_mib - sum(parts.values())
    return {name: mib for name, mib in parts.items() if mib}


def _fit(result: Result, row: Row) -> Fit | None:
    info, card = result.run.info.of(row.config.knobs), result.run.card
    shapes = info.shapes
    if not shapes:
        return None
    argv = info.baseline_argv
    dialect = dialects().get(info.dialect)
    engine = Engine.assumed(dialect) if dialect else Engine.guessed(argv)
    baseline = Baseline(
        engine,
        engine.split(argv),
        shapes.target.layers,
        on_cpu=card.is_cpu,
        devices=tuple(device.name for device in card.devices),
        target_shape=shapes.target,
        drafter_shape=shapes.drafter,
    )
    limit_mib = info.limit_mib or card.total_mib
    return Fit(baseline, shapes.target, shapes.drafter, limit_mib, card=card, projector_mib=shapes.projector_mib)
