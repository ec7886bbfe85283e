"""Opening the database, and bringing its schema up to date."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import sqlalchemy as sa

from tuner.core import paths
from tuner.core.errors import BadInput, CannotRun
from tuner.store import sqlite_locks, tables

VERSION_TABLE = "tuner_schema_version"
SCHEMA_VERSION = 2  # the revision of the newest file in migrations/versions
IDLE_TIMEOUT_S = 60
LOCK = 0x74756E6572  # any number that all tuners agree on
# Left to the system, a database that vanishes without closing its connections hangs a worker for a quarter of an hour.
POSTGRES_TIMEOUTS = {"connect_timeout": 10, "keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 30_000}

_REMEDIES = {
    "is locked": "Close the program that has it open, such as a database browser.",
    "is full": "Free some disk space.",
}
_ALEMBIC = threading.Lock()  # it keeps its connection in a global


class StorageUnusable(CannotRun):
    """No fault of the study or of the worker that met it."""


class Database:
    def __init__(self, location: str | None = None, *, as_found: bool = False, idle_s: int = IDLE_TIMEOUT_S) -> None:
        """`location` is an SQLAlchemy URL or the path of an SQLite file; by default a file in the tuner's home.

        `as_found` neither creates nor upgrades it, for a look at its studies and runs.
        """
        self._idle_s = idle_s  # after which PostgreSQL ends a silent transaction
        location = (location or "").strip() or str(paths.home() / "tuner.db")
        try:
            self.url = sa.make_url(location) if "://" in location else sa.URL.create("sqlite", database=location)
            if "@" in (self.url.host or "") + (self.url.database or "") and self.url.password:
                raise ValueError  # the rest of a password would be shown as the host
            if self.url.drivername in ("postgres", "postgresql"):
                self.url = self.url.set(drivername="postgresql+psycopg")
            self.is_sqlite = self.url.get_backend_name() == "sqlite"
            if self.is_sqlite:
                file = paths.at_home(self.url.database or "").absolute()
                if as_found and not file.exists():
                    raise StorageUnusable(f"{file} does not exist.", "Run a study first.")
                file.parent.mkdir(0o700, parents=True, exist_ok=True)
                with suppress(FileExistsError):
                    file.touch(0o600, exist_ok=False)
                self.url = self.url.set(database=str(file))
            self.engine = sa.create_engine(self.url, **self.engine_options)
        except (sa.exc.ArgumentError, ValueError):
            raise BadInput(
                "The storage is not an SQLAlchemy URL.",
                "Write sqlite:///path/to/tuner.db or postgresql://user@host/database. In a password, write @ as %40.",
            ) from None
        except ImportError as error:
            raise CannotRun(
                f"The database driver {error.name} is not installed.",
                "For PostgreSQL, install tuner with its extra 'postgres', and begin the URL with postgresql://.",
            ) from error
        except OSError as error:
            cause = f"Cannot create {error.filename}: {error.strerror}."
            raise CannotRun(cause, "Set TUNER_HOME or --storage to a place with room that you may write to.") from error
        if as_found:
            return
        if self.is_sqlite:
            sa.event.listen(self.engine, "connect", lambda raw, _: raw.execute("PRAGMA foreign_keys = ON"))
            sa.event.listen(self.engine, "connect", lambda raw, _: raw.execute("PRAGMA secure_delete = ON"))
        self._migrate()
        paths.make_private(paths.logs())  # earlier releases left both open to every user of the machine
        if self.is_sqlite:
            paths.make_private(file.resolve())

    @property
    def engine_options(self) -> dict[str, Any]:
        if self.is_sqlite:
            return {"connect_args": {"timeout": sqlite_locks.ATTEMPT_S, "factory": sqlite_locks.WaitingConnection}}
        timeouts = {name: value for name, value in POSTGRES_TIMEOUTS.items() if name not in self.url.query}
        return {"pool_pre_ping": True, "connect_args": timeouts}

    @property
    def now(self) -> sa.ColumnElement[float]:
        """Unix time by the database's clock, the only one that all machines share."""
        sql = "(julianday('now') - 2440587.5) * 86400" if self.is_sqlite else "date_part('epoch', clock_timestamp())"
        return sa.literal_column(f"({sql})", sa.Float)

    @property
    def shown(self) -> str:
        """Without the password, which may also stand among the query's parameters."""
        return self.url.set(query={}).render_as_string(hide_password=True)

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        try:
            with self.engine.begin() as connection:
                if not self.is_sqlite:  # one whose machine freezes must not keep its locks from everybody else
                    connection.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = '{self._idle_s}s'")
                yield connection
        except sa.exc.IntegrityError:
            raise
        except sa.exc.DBAPIError as error:
            raise self.unusable(error) from error

    @contextmanager
    def exclusive(self) -> Iterator[sa.Connection]:
        """A transaction that no other exclusive one overlaps, for reading and then writing on what was read."""
        with self.transaction() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.is_sqlite else f"SELECT pg_advisory_xact_lock({LOCK})")
            yield connection

    def unusable(self, error: sa.exc.DBAPIError) -> StorageUnusable:
        reason = str(error.orig).splitlines()[0].rstrip(".")
        remedy = next(
            (remedy for words, remedy in _REMEDIES.items() if words in reason),
            "Check that it is a tuner database, reachable, and on a disk with room.",
        )
        return StorageUnusable(
            f"Cannot use the storage {self.shown}: {reason}.",
            f"{remedy} Finished trials are kept, and the same command resumes.",
        )

    def _version(self, connection: sa.Connection) -> int:
        if not sa.inspect(connection).has_table(VERSION_TABLE):
            return 0
        return int(connection.scalar(sa.select(sa.column("version_num")).select_from(sa.table(VERSION_TABLE))) or 0)

    def _migrate(self) -> None:
        with self.transaction() as connection:
            version = self._version(connection)
        if version > SCHEMA_VERSION:
            raise CannotRun(
                f"{self.shown} was written by a newer tuner (schema {version}; this one reads {SCHEMA_VERSION}).",
                "Upgrade tuner, or give another --storage. The database was not changed.",
            )
        if version < SCHEMA_VERSION:
            from alembic import command, config  # slow to import, and rarely needed

            with _ALEMBIC, self.exclusive() as connection:  # neither a kill nor a second tuner leaves half a schema
                settings = config.Config(attributes={"connection": connection})
                settings.set_main_option("script_location", "tuner.store:migrations")
                if self._version(connection):
                    command.upgrade(settings, "head")
                else:
                    tables.metadata.create_all(connection)
                    command.stamp(settings, "head")
            if version and self.is_sqlite:
                with self.transaction() as connection:
                    connection.exec_driver_sql("VACUUM")  # free pages still hold the secrets that a migration removed
