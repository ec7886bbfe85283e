"""The memory model, from a command's flags, against the buffers that v1.0 and build 9222 log."""

import re

import psutil
import pytest

from tuner.predict.buffers import checkpoint_mib
from tuner.predict.fit import Fit
from tuner.predict.host_memory import PROMPT_CHECKPOINTS
from tuner.predict.memory import Observation

pytestmark = pytest.mark.real

BUFFER = r"(\S+) +(model|KV|RS|compute|layer input|h_nextn) buffer size = +([\d.]+) MiB"


def fit_of(server, *, on_cpu):
    baseline = server.baseline(on_cpu=on_cpu)
    return Fit(baseline, baseline.target_shape, baseline.drafter_shape, 1000), baseline.config


def logged_mib(server, device):
    """By buffer, for the target and then for what drafts. A buffer that is reserved again is logged again."""
    contexts = [{}]
    for place, name, mib in re.findall(BUFFER, server.log_path.read_text(errors="replace")):
        if place.startswith(device):
            if len(contexts) == 1 and "compute" in contexts[0] and name in ("model", "KV"):
                contexts.append({})
            contexts[-1][name] = max(contexts[-1].get(name, 0), float(mib))
    return contexts


def predicted_mib(server):
    """As for a GPU, where a reserved buffer is held whether or not it is touched."""
    fit, config = fit_of(server, on_cpu=False)
    return fit.estimate(config).parts


@pytest.mark.parametrize(
    ("binary", "flags"),
    [
        ("engine_v1", "-fa on -c 16384"),
        ("engine_v1", "-fa on -np 4 --kv-unified --spec-type ngram-simple"),
        ("engine_v1", "-fa on -c 3000 -np 2 -ub 128 -ctk f8_e4m3 -ctv f8_e4m3"),
        ("engine_v1", "-fa off -c 8192 -ub 256"),
        ("engine_9222", "-fa on -c 3000 -np 2 -no-kvu -ub 128 -ctk q8_0 -ctv q4_0"),
        ("engine_9222", "-fa off -c 8192 -ub 256"),
    ],
    indirect=["binary"],
)
def test_a_dense_models_buffers_are_the_logged_ones(serve, small_gguf, flags):
    with serve(small_gguf, f"--no-repack -ngl 99 {flags}") as server:
        (logged,), parts = logged_mib(server, "CPU"), predicted_mib(server)
    assert (parts["weights"], parts["KV cache"]) == pytest.approx((logged["model"], logged["KV"]), abs=0.01)
    assert parts["compute"] == pytest.approx(logged["compute"], rel=0.1, abs=3)


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("toy-mtp", "--n-cpu-ffn 2"),
        ("toy-mtp", "-ngl 4 --spec-type ngram-mod"),
        ("toy-mtp", "-ctk q8_0 -ctv q8_0 --spec-type draft-mtp --spec-draft-n-max 5"),
        ("toy-mtp", "-np 2 -ctkd f32 -ctvd f32 --spec-type ngram-mod,draft-mtp --spec-draft-n-max 8"),
        ("toy", "-md {toys}/toy-mtp-head.gguf --spec-type draft-mtp"),
        ("toy", "-md {toys}/toy-dense.gguf --spec-type draft-simple -ctk q8_0 -ctv q8_0"),
        ("toy", "-md {toys}/toy-dflash.gguf --spec-type draft-dflash --spec-draft-n-max 20"),
        ("toy", "-md {toys}/toy-dflash.gguf --spec-type draft-dflash --no-spec-draft-backend-sampling"),
        ("toy", "-md {toys}/toy-dflash.gguf --spec-type draft-dflash --spec-draft-n-ubatch 64 -np 4 -kvu -b 1024"),
    ],
)
def test_a_hybrids_buffers_on_a_device_are_the_logged_ones(serve, toys, on_device, model, flags):
    with serve(toys / f"{model}.gguf", f"{on_device} -fa on -c 32768 {flags.format(toys=toys)}") as server:
        (target, *drafting), parts = logged_mib(server, "RPC"), predicted_mib(server)
    states_mib = parts["recurrent state"] + parts.get("rollback state", 0)
    held = (parts["weights"], parts["KV cache"], states_mib)
    assert held == pytest.approx((target["model"], target["KV"], target["RS"]), abs=0.02)
    drafting_mib = sum(sum(context.values()) for context in drafting)
    assert parts.get("drafter", 0) + parts.get("MTP head", 0) == pytest.approx(drafting_mib, rel=0.06)


@pytest.mark.parametrize("binary", ["engine_9222"], indirect=True)
def test_build_9222_gives_an_mtp_head_the_targets_cache_types_and_a_ubatch_of_logits(serve, toys):
    flags = "-ngl 99 -fa on -c 4096 -ctk q8_0 -ctv q8_0 --spec-type draft-mtp --spec-draft-n-max 5"
    with serve(toys / "toy-mtp.gguf", flags) as server:
        (target, head), parts = logged_mib(server, "CPU"), predicted_mib(server)
    assert parts["recurrent state"] + parts["rollback state"] == pytest.approx(target["RS"], abs=0.01)
    assert parts["KV cache"] == pytest.approx(target["KV"], abs=0.01) == head["KV"]
    assert (parts["compute"], parts["MTP head"]) == pytest.approx((target["compute"], sum(head.values())), rel=0.03)


@pytest.mark.parametrize("binary", ["engine_v1", "engine_9222"], indirect=True)
@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("toy", "-np 2"),
        ("toy-sliding", "-np 2"),
        ("toy-sliding", "-np 3 -kvu -ub 128 -ctk q8_0 -ctv q8_0"),
    ],
)
def test_checkpoints_and_sliding_caches_are_the_logged_ones(serve, toys, model, flags):
    with serve(toys / f"{model}.gguf", f"-fa on -c 8192 {flags}") as server:
        server.complete(server.tokenize("Count: one, two, " * 800)[:3900], 4, cache_prompt=True)
        fit, config = fit_of(server, on_cpu=True)
    log = server.log_path.read_text(errors="replace")
    caches_mib = sum(float(mib) for _, name, mib in re.findall(BUFFER, log) if name == "KV")
    assert fit.estimate(config).parts["KV cache"] == pytest.approx(caches_mib, abs=0.02)
    checkpoints = [float(mib) for mib in re.findall(r"created context checkpoint.* size = ([\d.]+) MiB", log)]
    assert 0 < len(checkpoints) <= PROMPT_CHECKPOINTS
    assert checkpoint_mib(fit.model.target, fit.demand(config)) == pytest.approx(max(checkpoints), rel=0.02)


def test_one_launch_predicts_resident_memory_at_another_context(serve, small_gguf):
    seen = []
    for context in (1024, 8192):
        with serve(small_gguf, f"-fa on -c {context}") as server:
            server.complete(server.tokenize("Count: one, two,"), 4)
            peak_mib = psutil.Process(server.process.pid).memory_info().rss / 2**20
            fit, config = fit_of(server, on_cpu=True)
        seen.append(Observation(fit.demand(config), peak_mib, filled_tokens=10))
    model = fit.model.corrected(seen[:1])
    assert model.estimate(seen[1].demand).device_mib == pytest.approx(seen[1].peak_mib, rel=0.08)
