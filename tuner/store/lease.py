"""A process's lease among those that share a database, and what it alone may do while that lasts."""

import secrets
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Any, Self

import sqlalchemy as sa

from tuner.core.errors import CannotRun
from tuner.core.records import Card
from tuner.machine.launchers.stamp import Stamp
from tuner.store.database import Database
from tuner.store.tables import claims, workers

LEASE_S = 30.0
BEATS = 6  # in a lease
POLL_S = 0.25


class LeaseLost(CannotRun):
    def __init__(self) -> None:
        super().__init__(
            "This worker was silent for longer than its lease, so the others took over its work.",
            "Finished trials are kept, and the same command resumes.",
        )


@dataclass(frozen=True)
class Claim:
    key: str
    worker: str | None  # none once its holder has died or left
    subject: Any
    attempts: int
    age_s: float


class Lease:
    def __init__(
        self, database: Database, card: Card, *, offers: Sequence[str] | None = (), lease_s: float = LEASE_S
    ) -> None:
        """`offers` names the queued studies that it would take; None is any."""
        self.name = f"{socket.gethostname()}-{secrets.token_hex(3)}"
        self.database = database
        self.card = card
        self.lease_s = lease_s
        self._offers = offers
        self._renewed_at = time.monotonic()
        self._is_me = workers.c.name == self.name
        self._closed = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="lease", daemon=True)

    def __enter__(self) -> Self:
        row = {
            "name": self.name,
            "card": asdict(self.card),
            "offers": self._offers,
            "process": Stamp.own().model_dump(),
        }
        with self.database.transaction() as connection:
            connection.execute(workers.insert().values(expires_at=self.database.now + self.lease_s, **row))
        self._heart.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._heart.join()
        with suppress(CannotRun), self.database.exclusive() as connection:  # else the lease runs out by itself
            connection.execute(workers.delete().where(self._is_me))

    @property
    def is_overdue(self) -> bool:
        """The others may have given this process up."""
        return time.monotonic() - self._renewed_at > self.lease_s

    @contextmanager
    def turn(self) -> Iterator[sa.Connection]:
        """An exclusive transaction in which the dead are gone and this process is known to be alive."""
        with self.database.exclusive() as connection:
            if not self._renew(connection):
                raise LeaseLost
            stamps = connection.execute(sa.select(workers.c.name, workers.c.process).where(~self._is_me))
            ended = [name for name, stamp in stamps if stamp and Stamp(**stamp).is_gone()]
            is_dead = (workers.c.expires_at < self.database.now) | workers.c.name.in_(ended)
            connection.execute(workers.delete().where(is_dead))
            yield connection

    def on_this_device(self, connection: sa.Connection) -> set[str]:
        """The workers of this machine that measure on the same card, or on its processor too."""
        rows = connection.execute(sa.select(workers.c.name, workers.c.process, workers.c.card))
        place = Stamp.own().place
        return {
            name for name, stamp, card in rows if stamp and (stamp["place"], card["uuid"]) == (place, self.card.uuid)
        }

    def claims(self, connection: sa.Connection, scope: str) -> dict[str, Claim]:
        columns = (claims.c.key, claims.c.worker, claims.c.subject, claims.c.attempts)
        query = sa.select(*columns, self.database.now - claims.c.claimed_at).where(claims.c.scope == scope)
        return {row.key: Claim(*row) for row in connection.execute(query)}

    def take(
        self, connection: sa.Connection, scope: str, key: str, *, study_id: int | None = None, subject: Any = None
    ) -> bool:
        """Within a turn: claim what nobody living holds."""
        held = self.claims(connection, scope).get(key)
        mine = {"worker": self.name, "claimed_at": self.database.now}
        if held is None:
            row = {"scope": scope, "key": key, "study_id": study_id, "subject": subject, "attempts": 1}
            connection.execute(claims.insert().values(**row, **mine))
        elif held.worker is None:
            connection.execute(claims.update().where(_at(scope, key)).values(attempts=held.attempts + 1, **mine))
        return held is None or held.worker in (None, self.name)

    def release(self, connection: sa.Connection, scope: str, key: str) -> None:
        """The work is done."""
        connection.execute(claims.delete().where(_at(scope, key), claims.c.worker == self.name))

    def drop_unheld(self, connection: sa.Connection, scope: str) -> None:
        connection.execute(claims.delete().where(claims.c.scope == scope, claims.c.worker.is_(None)))

    def hand_back(self) -> None:
        """Whatever it holds of a study is still to do, and this attempt does not count against it."""
        mine = claims.update().where(claims.c.study_id.is_not(None), claims.c.worker == self.name)
        with suppress(CannotRun), self.database.exclusive() as connection:
            connection.execute(mine.values(worker=None, attempts=claims.c.attempts - 1))

    @contextmanager
    def holding(self, scope: str, key: str, *, wait_s: float = float("inf")) -> Iterator[bool]:
        """A lock that outlasts a transaction. Yields whether it was had in time."""
        deadline = time.monotonic() + wait_s
        try:
            while True:
                with self.turn() as connection:
                    is_held = self.take(connection, scope, key)
                if is_held or time.monotonic() >= deadline:
                    break
                time.sleep(POLL_S)
            yield is_held
        finally:
            with suppress(CannotRun), self.database.exclusive() as connection:
                self.release(connection, scope, key)

    @contextmanager
    def holding_card(self, *, wait_s: float = 0) -> Iterator[bool]:
        """Containers on one machine share no lock file, but they see the same UUID."""
        with ExitStack() as held:
            keys = sorted(self.card.uuids) or [self.name]
            yield all(held.enter_context(self.holding("card", key, wait_s=wait_s)) for key in keys)

    def _renew(self, connection: sa.Connection) -> bool:
        asked_at = time.monotonic()
        renewal = workers.update().where(self._is_me).values(expires_at=self.database.now + self.lease_s)
        if is_alive := bool(connection.execute(renewal).rowcount):
            self._renewed_at = asked_at
        return is_alive

    def _beat(self) -> None:
        while not self._closed.wait(self.lease_s / BEATS):
            with suppress(CannotRun), self.database.transaction() as connection:  # the next turn reports an outage
                self._renew(connection)


def _at(scope: str, key: str) -> sa.ColumnElement[bool]:
    return (claims.c.scope == scope) & (claims.c.key == key)


@contextmanager
def card_claimed(database: Database, card: Card, wait_s: float = 0) -> Iterator[None]:
    """Containers share a database and no lock file."""
    if not card.uuids:
        yield
        return
    with Lease(database, card) as lease, lease.holding_card(wait_s=wait_s) as has_card:
        if not has_card:
            raise CannotRun(
                f"Another tuner is using the {card.name}.", "Wait for it to finish, or choose another card with --gpu."
            )
        yield
