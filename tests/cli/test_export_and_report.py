import json
from contextlib import closing

import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

from tests.support.made_up_study import BEST, store_study
from tuner.cli.main import app
from tuner.core.errors import BadInput
from tuner.core.records import Card
from tuner.store.store import Store
from tuner.study.conclusion import Verdict


@pytest.fixture
def tuner(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    desktop = Card("NVIDIA GeForce RTX 3090", 24_576)
    with closing(Store()) as store:
        store_study(store, "old", count=4, card=desktop)
        store_study(store, "desktop", count=4, card=desktop, argv=("-m", "/m/desktop.gguf"))
        store_study(store, "broken-off", count=4, card=desktop, verdict=Verdict.UNFINISHED)
        store_study(store, "laptop", count=4)
    return lambda *arguments: CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_export_prints_the_latest_study_or_writes_it(tuner, tmp_path):
    printed = tuner("export", "helm")
    assert YAML(typ="safe").load(printed)["args"] == list(BEST.argv)
    assert tuner("export", "helm", "laptop", "-o", "new folder/v.yaml") == ""
    assert (tmp_path / "new folder" / "v.yaml").read_text(encoding="utf-8") == printed


@pytest.mark.parametrize("which", [["--all"], ["desktop", "laptop"]])
def test_each_gpu_gets_a_values_file_with_its_node_selector(tuner, tmp_path, which):
    tuner("export", "helm", *which, "--out-dir", "out")
    values = {path.name: YAML(typ="safe").load(path) for path in (tmp_path / "out").iterdir()}
    assert {name: (one["args"][1], *one["nodeSelector"].values()) for name, one in values.items()} == {
        "values-nvidia-geforce-rtx-3090.yaml": ("/m/desktop.gguf", "NVIDIA-GeForce-RTX-3090"),
        "values-nvidia-geforce-rtx-5090-laptop-gpu.yaml": ("/models/qwen.gguf", "NVIDIA-GeForce-RTX-5090-Laptop-GPU"),
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("export hlem", "Did you mean 'helm'"),
        ("export helm laptpo", "Did you mean 'laptop'"),
        ("export helm --row 9", "no row 9"),
        ("export helm desktop laptop", "--out-dir"),
        ("export helm laptop old desktop --out-dir out", "one study for each GPU"),
        ("export helm laptop broken-off --out-dir out", "no recommendation"),
        ("export helm laptop --flags=--jinja", "Give one of them"),
        ("export helm --flags=", "is empty"),
        ("export helm --key a..b", "not a path of keys"),
        ("export ini --key a", "ini has none"),
        ("export helm -o .", "Cannot write"),
        ("report --json --markdown", "one format"),
    ],
)
def test_bad_input_is_explained_and_writes_nothing(tuner, tmp_path, arguments, message):
    with pytest.raises(BadInput, match=message):
        tuner(*arguments.split())
    assert not list(tmp_path.iterdir())


def test_one_report_writes_several_formats(tuner, tmp_path):
    printed = tuner("report", "desktop", "--html", "page.html", "--csv", "trials.csv", "--json")
    assert json.loads(printed)["study"] == "desktop"
    assert "/m/desktop.gguf" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert len((tmp_path / "trials.csv").read_text(encoding="utf-8").splitlines()) == 1 + 4
    assert tuner("report", "--markdown").startswith("## made-up-27B")
