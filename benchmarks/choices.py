"""Launches of a study with three quantisations and two drafters, against those with one of each, on the simulated card.

python -m benchmarks.choices
"""

import os
import tempfile

from tests.support.simulated import SimulatedTestbed, setup_of, study, with_choices

FLAGS, DRAFTER = "-c 16384 -ngl 99", "qwen3.6-27b-dflash-q8_0"
OTHERS = {"models": ["qwen3.8-27b-ud-q4_k_m", "qwen3.8-27b-ud-q3_k_xl"], "drafters": {"second": DRAFTER}}
TRUTH = {
    "acceptance": lambda knobs: 0.9 if "drafter" in knobs else 0.7,
    "slowness": lambda knobs: 0.7 if "model" in knobs else 1,
    "launch_noise": 0.01,
}


def main():
    for budget_s in (600, 1800):
        own = {"model": "qwen3.8-27b-ud-q4_k_xl", "drafter": DRAFTER, "held_out": 48, "budget": budget_s}
        for name, setup in (("one pair", setup_of(FLAGS, **own)), ("3 by 2", with_choices(FLAGS, **OTHERS, **own))):
            with tempfile.TemporaryDirectory() as home:
                os.environ["TUNER_HOME"] = home
                result = study(testbed := SimulatedTestbed(setup, **TRUTH))
            drafter = result.recommended.config.files.get("drafter")
            print(f"{budget_s} s, {name}: {len(result.trials)} trials, {len(testbed.launched)} launches, {drafter}")


if __name__ == "__main__":
    main()
