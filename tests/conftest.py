"""Real engines, models and tools. Each is made on first use and kept in the tuner's cache for later runs."""

import hashlib
import shlex
import shutil
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path
from uuid import uuid4

import pytest

from tests.support import engine_v1 as v1
from tests.support.conda import conda_tool
from tuner.core import paths
from tuner.machine import lock
from tuner.machine.cache import made_once
from tuner.machine.install import install_engine

pytest.register_assert_rewrite("tests.machine.launchers.contract", "tests.support.serving")

pytest_plugins = ["tests.support.cluster", "tests.support.docker_daemon", "tests.support.postgres"]

SUPPORT = Path(__file__).parent / "support"
PACE_MS, PACE_DRAFT_MS = 70, 8


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share a worker, and so do all that need the cluster, which takes a minute to start."""
    for item in items:
        group = "cluster" if "cluster_node" in item.fixturenames else item.nodeid.partition("::")[0]
        item.add_marker(pytest.mark.xdist_group(group))


def pytest_terminal_summary(terminalreporter):
    if skipped := sum(v1.MISSING in str(report.longrepr) for report in terminalreporter.stats.get("skipped", ())):
        terminalreporter.write_line(f"{skipped} tests were skipped. Each {v1.MISSING}.")


@pytest.fixture(autouse=True)
def tuner_home(tmp_path_factory, monkeypatch):
    """No test sees the user's studies, or another test's."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("TUNER_HOME", str(home))
    return home


@pytest.fixture(autouse=True)
def heeding_ctrl_c():
    """A shell's background job ignores it, as nohup does a hang-up, and so would the tuners that the tests start."""
    before = {one: signal.signal(one, signal.default_int_handler) for one in (signal.SIGINT, signal.SIGHUP)}
    yield
    for one, handler in before.items():
        signal.signal(one, handler)


@pytest.fixture
def new_uuid():
    """For a card whose lock no other test, and no real study, shares."""
    prefix, numbers = f"GPU-{uuid4()}", count()
    yield lambda: f"{prefix}-{next(numbers)}"
    for file in lock.FOLDER.glob(f"tuner-{prefix}-*.lock"):
        file.unlink()


def built_from(source, make, *inputs):
    """A cached folder that is made again when its source changes."""
    digest = hashlib.sha256(source.read_bytes() + repr(inputs).encode()).hexdigest()[:12]
    return made_once(paths.cache() / "tests" / f"{source.stem}-{digest}", make)


@pytest.fixture(scope="session")
def engine_v1():
    """The main engine of the tests. Older builds are for what only their dialects do."""
    return v1.built_server() or pytest.skip(v1.MISSING)


@pytest.fixture(scope="session")
def engine_9222():
    return install_engine("9222", cuda=False)


@pytest.fixture(scope="session")
def engine_8646():
    return install_engine("8646", cuda=False)


@pytest.fixture(scope="session")
def small_gguf():
    from tuner.machine.convert import SMOL_135M, small_model

    return small_model(SMOL_135M, "Q8_0")


@pytest.fixture(scope="session")
def toys(small_gguf):
    """The folder with the models that toy_models.py lists."""
    from tests.support.toy_models import write_toys

    return built_from(SUPPORT / "toy_models.py", lambda folder: write_toys(small_gguf, folder))


@pytest.fixture(scope="session")
def paced_engine(engine_v1):
    return paced(engine_v1)


def paced(engine):
    """The engine behind a wrapper script, with passes that take longer, so that shallow drafts pay."""
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("pacing the engine needs LD_PRELOAD and a C compiler")

    def make(folder):
        library, script = folder / "pace.so", folder / "llama-server"
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, SUPPORT / "pace.c", "-ldl"], check=True)
        script.write_text(
            "#!/bin/sh\n"
            f"export {PACE_MS=} {PACE_DRAFT_MS=} LD_PRELOAD={shlex.quote(str(library))}\n"
            f'exec {shlex.quote(str(engine))} "$@"\n'
        )
        script.chmod(0o755)

    return built_from(SUPPORT / "pace.c", make, engine, PACE_MS, PACE_DRAFT_MS) / "llama-server"


@pytest.fixture(scope="session")
def helm():
    return conda_tool("kubernetes-helm", "helm")
