"""The scripted server on a scripted GPU and clock, for commands that measure one config."""

import shlex

from tests.support.cli import write_prompts
from tests.support.scripted import ScriptedEngine
from tuner import api

FLAGS = "-c 2048 -ngl 99 -np 1 --fit off --spec-type ngram-mod --spec-ngram-mod-n-max 4 --spec-ngram-mod-n-min 1"


class Bench:
    def __init__(self, folder):
        self.folder, self.engine = folder, ScriptedEngine(folder)
        self.prompts = write_prompts(folder / "prompts.jsonl", 5, max_tokens=32)
        self.gpu = self.engine.gpu

    def another_build(self, name, *rules):
        """It shows on the same GPU, and follows a scenario of its own."""
        build = ScriptedEngine(self.folder / name, *rules)
        scenario = (build.folder / "scenario.json").rename(self.engine.folder / f"{name}.json")
        script = build.binary.read_text().replace(shlex.quote(str(build.folder / "scenario.json")), str(scenario))
        build.binary.write_text(script)
        return build.binary

    def options(self, flags=FLAGS, **options):
        return {
            "command": self.engine.command(flags),
            "workload": str(self.prompts),
            "machine": self.engine.machine,
            **options,
        }

    def subject(self, flags=FLAGS, **options):
        return api.subject(options=self.options(flags, **options))
