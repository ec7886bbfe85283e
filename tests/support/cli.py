"""The tuner as users run it."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

TUNER = [sys.executable, "-m", "tuner"]


def tuner(*arguments, code=0, **options):
    done = subprocess.run([*TUNER, *map(str, arguments)], capture_output=True, text=True, input="", **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == code, done.stderr
    return done


def tuner_json(*arguments, **options):
    return json.loads(tuner(*arguments, "--json", **options).stdout)


def servers_of(marker):
    """The live processes that have this text among their arguments, and --port."""
    found = (process for process in psutil.process_iter(["cmdline"]) if "--port" in (process.info["cmdline"] or ()))
    return [process for process in found if str(marker) in " ".join(process.info["cmdline"])]


def write_prompts(path, count=24, max_tokens=24):
    from tuner.describe.workloads import filler

    lines = [json.dumps({"prompt": f"Explain this:\n{filler(n, 80)}", "max_tokens": max_tokens}) for n in range(count)]
    path.write_text("\n".join(lines))
    return path


def write_space(path, **knobs):
    path.write_text(json.dumps({"knobs": knobs}))
    return path


def parse_space(written):
    """A space from what its file would hold."""
    from tuner.describe.space_file import load_space

    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "space.yaml")).write_text(json.dumps(written))
        return load_space(str(path))
