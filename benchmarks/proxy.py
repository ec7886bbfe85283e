"""The time that `tuner workload record` adds to the first token, beside the direct route to the same server.

    python -m benchmarks.proxy http://127.0.0.1:8080

Each prompt is sent once to fill the server's cache, and then by both routes in a random order, so the difference within
a pair is the proxy's. Requests follow each other at once, as an agent's do, while the last one is being recorded.
"""

import argparse
import http.client
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tuner.describe.workloads import filler


def first_token_ms(connection: http.client.HTTPConnection, body: bytes) -> float:
    connection.close()  # both routes pay for a new connection, since the server may close an old one at any time
    started = time.perf_counter()
    connection.request("POST", "/v1/chat/completions", body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    next(line for line in response if re.search(rb'"(reasoning_)?content": ?"[^"]', line))
    elapsed_ms = 1000 * (time.perf_counter() - started)
    response.read()
    return elapsed_ms


def measure(urls: list[str], pairs: int, characters: int) -> np.ndarray:
    routes = [http.client.HTTPConnection(url.removeprefix("http://").rstrip("/")) for url in urls]
    messages = [{"role": "user", "content": filler(0, characters)}]
    body = json.dumps({"messages": messages, "max_tokens": 4, "temperature": 0, "stream": True}).encode()
    for route in routes:
        first_token_ms(route, body)
    times, rng = np.zeros((pairs, 2)), random.Random(0)
    for pair in range(pairs):
        for which in rng.sample((0, 1), 2):
            times[pair, which] = first_token_ms(routes[which], body)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("upstream")
    parser.add_argument("--pairs", type=int, default=200)
    parser.add_argument("--characters", type=int, nargs="+", default=[200, 20_000], help="of the prompt")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        options = ["--upstream", given.upstream, "--port", "0", "-o", str(Path(folder, "traffic.jsonl"))]
        command = [sys.executable, "-m", "tuner", "workload", "record", *options]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as proxy:
            try:
                url = re.search(r"http://\S+", proxy.stderr.readline())[0]
                for characters in given.characters:
                    direct, proxied = measure([given.upstream, url], given.pairs, characters).T
                    added, high = np.percentile(proxied - direct, [50, 90])
                    print(
                        f"{characters:,} characters, {given.pairs} pairs: direct {np.median(direct):.1f} ms, through "
                        f"the proxy {np.median(proxied):.1f} ms; added {added:.1f} ms (90th percentile {high:.1f})"
                    )
            finally:
                proxy.send_signal(signal.SIGINT)
            print(proxy.stderr.read(), end="")
    print(f"Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores.")


if __name__ == "__main__":
    main()
