"""Seeded damage to real input, for each parser of the project's own: it is read or refused, and nothing else."""

import json
import random
import re
from contextlib import suppress
from textwrap import dedent

import pytest

from tests.deployments.shapes import SHAPES, save
from tuner.core.errors import TunerError
from tuner.deployments import read_command, read_deployment
from tuner.deployments.secrets import masked
from tuner.describe.dialect import find_dialect
from tuner.describe.engine import Engine
from tuner.describe.flags import known_flags
from tuner.describe.help_text import parse_help
from tuner.describe.space_file import load_space
from tuner.describe.workloads import load_workload
from tuner.describe.workloads.lengths import length_profile
from tuner.setup.settings import load_settings

ROUNDS = 120
MARKS = [
    *"\"'`^\\$%#;&|(){}[]<>=,:!*~@-\n\t\0 é²\ue000",
    *("${", "$(", "$((", "%~", "<<E", "--", "''", '""', "[]", "{}", "null", "true", "1e999", "-1", "9" * 5000),
    *("if", "fi", "case", "in", "eval", "source", "shift", "set", "export", "cd", "sh -c", "docker run", "~nobody/"),
    *("&a ", "*a", "<<: ", "!!int ", "!!bool ", "!reset ", "2026-13-45", "- ", "? ", "---\n"),
]
HELP = """\
-c,    --ctx-size N                     size of the prompt context (default: 0)
                                        (env: LLAMA_ARG_CTX_SIZE)
-fa,   --flash-attn [on|off|auto]       attention (default: 'auto')
--mmap, --no-mmap                       map the model
-ctk,  --cache-type-k TYPE              allowed values: f16, q8_0
--spec-type none,ngram-mod              speculation
--spec-draft-n-max N                    draft length (default: 16)
"""
REQUESTS = [
    {"prompt": "Hello", "max_tokens": 9, "tools": '[{"name": "f"}]'},
    {"url": "/v1", "body": {"messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}], "stop": []}},
    {"system": "Be brief", "conversations": [{"from": "human", "value": "Why?"}, {"from": "gpt", "value": "So."}]},
]
STUDY = (
    "command: [llama-server, -m, a.gguf]\nbudget: 5m\nmin_context: 128k\nvram_limit: 22GiB\ntrials: 3\nvalues: [a]\n"
)
SPACE = """\
knobs:
  speculation: [none, ngram-mod+mtp]
  context: {low: 32k, high: 64k, step: 8k, when: [mtp]}
  draft_p_min: 0.5
  placement: [experts:20]
"""
DIALECT = "title: Mine\nextends: llama.cpp\ndetect: {rank: 1, words: [a]}\nspeculation: {mtp: {type: b}, draft: {}}\n"
PROMPT_LOG = "<s><|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
BLOCKS = "f() ( A=1 | b )\nfor i in 1; do case $i in (1) { f; } & ;; esac; done\n(llama-server -c $(a) | tee)\n"


def damaged(text, rounds):
    draw = random.Random(text)
    tokens = re.findall(r'"\w*"|\w+|\s+|.', text)
    for _ in range(rounds):
        changed = list(tokens)
        for _ in range(draw.randint(1, 3)):
            at = draw.randrange(len(changed))
            changed[at : at + draw.choice((0, 1, 1, 4))] = [draw.choice(draw.choice((MARKS, MARKS, tokens, [""])))]
        yield "".join(changed)


def survives(read, text, rounds):
    read(text)
    refused = 0
    for one in damaged(text, rounds):
        try:
            read(one)
        except TunerError:
            refused += 1
        except Exception as error:
            error.add_note(f"On: {one[:2000]!r}")
            raise
    assert refused < rounds


@pytest.mark.parametrize("shape", [name for name, files in SHAPES.items() if "Chart.yaml" not in files])
def test_a_damaged_deployment_is_read_or_refused(shape, tmp_path):
    name, text = next(iter(SHAPES[shape].items()))
    path = save(tmp_path, SHAPES[shape])

    def read(text):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return read_deployment(path).flags

    survives(read, dedent(text), ROUNDS // 4 if name.endswith(".yaml") else ROUNDS)


@pytest.mark.parametrize("shape", ["docker-run", "batch", "powershell"])
def test_damaged_command_text_is_read_or_refused(shape):
    survives(lambda text: read_command(text).flags, dedent(next(iter(SHAPES[shape].values()))), ROUNDS)


def test_damaged_flags_are_read_or_refused():
    text = "-m a.gguf --ctx_size=8192 -fa --no-mmap --control-vector-layer-range 1 9 --spec-type ngram-mod --fork 1"
    survives(lambda text: Engine.guessed(text.split(" ")).split(text.split(" ")), text, ROUNDS)
    survives(lambda text: known_flags().split(text.split(" ")), text, ROUNDS)


def test_damaged_help_is_read_or_refused():
    def read(text):
        with suppress(TunerError):
            parse_help(text).split(["-c", "1", "-fa"])
        return Engine.from_help(text, None)

    survives(read, HELP, ROUNDS)


def test_a_damaged_workload_is_read_or_refused(tmp_path):
    def read(text):
        (tmp_path / "log.jsonl").write_text(text, encoding="utf-8")
        return length_profile(load_workload(str(tmp_path / "log.jsonl")).confirm)

    survives(read, "\n".join(map(json.dumps, REQUESTS)), ROUNDS)


@pytest.mark.parametrize(
    ("load", "text"),
    [(load_settings, STUDY), (load_space, SPACE), (find_dialect, DIALECT)],
    ids=["study", "space", "engine"],
)
def test_a_damaged_file_of_settings_is_read_or_refused(load, text, tmp_path):
    def read(text):
        (tmp_path / "a.yaml").write_text(text, encoding="utf-8")
        return load(str(tmp_path / "a.yaml"))

    survives(read, text, ROUNDS)


def test_a_damaged_prompt_log_is_read_or_refused(tmp_path):
    survives(lambda text: save(tmp_path, {"1.txt": text}) and load_workload(str(tmp_path)), PROMPT_LOG, ROUNDS)


def test_damaged_blocks_of_a_script_are_read_or_refused(tmp_path):
    survives(lambda text: read_deployment(save(tmp_path, {"a.sh": text})).flags, BLOCKS, 3 * ROUNDS)


def test_masking_damaged_text_keeps_its_lines():
    for text in damaged("KEY=a llama-server --api-key 'b c'\nenv:\n- name: HF_TOKEN\n  value: d\n", ROUNDS):
        assert masked(text).count("\n") == text.count("\n")
