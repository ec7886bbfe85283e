"""Each format is read back by what reads it in use: helm, a shell, or the tuner's own readers."""

import json
import os
import subprocess
import sys

import pytest
from ruamel.yaml import YAML

from tests.support.made_up_study import BEST, CARD, LONG
from tuner import api
from tuner.core.errors import BadInput
from tuner.core.paths import shipped
from tuner.core.records import Card, Device
from tuner.deployments import Deployment, read_command, read_deployment
from tuner.study.conclusion import Verdict

CHART = shipped("charts") / "llama-server"
ADDRESS = ("--host", "0.0.0.0", "--port", "8080")
IMAGE = "example.org/llama.cpp:server"
FIT_FOR_A_PRESET = (
    *("-m", "/my models/模型.gguf", "-c", "1048576", "-fa", "on", "--temp", "1.0", "--seed", "-1", "--no-mmap"),
    *("--chat-template-kwargs", '{"enable_thinking": false}', "-ot", r"blk\.(1[0-9]|2\d)\.ffn_.*_exps$=CPU"),
    *("--chat-template", "{{ x }} $(VAR) $HOME $$ ${A:-b} `id` it's 100% <b>: ~", "--top-p", "1e-3", "--tags", "null"),
)
AWKWARD = (*FIT_FOR_A_PRESET, "--alias", " two\nlines; # \t\x85\u2028😀 ", "--reverse-prompt", "")
ENV = {"GGML_CUDA_GRAPH_OPT": "1", "GGML_VAR": "$(GGML_ON) $HOME on", "GGML_ON": "no"}
NAME = "a\nargs: [x]\r\u2028b\x85[c] $(touch hit) `touch hit`; it's \x1b[2J"


@pytest.fixture
def awkward(made_up):
    return made_up(NAME, argv=AWKWARD, env=ENV, image=IMAGE, program=["/app/llama-server"], model=NAME)


def saved(path, text):
    path.write_text(text, encoding="utf-8")
    return path


@pytest.fixture
def render(helm, tmp_path):
    def rendered(values, *options):
        command = [helm, "template", "llm", CHART, "-f", saved(tmp_path / "values.yaml", values), *options]
        return saved(tmp_path / "rendered.yaml", subprocess.check_output(command, encoding="utf-8"))

    return rendered


def pod(rendered):
    objects = {one["kind"]: one for one in YAML(typ="safe").load_all(rendered)}
    template = objects["Deployment"]["spec"]["template"]
    assert objects["Service"]["spec"]["selector"] == template["metadata"]["labels"]
    return template["spec"]


def test_the_chart_renders_the_measured_flags_on_the_measured_card(made_up, render):
    spec = pod(render(api.export(made_up(), "helm")))
    (container,) = spec["containers"]
    assert container["args"] == [*BEST.argv, *ADDRESS]
    assert container["resources"] == {"limits": {"nvidia.com/gpu": 1}}
    assert spec["nodeSelector"] == {"nvidia.com/gpu.product": "NVIDIA-GeForce-RTX-5090-Laptop-GPU"}
    assert container["volumeMounts"] == [{"name": "models-0", "mountPath": "/models", "readOnly": True}]
    assert spec["volumes"] == [{"name": "models-0", "hostPath": {"path": "/models"}}]


def test_awkward_values_reach_the_pod_as_they_were_measured(awkward, render):
    values = api.export(awkward, "helm")
    assert YAML(typ="safe").load(values)["args"] == list(AWKWARD)
    server = read_deployment(str(render(values)))
    assert (server.program, server.argv) == (("/app/llama-server",), (*AWKWARD, *ADDRESS))
    assert (ENV.items() <= server.env.items(), server.image) == (True, IMAGE)


@pytest.mark.parametrize("key", ["", "--api-key hunter2"])
def test_a_server_that_had_a_key_is_not_deployed_without_one(render, key):
    (container,) = pod(render(api.export(f"-m /m/a.gguf {key}", "helm")))["containers"]
    assert [one["name"] for one in container.get("env", ()) if "valueFrom" in one] == ["LLAMA_API_KEY"] * bool(key)


def test_the_chart_takes_bare_numbers_a_claim_and_a_secret(render):
    values = "args: [-c, 1048576]\nmodels: [{mountPath: /m, claimName: weights}]\napiKeySecret: {name: door}"
    spec = pod(render(values))
    assert spec["containers"][0]["args"] == ["-c", "1048576", *ADDRESS]
    assert spec["containers"][0]["env"][0]["valueFrom"] == {"secretKeyRef": {"name": "door", "key": "api-key"}}
    assert spec["volumes"][0]["persistentVolumeClaim"]["claimName"] == "weights"


def test_a_study_on_the_cpu_asks_for_no_gpu(made_up, render):
    result = made_up(card=Card("A processor", 8000, is_cpu=True))
    spec = pod(render(api.export(result, "helm")))
    assert "nodeSelector" not in spec and not spec["containers"][0]["resources"]
    assert "nvidia" not in api.export(result, "compose")


@pytest.mark.parametrize(
    ("names", "uuid", "count", "files"),
    [
        (["CUDA0", "CUDA1"], "GPU-a,GPU-b", 2, []),
        (["CUDA1", "CUDA2"], None, 3, []),
        (["ROCm0", "ROCm1"], None, 0, ["/dev/dri", "/dev/kfd"]),
        (["Vulkan0"], None, 0, ["/dev/dri"]),
    ],
)
def test_a_container_asks_for_all_the_devices_of_its_study(names, uuid, count, files, made_up, render):
    card = Card("Several", 48000, uuid, devices=tuple(Device(name, "A card", 24000) for name in names))
    result = made_up(card=card, image=IMAGE)
    service = YAML(typ="safe").load(api.export(result, "compose"))["services"]["llama-server"]
    assert service.get("devices", []) == [f"{file}:{file}" for file in files]
    assert (f"count: {count}" in api.export(result, "compose")) == ("deploy" in service) == bool(count)
    options = f"--gpus {count}" if count else " ".join(f"--device {file}" for file in files)
    assert options in api.export(result, "command")
    resources = pod(render(api.export(result, "helm")))["containers"][0]["resources"]
    assert (resources or {}).get("limits", {}).get("nvidia.com/gpu", 0) == count


def test_virtual_devices_ask_for_the_one_card_that_they_divide(made_up, render):
    devices = tuple(Device(f"CUDA{place}", f"A card (dev p0/v{place})", 12000, "GPU-a") for place in range(2))
    result = made_up(card=Card("Virtual", 24000, devices=devices), image=IMAGE)
    assert pod(render(api.export(result, "helm")))["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == 1


def test_probes_follow_the_servers_prefix_and_certificate(render):
    values = api.export("-m /m/a.gguf --api-prefix /llm --ssl-cert-file /m/c.pem", "helm")
    probe = pod(render(values))["containers"][0]["readinessProbe"]["httpGet"]
    assert (probe["path"], probe["scheme"]) == ("/llm/health", "HTTPS")


def test_a_key_path_holds_the_flags_for_another_chart(awkward):
    text = api.export(awkward, "helm", key=r"llm.example\.org.args")
    values = YAML(typ="safe").load(text)
    assert values.keys() == {"llm", "nodeSelector"}
    assert values["llm"] == {"example.org": {"args": list(AWKWARD)}}
    assert IMAGE in text and "GGML_CUDA_GRAPH_OPT=1" in text and "Kubernetes or tpl will expand it" in text


@pytest.mark.parametrize(
    ("model", "mount"),
    [
        ("/hub/models--a--b/snapshots/12ab/q4/m.gguf", "/hub/models--a--b"),
        ("../models/m.gguf", "/srv/models"),
        ("/m.gguf", "/m.gguf"),
    ],
)
def test_a_model_is_mounted_where_its_path_leads(made_up, model, mount):
    values = YAML(typ="safe").load(api.export(made_up(argv=("-m", model), directory="/srv/llm"), "helm"))
    assert values["models"] == [{"mountPath": mount, "hostPath": mount}]
    assert values.get("workingDir") == (None if model.startswith("/") else "/srv/llm")


def test_the_users_own_mounts_are_kept():
    text = api.export(f"docker run -v weights:/models {IMAGE} -m /models/a.gguf", "compose")
    document = YAML(typ="safe").load(text)
    assert document["services"]["llama-server"]["volumes"] == ["weights:/models:ro"]
    assert document["volumes"] == {"weights": {"external": True}}


def test_a_compose_file_reads_back_as_measured(awkward, tmp_path):
    server = read_deployment(str(saved(tmp_path / "compose.yaml", api.export(awkward, "compose"))))
    assert (server.argv, server.env, server.image) == ((*AWKWARD, *ADDRESS), ENV, IMAGE)


def test_a_docker_command_reads_back_as_measured(awkward):
    server = read_command(api.export(awkward, "command"))
    assert (server.program, server.argv) == (("/app/llama-server",), (*AWKWARD, *ADDRESS))
    assert (server.env, server.image, server.mounts) == (ENV, IMAGE, {"/my models": "/my models"})


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
@pytest.mark.parametrize("shell", [["sh"], ["bash", "--norc", "--noediting", "+O", "interactive_comments", "-i"]])
def test_a_command_runs_as_pasted_even_where_comments_are_not_known(made_up, tmp_path, shell):
    folder = tmp_path / "it's here"
    folder.mkdir()
    saved(folder / "echo.py", "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))")
    result = made_up(NAME, argv=AWKWARD, env=ENV, program=[sys.executable, "./echo.py"], directory=str(folder))
    pasted = api.export(result, "command").encode()
    quiet = os.environ | {"HISTFILE": ""}
    ran = subprocess.run(shell, input=pasted, capture_output=True, cwd=tmp_path, env=quiet, start_new_session=True)
    argv, env = json.loads(ran.stdout)
    assert argv == list(AWKWARD) and ENV.items() <= env.items()
    assert not list(tmp_path.rglob("hit"))


def test_a_preset_reads_back_with_the_same_flags_in_effect(made_up, tmp_path):
    argv = (*FIT_FOR_A_PRESET, "--spec-type", "ngram-mod", "--spec-type", "draft-mtp", "--ctx-size", "4096")
    server = read_deployment(str(saved(tmp_path / "models.ini", api.export(made_up(NAME, argv=argv), "ini"))))
    assert (server.name, server.flags) == ("模型", Deployment(argv=argv).flags)


@pytest.mark.parametrize("flags", ["--alias 'a;b'", "--alias 'a #b'", "--alias ' a'", "-l 1+1 -l 2+1"])
def test_a_preset_refuses_what_the_router_would_misread(flags):
    with pytest.raises(BadInput, match="A preset"):
        api.export(f"-m a.gguf {flags}", "ini")


def test_json_has_the_flags_and_where_they_were_measured(awkward):
    document = json.loads(api.export(awkward, "json"))
    assert document["argv"] == document["config"]["argv"] == list(AWKWARD)
    assert (document["env"], document["left_out"]) == (ENV, ["--api-key", "--port"])
    assert (document["measured"]["study"], document["measured"]["gpu"]["name"]) == (NAME, CARD.name)


@pytest.mark.parametrize("format", ["helm", "compose", "command", "ini", "json"])
def test_every_format_says_what_was_measured_and_what_to_add_back(made_up, format):
    text = api.export(made_up(), format)
    assert all(words in text for words in (CARD.name, "made-up-27B", " UTC", "add yours back: --api-key"))


@pytest.mark.parametrize("format", ["helm", "compose", "command", "ini", "json"])
def test_given_flags_lose_their_secrets_and_claim_no_measurement(format):
    text = api.export("HF_TOKEN=hunter1 llama-server -m a.gguf --api-key hunter2 -ub 128", format)
    assert "hunter" not in text
    assert all(words in text for words in ("128", "nothing was measured", "--api-key, HF_TOKEN"))


def test_a_row_of_the_front_can_be_chosen(made_up):
    assert json.loads(api.export(made_up(), "json", row=2))["argv"] == list(LONG.argv)


def test_an_unfinished_study_exports_only_a_chosen_row_and_quotes_no_speed(made_up):
    result = made_up(verdict=Verdict.UNFINISHED)
    with pytest.raises(BadInput, match="no recommendation"):
        api.export(result, "helm")
    text = api.export(result, "helm", row=1)
    assert "not confirmed" in text and "t/s" not in text


@pytest.mark.parametrize("format", ["helm", "compose", "command", "json"])
def test_a_control_character_in_a_flag_does_not_reach_the_terminal(format, made_up):
    text = api.export(made_up(argv=("-m", "m.gguf", "--alias", "a\x1b[2J\x9b\r")), format)
    assert not set("\x1b\x9b\r").intersection(text)


def test_a_preset_refuses_a_control_character(made_up):
    with pytest.raises(BadInput, match="control character"):
        api.export(made_up(argv=("-m", "m.gguf", "--alias", "a\x1b[2J")), "ini")


@pytest.mark.parametrize(("format", "key"), [("helm", None), ("compose", None), ("helm", "args")])
def test_every_file_of_the_flags_is_mounted_or_named(format, key):
    flags = "-m /m/a.gguf --lora /a/1.gguf,/b/2.gguf --lora-scaled /c/3.gguf:0.5 --chat-template-file /etc/t.jinja"
    text = api.export(f"{flags} --api-key-file /run/key --ssl-key-file /tls/k --slot-save-path /slots", format, key=key)
    notes = "".join(line for line in text.splitlines() if line.startswith("#"))
    assert "/slots" in notes
    if key:
        assert "/m/a.gguf, /a/1.gguf, /b/2.gguf, /c/3.gguf, /etc/t.jinja, /run/key, /tls/k" in notes
        return
    document = YAML(typ="safe").load(text)
    volumes = document["services"]["llama-server"]["volumes"] if format == "compose" else ()
    mounted = [one.split(":")[0] for one in volumes] or [one["hostPath"] for one in document["models"]]
    assert mounted == ["/m", "/a", "/b", "/c", "/etc/t.jinja", "/run/key", "/tls/k"]
