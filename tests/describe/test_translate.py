from dataclasses import replace

import pytest

from tuner.core.errors import BadInput
from tuner.core.records import Card
from tuner.describe.dialect import dialects, find_dialect
from tuner.describe.engine import Engine
from tuner.describe.knobs import Baseline
from tuner.describe.translate import changes, translate
from tuner.machine.launchers.process import ProcessLauncher
from tuner.setup.engines import probe

OLD = "-m m --spec-type ngram-mod --spec-ngram-size-n 20 --draft-min 40 --draft-max 60"
NEW = "-m m --spec-type ngram-mod --spec-ngram-mod-n-match 20 --spec-ngram-mod-n-max 60 --spec-ngram-mod-n-min 40"


def translated(flags, engine):
    return " ".join(translate(engine.split(flags.split()), engine).argv)


@pytest.fixture(scope="module")
def real(engine_8646, engine_9222):
    card = Card("cpu", 0, is_cpu=True)
    return [probe(ProcessLauncher([str(binary)], card=card)) for binary in (engine_8646, engine_9222)]


@pytest.mark.real
def test_probing_finds_each_builds_dialect_and_values(real):
    old, new = real
    assert (old.dialect.name, new.dialect.name) == ("llama.cpp-old", "llama.cpp")
    assert new.speculation.keys() - old.speculation.keys() == {"mtp"}
    assert "dflash" not in new.speculation
    assert "turbo3" not in new.kv_types
    assert new.spelling("--draft-max") is None  # listed in --help, but as removed


@pytest.mark.real
def test_commands_are_carried_both_ways_across_the_rename(real):
    old, new = real
    assert translated(OLD, new) == NEW
    assert translated(NEW, old) == "-m m --spec-type ngram-mod --spec-ngram-size-n 20 --draft-max 60 --draft-min 40"
    assert translated(OLD, old) == OLD
    assert translated("-m m --spec-type mtp --ctx-size=512 -fa", new).startswith(
        "-m m --spec-type draft-mtp --ctx-size 512 -fa on"
    )
    assert "--spec-type draft-simple --spec-draft-n-max 5" in translated("-m m -md d --draft-max 5 -cd 99", new)


@pytest.mark.real
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--spec-type dflash", "no 'dflash' speculation"),
        ("-ctk turbo3", "no cache type"),
        ("--ubatch-sise 1", "'--ubatch-size'"),
    ],
)
def test_what_the_engine_lacks_is_refused_by_name(real, flags, message):
    with pytest.raises(BadInput, match=message):
        translated(flags, real[1])


def test_changes_list_only_what_differs():
    engine = Engine.assumed(dialects()["llama.cpp"])
    assert changes(engine.split(["-c", "1", "--jinja"]), engine.split(["--jinja", "-c", "2"])) == ["- -c 1", "+ -c 2"]


@pytest.mark.parametrize(
    ("flags", "dialect"),
    [
        ("-m m -c 1", "llama.cpp-v1"),
        ("-m m --mlock", "llama.cpp-mid"),
        (OLD, "llama.cpp-old"),
        ("--spec-type mtp", "llama.cpp-mtp"),
        ("--spec-type dflash --spec-dflash-cross-ctx 512", "beellama"),
        ("--spec-type draft-mtp -ctk turbo3", "turboquant"),
    ],
)
def test_without_an_engine_the_flags_tell_the_dialect(flags, dialect):
    assert Engine.guessed(flags.split()).dialect.name == dialect


def test_a_new_fork_is_one_file(tmp_path):
    (tmp_path / "fork.yaml").write_text(
        "title: A fork\nextends: llama.cpp\ndetect: {rank: 50, words: [nextn]}\nspeculation: {mtp: {type: nextn}}\n"
    )
    engine = Engine.assumed(find_dialect(str(tmp_path / "fork.yaml")))
    assert translated("--spec-type draft-mtp --spec-draft-n-max 3", engine).startswith(
        "--spec-type nextn --spec-draft-n-max 3"
    )


OLDER, TODAY = (Engine.assumed(dialects()[name]) for name in ("llama.cpp", "llama.cpp-v1"))


@pytest.mark.parametrize(
    ("flags", "mode"),
    [
        ("--mlock", "mmap+mlock"),
        ("--no-mmap --mlock", "mlock"),
        ("--mmap", "mmap"),
        ("--no-mmap", "none"),
        ("-dio", "dio"),
    ],
)
def test_load_modes_are_carried_both_ways(flags, mode):
    assert translated(flags, TODAY) == f"--load-mode {mode}"
    assert translated(f"-lm {mode}", OLDER) == flags.replace("-dio", "--direct-io")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--no-mmap --mmap --mlock", "--load-mode mmap+mlock"),
        ("--no-direct-io", "--load-mode auto"),
        ("-c 1 --defrag-thold 0.1 -cpent -1", "-c 1"),
        ("-cpent 2048", "--checkpoint-min-step 2048"),
    ],
)
def test_flags_that_upstream_removed_keep_their_meaning(flags, expected):
    assert translated(flags, TODAY) == expected


def test_a_pair_of_switches_that_no_load_mode_says_is_refused():
    with pytest.raises(BadInput, match="--load-mode in place of --direct-io and --mlock"):
        translated("--mlock -dio", TODAY)


@pytest.mark.parametrize("engine", [OLDER, TODAY])
@pytest.mark.parametrize("types", ["draft-mtp", "mtp", "draft-mtp,ngram-mod"])
def test_the_old_flag_for_a_drafts_length_is_the_drafters(engine, types):
    command = translate(engine.split(["--spec-type", types, "--draft-max", "5"]), engine)
    knobs = Baseline(engine, command, layers=0).config.knobs
    assert (knobs["draft_max"], knobs.get("ngram_draft_max", 64)) == (5, 64)


def test_a_switch_may_have_a_value_as_in_ik_llama_cpp():
    flags = TODAY.split("-fa 1 -rtr --context-shift 1 --mmproj-offload off".split())  # noqa: SIM905
    assert [flag.words for flag in flags.flags][2] == ("--context-shift", "1")
    probed = replace(TODAY, probed=True)
    assert translated("--context-shift 1 --mmproj-offload off", probed) == "--context-shift --no-mmproj-offload"
