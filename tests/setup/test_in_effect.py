"""The baseline is what the user's server really runs, and only what the engine reads is kept of its environment."""

import json
import re
import shlex
from contextlib import nullcontext

import pytest

from tests.deployments.shapes import save
from tests.support.scripted import ScriptedEngine
from tuner.core.records import Failure
from tuner.deployments import read_command
from tuner.describe.command import Command
from tuner.describe.flags import known_flags
from tuner.measure.imposed import refuse_imposed
from tuner.setup.prepare import plan_setup, prepared
from tuner.setup.settings import Settings
from tuner.setup.sizing import Sizing

SIZING = Sizing(tasks=3, reply_tokens=None, session_tokens=1000, context_tokens=4096)

TOMORROWS_HELP = """
--pixie-dust N                          how much of it (default: 0)
                                        (env: LLAMA_ARG_PIXIE_DUST)
-c,    --ctx-size N                     size of the prompt context (default: 0)
                                        (env: LLAMA_ARG_CTX_SIZE)
"""


@pytest.fixture
def wrapped(tmp_path):
    """A scripted server of tomorrow, behind a wrapper that writes down what each launch is given."""
    engine, wrapper = ScriptedEngine(tmp_path), tmp_path / "llama-server"
    wrapper.write_text(
        f'#!/bin/sh\n[ "$1" = --help ] && exec printf "%s\\n%s" "$({engine.binary} --help)" "{TOMORROWS_HELP}"\n'
        f'{{ env; echo "$@"; }} > {tmp_path}/seen\nexec {engine.binary} "$@"\n'
    )
    wrapper.chmod(0o755)
    return f"{wrapper} -m {engine.model} -np 1"


def planned(**options):
    return plan_setup(Settings(gpu="cpu", **options))[0]


def opened(**options):
    return prepared(Settings(gpu="cpu", **options), lambda _: False)


def test_a_variable_that_no_table_has_is_kept_until_the_engines_help_names_it(wrapped):
    command = f"LLAMA_ARG_PIXIE_DUST=3 LLAMA_ARG_FAIRY=4 LLAMA_ARG_CTX_SIZE=512 {wrapped}"
    assert read_command(command).env == {"LLAMA_ARG_PIXIE_DUST": "3", "LLAMA_ARG_FAIRY": "4"}
    setup = planned(command=command)
    assert setup.baseline.command.argv[:4] == ("--pixie-dust", "3", "--ctx-size", "512")
    assert setup.info.env == {"LLAMA_ARG_FAIRY": "4"}
    assert any("does not list LLAMA_ARG_FAIRY" in note for note in setup.notes)


def test_a_variable_that_the_users_engine_ignores_keeps_its_meaning_only_on_another_engine(wrapped):
    command = f"LLAMA_ARG_UBATCH=64 {wrapped}"
    assert planned(command=command).baseline.config.knobs["ubatch"] == 512
    program, flags = wrapped.split(" ", 1)
    elsewhere = planned(command=f"LLAMA_ARG_UBATCH=64 /opt/old/llama-server {flags}", binary=program)
    assert elsewhere.baseline.config.knobs["ubatch"] == 64


def test_other_variables_reach_the_trial_and_nothing_else(wrapped, tmp_path):
    private = {"DB_DSN": "host=db password=hunter2", "TZ": "UTC", "HF_ENDPOINT": "https://hunter2@mirror.test"}
    variables = shlex.join(f"{name}={value}" for name, value in private.items())
    with opened(command=f"env {variables} GGML_FOO=1 {wrapped} -c 512") as (setup, testbed):
        with testbed.launch(setup.baseline.config, tmp_path / "log"):
            seen = (tmp_path / "seen").read_text().splitlines()
        stored = json.dumps([setup.spec, setup.info.model_dump(mode="json"), setup.notes])
    assert {f"{name}={value}" for name, value in private.items()} <= set(seen)
    assert (setup.env, set(setup.left_out)) == ({"GGML_FOO": "1"}, private.keys())
    assert "hunter2" not in stored


def test_llama_swaps_filters_reach_every_request(wrapped, tmp_path):
    filters = {
        "stripParams": "top_k, model",
        "setParams": {"temperature": "${heat}", "max_tokens": 9000, "chat_template_kwargs": {"enable_thinking": False}},
        "setParamsByID": {"${MODEL_ID}": {"top_p": 0.5}, "coder:high": {"top_p": 1}},
    }
    config = {"macros": {"heat": 0}, "models": {"coder": {"cmd": wrapped, "filters": filters}}}
    (tmp_path / "prompts.jsonl").write_text('{"prompt": "Hello", "top_k": 3, "temperature": 1, "min_p": 0.1}')
    source = save(tmp_path, {"config.yaml": json.dumps(config)})
    fixed = {"temperature": 0, "top_p": 0.5, "chat_template_kwargs": {"enable_thinking": False}}
    setup = planned(source=source, workload=str(tmp_path / "prompts.jsonl"))
    assert setup.workload.search[0][0].fields == fixed | {"min_p": 0.1}
    assert "set temperature to 0" in setup.notes[0]
    assert "only for coder:high" in setup.notes[1]
    built_in = planned(source=source).prompts(SIZING).workload
    assert all(request.fields.items() >= fixed.items() for request in (*built_in.search[2], *built_in.confirm[0]))


@pytest.mark.parametrize(
    ("setting", "flags", "runs"),
    [
        ("--ubatch-size 128", "-ub 256", True),
        ("--spec-type draft-mtp", "--spec-type ngram-mod,draft-mtp", True),
        ("--spec-type draft-mtp", "--spec-type ngram-mod", False),
        ("--cpu-moe", "-ngl 99", False),
        ("--connect", "--connect", False),
        ("--api-key abc", "", True),
    ],
)
def test_a_config_that_would_have_to_undo_the_systems_config_ini_is_not_launched(setting, flags, runs):
    imposed = dict.fromkeys(known_flags().split(setting.split()), "/etc/llama.cpp/config.ini")
    config = Command(tuple(known_flags().split(flags.split())))
    with nullcontext() if runs else pytest.raises(Failure, match=r"/etc/llama\.cpp/config\.ini sets"):
        refuse_imposed(config, imposed)


@pytest.fixture
def config_home(tmp_path):
    ini = "ubatch-size = 128\nof-llama-cli = 1\n[*]\nspec-type = draft-mtp\nc = 256\n[other]\nb = 64\n"
    save(tmp_path, {"llama.cpp/config.ini": ini})
    return tmp_path


@pytest.mark.real
def test_config_ini_is_in_the_baseline_and_in_no_trial_that_leaves_it_out(engine_v1, toys, config_home):
    command = f"XDG_CONFIG_HOME={config_home} {engine_v1} -m {toys / 'toy-mtp.gguf'} -c 512 -t 1 -np 1 --no-warmup"
    with opened(command=command) as (setup, testbed):
        knobs = setup.baseline.config.knobs
        assert [knobs[name] for name in ("speculation", "ubatch", "batch", "context")] == ["mtp", 128, 2048, 512]
        assert str(config_home / "llama.cpp/config.ini") in setup.notes[0]
        plain = setup.baseline.render({"speculation": "none"})
        with testbed.launch(plain, config_home / "log"):
            assert not re.search("using config file|draft-mtp", (config_home / "log").read_text())
    again = read_command(command).with_config(plain.argv)
    with prepared(Settings(gpu="cpu", command=command), lambda _: False, deployment=again) as (setup, _):
        assert setup.baseline.config.argv == plain.argv


@pytest.mark.real
def test_a_config_ini_that_cannot_be_hidden_fails_the_trials_that_it_would_change(engine_v1, toys, config_home):
    wrapper = config_home / "llama-server"
    wrapper.write_text(f'#!/bin/sh\nXDG_CONFIG_HOME={config_home} exec {engine_v1} "$@"\n')
    wrapper.chmod(0o755)
    with opened(command=f"{wrapper} -m {toys / 'toy-mtp.gguf'} -t 1") as (setup, testbed):
        plain = setup.baseline.render({"speculation": "none"})
        with pytest.raises(Failure, match=r"config\.ini sets --spec-type"), testbed.launch(plain, config_home / "log"):
            pass


@pytest.mark.real
def test_a_build_that_reads_no_config_ini_gets_none(engine_9222, toys, config_home):
    setup = planned(command=f"XDG_CONFIG_HOME={config_home} {engine_9222} -m {toys / 'toy-mtp.gguf'}")
    assert setup.baseline.config.knobs["speculation"] == "none"


@pytest.mark.real
def test_in_a_container_both_config_files_and_the_images_variables_count(docker_image, engine_v1, toys, config_home):
    """The image has no v1.0, so that is mounted, with what it needs of this machine."""
    save(config_home, {"system/config.ini": "batch-size = 256\nubatch-size = 64"})
    mounts = {folder: folder for folder in ("/usr", "/bin", "/lib", "/lib64", engine_v1.parent, toys)}
    mounts |= {config_home: "/config", config_home / "system": "/etc/llama.cpp"}
    volumes = " ".join(f"-v {outside}:{inside}" for outside, inside in mounts.items())
    docker = f"docker run -e XDG_CONFIG_HOME=/config {volumes} --entrypoint {engine_v1} {docker_image}"
    with opened(command=f"{docker} -m {toys / 'toy-mtp.gguf'} -t 1 -np 1 --no-warmup") as (setup, testbed):
        knobs = setup.baseline.config.knobs
        assert [knobs[name] for name in ("speculation", "ubatch", "batch")] == ["mtp", 128, 256]
        assert setup.baseline.command.value("--alias") == "from-the-image"
        with testbed.launch(setup.baseline.render({"speculation": "none"}), config_home / "log"):
            pass
    assert re.findall("using config file: (.+)", (config_home / "log").read_text()) == ["/etc/llama.cpp/config.ini"]
