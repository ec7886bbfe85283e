"""What becomes of a user's command and prompts in a study."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.launches import launch
from tests.support.scripted import ScriptedEngine
from tests.support.serving import call, wait_until_serving
from tests.support.simulated import setup_of
from tuner import api
from tuner.core.errors import BadInput
from tuner.core.history import Trial
from tuner.core.records import Outcome
from tuner.deployments import read_command
from tuner.describe.dialect import dialects
from tuner.describe.engine import Engine
from tuner.describe.workloads import load_workload
from tuner.machine.host import HostGpu
from tuner.machine.launchers.base import LaunchSpec
from tuner.machine.launchers.process import ProcessLauncher
from tuner.search.trials import Trials
from tuner.setup.model_files import ModelFile, with_files
from tuner.setup.settings import Settings, load_settings
from tuner.setup.sizing import Prompts, Sizing
from tuner.setup.study_file import study_file


def test_a_drafter_given_apart_joins_a_command_whose_speculation_needs_one():
    engine = Engine.assumed(dialects()["llama.cpp"])

    def drafter(flags):
        return with_files(engine.split(flags.split()), engine, ModelFile("m"), ModelFile("d")).value(
            "--spec-draft-model"
        )

    assert (drafter("--spec-type ngram-mod,draft-simple"), drafter("--spec-type ngram-mod")) == ("d", None)


def test_a_prompts_own_seed_is_used_once_so_that_no_round_repeats_another(tmp_path):
    path = tmp_path / "prompts.jsonl"
    path.write_text("\n".join(json.dumps({"prompt": f"Question {n}", "seed": 7}) for n in range(12)))
    prompts = Prompts(load_workload(str(path)), Sizing(4, None, 700, 2048), seed=0)
    asked = [
        (one.id, one.fields.get("seed", one.seed)) for round in range(8) for (one,) in prompts.confirm(round, 4, 0)
    ]
    assert len(set(asked)) == 32
    assert {seed for _, seed in asked[:8]} == {7}


def test_a_study_file_keeps_the_folder_of_a_command_whose_key_it_drops(tmp_path):
    path = tmp_path / "tuner.yaml"
    path.write_text(study_file(Settings(command="cd /srv/llm && ./llama-server -m m.gguf --api-key hunter2")))
    server = read_command(load_settings(str(path)).command)
    assert (server.cwd, server.argv) == (Path("/srv/llm"), ("-m", "m.gguf"))


def after_own(flags, outcome):
    setup = setup_of(flags)
    own = setup.baseline.config
    trial = Trial(own, outcome, launch=replace(launch("", 50, outcome=outcome), config=own))
    return setup.problem(setup.fit(24000), Trials(own, [trial]))


def test_the_users_command_stays_the_baseline_though_most_of_one_launchs_replies_looped():
    assert after_own("-ngl 99 -c 4096", Outcome.BAD_OUTPUT).trials.baseline


def test_the_mended_form_of_a_command_that_never_drafts_does_not_count_as_tried():
    problem = after_own("-ngl 99 -c 4096 --spec-type ngram-mod --spec-ngram-mod-n-max 16", Outcome.OK)
    assert problem.space.config({}).knobs["ngram_draft_min"] == 16
    assert problem.trials.find(problem.space.config({})) is None


def test_what_a_trial_takes_from_the_shell_and_leaves_of_the_command_is_said(tmp_path, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_CTX_SIZE", "4096")
    command = f"CUDA_VISIBLE_DEVICES=0,1 {ScriptedEngine(tmp_path).command()}"
    notes = " ".join(api.plan(Settings(command=command, gpu="cpu")).setup.notes)
    assert "variables of this shell: --ctx-size" in notes
    assert "spans several GPUs" in notes


YARN = "-c 16384 -np 1 --rope-scaling yarn --rope-scale 2 --yarn-orig-ctx 8192"


def test_rope_scaling_gives_more_than_the_trained_context_only_with_the_override(tmp_path):
    engine = ScriptedEngine(tmp_path)

    def plan(flags, **options):
        return api.plan(Settings(command=f"-m {engine.model} {flags}", gpu="cpu", engine="beellama", **options))

    with pytest.raises(BadInput, match=r"8,192 tokens.*--override-kv llama\.context_length=int"):
        plan(YARN, min_context="16k")
    assert "Your command asks for more" in " ".join(plan(YARN).setup.notes)
    lifted = plan(f"{YARN} --override-kv a.b=bool:true,llama.context_length=int:16384", min_context="16k")
    assert (lifted.footprints[0].largest_context_tokens, lifted.setup.notes) == (16384, ())


@pytest.mark.real
@pytest.mark.parametrize(
    ("engine", "flags", "tokens"),
    [
        ("engine_v1", "", 8192),
        ("engine_v1", "--rope-scaling yarn --rope-scale 1.5", 12288),
        ("engine_9222", "--rope-scaling yarn --rope-scale 1.5", 8192),
        ("engine_9222", "--override-kv llama.context_length=int:12288", 12288),
    ],
)
def test_the_context_is_capped_where_the_real_server_caps_it(request, engine, flags, tokens, small_gguf, tmp_path):
    binary = str(request.getfixturevalue(engine))
    argv = ["-m", str(small_gguf), *f"-t 1 -c 16384 -np 1 --no-warmup {flags}".split()]
    running = ProcessLauncher([binary], card=HostGpu().card).start(LaunchSpec(argv, tmp_path / "log"))
    try:
        served = call(f"{wait_until_serving(running).url}/props").json()["default_generation_settings"]["n_ctx"]
    finally:
        running.stop()
    planned = api.plan(Settings(command=[binary, *argv], gpu="cpu"))
    assert served == planned.setup.target.trained_context == tokens
