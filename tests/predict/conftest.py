"""A real server without the tuner's own launcher and guards, so that the models meet the engine alone."""

import contextlib
import functools
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import httpx
import pytest
from httpx_sse import connect_sse

from tests.support.rpc import free_port, rpc_devices
from tuner.describe.engine import Engine
from tuner.describe.gguf import read_shape
from tuner.describe.knobs import DRAFTER, Baseline
from tuner.measure.stream import StreamReader


def shape_of(path):
    return path and read_shape(path, lambda name: Path(name).open("rb"))


class BareServer:
    def __init__(self, process, client, log_path, engine, argv):
        self.process, self.client, self.log_path = process, client, log_path
        self.engine, self.command = engine, engine.split(argv)

    def baseline(self, *, on_cpu=True):
        """Its command, as the tuner reads it."""
        target, drafter = (shape_of(self.command.value(flag)) for flag in ("--model", DRAFTER))
        return Baseline(
            self.engine, self.command, target.layers, on_cpu=on_cpu, target_shape=target, drafter_shape=drafter
        )

    def tokenize(self, text):
        return self.client.post("/tokenize", json={"content": text}).json()["tokens"]

    def complete(self, prompt_ids, tokens, **fields):
        body = {"prompt": prompt_ids, "n_predict": tokens, "temperature": 0, "cache_prompt": False, "ignore_eos": True}
        body |= {"stream": True, "timings_per_token": True, "return_tokens": True, **fields}
        reader = StreamReader()
        with connect_sse(self.client, "POST", "/completion", json=body) as events:
            for event in events.iter_sse():
                reader.feed(event.data, 0)
        return replace(reader.reply(0), prompt_ids=tuple(prompt_ids))


@pytest.fixture
def binary(request):
    """v1.0, unless a test gives another engine's fixture as this one's parameter."""
    return request.getfixturevalue(getattr(request, "param", "engine_v1"))


@pytest.fixture(scope="module")
def on_device(engine_v1):
    """Flags that put a model on an RPC device, among whose buffers the server divides it as among a GPU's."""
    with rpc_devices(engine_v1, 1) as (flag, _):
        yield f"{flag} -ngl 99"


@functools.cache
def probed(binary):
    return Engine.from_help(subprocess.run([binary, "--help"], capture_output=True, text=True, check=True).stdout)


@pytest.fixture
def serve(binary, tmp_path):
    @contextlib.contextmanager
    def start(model, flags):
        port = free_port()
        log_path = tmp_path / f"{port}.log"
        common = f"--host 127.0.0.1 --port {port} -t 1 -np 1 -c 2048 --fit off --cache-ram 0 --no-warmup -lv 4"
        argv = ["-m", str(model), *f"{common} {flags}".split()]
        with log_path.open("wb") as log:
            process = subprocess.Popen([binary, *argv], stdout=log, stderr=log)
        options = {"trust_env": False, "timeout": 300, "headers": {"Connection": "close"}}
        try:
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", **options) as client:
                while True:
                    assert process.poll() is None, log_path.read_text(errors="replace")
                    with contextlib.suppress(httpx.TransportError):
                        if client.get("/health").is_success:
                            break
                    time.sleep(0.05)
                yield BareServer(process, client, log_path, probed(binary), argv)
        finally:
            process.terminate()
            process.wait()

    return start
