"""The real server runs what a command is read as, and takes what is rendered for it."""

import pytest

from tests.describe.test_gguf import read
from tuner.core.records import Failure
from tuner.describe.dialect import find_dialect
from tuner.describe.engine import Engine
from tuner.describe.knobs import Baseline
from tuner.describe.translate import translate
from tuner.machine.host import HostGpu
from tuner.machine.launchers.process import ProcessLauncher
from tuner.measure.live_testbed import LiveTestbed

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def launcher(engine_v1):
    return ProcessLauncher([str(engine_v1)], card=HostGpu().card)


@pytest.fixture(scope="module")
def engine(launcher):
    return Engine.from_help(launcher.run(["--help"]), find_dialect("llama.cpp"))


@pytest.fixture
def start(launcher, engine, toys, tmp_path):
    def started(flags, knobs=None, *, drafter=None, env=None):
        target, shape = toys / "toy.gguf", drafter and read(toys / drafter)
        argv = ["-m", str(target), "-t", "1", *flags.split(), *(["-md", str(toys / drafter)] if drafter else [])]
        command = translate(engine.split(argv), engine, shape)
        path = drafter and str(toys / drafter)
        base = Baseline(engine, command, 8, path, on_cpu=True, target_shape=read(target), drafter_shape=shape)
        config = base.render(knobs) if knobs else base.config
        try:
            with LiveTestbed(launcher, HostGpu(), engine, env=env).launch(config, tmp_path / "log") as server:
                return config.knobs, server.startup
        except Failure as failure:
            pytest.fail(f"{config.argv}: {failure}")

    return started


def test_upstream_is_told_by_its_help_and_has_every_type_of_its_file(engine):
    assert engine.dialect.name == "llama.cpp-v1"
    assert engine.speculation == engine.dialect.types
    assert not any(map(engine.spelling, engine.dialect.lacks))
    assert all(map(engine.spelling, engine.dialect.adds))


@pytest.mark.parametrize(
    ("flags", "drafter", "knobs", "speculation", "context"),
    [
        ("-c 1024 -np 1 --mlock -dt 0.1", "toy-mtp-head.gguf", None, "mtp", 1024),
        ("-c 1024 -np 1", "toy-dflash.gguf", None, "dflash", 1024),
        ("-c 2048 --kv-unified-per-slot 1024", "toy.gguf", None, "none", 1024),
        (
            "-c 1024 -np 1 -b 32",
            "toy-mtp-head.gguf",
            {"speculation": "ngram-simple+mtp", "draft_sampling": "probabilistic", "kv_type": "f8_e4m3"}
            | {"parallel": 3, "kv_unified": True, "cache_ram": 64, "checkpoint_step": 256},
            "ngram-simple+mtp",
            1024,
        ),
    ],
)
def test_the_server_does_what_the_knobs_say(start, flags, drafter, knobs, speculation, context):
    read_as, startup = start(flags, knobs, drafter=drafter)
    assert (read_as["speculation"], read_as["context"]) == (speculation, context)
    assert (startup.not_in_effect, startup.context_tokens) == ("", context)


def test_speculation_from_a_config_file_is_found_and_the_file_is_named(start, tmp_path):
    (tmp_path / "llama.cpp").mkdir()
    (tmp_path / "llama.cpp" / "config.ini").write_text("[*]\nspec-type = ngram-mod\n")
    instead = start("-c 1024 -np 1", env={"XDG_CONFIG_HOME": str(tmp_path)})[1].not_in_effect
    assert "speculates (ngram-mod)" in instead
    assert "llama.cpp/config.ini" in instead
