import base64
import configparser
import json
import re
import shlex
import subprocess
from xml.etree import ElementTree

import pytest
from prometheus_client.parser import text_string_to_metric_families
from ruamel.yaml import YAML

from tests.support.cli import TUNER, tuner, tuner_json, write_prompts
from tests.support.scripted import ScriptedEngine, when
from tuner.setup.settings import load_settings

NAME = 'a "b" <c> & 50% $d'


@pytest.fixture
def engine(tmp_path):
    return ScriptedEngine(tmp_path)


@pytest.fixture
def given(engine, tmp_path):
    return [
        "--gpu",
        "cpu",
        "--command",
        engine.command("-c 1024"),
        "--workload",
        write_prompts(tmp_path / "p.jsonl", 6),
    ]


def test_a_comparison_ends_in_one_line_with_the_ratio_and_its_interval(given):
    done = tuner("bench", *given, "--against", "-ub 128", "--rounds", 2)
    assert re.findall(r"Round \d, (.):", done.stderr) == list("ABBA")
    assert re.match(r"A runs at [\d.]+× \([\d.]+–[\d.]+\) the speed of B", done.stdout.splitlines()[-1])


@pytest.mark.parametrize("command", ["bench", "verify"])
def test_a_config_that_does_not_load_is_a_finding_in_the_json(engine, given, command):
    engine.follow(when({}, fault="oom-at-load"))
    document = tuner_json(command, *given, code=3)
    assert [finding["kind"] for finding in document["findings"]] == ["out-of-memory"]
    assert (document["config"]["argv"][-2:], document["config"]["decode_tokens_per_s"]) == (["-c", "1024"], None)


def test_a_regression_reaches_every_format_and_a_bad_study_does_not_stop_the_others(
    engine, given, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.yaml").write_text(f"name: '{NAME}'")
    assert "This night is the reference" in tuner("nightly", "mine.yaml", *given, "--no-search").stdout
    engine.follow(when({}, round_ms=60))
    files = ["--junit", "out/j.xml", "--markdown", "out/m.md", "--prometheus", "out/p.prom"]
    document = tuner_json("nightly", "missing.yaml", "mine.yaml", *given, "--no-search", *files, code=3)
    assert [(one["study"], one["status"]) for one in document["studies"]] == [
        ("missing.yaml", "error"),
        (NAME, "regression"),
    ]
    root = ElementTree.parse("out/j.xml").getroot()
    assert (root.get("errors"), root.get("failures"), root[1].get("name")) == ("1", "1", NAME)
    assert root.find(".//testcase[failure]").get("name") == "decode-speed"
    assert r'a "b" \<c\>' in (tmp_path / "out/m.md").read_text()
    metrics = {one.name: one.samples for one in text_string_to_metric_families((tmp_path / "out/p.prom").read_text())}
    assert {"study": NAME, "status": "regression"} in [s.labels for s in metrics["tuner_nightly_status"] if s.value]
    assert metrics["tuner_nightly_round_seconds"][0].value == pytest.approx(0.06, rel=0.05)


def test_the_systemd_units_run_the_same_command_without_its_secrets(tmp_path):
    options = ["--command", "llama-server -m m.gguf --api-key hunter2222", "--image", "llama:cuda", "--at", "4:30"]
    storage = ["--storage", "postgresql://me:hunter3333@db/tuner"]
    printed = tuner("nightly", *options, *storage, "--junit", "50% $x.xml", "--emit", "systemd").stdout
    units = configparser.ConfigParser(strict=False, interpolation=None)
    units.read_string(printed)
    words = shlex.split(units["Service"]["ExecStart"])
    assert words[words.index("--junit") + 1] == "50%% $$x.xml"
    assert not {"--emit", "--at", "--storage"} & set(words)
    assert "hunter" not in printed
    assert units["Service"]["ExecStartPre"] == "-docker pull llama:cuda"
    assert units["Timer"]["OnCalendar"] == "*-*-* 04:30:00"


def test_the_cronjob_carries_the_study_and_its_workload(given, tmp_path):
    printed = tuner("nightly", *given, "--budget", "20m", "--emit", "cronjob").stdout
    files, secret, _, job = YAML(typ="safe").load_all(printed)
    container = job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"][0]
    assert (job["spec"]["schedule"], container["args"]) == ("0 3 * * *", ["/etc/tuner/study-1.yaml", "--yes"])
    (tmp_path / "carried.yaml").write_text(files["data"]["study-1.yaml"])
    settings = load_settings(str(tmp_path / "carried.yaml"))
    assert (settings.command, settings.budget) == (given[3], 1200)
    assert (files["data"].keys(), secret["kind"]) == ({"study-1.yaml"}, "Secret")
    assert base64.b64decode(secret["data"][settings.workload.removeprefix("/etc/tuner/")]) == given[-1].read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--emit", "systemd", "--at", "25:00"], "not a time of day"),
        (["--emit", "systemd", "--accept"], "never report"),
        (["--emit", "cronjob"], "cannot run the Docker launcher"),
        (["--json", "--markdown", "-"], "one format"),
    ],
)
def test_nightly_refuses(arguments, message):
    assert message in tuner("nightly", "nightly", *arguments, code=2).stderr


@pytest.mark.real
def test_a_night_carries_the_config_over_the_flag_rename(engine_8646, engine_9222, toys, tmp_path):
    flags = "-c 512 -t 1 -np 1 --spec-type ngram-mod --spec-ngram-size-n 8 --draft-max 6 --draft-min 1"
    prompts = write_prompts(tmp_path / "p.jsonl", 3, max_tokens=16)
    given = ["--gpu", "cpu", "--command", f"llama-server -m {toys}/toy-dense.gguf {flags}", "--workload", prompts]
    given += ["--budget", "8s", "--no-search", "--json"]
    first, second = (
        json.loads(subprocess.run([*TUNER, "nightly", *given, "--binary", one], stdout=subprocess.PIPE).stdout)[
            "studies"
        ][0]
        for one in (engine_8646, engine_9222)
    )
    assert first["status"] == "reference"
    assert second["status"] != "failed"  # which of the two is faster depends on the machine
    assert "--spec-ngram-mod-n-max 6" in " ".join(second["argv"])
    assert second["comparisons"][0]["against"] == "the last good engine"
    assert second["comparisons"][0]["rounds"] >= 1
