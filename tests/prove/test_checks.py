"""The proofs on the scripted server, whose faults are planted."""

import pytest

from tests.support.scripted import ScriptedEngine, when
from tuner.core.history import Purpose
from tuner.core.records import Load, Request
from tuner.describe.workloads import filler
from tuner.prove.checks import fill, prove
from tuner.prove.goal import Goal
from tuner.prove.quality import kv_quality, prove_cache
from tuner.store.store import Store

FLAGS = "-c 2048 -ngl 99 --spec-type ngram-mod --spec-ngram-mod-n-max 4 --spec-ngram-mod-n-min 1"
AMPLE_S = 3000
SLOW = when({}, prompt_token_ms=10, round_ms=150, jitter=0)
TASKS = [(Request(f"task/{n}", "chat", ({"role": "user", "content": filler(n, 200)},), 24),) for n in range(18)]


def proved(tmp_path, fault, flags=FLAGS, tasks=TASKS, seconds=AMPLE_S, **options):
    runner, base = ScriptedEngine(tmp_path, when({"--spec-type": "ngram-mod"}, fault=fault)).runner(flags, **options)
    return prove(runner, base, base.config, tasks, until=runner.testbed.now() + seconds), runner


def kinds(proof):
    return [finding.kind for finding in proof.findings]


def passed(proof):
    return not (proof.findings or proof.unchecked)


def left(proof):
    return [one.check for one in proof.unchecked]


def test_a_reference_that_dies_is_a_finding(tmp_path):
    engine = ScriptedEngine(tmp_path, when({}, fault="oom-at-load"), when({"--spec-type": "ngram-mod"}, fault=""))
    runner, base = engine.runner(FLAGS)
    proof = prove(runner, base, base.config, TASKS, until=runner.testbed.now() + AMPLE_S)
    assert kinds(proof) == ["out-of-memory"]
    assert "without speculation" in proof.findings[0].message


def test_a_sound_config_is_proved_in_two_launches(tmp_path):
    proof, runner = proved(tmp_path, "")
    assert passed(proof) and 0.9 <= proof.depth.filled_tokens / proof.depth.context_tokens < 1
    assert proof.notes == ("Under speculation, all 256 greedy tokens were the plain model's.",)
    assert 0.9 * 2048 <= proof.depth.filled_tokens < 2048
    assert proof.depth.prefill_tokens_per_s == pytest.approx(2000, rel=0.02)
    assert [launch.config.knobs["speculation"] for launch in runner.launches] == ["ngram-mod", "none"]
    assert [sample.request_id for sample in runner.launches[0].counted] == [task[0].id for task in TASKS]


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("oom-at-load", "out-of-memory", "cudaMalloc"),
        ("speculation-off", "not-in-effect", "did not start"),
        ("looping", "bad-output", "looping"),
        ("dies-at-depth", "depth", "after 1,024 of 2,048 tokens (out-of-memory)"),
        ("garbage-at-depth", "depth", "writes only"),
        ("dies-on-image", "depth", "large image"),
        ("cycles", "cycles", "3.0× as long"),
        ("decay", "decay", "as long"),
        ("leak", "growing-memory", "grew by 1,400 MiB"),
        ("drift", "drift", "6.0 nats"),
    ],
)
def test_a_fault_is_found_and_named(tmp_path, fault, kind, words):
    proof, _ = proved(tmp_path, fault, f"{FLAGS} --mmproj projector.gguf")
    assert kinds(proof) == [kind]
    assert words in proof.findings[0].message


@pytest.mark.parametrize("on_cpu", [False, True])
def test_a_slow_spell_that_does_not_come_back_is_no_finding_and_no_pass(tmp_path, on_cpu):
    proof, _ = proved(tmp_path, "cycles-once", on_cpu=on_cpu)
    assert proof.findings == ()
    assert "A second soak did not show that again." in proof.unchecked[0].message


@pytest.mark.parametrize(("seconds", "unchecked"), [(AMPLE_S, False), (30, True)])
def test_every_busy_slot_is_filled_or_that_is_left_unchecked(tmp_path, seconds, unchecked):
    runner, base = ScriptedEngine(tmp_path, SLOW).runner("-c 2048 -ngl 99 -np 4")
    proof = prove(runner, base, base.config, TASKS, until=seconds, load=Load(3))
    assert (kinds(proof), "load" in left(proof)) == ([], unchecked)
    assert runner.testbed.now() <= 1.1 * seconds
    if not unchecked:
        assert runner.launches[0].load == Load(3)
        assert [one.kind for one in runner.launches[0].samples].count("slots") == 3


def test_a_long_soak_serves_few_prompts_again_and_again(tmp_path):
    runner, base = ScriptedEngine(tmp_path).runner("-c 1024 -ngl 99")
    assert passed(prove(runner, base, base.config, TASKS[:2], until=runner.testbed.now() + AMPLE_S, soak_s=25))
    soaked = [one.reply for one in runner.launches[0].samples if one.kind == "chat"]
    assert 25 <= sum(reply.prompt_ms + reply.decode_ms for reply in soaked) / 1000 < 35


def test_a_throttled_soak_is_cut_short_and_taken_again(tmp_path):
    proof, runner = proved(tmp_path, "throttled-once")
    disturbed, retaken, _ = runner.launches
    assert (disturbed.purpose, len(disturbed.counted)) == (Purpose.DISTURBED, 1)
    assert (retaken.disturbance, len(retaken.counted)) == ("", len(TASKS))
    assert proof.depth and not proof.findings


@pytest.mark.parametrize(("fault", "reported"), [("no-prefix-reuse", True), ("", False)])
def test_a_history_that_is_read_again_on_every_turn_is_reported(tmp_path, fault, reported):
    turns = [{"role": "user", "content": filler(turn, 1500)} for turn in range(3)]
    session = tuple(Request(f"turn/{n}", "agent", tuple(turns[: n + 1]), 24, continues=n > 0) for n in range(3))
    proof, _ = proved(tmp_path, fault, tasks=[session])
    assert any("In 24 of 24 later turns" in note for note in proof.notes) == reported
    assert proof.findings == ()


def test_without_time_nothing_is_launched_and_nothing_is_claimed(tmp_path):
    proof, runner = proved(tmp_path, "dies-at-depth", seconds=0)
    assert (runner.launches, proof.depth, proof.findings) == ([], None, ())
    assert (left(proof), passed(proof)) == (["context", "steady-speed", "output"], False)


def test_a_fill_that_runs_out_of_time_says_how_far_it_came(tmp_path):
    runner, base = ScriptedEngine(tmp_path, SLOW).runner("-c 8192")
    proof = fill(runner, base.config, until=30)
    assert 1500 < proof.depth.filled_tokens < 3000
    assert f"proved to {proof.depth.filled_tokens:,} tokens" in proof.unchecked[0].message
    assert runner.testbed.now() <= 30


@pytest.mark.parametrize("seconds", [10, 20, 200])
def test_the_stages_shrink_to_the_time_on_offer(tmp_path, seconds):
    runner, base = ScriptedEngine(tmp_path, SLOW).runner(FLAGS)
    proof = prove(runner, base, base.config, TASKS, until=seconds)
    assert runner.testbed.now() <= 1.1 * seconds  # the last step cannot be cut short
    assert proof.depth and not proof.findings
    assert passed(proof) == (seconds > 60)


class TestKvQuality:
    @pytest.fixture
    def store(self):
        store = Store()
        yield store
        store.close()

    def measured(self, engine, store, kv_types, model="fingerprint"):
        runner, base = engine.runner(FLAGS)
        until = runner.testbed.now() + AMPLE_S
        return kv_quality(runner, base, base.config, kv_types, store=store, model=model, until=until), runner.launches

    def test_loss_is_measured_once_against_f16_without_speculation(self, tmp_path, store):
        engine = ScriptedEngine(
            tmp_path,
            when({"--cache-type-k": "q8_0"}, kv_noise=0.05),
            when({"--cache-type-k": "q4_0"}, kv_noise=0.5, fault="forgets"),
        )
        found, launches = self.measured(engine, store, ["q8_0", "q4_0"])
        f16, q8, q4 = found["f16"], found["q8_0"], found["q4_0"]
        assert f16.divergence == 0 < q8.divergence < 0.001 < 0.01 < q4.divergence
        assert (f16.recall, q8.recall, q4.recall) == (1, 1, 0)
        assert {(one.reference, one.depth_tokens > 1400) for one in found.values()} == {("f16", True)}
        assert {launch.config.knobs["speculation"] for launch in launches} == {"none"}
        allowed = [
            [name for name in found if Goal(max_quality_loss=loss, quality=found).precise_enough(name)]
            for loss in (0, 0.001, 10)
        ]
        assert allowed == [["f16"], ["f16", "q8_0"], ["f16", "q8_0"]]
        assert self.measured(engine, store, ["q4_0"]) == (found, [])
        assert self.measured(engine, store, ["f16"], model="another")[1]

    def test_a_loss_that_was_measured_in_a_small_context_is_measured_again_in_a_large_one(self, tmp_path, store):
        engine, depths = ScriptedEngine(tmp_path), []
        for context in (512, 4096):
            runner, base = engine.runner(f"-c {context} -ngl 99 -ctk q8_0 -ctv q8_0")
            proof, quality = prove_cache(runner, base, base.config, 1, store=store, model="one", until=AMPLE_S)
            assert passed(proof)
            depths.append(quality.depth_tokens)
        assert depths[0] < 512 < 3000 < depths[1]

    def test_a_reference_that_crashes_is_a_finding(self, tmp_path, store):
        engine = ScriptedEngine(tmp_path)
        crash = 'case "$*" in *q4_0*|*--help*|*--version*) ;; *) echo Segmentation fault; kill -SEGV $$;; esac'
        engine.binary.write_text(engine.binary.read_text().replace("exec", f"{crash}\nexec", 1))
        runner, base = engine.runner("-c 1024 -ngl 99 -ctk q4_0 -ctv q4_0")
        proof, _ = prove_cache(runner, base, base.config, None, store=store, model="one", until=AMPLE_S)
        assert "quality of the f16 cache failed" in proof.findings[0].message

    def test_the_reference_is_the_most_precise_type_that_fits(self, tmp_path, store):
        engine = ScriptedEngine(
            tmp_path,
            when({"--cache-type-k": "f16"}, fault="oom-at-load"),
            when({"--cache-type-k": "q8_0", "--cache-type-v": "q4_0"}, fault="cpu-attention"),
        )
        found, _ = self.measured(engine, store, ["q4_0", "q8_0/q4_0"])
        assert {name: one.reference for name, one in found.items()} == {"q8_0": "q8_0", "q4_0": "q8_0"}
