import difflib
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.deployments.shapes import FLAGS, SHAPES, pod, save, texts
from tuner.core.errors import CannotRun
from tuner.deployments import read_deployment
from tuner.deployments.editor import origins, set_flags
from tuner.deployments.source import Source
from tuner.describe.flags import known_flags

PLAIN_SHAPES = [shape for shape in SHAPES if not shape.startswith("chart")]
ENCODINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "no-last-line-feed": lambda text: text.rstrip("\n").encode(),
}


def edited(path, changes, **options):
    """Changes flags on disk (None removes one), and returns those in effect afterwards."""
    source = Source(path, **options)
    wanted = {name: value for name, value in (source.server.flags | changes).items() if value is not None}
    words = [word for name, value in wanted.items() for word in ([name] if value is True else [name, value])]
    set_flags(source, known_flags().split(words), known_flags()).files.write()
    return Source(path, **options).server.flags


def diff(before, after):
    pairs = ((before[name].decode().splitlines(), after[name].decode().splitlines()) for name in sorted(before))
    return [line[0] + line[1:].strip() for pair in pairs for line in difflib.ndiff(*pair) if line[0] in "+-"]


@pytest.mark.parametrize("shape", SHAPES)
def test_flags_are_changed_added_and_removed_in_every_shape(shape, tmp_path, helm_on_path):
    path = save(tmp_path, SHAPES[shape])
    comments = [re.findall(rb"[#;] .*", text) for text in texts(tmp_path).values()]
    changes = {"--ctx-size": "1048576", "--ubatch-size": "96", "--cache-type-k": "q4_0", "--flash-attn": "on"}
    changes |= {"--spec-ngram-mod-n-max": "8", "--no-mmap": True}
    expected = {name: value for name, value in (FLAGS | changes).items() if name != "--mlock"}
    assert edited(path, changes | {"--mlock": None}) == expected
    assert [re.findall(rb"[#;] .*", text) for text in texts(tmp_path).values()] == comments
    assert not any("lack quotes" in note for note in read_deployment(path).notes)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_value_is_changed_at_its_source_and_no_other_byte_is(shape, tmp_path, helm_on_path):
    path = save(tmp_path, SHAPES[shape])
    before = texts(tmp_path)
    edited(path, {"--ctx-size": "7168"})
    after = texts(tmp_path)
    assert b"".join(after.values()).count(b"7168") == 1
    assert {name: text.replace(b"7168", b"6144") for name, text in after.items()} == before


@pytest.mark.parametrize("shape", PLAIN_SHAPES)
def test_any_one_flag_can_be_removed(shape, tmp_path):
    for name in FLAGS.keys() - {"--model"}:
        path = save(tmp_path / name, SHAPES[shape])
        assert edited(path, {name: None}) == {other: value for other, value in FLAGS.items() if other != name}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("shape", ["manifest", "batch", "router"])
def test_a_file_keeps_its_encoding_and_line_endings(shape, encoding, tmp_path):
    changes = {"--ctx-size": "1", "--threads": "2", "--batch-size": None}
    edited(clean := save(tmp_path / "a", SHAPES[shape]), changes)
    edited(other := save(tmp_path / "b", SHAPES[shape], ENCODINGS[encoding]), changes)
    assert Path(other).read_bytes() == ENCODINGS[encoding](Path(clean).read_text())


@pytest.mark.parametrize("shape", [shape for shape in SHAPES if shape not in ("router", "batch")])
def test_a_value_full_of_marks_stays_text(shape, tmp_path, helm_on_path):
    value = r"blk\.(1|2)\.ffn_.*$=CPU {{ x }} #é"
    assert edited(save(tmp_path, SHAPES[shape]), {"--override-tensor": value})["--override-tensor"] == value


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_bash_passes_the_flags_that_the_reader_sees(tmp_path):
    server = tmp_path / "llama-server"
    server.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    server.chmod(0o755)
    files = {name: text.replace("/opt/none", str(tmp_path)) for name, text in SHAPES["shell-array"].items()}
    path = save(tmp_path, files)
    edited(path, {"--alias": "it's $(touch x) *", "--ubatch-size": "8", "--cache-type-v": None, "--ctx-size": "3"})
    subprocess.run(["bash", path], cwd=tmp_path, check=True, env={"PATH": os.environ["PATH"]})
    assert tuple((tmp_path / "log").read_text().splitlines()) == read_deployment(path).argv
    assert "it's $(touch x) *" in read_deployment(path).argv


def test_a_shared_source_is_edited_only_if_all_its_users_change(tmp_path):
    path = save(tmp_path, SHAPES["compose"])
    before = texts(tmp_path)
    edited(path, {"--cache-type-k": "q4_0", "--cache-type-v": "q4_0"})
    assert diff(before, texts(tmp_path)) == ["-KV=q8_0", "+KV=q4_0"]


def test_an_anchor_moves_to_the_flag_that_keeps_its_value(tmp_path):
    path = save(tmp_path, SHAPES["manifest"])
    assert edited(path, {"--batch-size": "999"}) == FLAGS | {"--batch-size": "999"}
    assert re.search(r'- -ub\n +- &size "640"\n', Path(path).read_text())


def test_other_servers_keep_their_flags(tmp_path):
    presets = "[*]\nctx-size = 512\n\n[owl]\nmodel = a.gguf\n\n[wren]\nmodel = b.gguf\n"
    path = save(tmp_path, {"presets.ini": presets})
    edited(path, {"--ctx-size": "64"}, select="owl")
    assert Path(path).read_text() == presets.replace("a.gguf\n", "a.gguf\nctx-size = 64\n")


def test_a_removed_flag_uncovers_no_other(tmp_path):
    path = save(tmp_path, {"a.sh": "export LLAMA_ARG_CTX_SIZE=1\nllama-server -c 2 -m a.gguf --ctx-size 3\n"})
    edited(path, {"--ctx-size": None})
    assert Path(path).read_text() == "llama-server -m a.gguf\n"


def test_repeated_spec_types_become_one(tmp_path):
    path = save(tmp_path, {"a.sh": "llama-server --spec-type ngram-mod -fa --spec-type draft-mtp\n"})
    edited(path, {"--spec-type": "draft-mtp", "--flash-attn": "off"})
    assert sorted(read_deployment(path).argv) == ["--flash-attn", "--spec-type", "draft-mtp", "off"]


def test_a_branch_or_a_mapping_is_never_left_empty(tmp_path):
    script = "if true; then\n  export LLAMA_ARG_MLOCK=1\nfi\nllama-server -c 1\n"
    assert "--mlock" in edited(save(tmp_path / "a", {"a.sh": script}), {"--mlock": None})
    edited(path := save(tmp_path / "b", SHAPES["compose"]), {"--mlock": None})
    assert "environment: {}\n" in Path(path).read_text()


def test_a_server_without_flags_gets_its_first(tmp_path):
    for name, text in {"a.yaml": pod(""), "a.sh": "exec llama-server\n"}.items():
        assert edited(save(tmp_path, {name: text}), {"--top-p": "0.5"}) == {"--top-p": "0.5"}


def test_a_chart_is_edited_in_its_values_where_it_can_be(tmp_path, helm_on_path):
    path = save(tmp_path, SHAPES["chart-values"])
    before = texts(tmp_path)
    edited(path, {"--ctx-size": "1048576", "--cache-type-v": "f16", "--mlock": None})
    assert sorted(line for line in diff(before, texts(tmp_path)) if line[0] == "+") == [
        '+extraArgs: ["--cache-type-v", "f16"]',
        "+lock: false",
        '+window: "1048576"  # tokens',
    ]


def test_origins_name_the_line_that_wins(tmp_path):
    path = save(tmp_path, SHAPES["manifest"])
    found = origins(Source(path))
    lines = {name: Path(path).read_text().split("\n")[edit.line - 1].strip() for name, edit in found.items()}
    assert lines.keys() == FLAGS.keys()
    assert (lines["--ctx-size"], lines["--cache-type-k"]) == ('WINDOW: "6144"', "value: q8_0")


def test_writing_follows_a_link_and_keeps_the_mode(tmp_path):
    real = Path(save(tmp_path, {"real.sh": "llama-server -c 1\r\necho done\n"}))
    real.chmod(0o750)
    (link := tmp_path / "link.sh").symlink_to(real)
    edited(str(link), {"--ctx-size": "2"})
    assert link.is_symlink()
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (b"llama-server -c 2\r\necho done\n", 0o750)
    assert len(list(tmp_path.iterdir())) == 2


def test_nothing_is_written_if_a_file_changed_meanwhile(tmp_path):
    source = Source(save(tmp_path, SHAPES["compose"]))
    draft = set_flags(source, known_flags().split([*source.server.argv, "-c", "1", "-b", "2"]), known_flags())
    assert len(draft.files.edits) == 2
    list(draft.files.edits)[-1].write_text("# someone else's edit\n")
    before = texts(tmp_path)
    with pytest.raises(CannotRun, match="changed while"):
        draft.files.write()
    assert texts(tmp_path) == before
