import pytest

from tests.support.nvml_stand_in import Device, attach
from tests.support.scripted import ScriptedEngine
from tuner import api
from tuner.core.errors import BadInput
from tuner.deployments import read_command
from tuner.setup.devices import wanted_gpu
from tuner.setup.settings import Settings


@pytest.mark.parametrize(
    ("variables", "flags", "wanted"),
    [
        ("", "", None),
        ("", "--device CUDA0", None),
        ("", "--device none", "cpu"),
        ("LLAMA_ARG_DEVICE=none", "", "cpu"),
        ("CUDA_VISIBLE_DEVICES=", "", "cpu"),
        ("", "-devd none", None),
        ("", "-dev CUDA1", "1"),
        ("", "-sm none -mg 2", "2"),
        ("", "-mg 2", None),
        ("CUDA_VISIBLE_DEVICES=3,2", "", "3"),
        ("CUDA_VISIBLE_DEVICES=3,2", "-dev CUDA1", "2"),
        ("", "-dev CUDA2,CUDA3 -sm none -mg 1", "3"),
    ],
)
def test_the_command_chooses_the_device(variables, flags, wanted, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert wanted_gpu(Settings(), read_command(f"{variables} llama-server -m m.gguf {flags}")) == wanted


def test_among_unlike_cards_a_number_counts_only_in_the_order_of_the_bus(monkeypatch):
    attach(monkeypatch, Device("NVIDIA GeForce RTX 3060", 12288, "GPU-a"), Device("NVIDIA H100 PCIe", 81559, "GPU-b"))
    with pytest.raises(BadInput, match=r"--gpu 1 \(NVIDIA H100"):
        wanted_gpu(Settings(), read_command("llama-server -m m.gguf -dev CUDA0"))
    assert wanted_gpu(Settings(), read_command("CUDA_DEVICE_ORDER=PCI_BUS_ID llama-server -dev CUDA1")) == "1"


def test_a_command_for_no_gpu_is_not_tuned_on_one():
    server = read_command("llama-server -m m.gguf --device none")
    assert wanted_gpu(Settings(gpu="CPU"), server) == "CPU"
    with pytest.raises(BadInput, match="--gpu cpu"):
        wanted_gpu(Settings(gpu="4090"), server)


@pytest.mark.parametrize(
    ("gpu", "flags", "left_out"),
    [
        (None, "--device none", ()),
        ("cpu", "--device none", ()),
        ("cpu", "--device CUDA0", ("--device",)),
        ("4090", "--device CUDA0", ()),
        ("4090", "--device CUDA1 -sm none -mg 1", ("--device", "--main-gpu")),
    ],
)
def test_flags_that_name_a_card_which_a_trial_cannot_see_are_left_out(gpu, flags, left_out, tmp_path):
    command = f"-m {ScriptedEngine(tmp_path).model} {flags}"
    setup = api.plan(Settings(command=command, gpu=gpu, engine="beellama")).setup
    assert (setup.card.is_cpu, setup.left_out) == (gpu != "4090", left_out)
    assert ("--device" in setup.baseline.command.argv) == (not left_out)
