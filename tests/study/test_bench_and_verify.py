import pytest

from tests.support.cli import write_space
from tests.support.scripted import when
from tests.support.watching import FLAGS, Bench
from tuner import api
from tuner.core.errors import BadInput
from tuner.deliver.report.bench import assessment_document, print_verify
from tuner.deliver.report.document import study_document

QUANTIZED = f"{FLAGS} -ctk q4_0 -ctv q4_0 -fa on"


@pytest.fixture
def testbed(tmp_path):
    return Bench(tmp_path)


def verify(testbed, flags=FLAGS, budget="25s", **options):
    return api.verify(testbed.subject(flags, budget=budget, **options))


def test_flags_set_over_the_first_config_give_the_ratio_and_it_ends_once_that_is_tight(testbed):
    testbed.engine.follow(when({}, acceptance=1, jitter=0.002), when({"--ubatch-size": 128}, round_ms=42))
    found = api.bench(testbed.subject(f"{FLAGS} -ub 256"), against="--ubatch-size 128")
    assert found.other.config.argv[-2:] == ("-ub", "128")
    assert found.decode_speedup.value == pytest.approx(2, rel=0.02)
    assert found.prefill_speedup.value == pytest.approx(1, rel=0.02)
    assert 1 < found.own.row.speedup.low < found.decode_speedup.value
    assert (found.own.row.figures.launches, found.findings) == (4, ())


def test_another_type_of_speculation_takes_the_place_of_the_first(testbed):
    flags = f"-c 2048 -ngl 99 --spec-type draft-simple -md {testbed.engine.model}"
    found = api.bench(testbed.subject(flags), against="--spec-type ngram-mod", rounds=1)
    assert (found.own.config.knobs["speculation"], found.other.config.knobs["speculation"]) == ("draft", "ngram-mod")
    assert "-md" not in found.other.config.argv
    assert found.own.row.speedup is None


@pytest.mark.parametrize("against", ["{binary}", "{binary} -m {model} " + FLAGS])
def test_another_binary_runs_the_same_prompts(testbed, against):
    binary = testbed.another_build("new", when({}, round_ms=9))
    subject = testbed.subject(binary=str(testbed.engine.binary))
    found = api.bench(subject, against=against.format(binary=binary, model=testbed.engine.model), rounds=2)
    assert str(binary) in found.other.engine
    assert found.decode_speedup.value == pytest.approx(0.5, rel=0.05)


def test_a_failure_of_the_other_config_ends_the_comparison_and_is_named_as_its(testbed):
    testbed.engine.follow(when({"--ubatch-size": 128}, fault="oom-at-load"))
    found = api.bench(testbed.subject(), against="-ub 128", rounds=9)
    assert [(one.kind, one.message[:16]) for one in found.findings] == [("out-of-memory", "The other config")]
    assert (found.own.row.figures.launches, found.other.row) == (1, None)


def test_bench_measures_at_the_commands_load_and_holds_it_to_a_limit(testbed):
    found = api.bench(testbed.subject("-c 2048 -ngl 99 -np 2", slo=["ttft:p90<1ms"]), rounds=2)
    document = assessment_document(found)
    assert document["load"] == {"concurrency": 2, "request_rate": None}
    assert found.own.row.figures.output_tokens_per_s.value > 1.5 * found.own.row.figures.user_tokens_per_s.value
    assert ([one.kind for one in found.findings], document["config"]["goodput_requests_per_s"]) == (["slo"], 0)


def test_verify_passes_a_good_config_and_gives_its_speed_at_depth_and_when_empty(testbed):
    found = verify(testbed)
    depth = found.own.row.proof.depth
    assert found.findings == ()
    assert depth.filled_tokens >= 0.9 * 2048
    assert min(depth.decode_tokens_per_s, depth.empty_decode_tokens_per_s) > 0


@pytest.mark.parametrize(
    ("fault", "kind"),
    [("dies-at-depth", "depth"), ("cpu-attention", "not-in-effect"), ("drift", "drift"), ("looping", "bad-output")],
)
def test_verify_finds(testbed, fault, kind):
    testbed.engine.follow(when({}, fault=fault))
    assert [finding.kind for finding in verify(testbed).findings] == [kind]


@pytest.mark.parametrize(("mib", "last_line"), [(64, "Passed"), (2**30, "No finding, but"), (-1, "No finding, but")])
def test_a_prompt_cache_that_may_outgrow_the_host_is_no_pass(testbed, capsys, mib, last_line):
    print_verify(found := verify(testbed, f"{FLAGS} --cache-ram {mib}", "40s"))
    assert capsys.readouterr().out.splitlines()[-1].startswith(last_line)
    assert any("past the host's memory" in note for note in found.notes) == (mib != 64)
    plan = api.plan(api.load_settings(options=testbed.options(f"--cache-ram {mib}", gpu="cpu")))
    assert any("past the host's memory" in note for note in plan.setup.notes) == (mib != 64)


def test_verify_holds_a_config_to_the_context_that_is_needed(testbed):
    assert [finding.kind for finding in verify(testbed, min_context="4k").findings] == ["context"]


def test_a_lossy_cache_is_measured_and_is_a_finding_only_past_the_limit(testbed):
    testbed.engine.follow(when({"--cache-type-k": "q4_0"}, kv_noise=0.4))
    shown = verify(testbed, QUANTIZED, "45s")
    loss = shown.own.row.quality.divergence
    assert (shown.findings, loss > 0) == ((), True)
    assert [one.kind for one in verify(testbed, QUANTIZED, "45s", max_quality_loss=loss / 2).findings] == ["kv-quality"]


def test_a_name_takes_the_stored_recommendation_and_leaves_the_report_as_it_was(testbed):
    testbed.engine.follow(when({}, round_ms=50, acceptance=1))
    space = write_space(testbed.folder / "space.yaml", speculation=["ngram-mod"], ngram_draft_max=[8])
    result = api.optimize(
        api.load_settings(options=testbed.options(name="mine", space=str(space), sampler="grid", budget="1m"))
    )
    assert result.verdict == "improved"
    stored = api.subject(options={"name": "mine", "budget": "25s", "machine": testbed.engine.machine})
    assert api.bench(stored, rounds=1).own.config == result.recommended.config
    assert api.nightly(stored, search=False).night.argv == result.recommended.config.argv
    api.bench(testbed.subject("-c 1024 -ngl 99"), rounds=1)
    assert study_document(api.result()) == study_document(result)
    with pytest.raises(BadInput, match="Did you mean 'mine'"):
        api.subject(options={"name": "mime"})
