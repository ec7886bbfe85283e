import pytest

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


def space(dialect, target, drafter=None, name="default", *, large=False):
    engine = Engine.assumed(dialects()[dialect])
    base = Baseline(engine, engine.split(["-ub", "96"]), target.layers)
    return derive(load_space(str(name)), base, target, drafter, larger_than_card=large)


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
    assert "Not searched: mtp, ngram-mod+mtp (the model has no MTP head)." in space("llama.cpp", PLAIN).notes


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
