"""Study, space and engine files as people type them."""

import pytest

from tests.deployments.shapes import FLAGS, SHAPES, save
from tuner.core.errors import BadInput
from tuner.deployments import read_deployment
from tuner.describe.dialect import find_dialect
from tuner.describe.space_file import load_space
from tuner.setup.settings import load_settings


@pytest.fixture
def saved(tmp_path):
    return lambda text, name="a.yaml": save(tmp_path, {name: text})


@pytest.mark.parametrize(
    ("line", "key", "value"),
    [
        ("name: 1.10", "name", "1.10"),
        ("name: 2026-01-02", "name", "2026-01-02"),
        ("name: true", "name", "true"),
        ("gpu:\t4090\t# mine", "gpu", "4090"),
        ("workload:\nseed: 1", "workload", "coding"),
        ("set: a=1", "sets", ("a=1",)),
        ("command: [a, -fa, on, --top-p, 0.90, --x, true,]", "command", "a -fa on --top-p 0.90 --x true"),
        (r"model: 'D:\new\a.gguf'", "model", r"D:\new\a.gguf"),
    ],
)
def test_a_setting_keeps_the_value_that_was_typed(saved, line, key, value):
    assert getattr(load_settings(saved(f"{line}\n")), key) == value


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("```yaml\nseed: 1\n```", "line 1: .*'`'"),
        ("gpu: \u201cRTX 4090\u201d", "line 1: .*curly quotes"),
        ("set:\n\t- a", "(?s)line 2: .*plain spaces"),
        ("seed: 1\nname:\xa0a\ngpu: b", "(?s)line 3: .*plain spaces"),
        ("preset:\n\xa0\xa0model_shape: a", "line 2: .*no-break space"),
        ('seed: 1\nmodel: "C:\\models\\a.gguf"', "(?s)line 2: .*single quotes"),
        ('seed: 1\nmodel: "D:\\new\\tiny.gguf"', "(?s)line 2: .*single quotes"),
        ("command: llama-server --chat-template-kwargs '{\"a\": 1}'", "(?s)line 1: .*colon"),
        ("seed: 1\nname: a\x1b", "line 2: .*control character"),
    ],
)
def test_a_yaml_mistake_is_named_with_its_line(saved, text, cause):
    with pytest.raises(BadInput, match=cause):
        load_settings(saved(text))


def test_a_manifest_may_have_tabs_where_kubernetes_takes_them(saved):
    text = SHAPES["flow-list"]["owl.yaml"].replace(": ", ":\t").replace("\n", "\t\n")
    assert read_deployment(saved(text)).flags == FLAGS


@pytest.mark.parametrize(
    ("line", "values", "when"),
    [
        ("context: {low: 32k, high: 96K, step: 32k}", (32768, 65536, 98304), ()),
        ("context: ['131,072']", (131072,), ()),
        ("ubatch: [64,128,256,512]", (64, 128, 256, 512), ()),
        ("draft_min: {low: 0, high: 0}", (0,), ()),
        ("draft_max: {values: 3, when: Draft-MTP}", (3,), ("mtp",)),
        ("adaptive_depth: [Yes, off, 1]", (True, False, True), ()),
        ("speculation: [no, MTP]", ("none", "mtp"), ()),
        ("kv_type: [Q8_0, f16]", ("q8_0", "f16"), ()),
    ],
)
def test_a_knob_has_the_values_that_were_meant(saved, line, values, when):
    (choices,) = load_space(saved(f"knobs:\n  {line}\n")).choices.values()
    assert (choices.values, choices.when) == (values, when)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("context: [131,072]", "a comma separates"),
        ("context: [own, 32,768]", "a comma separates"),
        ("ubatch: [1,024]", "a comma separates"),
        ("context: 131,072", "one value or several"),
        ("ubatch: 128,256", "in brackets"),
        ("ubatch: 64,512", "in brackets"),
        ("speculation: none, mtp", "in brackets"),
        ("kv_type: q8_0, f16", "in brackets"),
        ("draft_max: {low: 1, values: [3]}", "both low and high"),
    ],
)
def test_an_ambiguous_knob_is_refused(saved, line, cause):
    with pytest.raises(BadInput, match=f"line 2: .*{cause}"):
        load_space(saved(f"knobs:\n  {line}\n"))


def test_an_engine_file_is_checked_against_what_it_extends(saved):
    head = "title: Mine\ndetect: {rank: 1, words: --mine}\n"
    own = find_dialect(saved(f"{head}extends: llama.cpp\nchains: off\ndefaults: {{--x: true}}\n", "A.YAML"))
    assert (own.chains, own.defaults, own.detect.words) == (False, {"--x": "true"}, ("--mine",))
    with pytest.raises(BadInput, match=r"Did you mean 'llama\.cpp'"):
        find_dialect(saved(f"{head}extends: llamacpp\n"))
    with pytest.raises(BadInput, match="Did you mean 'draft'"):
        find_dialect(saved(f"{head}extends: llama.cpp\nbare_drafter: Draft\n"))


@pytest.mark.parametrize("read", [load_settings, load_space, find_dialect, read_deployment])
def test_a_tilde_without_its_slash_is_a_missing_file(read):
    with pytest.raises(BadInput, match="Cannot read"):
        read("~no-such-user/a.yaml")
