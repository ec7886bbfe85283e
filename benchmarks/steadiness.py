"""How often `tuner verify` catches a real server that runs at half speed again and again, and accuses a steady one.

python -m benchmarks.steadiness LLAMA_SERVER MODEL [--pace-ms 20] [--tries 2] [--at-once 4] [--only steady]

Runs that go on at once are each other's busy machine. Without --pace-ms the server is bound by the processor.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SUPPORT = Path(__file__).parent.parent / "tests" / "support"
REPLY_TOKENS = 24
PASSES = REPLY_TOKENS + 1  # in a request
SERVERS = {
    "steady": "SPELL_PERIOD=1 SPELL_LENGTH=0",
    "4 of 8 requests": f"SPELL_BY_PASSES=1 SPELL_PERIOD={8 * PASSES} SPELL_LENGTH={4 * PASSES}",
    "4 of 50 requests": f"SPELL_BY_PASSES=1 SPELL_PERIOD={50 * PASSES} SPELL_LENGTH={4 * PASSES}",
    "16 of 20 requests": f"SPELL_BY_PASSES=1 SPELL_PERIOD={20 * PASSES} SPELL_LENGTH={16 * PASSES}",
    "5 of 13 seconds": "SPELL_PERIOD=13 SPELL_LENGTH=5",
    "20 of 60 seconds": "SPELL_PERIOD=60 SPELL_LENGTH=20",
}


def verdict(spells: str, libraries: Path, given: argparse.Namespace) -> str:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        server, prompts = folder / "llama-server", folder / "prompts.jsonl"
        preload = shlex.quote(f"{libraries}/slow_spells.so {libraries}/pace.so")
        server.write_text(
            f"#!/bin/sh\nexport {spells} PACE_MS={given.pace_ms} LD_PRELOAD={preload}\n"
            f'exec {shlex.quote(given.server)} "$@"\n'
        )
        server.chmod(0o755)
        lines = ({"prompt": f"Write story number {number}.", "max_tokens": REPLY_TOKENS} for number in range(24))
        prompts.write_text("\n".join(map(json.dumps, lines)))
        command = shlex.join([str(server), "-m", given.model, "-c", "512", "-t", "1", "-np", "1"])
        options = ["--gpu", "cpu", "--command", command, "--workload", str(prompts), "--budget", "150s", "--json"]
        done = subprocess.run(
            [sys.executable, "-m", "tuner", "verify", *options],
            env=os.environ | {"TUNER_HOME": name},
            capture_output=True,
            text=True,
        )
    if not done.stdout:
        sys.exit(done.stderr)
    found = json.loads(done.stdout)
    print(spells, *(one["message"] for one in found["findings"] + found["unchecked"]), file=sys.stderr)
    return found["findings"][0]["kind"] if found["findings"] else "not checked" if found["unchecked"] else "passed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server")
    parser.add_argument("model")
    parser.add_argument("--pace-ms", type=int, default=0)
    parser.add_argument("--tries", type=int, default=2)
    parser.add_argument("--at-once", type=int, default=4)
    parser.add_argument("--only", nargs="+", choices=SERVERS, default=list(SERVERS))
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as libraries, ThreadPoolExecutor(given.at_once) as pool:
        for name in ("slow_spells", "pace"):
            subprocess.run(
                ["cc", "-shared", "-fPIC", "-o", f"{libraries}/{name}.so", SUPPORT / f"{name}.c"], check=True
            )
        runs = {
            name: [pool.submit(verdict, SERVERS[name], Path(libraries), given) for _ in range(given.tries)]
            for name in given.only
        }
        for name, tries in runs.items():
            counts = Counter(one.result() for one in tries)
            print(f"| {name} | {', '.join(f'{count} {result}' for result, count in counts.most_common())} |")


if __name__ == "__main__":
    main()
