"""An edit changes nothing but its server."""

import pytest

from tests.deployments.shapes import CHART, config_map, pod, save, texts
from tests.deployments.test_editor import diff, edited
from tuner.deployments.source import Source

SERVICE = "services:\n  owl:\n    image: llama.cpp\n    command: -m a.gguf -t ${N}\n"
SIDECAR = "        - {name: other, image: other, envFrom: [{configMapRef: {name: knobs}}]}\n"
SWAP = "macros:\n  base: llama-server -t 16\nmodels:\n"
SWAP += "  owl:\n    cmd: ${base} -m a.gguf\n  wren:\n    cmd: ${base} -m b.gguf\n"
# In each, the 16 threads come from a place that something else uses too.
SHARED = {
    "compose-field": {"compose.yaml": SERVICE + "  db: {image: db, cpus: '${N}'}\n", ".env": "N=16\n"},
    "compose-variable": {"compose.yaml": SERVICE + "  db: {image: db, environment: [N]}\n", ".env": "N=16\n"},
    "compose-neighbour": {"compose.yaml": SERVICE, "db.yaml": "services: {db: {cpus: $N}}", ".env": "N=16\n"},
    "anchor": {"a.yaml": pod('args: ["-t", &cores "16"]\nresources: {limits: {cpu: *cores}}')},
    "config-map": {
        "a.yaml": pod("args: [-t, $(N)]\nenvFrom: [{configMapRef: {name: knobs}}]")
        + SIDECAR
        + config_map("  N: '16'\n")
    },
    "script": {"a.sh": "N=16\nmake -j $N\nllama-server -t $N\n"},
    "docker-option": {"a.sh": "N=16\ndocker run --cpus $N llama.cpp -t $N\n"},
    "sourced": {"a.sh": ". ./conf\nllama-server -t $N\n", "b.sh": ". ./conf\nmake -j $N\n", "conf": "N=16\n"},
    "unit": {"a.service": "[Service]\nEnvironment=N=16\nExecStartPre=pin ${N}\nExecStart=llama-server -t ${N}\n"},
    "macro": {
        "a.yaml": "macros: {n: 16}\nmodels:\n  owl:\n    cmd: llama-server -t ${n}\n"
        "  ear:\n    cmd: whisper-server -t ${n}\n"
    },
    "chart": {
        "values.yaml": "cores: 16\n",
        "Chart.yaml": CHART,
        "templates/pod.yaml": pod('args: [-m, a.gguf, -t, "{{ .Values.cores }}"]')
        + config_map('  WORKERS: "{{ .Values.cores }}"\n  PASSWORD: {{ randAlpha 20 }}\n'),
    },
}


@pytest.mark.parametrize("case", SHARED)
def test_a_source_that_something_else_uses_keeps_its_value(case, tmp_path, helm_on_path):
    path = save(tmp_path, SHARED[case])
    assert edited(path, {"--threads": "2"})["--threads"] == "2"
    assert b"".join(texts(tmp_path).values()).count(b"16") == 1


def test_a_variable_that_is_only_printed_besides_is_edited(tmp_path):
    path = save(tmp_path, {"a.sh": 'N=16\necho "$N threads"\nllama-server -t $N\n'})
    before = texts(tmp_path)
    edited(path, {"--threads": "2"})
    assert diff(before, texts(tmp_path)) == ["-N=16", "+N=2"]


def test_one_model_of_llama_swap_in_a_config_map_is_edited_alone(tmp_path):
    container = "args: [--config, /etc/c.yaml]\nvolumeMounts: [{name: c, mountPath: /etc}]"
    manifest = (
        pod(container).replace("llama.cpp:server", "llama-swap")
        + "      volumes: [{name: c, configMap: {name: knobs}}]\n"
    )
    data = "  c.yaml: |\n" + "".join(f"    {line}\n" for line in SWAP.splitlines())
    path = save(tmp_path, {"a.yaml": manifest + config_map(data)})
    edited(path, {"--threads": "2"}, select="owl")
    assert {name: server.flags["--threads"] for name, server in Source(path, select="owl").servers.items()} == {
        "owl": "2",
        "wren": "16",
    }


@pytest.mark.parametrize(
    ("name", "script"),
    [
        ("a.ps1", "param([int]$W = 0)\n$l = @('-m', 'a')\nif ($W -gt 0) { $l += @('-m', $W) }\nllama-server @l\n"),
        ("a.ps1", "$l = @('-m', 'a')\nif (Test-Path p) {\n  $l += @('-mm', 'p')\n}\nllama-server @l\n"),
        ("a.bat", "set L=-m a\nif defined W (\n  set L=%L% -m %W%\n)\nllama-server %L%\n"),
        ("a.sh", 'L=(-m a)\nif [ -f p ]; then\n  echo\n  L+=(-mm p)\nfi\nllama-server "${L[@]}"\n'),
    ],
)
def test_a_new_flag_goes_into_no_branch_that_may_not_run(name, script, tmp_path):

    edited(save(tmp_path, {name: script}), {"--ubatch-size": "96"})
    head, _, branch = texts(tmp_path)[name].decode().partition("if ")
    assert "96" in head
    assert branch == script.partition("if ")[2]


@pytest.mark.parametrize(
    ("name", "script", "left"),
    [
        ("a.ps1", "$l = '-t', '1'\nllama-server -m a @l\n", "$l = @()\n"),
        ("a.ps1", "$l = @(\n  '-m', 'a',\n  '-t', '1'\n)\nllama-server @l\n", "'a'\n)"),
        ("a.bat", "if a==a (\n set LLAMA_ARG_THREADS=1\n)\nllama-server -m a\n", "(\n rem\n)"),
    ],
)
def test_a_removal_leaves_a_script_that_its_shell_takes(name, script, left, tmp_path):
    assert edited(save(tmp_path, {name: script}), {"--threads": None}) == {"--model": "a"}
    assert left in texts(tmp_path)[name].decode()
