"""Configs get their build, files and devices, and requests their load. What is stored was one user on one device."""

from itertools import pairwise
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"

ONE_USER = '{"concurrency": 1}'
FILE_FLAGS = {
    "model": ("-m", "--model"),
    "drafter": ("-md", "--model-draft", "--spec-draft-model"),
    "projector": ("-mm", "--mmproj"),
}
CONFIG = [("build", sa.Text, ""), ("files", sa.JSON, "{}"), ("devices", sa.JSON, "[]")]
COLUMNS: dict[str, list[Any]] = {
    "tuner_trials": CONFIG,
    "tuner_launches": [*CONFIG, ("load", sa.Text, ONE_USER), ("peak_memory_by_device_mib", sa.JSON, "{}")],
    "tuner_requests": [
        ("load", sa.Text, ONE_USER),
        ("planned_s", sa.Float, "0"),
        ("started_s", sa.Float, "0"),
        ("pinned", sa.Boolean, sa.false()),
        ("reread_tokens", sa.Integer, "0"),
        ("reread_cause", sa.Text, ""),
        ("stretch", sa.Float, "1"),
    ],
}


def upgrade() -> None:
    for table, columns in COLUMNS.items():
        for name, kind, default in columns:
            op.add_column(table, sa.Column(name, kind, nullable=False, server_default=default))
    op.add_column("tuner_workers", sa.Column("process", sa.JSON(none_as_null=True)))
    _fill_configs("tuner_trials")
    _fill_configs("tuner_launches")
    op.execute(
        "UPDATE tuner_requests SET started_s = (SELECT coalesce(sum(wall_s), 0) FROM tuner_requests AS earlier "
        "WHERE earlier.launch_id = tuner_requests.launch_id AND earlier.position < tuner_requests.position)"
    )
    op.execute("UPDATE tuner_requests SET planned_s = started_s")
    op.execute("DELETE FROM tuner_claims WHERE scope LIKE 'trials/%'")  # begun and not stored: they are proposed anew


def _fill_configs(name: str) -> None:
    connection = op.get_bind()
    table, runs = (sa.Table(one, sa.MetaData(), autoload_with=connection) for one in (name, "tuner_runs"))
    query = sa.select(table, runs.c.card, runs.c.engine.label("run_engine")).join(runs, table.c.run_id == runs.c.id)
    changes = []
    for row in connection.execute(query).mappings():
        device = "CPU" if row["card"].get("is_cpu") else "CUDA0"
        engine = row.get("engine") or row["run_engine"]  # a bench or a night launches other builds than its run's
        files = {role: path for flag, path in pairwise(row["argv"]) for role in FILE_FLAGS if flag in FILE_FLAGS[role]}
        change = {"row": row["id"], "build": engine.rpartition(" (")[2].removesuffix(")"), "files": files}
        memory = {"peak_memory_by_device_mib": {device: row["peak_memory_mib"]}} if "peak_memory_mib" in row else {}
        changes.append(change | {"devices": [device]} | memory)
    if changes:
        connection.execute(table.update().where(table.c.id == sa.bindparam("row")), changes)
