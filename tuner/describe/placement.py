"""The placement knob: which weights stay on the CPU.

gpu        everything is on the GPU
layers:N   N layers are on the GPU (-ngl)
experts:N  the experts of the first N layers are on the CPU (--n-cpu-moe)
ffn:N      the feed-forward weights of the first N layers are on the CPU (--n-cpu-ffn, or --override-tensor)
fit        the server decides at each start (--fit)
own        a mix of the user's that none of these describes
"""

import re

from tuner.describe.command import Command
from tuner.describe.engine import Engine

FLAGS = frozenset({"--n-gpu-layers", "--cpu-moe", "--n-cpu-moe", "--n-cpu-ffn", "--override-tensor"})
ALL_LAYERS = 999
PINNING_MODES = ("none", "mlock", "dio")  # of --load-mode: the weights on the host are then in pinned memory


def read(command: Command, layers: int, *, fits: bool) -> str:
    given = command.value("--n-gpu-layers") or "auto"
    overrides = command.all_values("--override-tensor")
    experts = layers if command.last("--cpu-moe") else int(command.number("--n-cpu-moe") or 0)
    found = []
    if given.isdigit() and int(given) <= layers:  # the output counts as one more layer
        found.append(f"layers:{given}")
    if experts:
        found.append(f"experts:{min(experts, layers)}")
    if dense := int(command.number("--n-cpu-ffn") or 0):
        found.append(f"ffn:{min(dense, layers)}")
    if overrides:
        count = len(re.findall(r"\d+", overrides[0]))
        found.append(f"ffn:{count}" if overrides == [_ffn_pattern(count)] else "own")
    if found:
        return found[0] if len(found) == 1 else "own"
    return "fit" if fits and given in ("auto", "-1") and not command.is_off("--fit") else "gpu"


def write(command: Command, placement: str, engine: Engine, layers: int) -> Command:
    kind, count = parse(placement)
    if kind == "fit":
        return command.without(FLAGS).with_flag(engine.flag("--fit", "on"))
    command = command.without(FLAGS - {"--n-gpu-layers"})
    given = command.value("--n-gpu-layers") or ""
    if kind == "layers" or not (given == "all" or (given.isdigit() and int(given) > layers)):
        command = command.with_flag(engine.flag("--n-gpu-layers", count if kind == "layers" else ALL_LAYERS))
    if kind == "experts":
        return command.with_flag(engine.flag("--n-cpu-moe", count))
    if kind == "ffn" and engine.spelling("--n-cpu-ffn"):
        return command.with_flag(engine.flag("--n-cpu-ffn", count))
    if kind == "ffn":
        return command.with_flag(engine.flag("--override-tensor", _ffn_pattern(count)))
    return command


def parse(placement: object) -> tuple[str, int]:
    kind, _, count = str(placement).partition(":")
    return kind, int(count or 0)


def _ffn_pattern(count: int) -> str:
    return rf"blk\.({'|'.join(map(str, range(count)))})\.ffn_(up|gate|down)\.=CPU"
