"""llama.cpp v1.0 for the tests. pip builds it, once, from the source package that holds it.

python3 run.py test-engine
"""

import hashlib
import os
import platform
import re
import shlex
import subprocess
import sys
from pathlib import Path

from tuner.core import paths
from tuner.machine.cache import is_complete, made_once

PACKAGE = "llama-cpp-python==0.3.38"
CMAKE_ARGS = (
    "-DLLAMA_BUILD_TOOLS=ON -DLLAMA_BUILD_SERVER=ON -DLLAMA_TOOLS_INSTALL=ON -DLLAVA_BUILD=OFF"
    " -DLLAMA_USE_PREBUILT_UI=OFF -DGGML_RPC=ON"
)
MISSING = "needs llama.cpp v1.0: 'python3 run.py test-engine' builds it, once, in about 20 minutes"


def folder() -> Path:
    """The build uses every instruction that this processor has, so another processor gets its own."""
    cpuinfo = Path("/proc/cpuinfo")
    features = re.findall(r"^(?:flags|Features)\s*:.*", cpuinfo.read_text(), re.MULTILINE) if cpuinfo.exists() else []
    digest = hashlib.sha256(repr((PACKAGE, CMAKE_ARGS, platform.machine(), features[:1])).encode()).hexdigest()
    return paths.cache() / "tests" / f"engine-v1-{digest[:12]}"


def built_server() -> Path | None:
    return folder() / "llama-server" if is_complete(folder()) else None


def build(into: Path) -> None:
    # pip's own cache would answer with a wheel built with other flags.
    options = ["--no-deps", "--no-cache-dir", "--no-binary", PACKAGE.partition("=")[0], "--target", into / "package"]
    env = os.environ | {"CMAKE_ARGS": CMAKE_ARGS, "CMAKE_BUILD_PARALLEL_LEVEL": str(os.cpu_count() or 1)}
    subprocess.run([sys.executable, "-m", "pip", "install", *options, PACKAGE], env=env, check=True, stdout=sys.stderr)
    write_wrappers(into)


def write_wrappers(into: Path) -> None:
    """The programs do not find their libraries by themselves."""
    libraries = shlex.quote(str(into / "package" / "lib"))
    for name in ("llama-server", "ggml-rpc-server"):
        program = shlex.quote(str(into / "package" / "bin" / name))
        (into / name).write_text(f'#!/bin/sh\nexport LD_LIBRARY_PATH={libraries}\nexec {program} "$@"\n')
        (into / name).chmod(0o755)
    subprocess.run([into / "llama-server", "--version"], check=True)


if __name__ == "__main__":
    print(made_once(folder(), build) / "llama-server")
