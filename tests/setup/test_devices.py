import json
from dataclasses import asdict

import pytest

from tests.support.nvml_stand_in import Device, attach
from tests.support.scripted import ScriptedEngine
from tuner import api
from tuner.core.errors import BadInput, CannotRun
from tuner.core.records import Card
from tuner.deployments import Deployment, read_command
from tuner.setup.devices import wanted_gpu
from tuner.setup.listed_devices import find_gpu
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
        ("CUDA_VISIBLE_DEVICES=3,2", "", "3,2"),
        ("CUDA_VISIBLE_DEVICES=3,2", "-sm none", "3"),
        ("", "-ts 3,1", "all"),
        ("", "--rpc 127.0.0.1:50052", "all"),
        ("", "-dev CUDA2,CUDA3", "CUDA2,CUDA3"),
        ("", "-dev Vulkan1 -devd Vulkan0", "Vulkan1,Vulkan0"),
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


def test_a_command_that_names_no_card_runs_on_all_and_a_bare_model_on_the_first(monkeypatch):
    attach(monkeypatch, *(Device("NVIDIA GeForce RTX 3090", 24576, uuid) for uuid in ("GPU-a", "GPU-b")))
    command = "llama-server -m m.gguf"
    assert wanted_gpu(Settings(command=command), read_command(command)) == "all"
    assert wanted_gpu(Settings(model="m.gguf"), Deployment()) is None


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


def plan_for(folder, flags, gpu, **settings):
    return api.plan(Settings(command=f"-m {ScriptedEngine(folder).model} {flags}", gpu=gpu, **settings))


@pytest.mark.parametrize(
    ("flags", "said"),
    [("-sm tensor", "spans several GPUs"), ("-dev Vulkan0,Vulkan1", "2 devices (Vulkan0, Vulkan1), not on the NVIDIA")],
)
def test_a_plan_for_one_card_says_that_the_command_is_for_others(flags, said, tmp_path):
    assert said in " ".join(plan_for(tmp_path, flags, "rtx4090", engine="llama.cpp-v1").setup.notes)


def test_two_named_cards_are_both_planned_for(tmp_path):
    plan = plan_for(tmp_path, "-ngl 99 -sm tensor", "4090,3090", engine="llama.cpp-v1")
    assert not plan.attached
    assert plan.limit_mib > 47_000
    assert "several GPUs" not in " ".join(plan.setup.notes)
    assert set(plan.space.values["split"]) == {"tensor", "layer", "CUDA0", "CUDA1"}
    assert all(min(one.memory_by_device_mib[name] for name in ("CUDA0", "CUDA1")) > 0 for one in plan.footprints)


def listing(folder, *devices):
    """A stand-in for a build with such devices."""
    lines = "".join(f"  {device} (16000 MiB, 15000 MiB free)\n" for device in devices)
    binary = folder / "listing-server"
    binary.write_text(f"#!/bin/sh\necho 'Available devices:\n{lines}  BLAS: MKL (0 MiB, 0 MiB free)'\n")
    binary.chmod(0o755)
    return str(binary)


RTX, SMALL, RADEON = "NVIDIA GeForce RTX 3090", "NVIDIA GeForce RTX 3060", "AMD Radeon RX 7900 XTX (RADV NAVI31)"


@pytest.mark.parametrize(
    ("cards", "listed", "wanted", "meters"),
    [
        ([], [f"Vulkan0: {RADEON}"], None, {"Vulkan0": None}),
        ([], ["MTL0: Apple M3 Max"], None, {"MTL0": None}),
        ([], ["ROCm0: a", "ROCm1: b"], "rocm1", {"ROCm1": None}),
        ([RTX], [f"ROCm0: {RADEON}"], None, {"ROCm0": None}),
        ([RTX], [f"Vulkan0: {RADEON}", f"Vulkan1: {RTX}"], "3090", {"Vulkan1": "GPU-0"}),
        ([SMALL, RTX], [f"CUDA0: {RTX}", f"CUDA1: {SMALL}"], "all", {"CUDA0": "GPU-1", "CUDA1": "GPU-0"}),
        ([RTX, RTX], [f"CUDA0: {RTX}", f"CUDA1: {RTX}"], "1,0", {"CUDA0": "GPU-1", "CUDA1": "GPU-0"}),
    ],
)
def test_devices_are_the_engines_and_nvml_meters_those_that_it_knows(
    cards, listed, wanted, meters, tmp_path, monkeypatch
):
    attach(monkeypatch, *(Device(name, 24576, f"GPU-{place}") for place, name in enumerate(cards)))
    card = find_gpu(Settings(gpu=wanted, binary=listing(tmp_path, *listed)), Deployment()).card
    assert {device.name: device.uuid for device in card.members} == meters
    assert card.unmetered == [name for name, uuid in meters.items() if not uuid]
    assert Card(**json.loads(json.dumps(asdict(card)))) == card


@pytest.mark.parametrize("wanted", ["Vulkan2", "SYCL0", "Vulkan0,Vulkan0", "Vulkan0,", None])
def test_an_unknown_device_or_a_malformed_list_is_refused_with_those_that_are_there(wanted, tmp_path, monkeypatch):
    attach(monkeypatch)
    binary = listing(tmp_path, f"Vulkan0: {RADEON}", "Vulkan1: Intel Graphics")
    with pytest.raises((BadInput, CannotRun), match=r"Vulkan0 \(AMD.*Vulkan1 \(Intel"):
        find_gpu(Settings(gpu=wanted, binary=binary), Deployment())


def test_virtual_devices_are_named_so_and_hold_their_card(tmp_path, monkeypatch):
    attach(monkeypatch, Device("NVIDIA H200", 143771, "GPU-a"))
    binary = listing(tmp_path, *(f"CUDA{place}: NVIDIA H200 (dev p0/v{place})" for place in range(2)))
    for wanted in (None, "all"):
        card = find_gpu(Settings(gpu=wanted, binary=binary), Deployment()).card
        assert (card.name, card.uuids, card.unmetered) == ("2 x virtual NVIDIA H200", ["GPU-a"], ["CUDA0", "CUDA1"])
