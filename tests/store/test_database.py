import os
import signal
import sqlite3
import subprocess
import traceback
from contextlib import closing

import pytest

from tests.support.cli import TUNER
from tests.support.made_up_study import store_study
from tuner.core import paths
from tuner.core.errors import TunerError
from tuner.machine.launchers.local import create_log
from tuner.store.store import Store


@pytest.mark.real
@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("postgresql://tuner:hunter2@{place}/postgres", "authentication failed"),
        ("postgres://tuner@{place}/postgres?password=hunter2", "authentication failed"),
        ("postgresql://tuner:a@hunter2@{place}/postgres", "%40"),
        ("postgresql://tuner:a@b/hunter2@{place}/postgres", "%40"),
        ("postgresql://tuner:hunter2@127.0.0.1:port/postgres", "not an SQLAlchemy URL"),
        ("postgresq://tuner:hunter2@{place}/postgres", "not an SQLAlchemy URL"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(postgres, url, words):
    with pytest.raises(TunerError, match=words) as raised:
        Store(url.format(place=f"127.0.0.1:{postgres.port}"))
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def open_to_others(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.stat().st_mode & 0o077]


def test_only_their_owner_can_read_the_database_and_the_logs_of_this_release_and_of_earlier_ones():
    umask = os.umask(0o022)
    try:
        Store().close()
        create_log(paths.logs() / "study" / "1.log").close()
    finally:
        os.umask(umask)
    assert not open_to_others(paths.home())
    for path in paths.home().rglob("*"):
        path.chmod(0o755)
    assert len(open_to_others(paths.home())) == 2
    Store().close()
    assert not open_to_others(paths.home())


@pytest.mark.parametrize(("ending", "code"), [("unlocked", 0), ("interrupted", 130)])
def test_a_locked_database_is_announced_and_ctrl_c_ends_the_wait(ending, code):
    with closing(Store()) as store:
        store_study(store, count=1)
    with closing(sqlite3.connect(paths.home() / "tuner.db")) as other:
        other.execute("BEGIN EXCLUSIVE")
        with subprocess.Popen([*TUNER, "studies"], stderr=subprocess.PIPE, text=True) as waiting:
            assert "locked the database" in waiting.stderr.readline()
            other.rollback() if ending == "unlocked" else waiting.send_signal(signal.SIGINT)
            assert waiting.wait(30) == code
