"""Deployments in which the flags lie behind another file, a wrapper or a condition."""

import pytest

from tests.deployments.shapes import pod, save
from tuner.core.errors import BadInput
from tuner.deployments import read_deployment
from tuner.deployments.source import Source
from tuner.setup.inputs import read_inputs
from tuner.setup.settings import Settings

IMAGE = "example.org/llama.cpp:server"
SERVICE = f"services:\n  owl:\n    image: {IMAGE}\n    command: -m a.gguf\n"
OVERRIDDEN = {"compose.yaml": SERVICE + "    environment: {LLAMA_ARG_CTX_SIZE: 7, LLAMA_ARG_BATCH: 1}\n"}
READ = {
    "joined-options": {"a.sh": f"docker run -dp 80:80 -itv /w:/w {IMAGE} -m a.gguf -c 7"},
    "client-options": {"a.sh": f"docker --context gpu container run {IMAGE} -m a.gguf -c 7"},
    "anothers-home": {"a.sh": f"docker run -v ~no-such-user/w:/w {IMAGE} -m a.gguf -c 7"},
    "full-image": {"a.sh": "docker run example.org/llama.cpp:full --server -m a.gguf -c 7"},
    "screen": {"a.sh": "screen -dmS llama-server llama-server -m a.gguf -c 7"},
    "window-title": {"a.bat": 'start "My server" /min llama-server.exe -m a.gguf -c 7'},
    "batch-default": {"a.bat": 'if not defined C set C=7\nif "%C%"=="" set C=1\nllama-server -m a.gguf -c %C%'},
    "either": {"a.sh": 'C=7; if [[ -n "$A" || -n "$B" ]]; then C=1; fi; llama-server -m a.gguf -c $C'},
    "both": {"a.sh": 'C=7; [ -z "$A" -a $C -ge 8 ] && C=1; llama-server -m a.gguf -c $C'},
    "quadlet-service": {
        "a.container": f"[Container]\nImage={IMAGE}\nExec=-m a.gguf -c ${{C}}\n"
        "[Service]\nEnvironment=C=7 LLAMA_ARG_BATCH=1"
    },
    "instance": {"owl@7.service": "[Service]\nExecStart=llama-server -m a.gguf -c %i"},
    "unit-script": {
        "owl.service": "[Service]\nEnvironment=C=7\nExecStart=/bin/bash run.sh",
        "run.sh": "llama-server -m a.gguf -c ${C:-1}",
    },
    "guard": {"a.sh": "[ -f a.gguf ] || exit 1\nif pgrep llama; then exit; fi\nllama-server -m a.gguf -c 7"},
    "unless-running": {"a.sh": "if ! curl -s localhost:1; then llama-server -m a.gguf -c 7; fi"},
    "exit": {"a.sh": "if true; then llama-server -m a.gguf -c 7; exit; fi\nllama-server -c 1"},
    "return": {"a.sh": 'C=7; f() { [ -z "$BIG" ] && return; C=1; }; f; llama-server -m a.gguf -c $C'},
    "here-string": {"a.sh": 'read -ra A <<< "${MORE:--c 7}"\nllama-server -m a.gguf "${A[@]}"'},
    "no-arguments": {
        "a.sh": 'for a in "$@"; do A+=("$a"); done; [ $# -gt 0 ] && C=1\nllama-server -m a.gguf -c ${C:-7} "${A[@]}"'
    },
    "two-execs": {
        "compose.yaml": SERVICE.replace("a.gguf", "a.gguf -c 7")
        + """    entrypoint: [sh, -c, 'if [ $${N:-2} -gt 0 ]; then exec llama-server "$$@"; fi; llama-server', --]\n"""
    },
    "mounted-script": {
        "compose.yaml": SERVICE + "    entrypoint: /s/go.sh\n    volumes: [./bin:/s]\n",
        "bin/go.sh": '. "$(dirname "$0")/c.conf"\nexec /app/llama-server "$@" -c $C',
        "bin/c.conf": "C=7",
    },
    "mounted-swap": {
        "compose.yaml": "services: {swap: {image: example.org/llama-swap, volumes: ['./c.yaml:/app/config.yaml']}}",
        "c.yaml": "models: {owl: {cmd: llama-server -m a.gguf -c 7}}",
    },
    "built": {
        "compose.yaml": "services: {owl: {build: {context: ., args: {C: 7}}, command: -m a.gguf}}",
        "Dockerfile": f'FROM {IMAGE}\nARG C=1\nENV LLAMA_ARG_CTX_SIZE $C\nCMD ["-m", "b.gguf"]',
    },
    "stages": {
        "Containerfile": "FROM debian AS build\nENV LLAMA_ARG_BATCH=1\nRUN llama-server -c 1\nFROM debian AS base\n"
        "ENV C=7\nFROM base\nRUN <<EOF\nenv C=1\nEOF\nHEALTHCHECK \\\n CMD curl x\ncmd llama-server -m a.gguf -c $C"
    },
    "copied-script": {
        "gpu.Dockerfile": 'FROM debian\nWORKDIR /app\nCOPY --link go.sh .\nENTRYPOINT ["./go.sh"]\nCMD ["-c", "7"]',
        "go.sh": 'exec llama-server -m a.gguf "$@"',
    },
    "extends": {
        "compose.yaml": SERVICE + "    extends: {file: base/common.yaml, service: gpu}\n",
        "base/common.yaml": "services:\n  gpu: {extends: any}\n  any: {env_file: knobs.env}\n",
        "base/knobs.env": "LLAMA_ARG_CTX_SIZE=7\n",
    },
    "override": OVERRIDDEN
    | {"compose.override.yml": "services:\n  owl:\n    environment: !override {LLAMA_ARG_CTX_SIZE: 7}\n"},
    "reset": OVERRIDDEN
    | {"compose.override.yaml": "services:\n  owl:\n    environment:\n      LLAMA_ARG_BATCH: !reset null\n"},
}
STEPS = range(40)
ENDLESS = {
    "own-shell": {"a.sh": """export X='sh -c "$X"'; sh -c "$X" """},
    "wrappers": {"a.sh": "sudo " * 2000 + "llama-server"},
    "extends": {"compose.yaml": SERVICE + "    extends: owl\n"},
    "dotenv": {"compose.yaml": SERVICE, ".env": "V0=xx\n" + "".join(f"V{n + 1}=$V{n}$V{n}\n" for n in STEPS)},
    "macros": {
        "swap.yaml": "models: {owl: {cmd: '${m40}'}}\nmacros:\n"
        + "".join(f"  m{n + 1}: ${{m{n}}}{'x' * 999}${{m{n}}}\n" for n in STEPS)
    },
    "kubelet": {"a.yaml": pod("env:\n" + "".join(f"- {{name: V{n + 1}, value: $(V{n})$(V{n})}}\n" for n in STEPS))},
}


@pytest.mark.parametrize("case", READ)
def test_the_flags_in_effect_are_found(case, tmp_path):
    assert read_deployment(save(tmp_path, READ[case])).flags == {"--model": "a.gguf", "--ctx-size": "7"}


@pytest.mark.parametrize("case", ENDLESS)
def test_what_would_grow_without_end_is_refused(case, tmp_path):
    with pytest.raises(BadInput, match=r"beyond 1 MiB|over 50"):
        read_deployment(save(tmp_path, ENDLESS[case]))


@pytest.mark.parametrize(
    "files",
    [
        {"compose.yaml": SERVICE + "    env_file: gone.env\n"},
        {"a.sh": f"docker run --env-file gone.env {IMAGE} -m a.gguf"},
        {"a.service": "[Service]\nEnvironmentFile=gone.env\nExecStart=llama-server -m a.gguf"},
        {"a.sh": ". ./gone.env\nllama-server -m a.gguf $MORE"},
        {"a.sh": "[ -f gone.env ] || exit 1\nsource gone.env\nllama-server -m a.gguf"},
    ],
)
def test_a_missing_file_of_variables_is_reported_and_gives_no_baseline(files, tmp_path):
    path = save(tmp_path, files)
    assert "gone.env is not here" in Source(path).server.undecided[0]
    with pytest.raises(BadInput, match=r"gone\.env is not here"):
        read_deployment(path)


def test_an_optional_file_of_variables_may_be_missing(tmp_path):
    compose = SERVICE + "    env_file: [{path: gone.env, required: false}]\n"
    unit = "[Service]\nEnvironmentFile=-gone.env\nExecStart=llama-server -m a.gguf"
    script = "[ -f gone.env ] && . ./gone.env\nllama-server -m a.gguf"
    for files in ({"compose.yaml": compose}, {"a.service": unit}, {"a.sh": script}):
        assert read_deployment(save(tmp_path, files)).flags == {"--model": "a.gguf"}


def test_values_from_the_cluster_give_no_baseline(tmp_path):
    release = "kind: HelmRelease\nspec: {valuesFrom: [{name: more}], values: {args: [-m, a.gguf]}}"
    with pytest.raises(BadInput, match="valuesFrom is not followed"):
        read_deployment(save(tmp_path, {"a.yaml": release}))


def test_a_config_map_that_only_the_cluster_holds_gives_no_baseline_outside_it(tmp_path):
    path = save(tmp_path, {"a.yaml": pod("args: [-m, a.gguf]\nenvFrom: [{configMapRef: {name: knobs}}]")})
    assert read_inputs(Settings(), read_deployment(path)).in_cluster
    with pytest.raises(BadInput, match="ConfigMap knobs is not among the files"):
        read_inputs(Settings(launcher="docker"), read_deployment(path))


def test_a_secrets_variable_is_kept_out_whatever_it_is_called(tmp_path):
    container = pod("envFrom: [{secretRef: {name: s}}]\nenv: [{name: TZ, value: UTC}]")
    secret = "---\nkind: Secret\nmetadata: {name: s}\nstringData: {LOGIN: hunter2, LLAMA_ARG_CTX_SIZE: '7'}\n"
    server = read_deployment(save(tmp_path, {"a.yaml": container + secret}))
    assert (server.env, server.flags) == ({"TZ": "UTC"}, {"--ctx-size": "7"})


@pytest.mark.parametrize(
    "root",
    [
        '$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." &> /dev/null && pwd)',
        '$(dirname $(dirname "$(readlink -f $0)"))',
    ],
)
def test_a_path_from_the_scripts_own_is_worked_out(root, tmp_path):
    path = save(tmp_path, {"bin/a.sh": f'ROOT={root}\nllama-server -m "$ROOT/a.gguf"'})
    assert read_deployment(path).flags == {"--model": str(tmp_path / "a.gguf")}


def test_a_service_without_an_image_runs_the_one_that_compose_builds(tmp_path):
    assert read_deployment(save(tmp_path / "Chat", READ["built"])).image == "chat-owl"
