"""Studies and what they measured. A trial or a launch is written once, whole, when it has ended."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from tuner.core.errors import BadInput, suggest
from tuner.core.history import Launch, Purpose, Study, Trial
from tuner.core.records import Card, Outcome
from tuner.store.database import Database
from tuner.store.identity import differences
from tuner.store.rows import config_of, count_trials, insert_launch, insert_trial, select_launches
from tuner.store.run import OpenRun, Run, RunInfo
from tuner.store.tables import facts, launches, runs, studies, trials


class Store:
    def __init__(self, location: str | None = None, *, as_found: bool = False) -> None:
        self.database = Database(location, as_found=as_found)
        self._transaction = self.database.transaction

    def close(self) -> None:
        self.database.engine.dispose()

    def open_study(self, name: str, spec: Mapping[str, Any]) -> Study:
        """Create the study, or return the one of this name if it has the same spec."""
        with suppress(sa.exc.IntegrityError), self._transaction() as connection:
            connection.execute(studies.insert().values(name=name, spec=spec, created_at=time.time()))
        study = self.study(name)
        if differing := differences(study.spec, self.runs(study), spec):
            raise BadInput(
                f"The study '{name}' exists with another {' and '.join(differing)}.",
                "Give a new --name, or none, or the options that it was started with.",
            )
        return study

    def study(self, name: str | None = None, *, with_run: str | None = None) -> Study:
        """By default the latest of the user's own; a demo or a replay only where there is none."""
        stored = {study.name: study for study in self.studies(with_run=with_run)}
        if not stored:
            raise BadInput(f"No study is stored in {self.database.shown}.", "Run 'tuner optimize' or 'tuner demo'.")
        if name is None:
            latest_first = list(stored.values())[::-1]
            own = (study for study in latest_first if all(run.info.is_own for run in self.runs(study)))
            return next(own, latest_first[0])
        if name not in stored:
            raise BadInput(f"No study is named '{name}'.", suggest(name, stored))
        return stored[name]

    def studies(self, *, with_run: str | None = None) -> list[Study]:
        """In the order of their last finished run, or else their last. `with_run` counts only runs of that kind."""
        of_kind = runs.c.kind == with_run if with_run else sa.true()
        last = sa.select(sa.func.max(runs.c.id)).where(runs.c.study_id == studies.c.id, of_kind)
        last_run, last_finished = last.scalar_subquery(), last.where(runs.c.conclusion.is_not(None)).scalar_subquery()
        query = sa.select(studies).where(last_run.is_not(None) if with_run else sa.true())
        with self._transaction() as connection:
            rows = connection.execute(query.order_by(sa.func.coalesce(last_finished, last_run, 0), studies.c.id))
            return [Study(**row) for row in rows.mappings()]

    def delete_study(self, study: Study) -> None:
        with self._transaction() as connection:
            connection.execute(studies.delete().where(studies.c.id == study.id))

    def fix_sizing(self, study: Study, sizing: Mapping[str, Any]) -> Mapping[str, Any]:
        """The first sizing stands, so that all of a study's trials answer the same prompts."""
        mine = studies.c.id == study.id
        with self._transaction() as connection:
            connection.execute(studies.update().where(mine, studies.c.sizing.is_(None)).values(sizing=sizing))
            return dict(connection.execute(sa.select(studies.c.sizing).where(mine)).scalar_one())

    def begin_run(self, study: Study, kind: str, engine: str, card: Card, info: RunInfo) -> int:
        row = {
            "kind": kind,
            "engine": engine,
            "card": asdict(card),
            "details": info.model_dump(mode="json"),
            "started_at": time.time(),
        }
        with self._transaction() as connection:
            return int(connection.scalar(runs.insert().values(study_id=study.id, **row).returning(runs.c.id)) or 0)

    def end_run(self, run_id: int, conclusion: BaseModel | None) -> None:
        ending = {"conclusion": conclusion and conclusion.model_dump(mode="json"), "ended_at": time.time()}
        with self._transaction() as connection:
            connection.execute(runs.update().where(runs.c.id == run_id).values(**ending))

    @contextmanager
    def running(self, study: Study, kind: str, engine: str, card: Card, info: RunInfo) -> Iterator[OpenRun]:
        """The run is ended however the block is, with the conclusion that it has by then."""
        run = OpenRun(self.begin_run(study, kind, engine, card, info))
        try:
            yield run
        finally:
            self.end_run(run.id, run.conclusion)

    def runs(self, study: Study) -> list[Run]:
        columns = [column for column in runs.c if column.name != "study_id"]
        with self._transaction() as connection:
            rows = connection.execute(sa.select(*columns).where(runs.c.study_id == study.id).order_by(runs.c.id))
            return [
                Run(id, kind, engine, Card(**card), RunInfo(**info), *rest)
                for id, kind, engine, card, info, *rest in rows
            ]

    def add_trial(self, run_id: int, trial: Trial) -> None:
        with self.database.exclusive() as connection:
            insert_trial(connection, trial, run_id)

    def trials(self, study: Study, *, traces: bool = False, skip: int = 0) -> list[Trial]:
        """In the order in which they were stored, so a reader can `skip` as many as it has."""
        its_runs = sa.select(runs.c.id).where(runs.c.study_id == study.id)
        with self._transaction() as connection:
            query = sa.select(trials).where(trials.c.run_id.in_(its_runs)).order_by(trials.c.id).offset(skip)
            rows = connection.execute(query).mappings().all()
            if not rows:
                return []
            of_trials = launches.c.run_id.in_(its_runs) & launches.c.trial_id.between(rows[0]["id"], rows[-1]["id"])
            launch = dict(select_launches(connection, of_trials, traces=traces))
        return [
            Trial(
                config_of(row),
                Outcome(row["outcome"]),
                row["message"],
                row["seconds"],
                launch.get(row["id"]),
                row["run_id"],
            )
            for row in rows
        ]

    def count_trials(self, study: Study) -> int:
        with self._transaction() as connection:
            return count_trials(connection, study.id)

    def add_launch(self, run_id: int, launch: Launch) -> None:
        with self._transaction() as connection:
            insert_launch(connection, launch, run_id, None)

    def launches(self, run_id: int, *, traces: bool = False, purpose: Purpose | None = None) -> list[Launch]:
        """A run's launches that belong to no trial."""
        where = (launches.c.run_id == run_id) & launches.c.trial_id.is_(None)
        where &= launches.c.purpose == purpose if purpose else sa.true()
        with self._transaction() as connection:
            return [launch for _, launch in select_launches(connection, where, traces=traces)]

    def remember(self, key: str, value: Any) -> None:
        with suppress(sa.exc.IntegrityError), self._transaction() as connection:  # another tuner was as quick
            connection.execute(facts.delete().where(facts.c.key == key))
            connection.execute(facts.insert().values(key=key, value=value))

    def recall(self, key: str) -> Any:
        with self._transaction() as connection:
            return connection.scalar(sa.select(facts.c.value).where(facts.c.key == key))
