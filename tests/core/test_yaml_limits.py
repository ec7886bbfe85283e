import pytest

from tuner.core.errors import BadInput
from tuner.core.yaml_limits import MAX_YAML_MIB
from tuner.deployments import read_deployment
from tuner.setup.settings import load_settings


def chain(link, length):
    return "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {link.replace('*', f'*a{n}')}\n" for n in range(length))


REFUSED = {
    "aliases": (chain("[*, *, *]", 40), "line 15: its aliases stand for more than 8 MiB"),
    "merges": (chain("{<<: [*, *, *]}", 40), "aliases stand for more"),
    "long-text": (f"a: &a {'x' * 9000}\nb: &b [{'*a,' * 40}]\nc: [{'*b,' * 40}]", "line 3: its aliases"),
    "own-alias": ("command: &a [*a]", "inside its own anchor"),
    "nesting": ("command:\n  " + "- " * 5000, "line 2: it is nested more than 100"),
    "nesting-by-alias": (chain("[*]", 200), "nested more than 100"),
    "size": (" " * (MAX_YAML_MIB * 2**20 + 1), "larger than 8 MiB"),
}


@pytest.mark.parametrize("read", [load_settings, read_deployment])
@pytest.mark.parametrize("case", REFUSED)
def test_every_reader_refuses_yaml_past_the_limits(read, case, tmp_path):
    text, cause = REFUSED[case]
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(BadInput, match=cause):
        read(str(tmp_path / "a.yaml"))


def test_a_value_that_does_not_suit_its_tag_is_refused_in_a_deployment_and_is_text_in_a_study(tmp_path):
    (tmp_path / "a.yaml").write_text("name: !!bool maybe")
    with pytest.raises(BadInput, match="not readable YAML"):
        read_deployment(str(tmp_path / "a.yaml"))
    assert load_settings(str(tmp_path / "a.yaml")).name == "maybe"


def test_ordinary_aliases_are_followed(tmp_path):
    (tmp_path / "a.yaml").write_text("---\nvalues: &both [a=1]\nset: *both\n---\n")
    assert load_settings(str(tmp_path / "a.yaml")).sets == ("a=1",)


def test_a_repeated_key_is_reported_without_its_values(tmp_path):
    (tmp_path / "a.yaml").write_text("storage: postgresql://me:hunter2@db\nstorage: x\n")
    with pytest.raises(BadInput, match='line 2: found duplicate key "storage"') as refusal:
        load_settings(str(tmp_path / "a.yaml"))
    assert "hunter2" not in str(refusal.value)
