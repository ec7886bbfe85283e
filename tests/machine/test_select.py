import subprocess
import sys

import pytest

from tests.support.nvml_stand_in import Device, attach
from tuner.core.errors import BadInput, CannotRun
from tuner.core.records import Card
from tuner.machine.select import attached_gpus, hold, select_gpu

LAPTOP = Device("NVIDIA GeForce RTX 5090 Laptop GPU", 24463, "GPU-aa11")
A100 = Device("NVIDIA A100-SXM4-80GB", 81920, "GPU-bb22")


@pytest.fixture(autouse=True)
def two_cards(monkeypatch):
    attach(monkeypatch, LAPTOP, A100)


@pytest.mark.parametrize(
    ("device", "wishes"),
    [(LAPTOP, [None, "0", "5090m", "RTX 5090 Laptop"]), (A100, ["1", "GPU-bb22", "gpu-BB", "a100", A100.name])],
)
def test_selects_by_profile_name_index_or_uuid(device, wishes):
    assert {select_gpu(wanted).card.uuid for wanted in wishes} == {device.uuid}


@pytest.mark.parametrize("wanted", ["5090", "h100", "7", "GPU-cc"])
def test_an_absent_card_is_refused_with_what_was_found(wanted):
    with pytest.raises(CannotRun, match="found NVIDIA GeForce RTX 5090 Laptop GPU"):
        select_gpu(wanted)


@pytest.mark.parametrize("wanted", ["5099m", "nvidia", "a10", "-1"])
def test_an_unknown_name_is_bad_input(wanted):
    with pytest.raises(BadInput, match=r"Unknown GPU.*5090m"):
        select_gpu(wanted)


def test_a_slip_in_a_list_is_named_before_a_card_that_is_elsewhere():
    with pytest.raises(BadInput, match="Unknown GPU 'foo'"):
        select_gpu("3090,foo")


@pytest.mark.parametrize(("listed", "uuids"), [("1,0", ["GPU-bb22", "GPU-aa11"]), ("GPU-bb,-1,0", ["GPU-bb22"])])
def test_honours_cuda_visible_devices(monkeypatch, listed, uuids):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    assert [gpu.card.uuid for gpu in attached_gpus()] == uuids
    assert select_gpu(None).card.uuid == uuids[0]


def test_without_a_card_the_processor_is_offered(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(CannotRun, match=r"CUDA_VISIBLE_DEVICES hides.*--gpu cpu"):
        select_gpu(None)
    host = select_gpu("CPU")
    reading = host.read()
    assert host.card.is_cpu
    assert reading.used_mib + reading.free_mib == pytest.approx(host.card.total_mib)


def test_a_card_is_held_until_its_holder_dies(new_uuid):
    card, cpu = Card("H100", 81559, new_uuid()), Card("processor", 1024, is_cpu=True)
    holder = "import sys; from tuner.machine import lock\nwith lock.machine_lock(sys.argv[1]): input('held\\n')"
    with subprocess.Popen([sys.executable, "-c", holder, card.uuid], stdin=-1, stdout=-1) as other:
        assert other.stdout.readline().strip() == b"held"
        with pytest.raises(CannotRun, match="Another tuner is using the H100"), hold(card):
            pass
        with hold(Card("H100", 81559, new_uuid())), hold(cpu), hold(cpu):
            other.kill()
    for _ in range(2):
        with hold(card):
            pass


@pytest.mark.parametrize("wanted", ["0,", ",", "0,0", "0,cpu", "0,Vulkan0", "a100,a100", "0,7", "0;1"])
def test_a_malformed_list_is_refused_with_the_cards_that_are_there(wanted):
    with pytest.raises((BadInput, CannotRun), match=r"RTX 5090 Laptop GPU.*A100"):
        select_gpu(wanted)


def test_a_study_on_several_cards_holds_each(new_uuid):
    cards = [Card("H100", 81559, new_uuid()) for _ in range(2)]
    both = Card("2 x H100", 163118, ",".join(card.uuid for card in cards))
    with hold(both):
        for card in cards:
            with pytest.raises(CannotRun, match="Another tuner"), hold(card):
                pass
