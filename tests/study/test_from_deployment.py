"""What a study and a study file make of a deployment, before anything is launched."""

import pytest

from tests.deployments.shapes import SHAPES, pod, save
from tuner.core.errors import BadInput
from tuner.deployments import read_command
from tuner.deployments.chart import PLACEHOLDER
from tuner.setup.prepare import plan_setup, prepared, read_source
from tuner.setup.settings import Settings, load_settings
from tuner.setup.study_file import study_file


@pytest.mark.parametrize(
    "files",
    [
        {"a.sh": "docker run -w /app --entrypoint ./llama-server llm -m a.gguf"},
        {"a.yaml": "services: {owl: {image: llm, working_dir: /app, entrypoint: ./llama-server, command: -m a.gguf}}"},
        {"a.yaml": pod("command: [sh, -c, cd /app && ./llama-server -m a.gguf]")},
    ],
)
def test_a_containers_relative_paths_start_in_its_working_directory(files, tmp_path):
    server = read_source(Settings(source=save(tmp_path, files)))
    assert (*server.program, *server.argv) == ("/app/llama-server", "-m", "/app/a.gguf")


@pytest.mark.parametrize(
    ("manifest", "remedy"),
    [
        (pod("args: [-hf, owl/tiny]"), "inside the pod with --model"),
        (pod("args: [-m, a.gguf]") + f"      volumes: [{{name: w, hostPath: {{path: {PLACEHOLDER}}}}}]\n", "--set"),
    ],
)
def test_a_pod_that_could_not_reach_its_model_is_refused(manifest, remedy, tmp_path):
    settings = Settings(source=save(tmp_path, {"a.yaml": manifest}))
    with pytest.raises(BadInput, match=remedy), prepared(settings, lambda _: False, print):
        pass


def test_a_plan_says_that_a_pods_model_is_out_of_its_reach(tmp_path):
    with pytest.raises(BadInput, match="inside the server's container"):
        plan_setup(Settings(source=save(tmp_path, SHAPES["flow-list"]), gpu="cpu"))


def test_folders_in_a_study_file_are_found_beside_it(tmp_path):
    files = {"tuner.yaml": "from: k8s\nworkload: prompts\n", "k8s/a.yaml": SHAPES["flow-list"]["owl.yaml"]}
    settings = load_settings(save(tmp_path, files | {"prompts/a.txt": "Hello"}))
    assert (settings.source, settings.workload) == (str(tmp_path / "k8s"), str(tmp_path / "prompts"))


def test_a_study_file_keeps_no_secret_from_set():
    text = study_file(Settings(source="chart", sets=("server.apiKey=hunter2", "window=6144")))
    assert "hunter2" not in text
    assert "window=6144" in text


@pytest.mark.parametrize("start", ["cd /app && ./llama-server", "docker run -w /app -m 4g example.org/llama.cpp"])
def test_a_command_loses_its_key_and_nothing_else(start, tmp_path):
    path = save(tmp_path, {"tuner.yaml": study_file(Settings(command=f"{start} -m a.gguf --api-key hunter2"))})
    assert read_command(load_settings(path).command) == read_command(f"{start} -m a.gguf")
