"""The proofs on a real server."""

import os
import shlex
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.scripted import runner_for
from tuner.core.history import Purpose
from tuner.core.records import Load, Request
from tuner.describe.workloads import prose
from tuner.prove import drift
from tuner.prove.checks import fill, prove
from tuner.prove.quality import kv_quality
from tuner.store.store import Store

pytestmark = pytest.mark.real

SUPPORT = Path(__file__).parent.parent / "support"
AMPLE_S = 10_000
NGRAM = "--spec-type ngram-mod --spec-ngram-mod-n-match 4 --spec-ngram-mod-n-min 1 --spec-ngram-mod-n-max 8"


@pytest.fixture
def lab_with(engine_v1, tmp_path):
    def make(model, flags, binary=engine_v1, **options):
        return runner_for(binary, ["-m", model, "-t", "1", "--fit", "off", *shlex.split(flags)], tmp_path, **options)

    return make


def test_a_hybrid_under_mtp_is_filled_and_writes_what_the_plain_model_would(lab_with, toys):
    runner, base = lab_with(toys / "toy-mtp.gguf", "-c 768 --spec-type draft-mtp --spec-draft-n-max 3")
    proof = prove(runner, base, base.config, [], until=runner.testbed.now() + AMPLE_S)
    assert proof.findings == ()
    assert proof.depth.filled_tokens >= 0.9 * 768
    assert "256 greedy tokens" in proof.notes[0]


def test_a_hybrid_is_filled_without_reading_anything_twice(lab_with, toys):
    runner, base = lab_with(toys / "toy.gguf", "-c 1024")
    proof = fill(runner, base.config, until=runner.testbed.now() + AMPLE_S)
    assert (proof.findings, proof.notes) == ((), ())
    steps = [one.reply for one in runner.launches[0].samples if one.kind in ("fill", "deep")]
    assert sum(reply.prompt_tokens for reply in steps) == proof.depth.filled_tokens >= 0.9 * 1024


def test_a_config_that_loads_and_outgrows_its_memory_fails_at_depth(lab_with, toys):
    flags = "-c 4096 -np 1 -fa off -b 2048 -ub 2048"  # attention's scratch memory is touched only as it fills
    runner, base = lab_with(toys / "toy.gguf", flags)
    shallow = runner.measure(base.config, Purpose.SEARCH, lambda _: None)
    runner, base = lab_with(toys / "toy.gguf", flags, vram_limit_mib=shallow.peak_memory_mib + 25)
    (finding,) = fill(runner, base.config, until=runner.testbed.now() + AMPLE_S).findings
    assert finding.kind == "depth"
    assert "out-of-memory" in finding.message


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs LD_PRELOAD and a C compiler")
def test_a_server_that_runs_at_half_speed_again_and_again_does_not_pass(lab_with, toys, tmp_path):
    libraries = [tmp_path / "slow_spells.so", tmp_path / "pace.so"]
    for library in libraries:
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, SUPPORT / f"{library.stem}.c"], check=True)
    env = {"SPELL_BY_PASSES": "1", "SPELL_PERIOD": "70", "SPELL_LENGTH": "30", "PACE_MS": "12"}
    runner, base = lab_with(toys / "toy-dense.gguf", "-c 256", env=env | {"LD_PRELOAD": " ".join(map(str, libraries))})
    tasks = [(Request(f"{n}", "chat", ({"role": "user", "content": f"Story {n}."},), 6),) for n in range(18)]
    proof = prove(runner, base, base.config, tasks, until=runner.testbed.now() + AMPLE_S)
    assert any("Speed comes and goes" in one.message for one in (*proof.findings, *proof.unchecked))


@pytest.mark.parametrize(
    ("slots", "characters", "found"),
    [("-c 1024 -np 2", 900, []), ("-c 512 -np 2 -kvu", 300, []), ("-c 512 -np 2 -kvu", 1200, ["overloaded"])],
    ids=["a cache each", "a shared cache with room", "a shared cache that holds one"],
)
def test_a_config_is_proved_with_all_its_users_at_once(lab_with, engine_v1, toys, slots, characters, found):
    runner, base = lab_with(toys / "toy-dense.gguf", slots, engine_v1)
    tasks = [(Request(f"{n}", "chat", ({"role": "user", "content": prose(characters)[n:]},), 8),) for n in range(2)]
    proof = prove(runner, base, base.config, tasks, until=runner.testbed.now() + AMPLE_S, load=Load(2))
    assert [finding.kind for finding in proof.findings] == found
    if not found:
        together = [one.reply for one in runner.launches[0].samples if one.kind == "slots"]
        pool = int(slots.split()[1])
        assert 0.8 * pool < sum(one.prompt_tokens + one.cached_tokens for one in together) < pool


def compared(runner, base, count=1):
    now, texts, comparisons = runner.testbed.now, [], []
    runner.measure(
        base.config, Purpose.PROVE, lambda one: texts.extend(drift.write_texts(one, now, now() + AMPLE_S, count))
    )
    assert any(text.drafted for text in texts)
    plain = base.render({"speculation": "none"})
    runner.measure(
        plain, Purpose.PROVE, lambda one: comparisons.append(drift.compare(one, texts, now, now() + AMPLE_S))
    )
    assert comparisons[0].tokens >= 32
    return drift.judge(comparisons[0])


def test_a_sound_ngram_drafter_does_not_drift(lab_with, small_gguf):
    assert compared(*lab_with(small_gguf, f"-c 512 {NGRAM}")).findings == ()


def test_a_sound_draft_model_does_not_drift(lab_with, toys):
    toy = toys / "toy-dense.gguf"
    runner, base = lab_with(toy, f"-c 512 --spec-type draft-simple --spec-draft-n-max 4 -md {shlex.quote(str(toy))}")
    assert compared(runner, base).findings == ()


@pytest.mark.skipif(os.name != "posix", reason="needs a shell")
def test_an_engine_that_gets_positions_wrong_under_speculation_drifts(lab_with, engine_v1, small_gguf, tmp_path):
    wrapper = tmp_path / "llama-server"
    wrapper.write_text(
        '#!/bin/sh\ncase "$*" in *--spec-type*) set -- "$@" --rope-freq-base 1000;; esac\n'
        f'exec {shlex.quote(str(engine_v1))} "$@"\n'
    )
    wrapper.chmod(0o755)
    runner, base = lab_with(small_gguf, f"-c 512 {NGRAM}", wrapper)
    assert [finding.kind for finding in compared(runner, base, 2).findings] == ["drift"]


def test_a_coarser_cache_measures_a_larger_loss(lab_with, small_gguf):
    runner, base = lab_with(small_gguf, "-c 384 -fa on")
    with closing(Store()) as store:
        until = runner.testbed.now() + AMPLE_S
        found = kv_quality(runner, base, base.config, ["q8_0", "q4_0"], store=store, model="135M", until=until)
    assert found["f16"].divergence == 0 < 3 * found["q8_0"].divergence < found["q4_0"].divergence
    assert found["f16"].recall > 0
