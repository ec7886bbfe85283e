"""A deployment is understood or refused by name, and what only resembles a server is none."""

import pytest

from tests.deployments.shapes import SHAPES, pod, save
from tuner.core.errors import BadInput
from tuner.deployments import read_deployment
from tuner.deployments.source import Source

IMAGE = "example.org/llama.cpp:server"
LINE = "llama-server -m a.gguf -c 7\n"
UNREAD = {
    "Makefile": {"Makefile": f"serve:\n\t{LINE}"},
    "through systemd-run": {"a.sh": f"systemd-run --user --scope {LINE}"},
    "through xargs": {"a.sh": f"cat flags | xargs {LINE}"},
    "through ssh": {"a.sh": f"ssh box {LINE}"},
    "Python": {"a.py": f'os.system("""\n{LINE}""")'},
    "script for fish": {"serve": f"#!/usr/bin/env fish\n{LINE}"},
    "supervisord": {"a.ini": f"[program:llm]\ncommand={LINE}"},
    "Nix": {"a.nix": f"{{ script = ''\n{LINE}''; }}"},
    ".toml file": {"a.toml": f'run = """\n{LINE}"""'},
    "YAML": {"manifest": f"kind: Pod\nscript: |\n  {LINE}"},
    "LLMKube's InferenceService": {"a.yaml": "apiVersion: inference.llmkube.dev/v1\nkind: InferenceService\nspec: {}"},
    "example.org's Llm": {"a.yaml": "apiVersion: example.org/v1\nkind: Llm\nspec: {file: a.gguf}"},
    "`include`": {"compose.yaml": "include: [llm.yaml]"},
    "chart that is not here": {"values.yaml": f"image: {IMAGE}\ncontextSize: 7\nextraArgs: [--mlock]"},
    "quadlet llm.build": {"a.container": "[Container]\nImage=llm.build\nExec=-m a.gguf"},
    "Kustomize's patches": SHAPES["flow-list"]
    | {"kustomization.yaml": "patches: [{path: more.txt}]", "more.txt": "metadata: {name: owl}\nargs: [-c, '1']"},
    r"flags from \$\(cat flags\)": {"a.sh": "llama-server -m a.gguf $(cat flags)"},
    r"flags from \$\(mapfile A\)": {"a.sh": 'mapfile -t A < flags\nllama-server -m a.gguf "${A[@]}"'},
    r"flags from \$\(Get-Content": {"a.ps1": "$more = Get-Content flags\nllama-server -m a.gguf @more"},
    r"flags from \$\(Get-Flags": {"a.ps1": "Start-Process llama-server -ArgumentList (Get-Flags -For 'my owl')"},
    r"flags from \$\(ForEach": {"a.ps1": "$l = @()\ncat flags |\n  % { $l += $_ }\nllama-server -m a.gguf @l"},
}
UNDECIDED = {
    "a.sh": "N=0\nif command -v nvidia-smi; then N=9; fi\nllama-server -m a.gguf -ngl $N",
    "b.sh": "case $1 in cpu) N=0 ;; gpu) N=9 ;; esac\nllama-server -m a.gguf -ngl $N",
    "a.ps1": "$more = @()\nif (Test-Path gpu) { $more += '-ngl', 9 }\nllama-server -m a.gguf @more",
    "a.bat": "set N=0\nif exist gpu set N=9\nllama-server -m a.gguf -ngl %N%",
}
BYSTANDERS = [
    f"image: {IMAGE}, entrypoint: [sh, -c, 'cp -r /app/llama-server /shared; llama-server --version']",
    f"image: {IMAGE}, entrypoint: timeout 60 nc -z llama-server 8080",
    "image: example.org/llama.cpp:full, command: --bench -m a.gguf -ngl 9",
    "image: example.org/llama.cpp:light, command: -m a.gguf -p hello",
    "image: example.org/llama-server-exporter, command: --port 1",
    "image: example.org/chat, environment: {LLAMA_ARG_CTX_SIZE: 1}",
    "image: python, command: python -m llama_cpp.server --model a.gguf",
    "image: python, command: python fetch.py --model a.gguf",
]


@pytest.mark.parametrize("name", UNREAD)
def test_what_is_not_read_is_refused_by_name(name, tmp_path):
    with pytest.raises(BadInput, match=name):
        Source(save(tmp_path, UNREAD[name]))


HELD = "valueFrom: {configMapKeyRef: {name: gone, key: k}}"
WITH_MORE = "command: [sh, -c, 'llama-server -m a.gguf $MORE']"


@pytest.mark.parametrize(
    "files",
    [
        {"a.yaml": pod(f"args: [-m, a.gguf]\nenv: [{{name: LLAMA_ARG_KV_UNIFIED, {HELD}}}]")},
        {"a.yaml": pod(f"{WITH_MORE}\nenv: [{{name: MORE, {HELD}}}]")},
        {"a.yaml": pod(f"{WITH_MORE}\nenvFrom: [{{secretRef: {{name: gone}}}}]")},
        {"a.sh": f"if [ -f vars ]; then export $(sed 1d vars); fi\n{LINE}"},
        {"a.sh": f"env $(cat vars) {LINE}"},
        {"a.sh": f'eval "$(cat vars)"\n{LINE}'},
    ],
)
def test_variables_that_the_files_do_not_tell_give_no_baseline(files, tmp_path):
    with pytest.raises(BadInput, match=r"only the cluster knows|which variables"):
        read_deployment(save(tmp_path, files))


@pytest.mark.parametrize("way", ["cat vars", "cat vars | xargs", "grep -v '^#' vars | xargs -d '\\n'", "xargs < vars"])
def test_a_file_that_is_exported_whole_is_read(way, tmp_path):
    files = {"a.sh": f"export $({way})\nLLAMA_ARG_BATCH=1\n{LINE}", "vars": "LLAMA_ARG_THREADS=3\n"}
    assert read_deployment(save(tmp_path, files)).flags == {"--threads": "3", "--model": "a.gguf", "--ctx-size": "7"}


def test_a_patch_of_something_else_is_no_obstacle(tmp_path):
    patches = "patches: [{patch: 'spec: {replicas: 2}'}, {target: {name: db}, patch: 'args: []'}]"
    assert read_deployment(save(tmp_path, SHAPES["flow-list"] | {"kustomization.yaml": patches})).flags


@pytest.mark.parametrize("name", UNDECIDED)
def test_a_flag_that_hangs_on_a_test_is_marked_and_is_no_baseline(name, tmp_path):
    path = save(tmp_path, {name: UNDECIDED[name]})
    assert [note.split()[0] for note in Source(path).server.undecided] == ["--n-gpu-layers"]
    with pytest.raises(BadInput, match="--n-gpu-layers depends on a test"):
        read_deployment(path)


@pytest.mark.parametrize("service", BYSTANDERS)
def test_a_container_that_only_mentions_the_server_is_none(service, tmp_path):
    compose = f"services:\n  owl: {{image: '{IMAGE}', command: -m a.gguf}}\n  other: {{{service}}}\n"
    assert list(Source(save(tmp_path, {"compose.yaml": compose})).servers) == ["owl"]


def test_an_init_container_is_no_server(tmp_path):
    manifest = (
        pod("args: [-m, a.gguf]") + f"      initContainers: [{{name: warm, image: '{IMAGE}', args: [-c, '1']}}]\n"
    )
    assert read_deployment(save(tmp_path, {"a.yaml": manifest})).flags == {"--model": "a.gguf"}
