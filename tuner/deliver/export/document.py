"""A config as JSON. Scripts rely on these keys: add to them, and rename none."""

import json
from datetime import UTC, datetime
from typing import Any

from tuner.deliver.export.exported import Exported, MeasuredRow
from tuner.deliver.export.header import header
from tuner.deliver.report.document import config_document, traffic_document


def render(exported: Exported) -> str:
    measured = exported.measured
    document = {
        "schema": 1,
        "header": header(exported),
        "argv": exported.argv,
        "env": dict(exported.env),
        "image": exported.image,
        "program": exported.program,
        "directory": exported.directory or None,
        "left_out": exported.left_out,
        "measured": measured and _where_and_when(measured),
        "config": measured and config_document(measured.row),
    }
    return json.dumps(document, indent=2, allow_nan=False) + "\n"


def _where_and_when(measured: MeasuredRow) -> dict[str, Any]:
    result, run, row = measured.result, measured.result.run, measured.row
    return {
        "study": result.study.name,
        "verdict": result.verdict,
        "gpu": {"name": run.card.name},
        "engine": row.engine or run.engine,
        "model": run.info.of(row.config.knobs).model,
        "workload": run.info.workload,
        "load": traffic_document(run.info.load),
        "replay": run.info.replay,
        "at": datetime.fromtimestamp(run.started_at, UTC).isoformat(timespec="seconds"),
    }
