"""What a space and a config make of experts in host memory."""

import pytest

from tests.support.simulated import setup_of
from tuner.core.errors import BadInput
from tuner.describe.space import derive
from tuner.describe.space_file import load_space

MODEL = "qwen3.6-35b-a3b-ud-q4_k_m"


def values(flags, host_mib):
    setup = setup_of(f"-ngl 99 -cmoe {flags}", model=MODEL)
    found = derive(
        setup.space_file,
        setup.baseline,
        setup.target,
        None,
        larger_than_card=True,
        conversations=True,
        host_mib=host_mib,
    )
    return found.values


@pytest.mark.parametrize(
    ("own", "modes"), [("mmap+mlock", ("mmap+mlock", "mlock")), ("mlock", ("mlock",)), ("mmap", ("mmap", "none"))]
)
def test_pinning_keeps_the_users_lock(own, modes):
    assert values(f"-lm {own}", 64000)["load_mode"] == modes


@pytest.mark.parametrize(
    ("change", "mib"), [({"split": "tensor"}, 0), ({"placement": "experts"}, 0), ({"placement": "experts:9"}, 2000)]
)
def test_the_users_expert_cache_goes_where_the_server_would_refuse_or_ignore_it(change, mib):
    fit = setup_of("-ngl 99 -cmoe --moe-cache-mib 2000", model=MODEL, cards_mib=(24000, 24000)).fit(48000)
    assert fit.solve(change, {"context": 8192}).knobs["expert_cache"] == mib


@pytest.mark.parametrize("knob", ["load_mode: [pinned]", "shares: [0/0]"])
def test_a_mode_or_a_ratio_that_means_nothing_is_refused(knob, tmp_path):
    (space := tmp_path / "space.yaml").write_text(f"knobs: {{{knob}}}")
    with pytest.raises(BadInput, match="is not own, "):
        load_space(str(space))
