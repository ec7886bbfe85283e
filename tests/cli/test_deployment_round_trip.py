"""From the user's deployment and back into it, on the real engine."""

import json
import subprocess
from contextlib import closing

import pytest

from tests.support.cli import tuner, tuner_json, write_prompts, write_space
from tests.support.serving import call, eventually, wait_until_serving
from tuner.core.paths import shipped
from tuner.core.records import Card
from tuner.deployments import read_deployment
from tuner.machine.launchers.base import LaunchSpec
from tuner.machine.launchers.process import ProcessLauncher

pytestmark = pytest.mark.real

COMPOSE = """\
services:
  llm:
    image: ghcr.io/ggml-org/llama.cpp:server
    command: --mlock
    volumes: ["{toys}:{toys}"]
    environment:
      LLAMA_ARG_CTX_SIZE: "1024"
      LLAMA_ARG_THREADS: "1"
      LLAMA_ARG_N_PARALLEL: "1"
      LLAMA_ARG_TEMPERATURE: "0"
      LLAMA_ARG_CHAT_TEMPLATE_KWARGS: '{{"enable_thinking":false}}'
      LLAMA_ARG_SPEC_DRAFT_N_MAX: "15"
      GGML_NO_BACKTRACE: "1"
      DB_DSN: password=hunter2
      {models}
"""
MODELS = {
    "mtp": "LLAMA_ARG_MODEL: {toys}/toy-mtp.gguf\n      LLAMA_ARG_SPEC_TYPE: draft-mtp",
    "dflash": "LLAMA_ARG_MODEL: {toys}/toy.gguf\n      LLAMA_ARG_SPEC_DRAFT_MODEL: {toys}/toy-dflash.gguf",
}
KEPT = {"--ctx-size": "1024", "--temp": "0", "--chat-template-kwargs": '{"enable_thinking":false}'}


@pytest.mark.parametrize("speculation", MODELS)
def test_a_compose_file_that_drafts_too_deep_ends_in_a_gain_and_values_that_serve(
    speculation, paced_engine, toys, helm, tmp_path, tuner_home
):
    compose, values = tmp_path / "compose.yaml", tmp_path / "values.yaml"
    compose.write_text(COMPOSE.format(toys=toys, models=MODELS[speculation].format(toys=toys)))
    space = write_space(tmp_path / "space.yaml", speculation=[speculation], draft_max=[4, 6, 12])
    options = ("--space", space, "--workload", write_prompts(tmp_path / "prompts.jsonl", 12, 24), "--reply-tokens", 24)
    result = tuner_json(
        "optimize",
        "--from",
        compose,
        "--binary",
        paced_engine,
        "--gpu",
        "cpu",
        *options,
        "--trials",
        3,
        "--budget",
        "70s",
    )

    own, best = result["baseline"]["knobs"], result["recommended"]
    assert (own["speculation"], own["draft_max"]) == (speculation, 15)
    assert result["verdict"] == "improved", result["notes"]
    assert speculation in best["knobs"]["speculation"]
    assert best["knobs"]["draft_max"] <= 6

    values.write_text(tuner("export", "helm").stdout)
    chart = [helm, "template", "x", shipped("charts") / "llama-server", "-f", values]
    (tmp_path / "chart.yaml").write_text(subprocess.run(chart, capture_output=True, text=True, check=True).stdout)
    pod = read_deployment(str(tmp_path / "chart.yaml"))
    assert list(pod.argv[: len(best["argv"])]) == best["argv"]
    assert pod.flags.items() >= (KEPT | {"--load-mode": "mmap+mlock"}).items()
    assert pod.env == {"GGML_NO_BACKTRACE": "1"}
    assert not [file for file in (values, *tuner_home.rglob("*")) if file.is_file() and b"hunter2" in file.read_bytes()]

    with closing(ProcessLauncher([str(paced_engine)], card=Card("cpu", 0, is_cpu=True))) as launcher:
        running = launcher.start(LaunchSpec(pod.argv, tmp_path / "server.log", pod.env))
        try:
            reply = call(f"{wait_until_serving(running).url}/completion", {"prompt": "Hello there", "n_predict": 8})
        finally:
            running.stop()
    assert reply.json()["timings"]["draft_n"] > 0

    apply = ("apply", compose, "--binary", paced_engine, "--write")
    assert [bool(tuner_json(*apply)["written"]) for _ in range(2)] == [True, False]
    assert read_deployment(str(compose)).flags["--spec-draft-n-max"] == str(best["knobs"]["draft_max"])
    edited = compose.read_text().replace('"1024"', '"2048"')
    compose.write_text(edited)
    assert "--ctx-size: 1024 -> 2048" in tuner(*apply, code=2).stderr
    assert compose.read_text() == edited


def test_a_study_runs_in_pods_while_the_users_deployment_is_paused(cluster, toys, tmp_path):
    args = ["-m", str(toys / "toy.gguf"), "-c", "512", "-np", "1", "-t", "1", "--host", "0.0.0.0"]
    deployment = cluster.deployment(args=args)
    cluster.create(deployment)
    (tmp_path / "chat.yaml").write_text(json.dumps(deployment))
    space = write_space(tmp_path / "space.yaml", ubatch=["own"])
    options = (
        "--space",
        space,
        "--workload",
        write_prompts(tmp_path / "prompts.jsonl", 6, 16),
        "--trials",
        1,
        "--budget",
        "20s",
    )

    result = tuner_json(
        "optimize", "--from", tmp_path / "chat.yaml", "--gpu", "cpu", "--pause", "deployment/chat", *options
    )

    assert [trial["outcome"] for trial in result["trials"]] == ["ok"]  # the node has one GPU, which was the user's
    assert result["recommended"]["decode_tokens_per_s"]["value"] > 0
    eventually(lambda: [name.split("-")[0] for name in cluster.names("pods")] == ["pod/chat"])
