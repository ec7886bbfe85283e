import pytest

from tuner.core.errors import BadInput
from tuner.deliver.apply_study import with_study
from tuner.deployments import read_command
from tuner.deployments.deployment import in_effect
from tuner.describe.dialect import find_dialect
from tuner.describe.engine import Engine
from tuner.describe.knobs import Baseline
from tuner.describe.translate import translate
from tuner.store.run import RunInfo

ENGINE = Engine.assumed(find_dialect("llama.cpp"))
CACHED = "/hub/models--acme--Owl-8B-GGUF/snapshots/1f"


def applied(command, baseline, row, *, force=False, engine=ENGINE, **known):
    """The flags that change, with None for one that goes, and the notes."""
    server = read_command(command)
    info = RunInfo(model="a", workload="w", dialect="llama.cpp", baseline_argv=baseline.split(), **known)
    target = with_study(server, row.split(), info, engine, force=force)
    old, new = server.flags, in_effect(target.command.flags)
    return {name: new.get(name) for name in old | new if old.get(name) != new.get(name)}, " ".join(target.notes)


def test_only_the_difference_between_baseline_and_row_is_set():
    changes, _ = applied(
        "llama-server -m /srv/a.gguf -md /srv/d.gguf --port 1 --api-key k --alias owl -c 8 -np 2",
        "-m /me/a.gguf -md /me/d.gguf -c 8 -np 2",
        "-m /me/a.gguf -c 8 -np 2 -ub 64 --spec-type ngram-mod",
    )
    assert changes == {"--spec-draft-model": None, "--ubatch-size": "64", "--spec-type": "ngram-mod"}


def test_a_flag_that_only_spells_out_its_value_is_not_set():
    own = "-m a.gguf --spec-type draft-mtp --spec-draft-p-min 0"
    start = Baseline(ENGINE, ENGINE.split(own.split()), layers=32)
    row = " ".join(start.render({"draft_max": 4, "kv_type": "q8_0/f16"}).argv)
    assert "--spec-draft-n-min 0" in row and "--cache-type-v f16" in row
    changes, _ = applied(own, own, row, defaults=start.defaults)
    assert changes == {"--spec-draft-n-max": "4", "--cache-type-k": "q8_0"}


@pytest.mark.parametrize(("here", "row"), [("", ""), ("", "-ub 64"), ("-ub 64", "-ub 64")])
def test_a_flag_that_the_deployments_engine_refuses_is_written_as_it_was_measured(here, row):
    measured, v1 = "-m a.gguf --load-mode mmap+mlock", Engine.assumed(find_dialect("llama.cpp-v1"))
    changes, _ = applied(f"-m a.gguf --mlock {here}", measured, f"{measured} {row}", engine=v1)
    assert changes.items() >= {"--mlock": None, "--load-mode": "mmap+mlock"}.items()


def test_a_default_of_the_measured_build_is_set_where_the_deployments_build_has_another():
    changes, _ = applied("-m a.gguf", "-m a.gguf", "-m a.gguf -ub 64", defaults={"--ubatch-size": 64})
    assert changes == {"--ubatch-size": "64"}


@pytest.mark.parametrize(
    ("command", "baseline"),
    [
        (r"-m C:\llm\a.gguf", "-m /me/a.gguf"),
        ("LLAMA_ARG_CTX_SIZE=8 llama-server -m a.gguf -c 16", "-m a.gguf --ctx-size 16"),
        ("-m a.gguf -fa -b 2048 -ctk f16", "-m a.gguf --flash-attn on"),
        ("-m a.gguf --temp 0.1 --metrics --log-file x", "-m a.gguf --temp 1"),
        ("-m a.gguf --no-mmap", "-m a.gguf --load-mode none"),
        ("-hf acme/Owl-8B-GGUF:q8_0", f"-m {CACHED}/owl-Q8_0.gguf --mmproj {CACHED}/mmproj.gguf"),
        ("-hf acme/Owl-8B-GGUF", "-m /me/Owl-8B-Q4_K_M.gguf"),
        ("-hf acme/Owl-8B-GGUF -hff big/x.gguf", "-m /me/x.gguf"),
        ("-mu https://example.org/a.gguf?download=true", "-m /me/a.gguf"),
    ],
)
def test_the_measured_server_is_recognised_however_it_is_spelled(command, baseline):
    assert applied(command, baseline, f"{baseline} -ub 64")[0] == {"--ubatch-size": "64"}


def test_what_the_baseline_took_from_elsewhere_is_no_difference():
    baseline, written = "-m a.gguf -t 4", ["-m", "a.gguf"]
    assert applied("-m a.gguf", baseline, f"{baseline} -ub 64", written_argv=written)[0] == {"--ubatch-size": "64"}
    assert applied("-m a.gguf -ub 64", baseline, f"{baseline} -ub 64", written_argv=written)[0] == {}
    with pytest.raises(BadInput, match="--threads: 4 -> 2"):
        applied("-m a.gguf -t 2", baseline, baseline, written_argv=written)


@pytest.mark.parametrize(
    ("command", "baseline", "difference"),
    [
        ("-m b.gguf", "-m a.gguf", "--model: a.gguf -> b.gguf"),
        ("-m a.gguf -c 16 -ngl 4", "-m a.gguf -c 8", "--ctx-size: 8 -> 16\n  --n-gpu-layers: not set -> 4"),
        ("-m a.gguf -ub 32", "-m a.gguf", "--ubatch-size: not set -> 32"),
        ("-m a.gguf --a-forks-own 1", "-m a.gguf", "--a-forks-own"),
        ("-m a.gguf --spec-type ngram-mod --temp 1", "-m a.gguf --spec-type ngram-mod --temp 0", "--temp: 0 -> 1"),
        ("-hf acme/Owl-8B-GGUF:Q4_0", f"-m {CACHED}/owl-Q8_0.gguf", "owl-Q8_0.gguf -> acme/Owl-8B-GGUF:Q4_0"),
    ],
)
def test_another_server_is_refused_with_its_differences(command, baseline, difference):
    with pytest.raises(BadInput, match=difference):
        applied(command, baseline, f"{baseline} -ub 64")


def test_a_kept_or_an_applied_config_changes_nothing():
    assert applied("-m a.gguf -ub 512", "-m a.gguf", "-m a.gguf")[0] == {}
    assert applied("-m /srv/a.gguf -md /srv/d.gguf", "-m /me/a.gguf", "-m /me/a.gguf -md /me/d.gguf")[0] == {}


def test_force_sets_the_whole_config_and_keeps_the_users_files_and_addresses():
    row = "-m a.gguf -c 8 -np 1"
    changes, notes = applied("-m b.gguf -c 16 -np 4 -ctk q4_0 --port 1 --temp 0", row, row, force=True)
    assert changes == {"--ctx-size": "8", "--parallel": "1", "--cache-type-k": None}
    assert "--model: a.gguf -> b.gguf" in notes


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("llama-server -m /srv/a.gguf", "/srv/d.gguf"),
        ("llama-server -m /me/a.gguf", "/me/small/d.gguf"),
        ("docker run -v /me:/w llama.cpp -m /w/a.gguf", "/w/small/d.gguf"),
    ],
)
def test_a_drafter_is_named_as_the_deployment_sees_it(command, path):
    changes, notes = applied(command, "-m /me/a.gguf", "-m /me/a.gguf -md /me/small/d.gguf --spec-type draft-simple")
    assert changes["--spec-draft-model"] == path
    assert path in notes


@pytest.mark.parametrize("row", ["-m a.gguf", "-m a.gguf --spec-type none", "-m a.gguf --spec-type ngram-simple"])
def test_a_flag_that_the_server_gets_from_elsewhere_cannot_be_left_out(row):
    with pytest.raises(BadInput, match="without --spec-type"):
        applied("-m a.gguf", "-m a.gguf --spec-type ngram-mod", row, written_argv=["-m", "a.gguf"])


def test_a_flag_in_an_older_builds_words_matches_and_is_replaced():
    command = "-m a.gguf -md d.gguf --draft-max 8"
    baseline = " ".join(translate(ENGINE.split(command.split()), ENGINE).argv)
    changes, _ = applied(command, baseline, f"{baseline} --spec-draft-n-max 3")
    assert (changes["--draft-max"], changes["--spec-draft-n-max"]) == (None, "3")
    older = Engine.assumed(find_dialect("llama.cpp-old"))
    assert applied(command, command, f"{command} -ub 64", engine=older)[0] == {"--ubatch-size": "64"}
