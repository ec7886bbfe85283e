"""The README and the manual: their commands run, their examples load, their links lead somewhere."""

import ast
import os
import re
import shlex
import shutil
from contextlib import closing
from pathlib import Path

import jinja2
import pytest
import typer
from typer.testing import CliRunner

from docs.reference import PAGE, reference
from tests.support.cli import write_prompts
from tests.support.made_up_study import OWN, store_study
from tests.support.scripted import ScriptedEngine
from tuner.cli.main import app
from tuner.core.paths import shipped
from tuner.deliver.report.html import environment
from tuner.describe.dialect import find_dialect
from tuner.describe.workloads import load_workload
from tuner.store.store import Store

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
# These take minutes, a network or a cluster, or never end. Here they are only parsed, and that file runs them.
RUN_ELSEWHERE = {
    r"^demo$": "tests/cli/test_optimize.py",  # a study on the real engine; the demo's own runs in no test
    r"^bench --url": "tests/cli/test_bench_url.py",
    r"^(bench|verify|nightly(?!.*--emit))": "tests/cli/test_bench_verify_nightly.py",
    r"^record": "tests/study/test_record.py",
    r"^workload record": "tests/describe/workloads/test_proxy.py",
    r"^engine install": "tests/cli/test_small_commands.py",
    r"^(serve|worker)": "tests/service/test_workers.py",
    r"--launcher kubernetes": "tests/cli/test_deployment_round_trip.py",
}


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def commands():
    for page in PAGES:
        for line in "".join(examples(page, "sh")).replace("\\\n", "").splitlines():
            if found := re.match(r"(?:tuner|python3 run\.py(?! test)) (.*)", line):
                yield pytest.param(shlex.split(found[1], comments=True), id=f"{page.stem}: {line.split('  ')[0]}")


def parse(arguments):
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    return command.make_context("tuner", list(arguments)).params


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """What the manual's reader has: a server, its model, some traffic, and a finished study."""
    monkeypatch.chdir(tmp_path)
    engine = ScriptedEngine(tmp_path)
    monkeypatch.setenv("PATH", f"{engine.folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent")
    for name in ("model.gguf", "smaller.gguf", "drafter.gguf"):
        shutil.copy(engine.model, name)
    Path("my-space.yaml").write_text(examples(ROOT / "docs/spaces.md", "yaml")[0])
    for name in ("mine.jsonl", "requests.log"):
        write_prompts(Path(name))
    Path("sweep.jsonl.gz").symlink_to(shipped("studies") / "recordings/h100.jsonl.gz")
    with closing(Store()) as store:
        store_study(store, "my-study", count=4)
    return tmp_path


@pytest.mark.parametrize("arguments", list(commands()))
def test_a_command_runs(arguments, request):
    given = parse(arguments)
    if elsewhere := [file for pattern, file in RUN_ELSEWHERE.items() if re.search(pattern, shlex.join(arguments))]:
        assert (ROOT / elsewhere[0]).is_file()
        return
    folder = request.getfixturevalue("folder")
    flags = list(OWN.argv) if arguments[0] == "apply" else ["-m", "/models/model.gguf"]
    service = {"image": "llama-server", "volumes": [".:/models"], "command": flags}
    (folder / "compose.yaml").write_text(f"services:\n  chat: {service}\n")
    if arguments[0] != "init":
        (folder / "tuner.yaml").write_text("command: llama-server -m model.gguf -c 32768\n")
    if arguments[0] == "optimize" and not given["replay"]:  # all but the launches
        arguments = [*arguments, "--plan", *(() if given["gpu"] else ("--gpu", "4090"))]
    if arguments[0] == "doctor":
        arguments = [*arguments, "--gpu", "cpu"]
    done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    assert done.output


def test_the_example_fork_and_workload_load(tmp_path):
    (tmp_path / "my-fork.yaml").write_text(examples(ROOT / "docs/engines.md", "yaml")[0])
    assert find_dialect(str(tmp_path / "my-fork.yaml")).types["medusa"].family == "block"
    (tmp_path / "mine.jsonl").write_text(examples(ROOT / "docs/traffic.md", "json")[0])
    workload = load_workload(str(tmp_path / "mine.jsonl"))
    assert {task[0].max_tokens for task in (*workload.search, *workload.confirm)} == {256, 400}


def test_the_python_example_runs(folder):
    exec(examples(ROOT / "docs/tune.md", "python")[0], made := {})
    assert "args:" in made["values"]
    assert "my-study" in made["page"]


def test_a_page_of_ones_own_extends_the_reports():
    own = jinja2.DictLoader({"mine.html": '{% extends "base.html" %}{% block content %}Mine{% endblock %}'})
    page = environment(own).get_template("mine.html").render()
    assert "<style>" in page and "Mine" in page


def test_the_reference_is_what_the_code_says():
    assert PAGE.read_text(encoding="utf-8") == reference(), "Run: python3 run.py reference"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_code_names_only_pages_that_exist():
    folders = ("tuner", "benchmarks", "charts", "engines", "search_spaces", "studies")
    files = [file for folder in folders for kind in ("py", "yaml") for file in (ROOT / folder).rglob(f"*.{kind}")]
    texts = (file.read_text(encoding="utf-8") for file in (*files, ROOT / "compose.yaml"))
    named = {page for text in texts for page in re.findall(r"\bdocs/[\w-]+\.md", text)}
    assert named
    assert [page for page in named if not (ROOT / page).is_file()] == []


def test_the_path_of_a_request_names_real_functions():
    steps = re.findall(
        r"^\| `(\S+\.py)` \| `(\w+)` \|", (ROOT / "docs/architecture.md").read_text("utf-8"), re.MULTILINE
    )
    assert len(steps) > 1
    for file, function in steps:
        nodes = ast.walk(ast.parse((ROOT / "tuner" / file).read_text(encoding="utf-8")))
        assert function in {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
