"""tuner demo"""

from typing import Annotated

import typer

from tuner.cli import options
from tuner.cli.optimize import run
from tuner.cli.output import say

BUDGET = "150s"  # under three minutes, with a last launch that runs over
CPU_TRIALS = 3  # which leaves most of the budget for confirming
RECORDING = "recordings/h100.jsonl.gz"
RECORDED_DRAFTER = "--spec-type draft-simple -md /models/135M.gguf --spec-draft-n-max 16 --spec-draft-p-min 0"


def demo(
    gpu: options.Gpu = None,
    binary: options.Binary = None,
    budget: options.Budget = None,
    trials: options.Trials = None,
    name: options.Name = None,
    storage: options.Storage = None,
    replay: Annotated[
        bool, typer.Option("--replay", help="Download and launch nothing: search a sweep recorded on a GPU.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Fetch an engine and two small models, and run a real study."""
    server = options.only("binary", binary)
    if replay:
        given = {"gpu": gpu, "binary": server, "budget": budget, "trials": trials, "name": name, "storage": storage}
        return _replay(given, as_json=as_json)
    import os
    import shlex

    from tuner.machine.convert import SMOL_135M, SMOL_360M, small_model
    from tuner.machine.install import install_engine
    from tuner.machine.select import attached_gpus, engine_names, select_gpu
    from tuner.setup.settings import load_settings

    gpu = gpu or next((one.card.uuid for one in attached_gpus()), "cpu")
    on_cpu = not engine_names(gpu) and select_gpu(gpu).card.is_cpu
    say("Getting llama.cpp from conda-forge, and SmolLM2 360M and 135M from huggingface.co: 2 GB of disk, once.")
    server = server or str(install_engine(None, cuda=not on_cpu and "vulkan" not in str(gpu).lower()))
    model, drafter = (str(small_model(repo, "Q8_0")) for repo in (SMOL_360M, SMOL_135M))
    placement = f"--threads {min(max((os.cpu_count() or 1) // 2, 1), 8)}" if on_cpu else "--n-gpu-layers 99"
    files = shlex.join(["--model", model, "--model-draft", drafter])
    command = f"{files} --spec-type draft-simple --ctx-size 2048 --parallel 1 --fit off --flash-attn on {placement}"
    say(f"It starts from a common command, with a drafter at the engine's default depth:\n  llama-server {command}\n")
    fixed = {"demo": True, "command": command, "binary": server, "gpu": gpu}
    if on_cpu:  # conda-forge's CPU build writes 8 tokens a second on one core, and 3 from Q4_0
        fixed |= {"workload": "chat", "reply_tokens": "16", "space": "demo"}
        trials = trials or (None if budget else CPU_TRIALS)
    limits = {"budget": budget or BUDGET, "trials": trials, "name": name, "storage": storage}
    run(load_settings(None, {**fixed, **limits}, default_file=False), yes=True, as_json=as_json)
    return say("\nA CPU pays for every drafted token, so a drafter often loses on it." * on_cpu)


def _replay(given: dict[str, str | int | None], *, as_json: bool) -> None:
    from tuner import api
    from tuner.core.paths import shipped

    say("The recorded model is a stand-in: SmolLM2-360M widened to 12 GB, on an H100 with 24 GB left free.")
    say("The study starts from its drafter at 16 tokens, the default depth of the recorded build.")
    fixed = {"replay": str(shipped("studies") / RECORDING), "command": RECORDED_DRAFTER}
    settings = api.load_settings(None, given | fixed, default_file=False)
    result = run(settings, yes=True, as_json=as_json)
    if not as_json:
        print(f"\n{api.export(result, 'helm')}", end="")
