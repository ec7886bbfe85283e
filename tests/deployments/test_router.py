"""Presets are read as the router reads them."""

import pytest

from tests.deployments.shapes import save
from tuner.deployments import read_deployment


def preset(tmp_path, text, router=None, **files):
    first = {"start.sh": f"{router} --models-preset models.ini"} if router else {}
    return read_deployment(save(tmp_path, first | {"models.ini": text} | files))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("dedup-cache-models = true", ""),
        ("lm = none", "--load-mode none"),
        ('jinja = "true"', "--jinja"),
        ("jinja = off", "--no-jinja"),
        ("no-jinja = 1", "--no-jinja"),
        ('no-jinja = "true"', "--jinja"),
        ("LLAMA_ARG_NO_JINJA = true", "--no-jinja"),
        ("cpu-moe = false", ""),
        ("pixie-dust = 3\npd = 4\nfairy = true\nelves = false", "--pixie-dust 3 -pd 4 --fairy --no-elves"),
    ],
)
def test_a_key_stands_for_what_the_router_passes_on(line, words, tmp_path):
    assert preset(tmp_path, f"[*]\n{line}\n[owl]\nm = a.gguf").argv == (*words.split(), "--model", "a.gguf")


def test_quotes_are_part_of_a_value_and_a_note_says_so(tmp_path):
    server = preset(tmp_path, '[owl]\nm = a.gguf\nalias = "My model"')
    assert server.flags["--alias"] == '"My model"'
    assert "takes quotes literally" in server.notes[0]


def test_a_section_beats_the_routers_variables_and_its_flags_beat_both(tmp_path):
    router = "LLAMA_ARG_CTX_SIZE=1 LLAMA_ARG_BATCH=1 LLAMA_ARG_UBATCH=1 llama-server -ub 3 --connect"
    flags = preset(tmp_path, "[owl]\nm = a.gguf\nb = 2\nub = 2", router).flags
    assert flags == {"--ctx-size": "1", "--batch-size": "2", "--ubatch-size": "3", "--model": "a.gguf"}


@pytest.mark.parametrize(
    ("section", "flags"),
    [
        ("user/repo:Q8_0", {"--hf-repo": "user/repo:Q8_0"}),
        ("owl", {"--model": "all/owl.gguf"}),
        ("elk", {"--model": "all/elk/e.gguf", "--spec-draft-model": "all/elk/mtp-e.gguf"}),
    ],
)
def test_a_section_without_a_model_is_the_model_of_its_name(section, flags, tmp_path):
    files = dict.fromkeys(("all/owl.gguf", "all/elk/e.gguf", "all/elk/mtp-e.gguf"), "")
    server = preset(tmp_path, f"[{section}]\nc = 8", "llama-server --models-dir all", **files)
    assert server.flags == flags | {"--ctx-size": "8"}
