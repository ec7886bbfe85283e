import pytest

from tuner.setup.progress import label

OWN = {"speculation": "none", "ubatch": 512, "kv_type": "f16", "parallel": 4}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, "no speculation"),
        (
            {"speculation": "ngram-mod", "ngram_size": 8, "ngram_draft_max": 32, "ngram_draft_min": 8},
            "ngram-mod, match 8 tokens, copy up to 32, shortest copy 8",
        ),
        (
            {"speculation": "mtp", "draft_max": 3, "draft_min": 0, "draft_p_min": 0.0, "draft_sampling": "greedy"},
            "mtp, draft up to 3 tokens",
        ),
        ({"kv_type": "q8_0", "parallel": 2, "--warp": False}, "no speculation, q8_0 KV cache, 2 slots, --warp off"),
    ],
)
def test_a_config_is_named_by_its_speculation_and_what_else_differs(changes, words):
    assert label(OWN | changes, OWN) == words
