"""`tuner bench --url` on a real server that the test has started."""

import json
import socket
from contextlib import closing

import httpx
import pytest
from typer.testing import CliRunner

from tests.support.cli import write_prompts
from tests.support.serving import wait_until_serving
from tuner import api
from tuner.cli.main import app
from tuner.core.errors import BadInput, CannotRun
from tuner.machine.host import HostGpu
from tuner.machine.launchers.base import LaunchSpec
from tuner.machine.launchers.process import ProcessLauncher
from tuner.measure.attached import server_root

KEY = "sk-not-for-output"


@pytest.fixture(scope="module")
def start(engine_v1, tmp_path_factory):
    started = []

    def launch(*argv):
        spec = LaunchSpec(argv, tmp_path_factory.mktemp("server") / "log", {"LLAMA_API_KEY": KEY})
        started.append(ProcessLauncher([str(engine_v1)], card=HostGpu().card).start(spec))
        wait_until_serving(started[-1])
        return started[-1]

    yield launch
    for running in started:
        running.stop()


@pytest.fixture(scope="module")
def running(start, toys):
    return start("-m", str(toys / "toy.gguf"), "-t", "1", "-c", "2048", "-np", "2")


@pytest.mark.real
def test_a_running_server_is_measured_under_load_and_left_running(running, tmp_path):
    prompts = write_prompts(tmp_path / "prompts.jsonl", 24, 16)
    arguments = ["bench", "--url", f"{running.url}/v1", "--workload", str(prompts), "--rounds", "2", "--tasks", "4"]

    def bench(*more):
        return CliRunner().invoke(app, [*arguments, *more], env={"LLAMA_API_KEY": KEY}, catch_exceptions=False)

    done, missed = bench("--concurrency", "2", "--json"), bench("--slo", "e2el:p50<0.001ms")
    document = json.loads(done.stdout)
    config = document["config"]
    assert (done.exit_code, document["load"], config["replies"]) == (0, {"concurrency": 2, "request_rate": None}, 8)
    assert config["output_tokens_per_s"]["value"] > 0 < config["ttft_ms"]["p50"] <= config["ttft_ms"]["p90"]
    assert (missed.exit_code != 0, "misses e2el:p50<0.001ms" in missed.stdout) == (True, True)
    assert "Decode t/s" in missed.stdout and "Peak MiB" not in missed.stdout
    assert "Add --concurrency" in " ".join(missed.stdout.split())
    assert KEY not in done.output + missed.output
    assert httpx.get(f"{running.url}/health", trust_env=False).is_success


@pytest.mark.real
@pytest.mark.parametrize(("options", "repeats"), [({}, False), ({"seed": 0}, True)])
def test_a_second_bench_asks_something_new_unless_a_seed_is_given(running, tmp_path, monkeypatch, options, repeats):
    monkeypatch.setenv("LLAMA_API_KEY", KEY)
    settings = api.load_settings(options={"workload": str(write_prompts(tmp_path / "p.jsonl", 24, 8)), **options})

    def last_seed():
        api.bench_url(running.url, settings, rounds=1, tasks=1)
        slots = httpx.get(f"{running.url}/slots", headers={"Authorization": f"Bearer {KEY}"}, trust_env=False).json()
        return max(slots, key=lambda slot: slot.get("id_task", -1))["params"]["seed"]

    assert (last_seed() == last_seed()) == repeats


@pytest.mark.real
@pytest.mark.parametrize(
    ("key", "path", "words"), [("", "", "wants a key"), ("no", "", "refuses"), (KEY, "/x", "props")]
)
def test_a_server_that_will_not_answer_says_why(running, monkeypatch, key, path, words):
    monkeypatch.setenv("LLAMA_API_KEY", key)
    with pytest.raises(CannotRun, match=words):
        api.bench_url(running.url + path)


@pytest.mark.real
def test_a_router_is_told_from_a_server(start, tmp_path, monkeypatch):
    monkeypatch.setenv("LLAMA_API_KEY", KEY)
    with pytest.raises(CannotRun, match="is a router"):
        api.bench_url(start("--models-dir", str(tmp_path)).url)


def test_a_port_where_nothing_listens_is_named():
    with closing(socket.socket()) as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(CannotRun, match=r"Nothing answers at http://127\.0\.0\.1"):
            api.bench_url(f"127.0.0.1:{reserved.getsockname()[1]}")


@pytest.mark.parametrize("given", ["host:81/m", " http://host:81/m/v1/ ", "HTTP://host:81/m/v1/chat/completions"])
def test_an_address_is_read_as_clients_are_given_it(given):
    assert server_root(given) == "http://host:81/m"


@pytest.mark.parametrize(
    "given", ["", "ftp://host", "host:port", "host:99999", "http://me:hunter2@host", "h?key=hunter2"]
)
def test_what_is_no_address_is_refused_without_its_secret(given):
    with pytest.raises(BadInput, match="--url") as refusal:
        server_root(given)
    assert "hunter2" not in str(refusal.value)
