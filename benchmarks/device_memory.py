"""Predicted against measured peak memory on each device, before any launch and after three.

python -m benchmarks.device_memory 'llama-server -m model.gguf -ngl 99 -fa on --rpc A,B' [--gpu 0,1] [--draft FILE]
"""

import argparse
import tempfile
from pathlib import Path

from tuner.core.history import Purpose, Trial
from tuner.core.records import Outcome, Request
from tuner.describe.space import obstacle
from tuner.measure.runner import Runner
from tuner.setup.prepare import prepared
from tuner.setup.settings import Settings

LEARNED = 3
HELLO = (Request("hello", "chat", ({"role": "user", "content": "Say hello."},), 4),)


def points(first, second):
    plain = {"speculation": "none", "split": "layer"}
    return [
        plain | {"context": 8192},
        plain | {"context": 4096, "shares": "1/3", "ubatch": 256},
        plain | {"context": 8192, "split": first},
        plain | {"context": 6144, "shares": "3/1"},
        plain | {"context": 8192, "shares": "2/3", "ubatch": 1024},
        plain | {"context": 8192, "kv_type": "q8_0", "ubatch": 128},
        plain | {"context": 2048, "split": second},
        plain | {"context": 8192, "split": "tensor"},
        plain | {"context": 8192, "speculation": "mtp"},
        plain | {"context": 8192, "speculation": "draft", "draft_device": second},
        plain | {"context": 8192, "speculation": "dflash"},
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("command", "--gpu", "--draft"):
        parser.add_argument(name)
    settings = Settings(**vars(parser.parse_args()))
    with prepared(settings, lambda _: False) as (setup, testbed), tempfile.TemporaryDirectory() as logs:
        runner, trials = Runner(testbed, Path(logs), lambda _: None, HELLO), []
        blind, taught = (setup.fit(testbed.limit_mib, testbed.limits_mib) for _ in range(2))
        print(
            f"{setup.model_name} on {setup.card.name}: measured MiB, and the error before and after {LEARNED} launches"
        )
        for point in points(*setup.baseline.devices[:2]):
            if obstacle("speculation", point["speculation"], setup.baseline, setup.target, setup.drafter):
                continue
            config = setup.baseline.render(point)
            launch = runner.measure(config, Purpose.SEARCH, lambda _: None)
            if len(trials) < LEARNED:
                trials.append(Trial(config, launch.outcome, launch=launch))
                taught.learn(trials)
            elif launch.outcome != Outcome.OK:
                print(point, launch.message)
            else:
                before, after = (fit.estimate(config).by_device_mib for fit in (blind, taught))
                peaks = [(name, mib) for name, mib in launch.peak_memory_by_device_mib.items() if mib]
                errors = (
                    f"{it} {mib:.1f} ({before[it] / mib - 1:+.1%}, {after[it] / mib - 1:+.1%})" for it, mib in peaks
                )
                print(*errors, point, sep="  ")


if __name__ == "__main__":
    main()
