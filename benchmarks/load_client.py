"""The tuner's figures beside AIPerf's on the same server and prompts, and the client's own processor time.

    python -m benchmarks.load_client agree --aiperf VENV/bin/aiperf --tokenizer NAME -- llama-server -m model.gguf
    python -m benchmarks.load_client cpu -- llama-server -m model.gguf

Install AIPerf in an environment of its own. The script starts the server, and sets its slots and its context.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from random import Random

from tuner.core.history import Purpose
from tuner.core.records import Config, Load, Request, Task
from tuner.describe.engine import Engine
from tuner.describe.workloads import filler
from tuner.machine.host import HostGpu
from tuner.machine.launchers.base import LaunchSpec
from tuner.machine.launchers.process import ProcessLauncher
from tuner.measure.attached import AttachedTestbed
from tuner.measure.client import Client
from tuner.measure.clock import Clock
from tuner.measure.live_testbed import LiveTestbed
from tuner.measure.runner import Runner, Session
from tuner.prove.figures import figures

PROMPT_CHARACTERS, SLOT_TOKENS = 200, 384
FIELDS = {"ignore_eos": True, "temperature": 0}


def tasks_of(count: int, reply_tokens: int) -> list[Task]:
    """Replies differ in length, as real ones do. Users who stay in step race each other into one batch."""
    lengths = [round(reply_tokens * Random(number).uniform(0.5, 1.5)) for number in range(count)]
    prompts = (filler(number, PROMPT_CHARACTERS)[:PROMPT_CHARACTERS] for number in range(count))
    return [
        (Request(str(number), "chat", ({"role": "user", "content": prompt},), lengths[number], FIELDS),)
        for number, prompt in enumerate(prompts)
    ]


def slots(count: int) -> tuple[str, ...]:
    return "-np", str(count), "-c", str(count * SLOT_TOKENS), "--cache-ram", "0"


@contextmanager
def served(command: Sequence[str], folder: Path) -> Iterator[str]:
    running = ProcessLauncher(command[:1], card=HostGpu().card).start(
        LaunchSpec((*command[1:], *slots(4)), folder / "server.log")
    )
    client = Client(running.url, None, 30, Clock())
    try:
        while not client.run(client.is_healthy()):
            if running.exit():
                raise SystemExit(running.log())
            time.sleep(0.1)
        yield running.url
    finally:
        client.close()
        running.stop()


def by_tuner(url: str, tasks: list[Task], users: int, folder: Path) -> tuple[float, float]:
    testbed = AttachedTestbed(url, None, 30, Clock())
    runner = Runner(testbed, folder, lambda _: None, tasks_of(len(tasks) + 1, 8)[-1])
    found = figures([runner.measure(testbed.config, Purpose.CONFIRM, lambda it: it.serve(tasks, Load(users)))])
    return found.output_tokens_per_s.value, found.ttft_ms.p50


def by_aiperf(url: str, tasks: list[Task], users: int, folder: Path, given: argparse.Namespace) -> tuple[float, float]:
    prompts, artifacts = folder / "prompts.jsonl", folder / f"aiperf-{users}"
    rows = ({"text": request.messages[0]["content"], "output_length": request.max_tokens} for (request,) in tasks)
    prompts.write_text("\n".join(map(json.dumps, rows)))
    options = {
        "--url": url,
        "--model": "model",
        "--tokenizer": given.tokenizer,
        "--endpoint-type": "chat",
        "--input-file": prompts,
        "--custom-dataset-type": "single_turn",
        "--dataset-sampling-strategy": "sequential",
        "--extra-inputs": json.dumps(FIELDS | {"cache_prompt": False}),
        "--concurrency": users,
        "--request-count": len(tasks),
        "--workers-max": 1,
        "--record-processors": 1,
        "--ui": "none",
        "--artifact-dir": artifacts,
    }
    switches = ["--streaming", "--use-server-token-count", "--no-gpu-telemetry", "--no-server-metrics"]
    words = [str(word) for pair in options.items() for word in pair]
    done = subprocess.run([given.aiperf, "profile", *words, *switches], capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit((done.stdout + done.stderr)[-3000:])
    found = json.loads((artifacts / "profile_export_aiperf.json").read_text())
    return found["output_token_throughput"]["avg"], found["time_to_first_token"]["p50"]


def agree(given: argparse.Namespace, folder: Path) -> None:
    print("Users  Tokens/s: tuner  AIPerf  difference   Median TTFT, ms: tuner  AIPerf  difference")
    with served(given.command, folder) as url:
        for users in given.users or (1, 4):
            tasks = tasks_of(given.requests * users, given.reply_tokens)
            rate, ttft = by_tuner(url, tasks, users, folder)
            their_rate, their_ttft = by_aiperf(url, tasks, users, folder, given)
            print(
                f"{users:5} {rate:16.2f} {their_rate:7.2f} {rate / their_rate - 1:+11.1%} "
                f"{ttft:24.1f} {their_ttft:7.1f} {ttft / their_ttft - 1:+11.1%}",
                flush=True,
            )


def cpu(given: argparse.Namespace, folder: Path) -> None:
    """Of the whole process, with the watchdog, from the first request to the last."""
    (users,), gpu = given.users or (64,), HostGpu()
    launcher = ProcessLauncher(given.command[:1], card=gpu.card)
    testbed = LiveTestbed(launcher, gpu, Engine.from_help(launcher.run(["--help"])))
    tasks = tasks_of(given.requests * users, given.reply_tokens)
    marks: list[tuple[float, float]] = []

    def mark(*_: object) -> None:
        marks.append((time.monotonic(), time.process_time()))

    def work(session: Session) -> None:
        session.serve(tasks, Load(users), limit=mark)

    config = Config((*given.command[1:], *slots(users)), {"speculation": "none", "kv_type": "f16"})
    launch = Runner(testbed, folder, lambda _: None, ()).measure(config, Purpose.CONFIRM, work, as_it_is=True)
    if not launch.counted:
        raise SystemExit(launch.message)
    rate = figures([launch]).output_tokens_per_s.value
    share = (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0])
    print(f"{users} users, {rate:.0f} tokens a second: {share:.1%} of a core.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=("agree", "cpu"))
    parser.add_argument("command", nargs="+")
    parser.add_argument("--aiperf", default="aiperf")
    parser.add_argument("--tokenizer", default="builtin", help="AIPerf loads one, though the server counts the tokens")
    parser.add_argument("--users", type=int, action="append")
    parser.add_argument("--requests", type=int, default=10, help="for each user")
    parser.add_argument("--reply-tokens", type=int, default=32)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        {"agree": agree, "cpu": cpu}[given.benchmark](given, Path(folder))
    print(f"On {HostGpu().card.name}, {os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}.")


if __name__ == "__main__":
    main()
