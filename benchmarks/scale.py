"""How each reader's time and memory grow with its input: python -m benchmarks.scale [--only NAME] [--times 10]

The inputs are made up. Time is this process's CPU time, the least of several readings, so that other work on the
machine counts for little. Memory is the peak of Python's allocations during one more reading, by tracemalloc.
"""

import argparse
import gzip
import json
import os
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gguf
import numpy as np

from tuner.core.paths import shipped
from tuner.deployments import read_deployment
from tuner.deployments.editor import origins, set_flags
from tuner.deployments.mentions import page
from tuner.deployments.secrets import masked
from tuner.deployments.source import Source
from tuner.describe.flags import known_flags
from tuner.describe.gguf import read_shape
from tuner.describe.help_text import parse_help
from tuner.describe.space_file import load_space
from tuner.describe.workloads import load_workload
from tuner.machine.host import HostGpu
from tuner.measure.stream import StreamReader
from tuner.setup.recording import read_recording
from tuner.setup.settings import load_settings

SLACK = 1.5  # growth beyond this multiple of the input's own is a failure
COMMAND = "llama-server -m a.gguf -c 8192 -ub 512 -ctk q8_0 --jinja"
PROMPT = "Explain the tides of the North Sea. " * 110

Reading = Callable[[], object]
Case = Callable[[Path, int], Reading]
"""Writes an input of so many parts into a folder, and returns what reads it."""


def text_file(name: str, read: Callable[[str], object], head: str, part: str, tail: str = "") -> Case:
    """In each copy of the part, @ stands for its number."""

    def case(folder: Path, count: int) -> Reading:
        parts = "".join(part.replace("@", str(number)) for number in range(count))
        (folder / name).write_text(head + parts + tail, encoding="utf-8")
        return partial(read, str(folder / name))

    return case


def first_server(path: str) -> object:
    return read_deployment(path, select="m0")


def inspect(path: str) -> object:
    page.cache_clear()
    return origins(Source(path)), masked(Path(path).read_text(encoding="utf-8"))


def apply(path: str) -> None:
    page.cache_clear()
    source, saved = Source(path), Path(path).read_bytes()
    set_flags(source, known_flags().split([*source.server.argv, "-c", "4096", "-t", "4"]), known_flags()).files.write()
    Path(path).write_bytes(saved)


def prompt_folder(folder: Path, count: int) -> Reading:
    for number in range(count):
        (folder / f"{number}.txt").write_text(f"{number} {PROMPT}", encoding="utf-8")
    return partial(load_workload, str(folder))


def model(folder: Path, count: int) -> Reading:
    writer = gguf.GGUFWriter(folder / "a.gguf", "llama")
    layers = count // 4000
    for key, value in {"block_count": layers, "embedding_length": 64, "attention.head_count": 4}.items():
        writer.add_uint32(f"llama.{key}", value)
    writer.add_token_list([f"token {number}" for number in range(count)])
    for number in range(12 * layers):
        writer.add_tensor(f"blk.{number // 12}.part{number % 12}.weight", np.zeros(8, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return partial(read_shape, str(folder / "a.gguf"), lambda path: Path(path).open("rb"))


def recording(folder: Path, count: int) -> Reading:
    with gzip.open(shipped("studies") / "recordings" / "h100.jsonl.gz") as file:
        header, launch = file.readline(), file.readline()
    (folder / "a.gz").write_bytes(gzip.compress(header) + gzip.compress(launch) * count)
    return partial(read_recording, folder / "a.gz")


def stream(_: Path, count: int) -> Reading:
    timings = [{"prompt_n": 9, "prompt_ms": 9.0, "predicted_n": n + 1, "predicted_ms": 9.0 * n} for n in range(count)]
    events = [json.dumps({"choices": [{"delta": {"content": " word"}}], "timings": one}) for one in timings]

    def read() -> object:
        reader = StreamReader()
        for event in (*events, "[DONE]"):
            reader.feed(event, 1)
        return reader.reply(1)

    return read


REQUEST = json.dumps({"prompt": f"@ {PROMPT}"})
OPTION = f"{'--option-@ N':40}what it does (default: 1)\n{'':40}(env: LLAMA_ARG_@)\n"
POD = f"apiVersion: v1\nkind: Pod\nspec:\n  containers:\n    - command: [{COMMAND.replace(' ', ', ')}]\n"
CONFIG_MAP = "---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: c@\ndata:\n  mode: fast\n  size: '@'\n"
SIDECAR = "---\nkind: Pod\nspec:\n  containers:\n    - {image: proxy, envFrom: [configMapRef: {name: c@}]}\n"
OBJECTS = CONFIG_MAP + SIDECAR
SERVICE = f"  m@:\n    image: llama.cpp\n    environment: [A=@]\n    command: {COMMAND}\n"
BLOCK = 'export A@="${B@:-@}"\nif [ -n "$A@" ]; then\n  mkdir -p "/srv/$A@" | tee log\nfi\n'
CASES: dict[str, tuple[int, str, Case]] = {
    "Study file": (20, "entries", text_file("a.yaml", load_settings, "set:\n", "  - key@=1\n")),
    "Space file": (100, "values", text_file("a.yaml", load_space, "knobs:\n  ubatch:\n", "    - 1@\n")),
    "Workload, JSON Lines": (200, "prompts of 4 kB", text_file("a.jsonl", load_workload, "", f"{REQUEST}\n")),
    "Workload, JSON array": (200, "prompts", text_file("a.json", load_workload, "[", f"{REQUEST},", f"{REQUEST}]")),
    "Workload, folder": (200, "files", prompt_folder),
    "GGUF header": (250_000, "tokens, 744 tensors", model),
    "`--help`": (300, "flags", text_file("a", lambda path: parse_help(Path(path).read_text()), "", OPTION)),
    "Recording": (50, "launches", recording),
    "Streamed reply": (2000, "events", stream),
    "Manifests": (10, "pods, each with a ConfigMap", text_file("a.yaml", read_deployment, POD, OBJECTS)),
    "Compose": (20, "services", text_file("a.yaml", first_server, "services:\n", SERVICE)),
    "llama-swap": (20, "models", text_file("a.yaml", first_server, "models:\n", f"  m@:\n    cmd: {COMMAND}\n")),
    "Router presets": (20, "models", text_file("a.ini", first_server, "", "[m@]\nmodel = @.gguf\nc = 8192\n")),
    "systemd unit": (
        50,
        "variables",
        text_file("a.service", read_deployment, "[Service]\n", "Environment=A@=1\n", f"ExecStart={COMMAND}\n"),
    ),
    "sh script": (50, "blocks of 4 lines", text_file("a.sh", read_deployment, "", BLOCK, COMMAND)),
    "Batch file": (50, "blocks", text_file("a.bat", read_deployment, "", "set A@=1\nif %A@%==1 md x\n", COMMAND)),
    "PowerShell": (50, "blocks", text_file("a.ps1", read_deployment, "", "$A@ = 1\nif ($A@) { md x }\n", COMMAND)),
    "`inspect`, manifests": (10, "pods, each with a ConfigMap", text_file("a.yaml", inspect, POD, OBJECTS)),
    "`apply`, manifests": (10, "pods, each with a ConfigMap", text_file("a.yaml", apply, POD, OBJECTS)),
    "`apply`, sh script": (50, "blocks", text_file("a.sh", apply, "", BLOCK, COMMAND)),
}


def cost(case: Case, count: int, repeats: int) -> tuple[float, float]:
    """CPU milliseconds, and MiB."""
    with tempfile.TemporaryDirectory() as folder:
        read, times_s = case(Path(folder), count), []
        for _ in range(repeats):
            started = time.process_time()
            read()
            times_s.append(time.process_time() - started)
        tracemalloc.start()
        read()
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return 1000 * min(times_s), peak_bytes / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="the readers whose name holds this")
    parser.add_argument("--times", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    print(f"{HostGpu().card.name}, {os.cpu_count()} cores, Python {sys.version.split()[0]}\n")
    print(f"| Reader | Usual size | CPU ms | At {options.times}x | Growth | Peak MiB | At {options.times}x | Growth |")
    print("| --- " * 8 + "|")
    steep = []
    for name, (count, unit, case) in CASES.items():
        if options.only in name:
            ms, mib = cost(case, count, options.repeats)
            more_ms, more_mib = cost(case, count * options.times, options.repeats)
            time_cells = f"{ms:,.1f} | {more_ms:,.1f} | {more_ms / ms:.1f}"
            memory_cells = f"{mib:.2f} | {more_mib:.2f} | {more_mib / mib:.1f}"
            print(f"| {name} | {count:,} {unit} | {time_cells} | {memory_cells} |", flush=True)
            steep += [name] * (max(more_ms / ms, more_mib / mib) > SLACK * options.times)
    if steep:
        sys.exit(f"These grow faster than their input: {', '.join(steep)}.")


if __name__ == "__main__":
    main()
