from concurrent.futures import ThreadPoolExecutor

import pytest

from tuner.core.errors import BadInput, CannotRun
from tuner.machine.cache import made_once
from tuner.machine.install import InstalledEngine, install_engine, installed_engines, named_build


def offline(variant):
    raise CannotRun("No network.", "Connect.")


@pytest.mark.real
def test_installed_builds_are_found_offline(engine_9222, engine_8646):
    assert install_engine("b9222", cuda=False, offered=offline) == engine_9222
    ours = [InstalledEngine("9222", False, engine_9222), InstalledEngine("8646", False, engine_8646)]
    assert [engine for engine in installed_engines() if engine in ours] == ours


def test_the_default_is_the_newest_and_versions_are_newer_than_build_numbers(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNER_CACHE", str(tmp_path))
    with pytest.raises(CannotRun, match="No network"):
        install_engine(None, cuda=False, offered=offline)
    for name in ("9222-cpu", "1.9.0-cpu", "1.10.0-cpu", "0.9.0-cpu", "2.0.0-cuda"):
        made_once(tmp_path / "engines" / name, lambda folder: None)
    assert [engine.build for engine in installed_engines()] == ["2.0.0", "1.10.0", "1.9.0", "0.9.0", "9222"]
    for offered in (offline, lambda variant: {"9222": "9222", "1.10.0": "1.10.0"}):
        assert "1.10.0-cpu" in install_engine(None, cuda=False, offered=offered).parts


@pytest.mark.parametrize(
    ("text", "build"),
    [
        ("b9222", "9222"),
        ("0.0.2646", "2646"),
        ("v1.0", "1.0.0"),
        ("1.0.0", "1.0.0"),
        ("0.9.0", "0.9.0"),
        ("b1.0", None),
    ],
)
def test_a_build_has_one_name(text, build):
    assert named_build(text) == build


@pytest.mark.real
def test_a_missing_build_is_answered_with_those_that_exist():
    with pytest.raises(CannotRun, match=r"no CPU build 1 .*newest: \d+, \d+"):
        install_engine("1", cuda=False)
    assert "1" not in [engine.build for engine in installed_engines()]


@pytest.mark.parametrize("build", ["latest", "../9222", "9222 *"])
def test_a_build_is_a_number(build):
    with pytest.raises(BadInput, match="Give its number"):
        install_engine(build, cuda=False)


def test_an_interrupted_install_is_not_listed_and_is_redone_once(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNER_CACHE", str(tmp_path))
    prefix = tmp_path / "engines/7-cuda"
    (prefix / "half").mkdir(parents=True)
    assert installed_engines() == []
    made = []
    with ThreadPoolExecutor() as pool:
        assert set(pool.map(lambda _: made_once(prefix, made.append), range(8))) == {prefix}
    assert (made, (prefix / "half").exists()) == ([prefix], False)
    assert [(engine.build, engine.cuda) for engine in installed_engines()] == [("7", True)]
