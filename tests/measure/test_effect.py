import re

import pytest

from tuner.core.records import Config, Device
from tuner.measure.effect import always_drafts, not_in_effect

KNOBS = {"speculation": "mtp", "kv_type": "q8_0", "context": 8192, "batch": 2048, "ubatch": 512, "placement": "gpu"}
LOG = """
load_tensors: offloaded 41/41 layers to GPU
load_tensors:   CPU_Mapped model buffer size =   500.00 MiB
load_tensors:        CUDA0 model buffer size =  4000.00 MiB
llama_context: n_batch       = 2048
llama_context: n_ubatch      = 512
llama_kv_cache:      CUDA0 KV buffer size =   400.00 MiB
llama_kv_cache: size =  400.00 MiB (  8192 cells), K (q8_0):  200.00 MiB, V (q8_0):  200.00 MiB
llama_memory_recurrent:      CUDA0 RS buffer size =  2500.00 MiB
sched_reserve:  CUDA_Host compute buffer size =    30.00 MiB
sched_reserve: graph splits = 2
"""
ADDED = "adding speculative implementation '{}'\n"
DRAFTER = "llama_context: n_ubatch = 64\nsize = 9 MiB, K (f16): 4 MiB, V (f16): 4 MiB\ngraph splits = 40\n"


def instead(log=LOG, knobs=None, **seen):
    seen = {"context_tokens": 8192, "speculating": True, "used_mib": {Device("CUDA0"): 7400}} | seen
    return not_in_effect(KNOBS | (knobs or {}), log, **seen)


def test_a_server_that_does_as_asked_passes_whatever_its_drafter_does():
    assert instead(LOG + DRAFTER) == ""


def test_the_dry_runs_of_fit_are_passed_over():
    dry_run = LOG.replace("41/41", "20/41") + "common_fit_params: fitting params to free memory took 0.4 seconds"
    assert instead(dry_run + LOG) == ""


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"speculating": False}, "did not start"),
        ({"log": LOG + "speculative decoding is not supported by multimodal"}, "multimodal"),
        ({"log": LOG.replace("CUDA0", "CPU")}, "loaded on the CPU"),
        ({"log": "warning: no usable GPU found"}, "loaded on the CPU"),
        ({"log": LOG.replace("41/41", "30/41")}, "30 of 41 layers"),
        ({"log": LOG.replace("splits = 2", "splits = 82")}, "Attention fell back"),
        ({"log": LOG.replace("graph splits = 2", "graph: nodes = 9, splits = 66, input")}, "66 graph splits"),
        ({"log": LOG.replace("graph splits = 2", "graph (pp bs=512, tg bs=1): nodes = 9 / 8, splits = 66 / 2")}, "66"),
        ({"knobs": {"speculation": "none"}, "log": "using config file: /a.ini\n" + LOG}, "speculates.*read /a.ini"),
        ({"log": LOG + ADDED.format("ngram-mod") + ADDED.format("draft-mtp")}, "ngram-mod and draft-mtp, not with mtp"),
        ({"knobs": {"draft_max": 2, "draft_min": 5}}, "never drafts"),
        ({"knobs": {"parallel": 2}, "log": LOG + "initializing, n_slots = 4"}, "4 slots, not 2"),
        ({"knobs": {"ubatch": 128}}, "raised ubatch from 128 to 512"),
        ({"used_mib": {Device("CUDA0"): 5000}}, "spilled"),
        ({"context_tokens": 4096}, "from 8,192 to 4,096"),
        ({"log": LOG.replace("= 512", "= 64")}, "ubatch from 512 to 64"),
        ({"log": LOG.replace("V (q8_0)", "V (f16)")}, "q8_0/f16"),
        ({"log": LOG + "KV cache falling back to f16"}, "falling back"),
    ],
)
def test_what_the_server_did_instead_is_named(changes, words):
    assert re.search(words, instead(**changes))


@pytest.mark.parametrize("placement", ["fit", "layers:30", "experts:12"])
def test_layers_on_the_cpu_are_fine_where_they_were_asked_for(placement):
    log = LOG.replace("41/41", "30/41").replace("splits = 2", "splits = 82")
    assert instead(log, {"placement": placement}) == ""


def test_an_expert_cache_that_the_server_drops_is_missed_only_where_experts_are_on_the_host():
    log = LOG + "impl: no layer has all of its experts in host memory, MoE cache is disabled\n"
    assert "switched the expert cache off" in instead(log, {"placement": "experts:12", "expert_cache": 800})
    assert instead(log, {"placement": "gpu", "expert_cache": 800}) == ""


def test_a_batch_may_be_clipped_to_the_context():
    assert instead(LOG.replace("= 2048", "= 1024"), {"context": 1024}, context_tokens=1024) == ""


def test_attention_on_the_cpu_is_fine_where_the_user_keeps_the_cache_there():
    log = LOG.replace("splits = 2", "splits = 82")
    assert instead(log.replace("CUDA0 KV", "CPU KV")) == ""
    assert "Attention fell back" in instead(log + "llama_kv_cache: CPU KV buffer size = 9.00 MiB")


@pytest.mark.parametrize(
    ("knobs", "expected"),
    [
        ({"speculation": "eagle3", "draft_max": 3, "draft_min": 2}, True),
        ({"speculation": "mtp", "draft_max": 3, "draft_p_min": 0.9}, False),
        ({"speculation": "copyspec", "draft_max": 3}, False),
    ],
)
def test_drafts_are_expected_of_a_model_that_cannot_decline(knobs, expected):
    assert always_drafts(Config((), knobs)) is expected


def test_one_card_that_spills_is_not_hidden_by_another():
    log = LOG + "load_tensors:        CUDA1 model buffer size =  2000.00 MiB\n"
    assert not instead(log, used_mib={Device("CUDA0"): 7400, Device("CUDA1"): 2500})
    assert "1,500 are on CUDA1" in instead(log, used_mib={Device("CUDA0"): 7400, Device("CUDA1"): 1500})
