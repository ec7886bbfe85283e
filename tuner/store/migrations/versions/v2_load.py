"""Configs get their build, files and devices, and requests their load. What is stored was one user on one device.

The secrets that version 0.1.0 stored are removed.
"""

import hashlib
import json
from collections.abc import Mapping
from itertools import pairwise, product
from typing import Any

import sqlalchemy as sa
from alembic import op

from tuner.deployments.secrets import MASK
from tuner.store.scrub import private_flags, public_argv, scrubbed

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
    _scrub_runs()
    _scrub_specs()
    _scrub_dashboard()
    _fill_configs("tuner_trials")
    _fill_configs("tuner_launches")
    op.execute(
        "UPDATE tuner_requests SET started_s = (SELECT coalesce(sum(wall_s), 0) FROM tuner_requests AS earlier "
        "WHERE earlier.launch_id = tuner_requests.launch_id AND earlier.position < tuner_requests.position)"
    )
    op.execute("UPDATE tuner_requests SET planned_s = started_s")
    op.execute("DELETE FROM tuner_claims WHERE scope LIKE 'trials/%'")  # begun and not stored: they are proposed anew


def _fill_configs(name: str) -> None:
    table, runs = _table(name), _table("tuner_runs")
    query = sa.select(table, runs.c.card, runs.c.engine.label("run_engine")).join(runs, table.c.run_id == runs.c.id)
    changes = []
    for row in op.get_bind().execute(query).mappings():
        device = "CPU" if row["card"].get("is_cpu") else "CUDA0"
        engine = row.get("engine") or row["run_engine"]  # a bench or a night launches other builds than its run's
        files = {role: path for flag, path in pairwise(row["argv"]) for role in FILE_FLAGS if flag in FILE_FLAGS[role]}
        change = {"row": row["id"], "build": engine.rpartition(" (")[2].removesuffix(")"), "files": files}
        memory = {"peak_memory_by_device_mib": {device: row["peak_memory_mib"]}} if "peak_memory_mib" in row else {}
        texts = {key: row[key] for key in ("message", "log_tail") if key in row}
        for flag in private_flags(row["argv"]).values():
            texts = {key: text.replace(flag.values[0] or MASK, MASK) for key, text in texts.items()}
        changes.append(change | {"devices": [device], "argv": public_argv(row["argv"])} | memory | texts)
    _update(table, changes)


def _scrub_runs() -> None:
    runs, studies = _table("tuner_runs"), _table("tuner_studies")
    query = sa.select(runs, studies.c.spec).join(studies, runs.c.study_id == studies.c.id)
    for run in op.get_bind().execute(query).mappings().all():
        old, new = run["details"], scrubbed(run["details"])
        flags = [flag.name for flag in private_flags(old["baseline_argv"]).values()]
        new["left_out"] = sorted({*old["left_out"], *flags, *(old["env"].keys() - new["env"].keys())})
        change = {"row": run["id"], "details": new}
        if run["conclusion"]:
            watched = {"watched": _night_digest(run)} if run["kind"] == "nightly" else {}
            change["conclusion"] = scrubbed(run["conclusion"]) | watched
        _update(runs, [change])


def _night_digest(run: Mapping[Any, Any]) -> str:
    """A night's digest took in its secrets. It is made again without them, so that its history goes on."""
    details, spec, stored = run["details"], run["spec"], str(run["conclusion"]["watched"])
    query = "SELECT seed FROM tuner_requests JOIN tuner_launches ON id = launch_id WHERE run_id = :run AND seed > 0"
    seeds = {seed // 1009 - 1 for seed in op.get_bind().scalars(sa.text(query), {"run": run["id"]})}
    traffic = [spec["workload"][0], *map(details["settings"].get, ("reply_tokens", "session_tokens"))]
    commands, models = (spec["command"]["argv"], details["baseline_argv"]), (None, *details["baseline_argv"])

    def digest(argv: list[str], model: str | None, env: dict[str, str], seed: int) -> str:
        parts = run["card"]["name"], argv, model, env, traffic, seed
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]

    for argv, model, seed in product(commands, models, sorted(seeds)):  # --model and --seed were not stored
        if digest(argv, model, details["env"], seed) == stored:
            return digest(public_argv(argv), model, scrubbed(details["env"], "env"), seed)
    return stored


def _scrub_specs() -> None:
    studies = _table("tuner_studies")
    _update(studies, [{"row": row.id, "spec": scrubbed(row.spec)} for row in op.get_bind().execute(studies.select())])


def _scrub_dashboard() -> None:
    if sa.inspect(op.get_bind()).has_table("trial_user_attributes"):
        table = _table("trial_user_attributes")
        query = sa.select(table.c.trial_user_attribute_id, table.c.value_json).where(table.c.key == "argv")
        rows = op.get_bind().execute(query)
        _update(table, [{"row": id, "value_json": json.dumps(public_argv(json.loads(text)))} for id, text in rows])


def _table(name: str) -> sa.Table:
    return sa.Table(name, sa.MetaData(), autoload_with=op.get_bind())


def _update(table: sa.Table, changes: list[dict[str, Any]]) -> None:
    [key] = table.primary_key
    if changes:
        op.get_bind().execute(table.update().where(key == sa.bindparam("row")), changes)
