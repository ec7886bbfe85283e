"""Launches and their requests as rows, and back."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, astuple, fields, replace
from functools import cache
from itertools import takewhile
from typing import Any

import sqlalchemy as sa

from tuner.core.history import Launch, Purpose, Sample, Trial
from tuner.core.records import Config, Load, Outcome, Reply, Round
from tuner.store import tables

BATCH = 1000  # rows fetched at a time
_SAMPLE = [field.name for field in fields(Sample) if field.name != "reply"]
_REPLY = [field.name for field in fields(Reply) if field.name in tables.requests.c]
_REPLY_IN_ORDER = list(takewhile(lambda name: name != "chunk_ms", (field.name for field in fields(Reply))))
_LAUNCH = [field.name for field in fields(Launch) if field.name in tables.launches.c]


def insert_trial(connection: sa.Connection, trial: Trial, run_id: int) -> None:
    row = {"outcome": trial.outcome, "message": _text(trial.message), "seconds": trial.seconds}
    statement = tables.trials.insert().values(run_id=run_id, **row, **config_columns(trial.config))
    trial_id = connection.scalar(statement.returning(tables.trials.c.id))
    if trial.launch:
        insert_launch(connection, trial.launch, run_id, trial_id)


def count_trials(connection: sa.Connection, study_id: int) -> int:
    query = sa.select(sa.func.count()).select_from(tables.trials.join(tables.runs))
    return connection.execute(query.where(tables.runs.c.study_id == study_id)).scalar_one()


def insert_launch(connection: sa.Connection, launch: Launch, run_id: int, trial_id: int | None) -> None:
    row = {name: getattr(launch, name) for name in _LAUNCH} | config_columns(launch.config)
    row |= {"message": _text(launch.message), "load": _load_text(launch.load)}
    statement = tables.launches.insert().values(run_id=run_id, trial_id=trial_id, **row)
    launch_id = connection.scalar(statement.returning(tables.launches.c.id))
    rows = [_request_row(sample) | {"launch_id": launch_id, "position": n} for n, sample in enumerate(launch.samples)]
    if rows:
        connection.execute(tables.requests.insert(), rows)


def select_launches(
    connection: sa.Connection, where: sa.ColumnElement[bool], *, traces: bool
) -> list[tuple[int | None, Launch]]:
    """Each launch with its trial's id, in the order run. Without `traces`, replies hold only their figures."""
    launches, requests = tables.launches, tables.requests
    # In the order of the records' fields: over 10,000 trials, looking columns up by name takes seconds.
    columns = [
        *(requests.c.launch_id, requests.c.trace if traces else sa.null()),
        *(requests.c[name] for name in _SAMPLE),
        *(requests.c.get(name, sa.literal("")) for name in _REPLY_IN_ORDER),
    ]
    samples: dict[int, list[Sample]] = {}
    wanted = requests.c.launch_id.in_(sa.select(launches.c.id).where(where))  # a join would have to sort them all
    rows = connection.execute(sa.select(*columns).where(wanted).order_by(*requests.primary_key))
    for launch_id, trace, request_id, kind, timed, continues, seed, flaw, load, *rest in rows.yield_per(BATCH):
        served, figures = rest[: -len(_REPLY_IN_ORDER)], rest[-len(_REPLY_IN_ORDER) :]
        reply = _with_trace(Reply(*figures), trace) if trace else Reply(*figures)
        sample = Sample(request_id, kind, reply, timed, continues, seed, flaw, _load_of(load), *served)
        samples.setdefault(launch_id, []).append(sample)
    found = []
    for row in connection.execute(sa.select(launches).where(where).order_by(launches.c.id)).mappings():
        plain = {name: row[name] for name in _LAUNCH}
        plain |= {"purpose": Purpose(row["purpose"]), "outcome": Outcome(row["outcome"]), "load": _load_of(row["load"])}
        found.append((row["trial_id"], Launch(config_of(row), samples=tuple(samples.get(row["id"], ())), **plain)))
    return found


def config_columns(config: Config) -> dict[str, Any]:
    return vars(config) | {"knobs": dict(config.knobs), "files": dict(config.files)}


def config_of(row: Mapping[Any, Any]) -> Config:
    return Config(tuple(row["argv"]), row["knobs"], row["build"], row["files"], tuple(row["devices"]))


def _load_text(load: Load) -> str:
    return json.dumps(asdict(load))


@cache
def _load_of(text: str) -> Load:
    return Load(**json.loads(text))


def _text(message: str) -> str:
    """PostgreSQL refuses a NUL, and a crashing server's last words may hold one."""
    return message.replace("\0", "")


def _request_row(sample: Sample) -> dict[str, Any]:
    reply = sample.reply
    trace = {
        "text": reply.text,
        "prompt_ids": reply.prompt_ids,
        "output_ids": reply.output_ids,
        "chunk_ms": reply.chunk_ms,
        "rounds": [astuple(one) for one in reply.rounds],
    }
    row = {name: getattr(sample, name) for name in _SAMPLE} | {name: getattr(reply, name) for name in _REPLY}
    row["load"] = _load_text(sample.load)
    return row | {"trace": zlib.compress(json.dumps(trace, separators=(",", ":")).encode(), 1)}


def _with_trace(reply: Reply, packed: bytes) -> Reply:
    trace = json.loads(zlib.decompress(packed))
    lists: dict[str, Any] = {name: tuple(trace[name]) for name in ("prompt_ids", "output_ids", "chunk_ms")}
    return replace(reply, text=trace["text"], rounds=tuple(Round(*one) for one in trace["rounds"]), **lists)
