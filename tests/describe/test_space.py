import pytest

from tests.support.cli import parse_space
from tuner.core.documents import load_document
from tuner.core.errors import BadInput
from tuner.core.paths import shipped
from tuner.describe.dialect import dialects
from tuner.describe.engine import Engine
from tuner.describe.knobs import Baseline
from tuner.describe.shape import ModelShape
from tuner.describe.space import derive
from tuner.describe.space_file import load_space, shipped_spaces

PLAIN, MTP, DFLASH, MOE = (
    load_document(shipped("studies") / "shapes" / f"qwen3.6-{name}.yaml", ModelShape)
    for name in ("27b-ud-q3_k_xl", "27b-mtp-q4_k_m", "27b-dflash-q8_0", "35b-a3b-ud-q4_k_m")
)


def space(dialect, target, drafter=None, name="default", *, large=False, flags="", **traffic):
    engine = Engine.assumed(dialects()[dialect])
    base = Baseline(engine, engine.split(["-ub", "96", *flags.split()]), target.layers)
    return derive(load_space(str(name)), base, target, drafter, larger_than_card=large, **traffic)


@pytest.mark.parametrize("name", shipped_spaces())
def test_every_shipped_space_leaves_something_to_search(name):
    assert space("beellama" if name == "dflash" else "llama.cpp", MTP, DFLASH, name).size > 4


def test_the_space_follows_the_engine_the_model_and_the_drafter():
    upstream, bee = space("llama.cpp", MTP), space("beellama", PLAIN, DFLASH)
    assert {"mtp", "ngram-mod+mtp"} <= set(upstream.values["speculation"])
    assert not {"draft", "dflash", "copyspec"} & set(upstream.values["speculation"])
    assert {"dflash", "copyspec"} <= set(bee.values["speculation"])
    assert "turbo3" in bee.values["kv_type"]
    assert "turbo3" not in upstream.values["kv_type"]
    assert space("llama.cpp-v1", PLAIN).notes == (
        "Not searched: mtp (the model has no MTP head); dflash, eagle3, draft (no drafter of that kind is given).",
    )


def test_the_default_space_reaches_what_todays_upstream_offers():
    found = space("llama.cpp-v1", MTP, DFLASH)
    assert {"ngram-simple+mtp", "ngram-simple+dflash"} <= set(found.values["speculation"])
    assert "f8_e4m3" in found.values["kv_type"]
    assert {"draft_p_min", "draft_sampling"} <= set(found.active["mtp"])
    assert {"draft_p_min", "draft_sampling"} & set(found.active["dflash"]) == {"draft_p_min"}
    assert "f8_e4m3" not in space("llama.cpp-v1", MTP.model_copy(update={"value_width": (0,)})).values["kv_type"]


def test_a_drafter_is_calibrated_at_its_deepest_and_an_ngram_type_with_a_long_and_a_short_draft():
    points = space("llama.cpp-v1", MTP).calibrations
    assert [(one["draft_max"], one["draft_p_min"]) for one in points if one["speculation"] == "mtp"] == [(16, 0)]
    assert [one["ngram_draft_max"] for one in points if one["speculation"] == "ngram-mod"] == [64, 4]
    assert not any("+" in one["speculation"] for one in points)


def test_slots_and_the_prompt_cache_are_searched_only_for_traffic_that_depends_on_them():
    assert not {"parallel", "kv_unified", "cache_ram", "checkpoints"} & space("llama.cpp-v1", MTP).values.keys()
    assert space("llama.cpp-v1", MTP, users=6).values["parallel"] == (1, 2, 4, 6)
    agents = space("llama.cpp-v1", MTP, conversations=True, host_mib=32768).values
    assert (agents["cache_ram"], agents["checkpoint_step"]) == ((2048, 8192, 16384), (256, 2048, 8192))
    too_large = space("llama.cpp-v1", MTP, flags="--cache-ram 65536", conversations=True, host_mib=24000)
    assert too_large.values["cache_ram"] == (2048, 8192, 65536)  # the last is the user's own
    dense = MTP.model_copy(update={"state_mib": (0,)})
    assert "checkpoints" not in space("llama.cpp-v1", dense, conversations=True).values


TOMORROW = """
--port PORT                             port to listen
-c,    --ctx-size N                     size of the prompt context
--spec-type none,draft-simple,draft-new,ngram-cache
                                        types of speculation
--spec-draft-n-max N                    tokens to draft (default: 3)
--spec-new-width N                      width of a tree (default: 2)
--warp, --no-warp                       faster passes (default: enabled)
--tile {small,large}                    size of a tile (default: small)
--log-file FNAME                        log to a file
"""


def tomorrows(flags, file):
    engine = Engine.from_help(TOMORROW)
    base = Baseline(engine, engine.split(flags.split()), PLAIN.layers, searched_flags=tuple(file.flags))
    return base, derive(file, base, PLAIN, None, larger_than_card=False)


def test_what_an_engine_offers_and_is_not_searched_is_named_with_the_reason():
    (note,) = tomorrows("-c 512", load_space("default"))[1].notes
    assert all(
        words in note
        for words in ("draft-new (no engine file describes it)", "ngram-cache (its drafts", "--spec-new-width (list")
    )
    own = parse_space({"knobs": {"speculation": ["own"], "draft_max": [1, 2]}})
    assert "the settings of draft-new" in tomorrows("--spec-type draft-new", own)[1].notes[0]


def test_any_flag_in_the_engines_help_can_be_searched():
    flags = {"--warp": ["on", "off"], "--tile": ["own", "large"], "--spec-new-width": {"low": 1, "high": 3}}
    base, found = tomorrows(
        "--spec-type draft-new", parse_space({"flags": flags, "knobs": {"speculation": ["own", "none"]}})
    )
    assert (found.values["--warp"], found.values["--tile"]) == ((False, True), ("small", "large"))
    assert found.active == {"draft-new": tuple(flags), "none": ("--warp", "--tile")}
    point = {"--warp": False, "--tile": "large", "--spec-new-width": 3}
    config = base.render(point)
    assert " ".join(config.argv) == "--spec-type draft-new --no-warp --tile large --spec-new-width 3"
    assert config.knobs.items() >= point.items()
    assert base.render(base.config.knobs) == base.config
    assert "drafts" in base.engine.knob("--spec-new-width").affects


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"--tilo": ["1"]}, "--tilo, which this engine does not have.*'--tile'"),
        ({"--tile": ["huge"]}, "'huge'.*small, large"),
        ({"--warp": ["3"]}, "on, off"),
        ({"--log-file": ["a"]}, "cannot differ"),
    ],
)
def test_a_flag_that_cannot_be_searched_is_refused_by_name(flags, message):
    with pytest.raises(BadInput, match=f"(?s){message}"):
        tomorrows("", parse_space({"flags": flags}))


def test_a_knob_is_searched_only_under_the_types_that_have_it():
    active = space("beellama", PLAIN, DFLASH).active
    assert {"cross_context", "adaptive_depth"} <= set(active["dflash"])
    assert active["none"] == ("batch", "ubatch", "kv_type", "context")


def test_the_users_own_value_is_among_the_choices():
    assert space("llama.cpp", PLAIN).values["ubatch"][:3] == (64, 96, 128)


def test_turbo_types_leave_the_space_where_they_would_crash_the_server():
    assert "turbo3" not in space("beellama", PLAIN.model_copy(update={"head_size": 64})).values["kv_type"]


def test_placement_is_searched_only_for_a_model_larger_than_the_card():
    assert "placement" not in space("llama.cpp", MOE).values
    assert space("llama.cpp", MOE, large=True).values["placement"] == ("own", "experts", "layers", "fit")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_space_as_people_write_it(tmp_path, encoding):
    text = (
        "# ö\r\nknobs:\r\n\r\n  speculation: [Draft-MTP, 'draft-mtp, ngram-mod']\r\n  context: [32K, '131,072']\r\n"
        "  draft_max: {low: 2, high: 6, step: 2}\r\n  ubatch: {values: [64], when: [ngram-mod]}\r\n"
    )
    (tmp_path / "my space.yaml").write_bytes(text.encode(encoding))
    found = space("llama.cpp", MTP, name=tmp_path / "my space.yaml")
    assert found.values == {
        "speculation": ("mtp", "ngram-mod+mtp"),
        "draft_max": (2, 4, 6),
        "ubatch": (64,),
        "context": (32768, 131072),
    }
    assert "ubatch" not in found.active["mtp"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ubach: [1]", "line 3: unknown key 'ubach'. Did you mean 'ubatch'"),
        ("speculation: [mpt]", "line 3: .*unknown type 'mpt'"),
        ("ubatch: []", "line 3: .*no values"),
        ("draft_p_min: [7]", "line 3: .*probability"),
        ("ubatch: {low: 1, high: 99999999}", "line 3: .*larger step"),
        ("ubatch: [1", "line 4"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, line, message):
    (tmp_path / "space.yaml").write_text(f"knobs:\n  batch: [512]\n  {line}\n")
    with pytest.raises(BadInput, match=message):
        load_space(str(tmp_path / "space.yaml"))
