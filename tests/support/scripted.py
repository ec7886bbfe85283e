"""Sets up the scripted server, a model file for it, and a GPU that shows what it holds.

engine = ScriptedEngine(tmp_path, when({"--ubatch-size": 256}, round_ms=10, fault="dies-at-depth"))
{"command": engine.command("-c 2048"), "machine": engine.machine}  # options: its GPU, and a clock that it drives
engine.runner("-c 2048")  # or a Runner and a Baseline, on the same clock
"""

import json
import shlex
import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import cache

import gguf
import numpy as np
import psutil

from tests.support import scripted_server
from tests.support.scripted_clock import ScriptedClock
from tuner.core.records import Card
from tuner.describe.engine import Engine
from tuner.describe.knobs import Baseline
from tuner.describe.workloads.material import warmup
from tuner.machine.gpu import Gpu, Reading
from tuner.machine.host import HostGpu
from tuner.machine.launchers.process import ProcessLauncher
from tuner.measure.live_testbed import LiveTestbed
from tuner.measure.runner import Runner
from tuner.setup.machine import Machine


def when(flags, **behaviour):
    """A rule: where these long flags match these regular expressions, it behaves so. Later rules win."""
    assert behaviour.keys() <= scripted_server.BEHAVIOUR.keys()
    assert behaviour.get("fault", "") in ("", *scripted_server.FAULTS)
    return {"when": flags, **behaviour}


class ScriptedEngine:
    def __init__(self, folder, *rules):
        self.folder = folder / "scripted"
        self.folder.mkdir(parents=True)
        self.binary, self.model = self.folder / "llama-server", self.folder / "model.gguf"
        self.gpu = ScriptedGpu(self.folder / "gpu.json")
        self.machine = ScriptedMachine(self.gpu)
        self.clock = self.machine.clock
        self.follow(*rules)
        words = [sys.executable, "-IS", scripted_server.__file__, str(self.folder / "scenario.json")]
        self.binary.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        self.binary.chmod(0o755)
        _write_model(self.model)

    def follow(self, *rules):
        """From the next launch on."""
        (self.folder / "scenario.json").write_text(json.dumps(rules))

    def command(self, flags=""):
        return f"{shlex.join([str(self.binary), '-m', str(self.model)])} {flags}"

    def runner(self, flags="", *, on_cpu=False, **options):
        argv = shlex.split(self.command(flags))[1:]
        return runner_for(
            self.binary, argv, self.folder, HostGpu() if on_cpu else self.gpu, clock=self.clock, **options
        )


class ScriptedGpu(Gpu):
    card = Card("Scripted GPU", 24_000, power_limit_w=175)

    def __init__(self, state):
        self._state = state
        self.others = ()  # its tenants

    def read(self):
        state = json.loads(self._state.read_text()) if self._state.exists() else None
        if state is None or not psutil.pid_exists(state["pid"]):
            return Reading(0, self.card.total_mib)
        return Reading(state["used_mib"], self.card.total_mib - state["used_mib"], throttled=state["throttled"])

    def tenants(self):
        return self.others


class ScriptedMachine(Machine):
    patience_s = 0

    def __init__(self, gpu):
        self.gpu, self.clock = gpu, ScriptedClock()
        self.wishes = []

    def select_gpu(self, wanted):
        self.wishes.append(wanted)
        return HostGpu() if wanted == "cpu" and not self.gpu.card.is_cpu else self.gpu

    def hold(self, card):
        """No lock is taken, since tests that run side by side all have this card."""
        return nullcontext()


class KeepingRunner(Runner):
    """Keeps its launches in a list."""

    def __init__(self, testbed, logs):
        self.launches = []
        super().__init__(testbed, logs, self.launches.append, (replace(warmup()[0][0], max_tokens=8),))


def runner_for(binary, argv, folder, gpu=None, **options):
    """A Runner and a Baseline for any engine, real or scripted."""
    gpu = gpu or HostGpu()
    engine = _probe(binary)
    testbed = LiveTestbed(ProcessLauncher([str(binary)], card=gpu.card), gpu, engine, **options)
    base = Baseline(engine, engine.split([str(word) for word in argv]), scripted_server.LAYERS, on_cpu=gpu.card.is_cpu)
    return KeepingRunner(testbed, folder / "logs"), base


@cache
def _probe(binary):
    return Engine.from_help(ProcessLauncher([str(binary)], card=HostGpu().card).run(["--help"]))


def _write_model(path):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name("Scripted")
    writer.add_block_count(scripted_server.LAYERS)
    writer.add_context_length(scripted_server.TRAINED_CONTEXT)
    writer.add_embedding_length(128)
    writer.add_feed_forward_length(128)
    writer.add_head_count(1)
    writer.add_head_count_kv(1)
    writer.add_vocab_size(128)
    layers = [f"blk.{n}.{part}" for n in range(scripted_server.LAYERS) for part in ("attn_k", "attn_v", "ffn_up")]
    for name in ("token_embd", *layers):
        writer.add_tensor(f"{name}.weight", np.zeros((128, 128), np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
