"""From the user's deployment and back into it, on the real engine."""

import json
import os
import shutil
import subprocess
from contextlib import closing

import pytest
from ruamel.yaml import YAML

from tests.deployments.shapes import texts
from tests.support.cli import tuner, tuner_json, write_prompts, write_space
from tests.support.serving import call, eventually, wait_until_serving
from tuner.core.records import Card
from tuner.machine.launchers.base import LaunchSpec
from tuner.machine.launchers.process import ProcessLauncher

pytestmark = pytest.mark.real

TEMPLATE = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: chat}
spec:
  template:
    spec:
      containers:
        - name: server
          image: ghcr.io/ggml-org/llama.cpp:server
          args:
            - --model
            - {{ .Values.model | quote }}
            - --ctx-size
            - "1024"
            - --threads
            - "1"
            - --parallel
            - "1"
            - --spec-type
            - draft-mtp
            - --spec-draft-n-max
            - {{ .Values.depth | quote }}
"""


@pytest.fixture(scope="module")
def studied(paced_engine, toys, helm, tmp_path_factory):
    """A chart that drafts too deep, the result of a study of it in the default space, and where that is stored."""
    folder = tmp_path_factory.mktemp("studied")
    chart = folder / "chat"
    (chart / "templates").mkdir(parents=True)
    (chart / "Chart.yaml").write_text("apiVersion: v2\nname: chat\nversion: 1.0.0\n")
    (chart / "templates" / "deployment.yaml").write_text(TEMPLATE)
    (chart / "values.yaml").write_text(f'model: {toys}/toy-mtp.gguf\ndepth: "16"  # the default\n')
    env = os.environ | {"TUNER_HOME": str(folder / "home"), "PATH": f"{helm.parent}:{os.environ['PATH']}"}
    options = ("--workload", write_prompts(folder / "prompts.jsonl", 9, 32), "--reply-tokens", 32, "--trials", 4)
    result = tuner_json("optimize", "--from", chart, "--binary", paced_engine, "--gpu", "cpu", *options, env=env)
    return chart, result, env


def test_a_study_from_too_deep_a_draft_ends_on_a_shallower_one(studied):
    _, result, _ = studied
    best = result["recommended"]
    assert result["verdict"] == "improved", result
    assert "mtp" in best["knobs"]["speculation"]
    assert best["knobs"]["draft_max"] <= 8
    assert 0 < best["acceptance"] < 1


def test_a_chart_is_studied_edited_rendered_and_serves(studied, paced_engine, helm, tmp_path):
    chart, result, env = studied
    tuner("apply", chart, "--binary", paced_engine, "--write", env=env)
    assert not tuner_json("apply", chart, "--binary", paced_engine, "--write", env=env)["written"]

    rendered = subprocess.run([helm, "template", chart], capture_output=True, text=True, check=True).stdout
    args = list(YAML().load(rendered)["spec"]["template"]["spec"]["containers"][0]["args"])
    assert args == result["recommended"]["argv"] != result["trials"][0]["argv"]
    with closing(ProcessLauncher([str(paced_engine)], card=Card("cpu", 0, is_cpu=True))) as launcher:
        running = launcher.start(LaunchSpec(tuple(args), tmp_path / "server.log"))
        try:
            reply = call(f"{wait_until_serving(running).url}/completion", {"prompt": "Hello there", "n_predict": 8})
        finally:
            running.stop()
    assert reply.json()["timings"]["predicted_n"] == 8


def test_a_chart_that_was_edited_since_its_study_is_left_alone(studied, paced_engine, tmp_path):
    chart, _, env = studied
    chart = shutil.copytree(chart, tmp_path / "chat")
    template = chart / "templates" / "deployment.yaml"
    template.write_text(template.read_text().replace('"1024"', '"2048"'))
    before = texts(chart)
    done = tuner("apply", chart, "--binary", paced_engine, "--write", env=env, code=2)
    assert "--ctx-size: 1024 -> 2048" in done.stderr
    assert texts(chart) == before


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
