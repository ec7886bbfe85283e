"""What holds for every type of speculation in every engine file, on drafters' headers as the engines read them."""

import math
from dataclasses import replace

import pytest

from tests.describe.test_gguf import DENSE, blocks, read, write
from tests.support.launches import launch, sample
from tuner.core.errors import BadInput
from tuner.describe.dialect import dialects, find_dialect
from tuner.describe.engine import Engine
from tuner.describe.knobs import Baseline
from tuner.describe.space import derive, obstacle
from tuner.describe.space_file import load_space
from tuner.describe.translate import translate
from tuner.describe.vetting import refuse_untunable, vet_speculation
from tuner.predict.fit import Fit
from tuner.predict.performance import PerformanceModel
from tuner.predict.speculation import speculation_of

TYPES = [(name, kind) for name, dialect in dialects().items() for kind in dialect.types]
TODAY = "llama.cpp-v1"


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    """A target without a head, and the file that each type drafts with."""
    folder = tmp_path_factory.mktemp("headers")
    layers = blocks(range(4), attn_output=1, ffn_up=2)
    head = blocks([4], attn_output=1) | {"blk.4.nextn.eh_proj.weight": 1}
    block, with_head = DENSE | {"block_size": 8}, DENSE | {"block_count": 5, "nextn_predict_layers": 1}
    files = {
        "target": ("llama", DENSE, layers),
        "with head": ("llama", with_head, layers | head),
        "draft": ("llama", DENSE, layers),
        "mtp": ("llama", with_head, head),
        "eagle3": ("eagle3", DENSE, layers | {"fc.weight": 1}),
        "dflash": ("dflash", block, layers),
        "dspark": ("dflash", block, layers | {"markov_w1.weight": 1, "conf_proj.weight": 1}),
        "bare dspark": ("dflash", block, layers | {"markov_w1.weight": 1}),
        "dflash2": ("dflash", block, layers | {"selector_hidden.weight": 1}),
        "lilicorr": ("dflash", block, layers | {"lilicorr.token_proj.weight": 1}),
    }
    return {
        name: read(write(folder / f"{name}.gguf", architecture, keys, tensors | {"token_embd.weight": 8}))
        for name, (architecture, keys, tensors) in files.items()
    }


def baseline(dialect, shapes, drafter=None, flags="", target="target"):
    engine = Engine.assumed(find_dialect(str(dialect)))
    shape = shapes.get(drafter)
    command = translate(engine.split(f"-m m -c 4096 -np 1 -ngl 99 {flags}".split()), engine, shape)
    return Baseline(engine, command, 4, shape and "d", target_shape=shapes[target], drafter_shape=shape)


def space(base, name="default"):
    return derive(load_space(name), base, base.target_shape, base.drafter_shape, larger_than_card=False)


@pytest.mark.parametrize(("dialect", "kind"), TYPES)
def test_a_type_is_searched_and_reads_back_as_it_was_rendered(shapes, dialect, kind):
    base = baseline(dialect, shapes, kind)
    points = [point for point in space(base).calibrations if point["speculation"] == kind]
    assert points
    for point in points:
        config = base.render(point)
        assert base.parse(config.argv).knobs == config.knobs
        limit = base.depth_limit(kind)
        assert config.knobs.items() >= (point | ({"draft_max": limit} if limit else {})).items()
        assert ("drafter" in config.files) == (kind in shapes)


@pytest.mark.parametrize(("dialect", "kind"), [pair for pair in TYPES if dialects()[pair[0]].types[pair[1]].drafter])
def test_a_type_is_refused_without_its_drafter_and_with_another(shapes, dialect, kind):
    for other in (None, *({"draft", "mtp", "eagle3", "dflash"} - {kind})):
        base = baseline(dialect, shapes, other)
        assert obstacle("speculation", kind, base, shapes["target"], shapes.get(other)), other


@pytest.mark.parametrize(("dialect", "kind"), TYPES)
def test_a_type_is_charged_its_memory(shapes, dialect, kind):
    target = shapes["target"].model_copy(update={"architecture": "qwen35", "state_mib": (25,)})
    drafter = shapes.get(kind) and shapes[kind].model_copy(
        update={"weights_mib": 500, "layer_mib": (100,), "mtp_mib": 400 * (kind == "mtp")}
    )
    base = baseline(dialect, shapes, kind)
    one, fit = base.engine.speculation[kind], Fit(base, target, drafter, limit_mib=24_000)
    parts = fit.estimate(base.render({"speculation": kind, "draft_max": 5})).parts
    assert (parts.get("drafter", 0) + parts.get("MTP head", 0) >= 400) == bool(one.drafter)
    states = 5 if "rollback_states" in one.memory else base.engine.dialect.spare_state
    assert parts.get("rollback state", 0) == pytest.approx(100 * states)


@pytest.mark.parametrize(("dialect", "kind"), TYPES)
def test_a_type_gets_a_prediction(shapes, dialect, kind):
    base = baseline(dialect, shapes, kind)
    knobs = base.render({"speculation": kind, "adaptive_depth": False}).knobs
    tokens = tuple(range(10)) * 10
    samples = [sample(f"request {number}", 50, tokens=100) for number in range(4)]
    samples = [replace(one, reply=replace(one.reply, prompt_ids=tokens, output_ids=tokens)) for one in samples]
    own = replace(launch("own", 50, samples=samples), config=base.config)
    gain, doubt = PerformanceModel(base.engine, shapes["target"], timed=[(1, own)]).predict(knobs)
    assert math.isfinite(gain) and gain != 0 and 0 < doubt < math.inf
    modelled = speculation_of(knobs, base.engine)
    assert modelled.ngram or (modelled.drafter.family, modelled.drafter.only_as_seen) == (
        base.engine.speculation[kind].family,
        False,
    )


@pytest.mark.parametrize(
    ("drafter", "flags", "runs"),
    [
        ("mtp", "", "mtp"),
        ("with head", "", "mtp"),
        ("dflash", "", "dflash"),
        ("dflash2", "", "dflash2"),
        ("dspark", "--spec-type draft-dflash", "dspark"),
        ("dflash", "--draft-max 4", "dflash"),
        ("draft", "--draft-max 4", "draft"),
        ("draft", "", "none"),
        ("eagle3", "", "none"),
        ("dflash", "--spec-default", "ngram-mod"),
    ],
)
def test_todays_upstream_takes_the_type_from_the_drafters_file_or_lets_it_idle(shapes, drafter, flags, runs):
    base = baseline(TODAY, shapes, drafter, f"-md d {flags}")
    assert base.config.knobs["speculation"] == runs
    is_idle = runs in ("none", "ngram-mod")
    assert ["Add --spec-type draft-" in note for note in vet_speculation(base)] == [True] * is_idle


@pytest.mark.parametrize(
    ("drafter", "flags", "target", "is_passed"),
    [
        ("mtp", "-md d --spec-type draft-mtp", "target", True),
        ("with head", "-md d", "with head", True),
        ("with head", "-md d --spec-type draft-simple", "with head", False),
        ("dflash", "-md d", "with head", False),
    ],
)
def test_mtp_is_given_the_drafters_file_only_where_that_is_its_head(shapes, drafter, flags, target, is_passed):
    base = baseline(TODAY, shapes, drafter, flags, target)
    assert "ngram-simple+mtp" in space(base).values["speculation"]
    assert ("drafter" in base.render({"speculation": "mtp", "draft_max": 7}).files) == is_passed


@pytest.mark.parametrize(("kind", "deepest"), [("dflash", 7), ("dflash2", 7), ("lilicorr", 7), ("dspark", 8)])
def test_a_draft_is_no_longer_than_the_drafters_block_allows(shapes, kind, deepest):
    knobs = baseline(TODAY, shapes, kind).render({"speculation": "dflash", "draft_max": 16}).knobs
    assert (knobs["speculation"], knobs["draft_max"]) == (kind, deepest)


def test_p_min_is_not_searched_for_a_dspark_drafter_without_a_confidence_head(shapes):
    assert "draft_p_min" in space(baseline(TODAY, shapes, "dspark")).active["dspark"]
    assert "draft_p_min" not in space(baseline(TODAY, shapes, "bare dspark")).active["dspark"]


def test_a_command_whose_type_does_not_suit_its_drafter_is_refused(shapes):
    with pytest.raises(BadInput, match="asks for draft, but no drafter of that kind"):
        vet_speculation(baseline(TODAY, shapes, "dflash", "-md d --spec-type draft-simple"))


@pytest.mark.parametrize("flags", ["--embedding", "--rerank", "--spec-synth-len 2", "--spec-synth-rates 0.9,0.5"])
def test_a_server_that_writes_no_real_text_is_refused_by_its_flag(shapes, flags):
    with pytest.raises(BadInput, match=f"^{flags.split()[0]} "):
        refuse_untunable(baseline(TODAY, shapes, flags=flags).command)


def users_file(folder, text):
    path = folder / "mine.yaml"
    path.write_text(f"title: Mine\nextends: llama.cpp\ndetect: {{rank: 50, words: [--mine]}}\n{text}\n")
    return path


def test_a_file_that_only_says_that_a_known_type_takes_a_drafter_gets_the_rest(shapes, tmp_path):
    path = users_file(
        tmp_path, "speculation: {eagle3: {type: e3, drafter: true, knobs: {draft_max: --spec-draft-n-max}}}"
    )
    assert "eagle3" in space(baseline(path, shapes, "eagle3")).values["speculation"]
    assert "eagle3" not in space(baseline(path, shapes, "dflash")).values["speculation"]


def test_a_type_whose_family_is_not_known_is_not_searched_and_says_so(shapes, tmp_path):
    base = baseline(users_file(tmp_path, "speculation: {medusa: {type: medusa, drafter: true}}"), shapes, "draft")
    found = space(base)
    assert "medusa" not in found.values["speculation"]
    assert "medusa (the engine's file gives no family)" in found.notes[0]


def test_a_new_type_and_a_new_knob_need_only_the_file(shapes, tmp_path):
    path = users_file(
        tmp_path,
        "knobs: {reuse: {flag: --cache-reuse, least: 0, affects: [cache]}}\n"
        "speculation:\n  medusa: {type: medusa, family: block, drafter: {architectures: [eagle3]},\n"
        "    memory: [drafter_weights], knobs: {draft_max: --spec-draft-n-max}}",
    )
    (tmp_path / "space.yaml").write_text("knobs: {speculation: [medusa], draft_max: [2], reuse: [0, 256]}")
    base = baseline(path, shapes, "eagle3")
    file = load_space(str(tmp_path / "space.yaml"), base.engine.dialect)
    found = derive(file, base, shapes["target"], shapes["eagle3"], larger_than_card=False)
    assert found.active == {"medusa": ("draft_max", "reuse")}
    argv = base.render({"speculation": "medusa", "draft_max": 2, "reuse": 256}).argv
    assert " ".join(argv).endswith("--spec-type medusa --spec-draft-model d --spec-draft-n-max 2 --cache-reuse 256")
    assert "medusa" in space(base).values["speculation"]
