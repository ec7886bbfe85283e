"""The chart and the Compose file. No image is built here, so their commands are given to the CLI's own parser."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import typer
from ruamel.yaml import YAML

from tests.support.conda import conda_tool
from tuner.cli.main import app
from tuner.cli.serve import DEFAULT_PORT
from tuner.service.offers import load_offers

pytestmark = pytest.mark.real

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts" / "tuner"
COMMAND = """llama-server -m '/models/{{ é }} <&>.gguf' --chat-template-kwargs '{"a": "$(b)"}'"""
VALUES = {
    "studies": {"chat": {"command": COMMAND, "workload": "prompts.jsonl", "min_context": 1048576}},
    "presets": ["qwen-mtp"],
    "files": {"prompts.jsonl": '{"prompt": "Hi"}\n'},
    "workers": {"gpu": None, "big": {"replicas": 2, "gpu": 5090, "nodeSelector": {"card": "5090"}}},
    "nightly": {"enabled": True, "studies": ["chat"], "args": ["--no-search"]},
    "dataClaim": "downloads",
    "volumes": [{"name": "models", "hostPath": {"path": "/models"}}],
    "volumeMounts": [{"name": "models", "mountPath": "/models"}],
}


def parsed(arguments):
    name, *rest = arguments
    return typer.main.get_command(app).commands[name].make_context(name, rest).params


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def rendered(helm, tmp_path):
    (tmp_path / "values.json").write_text(json.dumps(VALUES))
    return output(helm, "template", "runner", CHART, "--values", tmp_path / "values.json")


def test_the_chart_runs_commands_that_the_cli_takes_on_studies_that_it_reads(helm, rendered, tmp_path):
    output(helm, "lint", "--strict", CHART)
    objects = {(one["kind"], one["metadata"]["name"]): one for one in YAML(typ="safe").load_all(rendered)}

    def container(spec):
        return spec["template"]["spec"]["containers"][0]

    service = container(objects["Deployment", "runner"]["spec"])
    serve = parsed(service["args"])
    assert (list(serve["studies"]), serve["no_worker"]) == (["/etc/tuner/chat.yaml", "qwen-mtp"], True)
    assert service["ports"][0]["containerPort"] == serve["port"]
    assert ("Deployment", "runner-worker-gpu") not in objects
    worker = container(objects["Deployment", "runner-worker-big"]["spec"])
    assert (parsed(worker["args"])["gpu"], [one["name"] for one in worker["env"]]) == ("5090", ["TUNER_STORAGE"])
    nightly = parsed(container(objects["CronJob", "runner-nightly"]["spec"]["jobTemplate"]["spec"])["args"])
    assert (list(nightly["studies"]), nightly["no_search"], nightly["yes"]) == (["/etc/tuner/chat.yaml"], True, True)

    studies, files = objects["ConfigMap", "runner"]["data"], objects["Secret", "runner-files"]["stringData"]
    assert (studies.keys(), files.keys()) == ({"chat.yaml"}, {"prompts.jsonl"})
    for name, text in (studies | files).items():
        (tmp_path / name).write_text(text)
    settings = load_offers([str(tmp_path / "chat.yaml")])["chat"].settings
    assert (settings.command, settings.min_context) == (COMMAND, 1048576)
    assert settings.workload == str(tmp_path / "prompts.jsonl")


def test_a_real_api_server_takes_the_charts_objects(helm, rendered, cluster):
    for manifest, count in ((rendered, 6), (output(helm, "template", "runner", CHART), 5)):
        created = cluster.kubectl("create", "--dry-run=server", "--validate=strict", "-f", "-", given=manifest)
        assert created.count("created") == count


def test_the_compose_file_needs_its_secrets_and_runs_commands_that_the_cli_takes():
    command = [conda_tool("docker-compose", "docker-compose"), "--profile", "nightly", "config", "--format", "json"]
    env = {"PATH": os.environ["PATH"], "TUNER_DB_PASSWORD": "p@ss/word"}
    assert "choose a token" in subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True).stderr
    services = json.loads(output(*command, cwd=ROOT, env=env | {"TUNER_TOKEN": "t" * 16}))["services"]
    for name in ("service", "nightly"):
        [study] = parsed(services[name]["command"])["studies"]
        assert load_offers([study.replace("/etc/tuner", str(ROOT / "studies"))])
    assert parsed(services["worker"]["command"])["yes"]
    published = [(port["host_ip"], port["target"]) for one in services.values() for port in one.get("ports", ())]
    assert published == [("127.0.0.1", DEFAULT_PORT)]
