"""The database of each release, as an SQL dump in released/, opens whole in every later one.

A dump is never edited. To add that of a new release, once its version is set: python -m tests.store.test_released
"""

import json
import os
import re
import sqlite3
import tempfile
import tomllib
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from ruamel.yaml import YAML
from typer.testing import CliRunner

from tests.support.cli import write_space
from tests.support.scripted import ScriptedEngine, ScriptedGpu, when
from tuner import api
from tuner.cli.main import app
from tuner.core.errors import CannotRun
from tuner.core.history import build_of
from tuner.core.records import Load
from tuner.machine.launchers.process import ProcessLauncher
from tuner.store import tables
from tuner.store.database import SCHEMA_VERSION, VERSION_TABLE, Database
from tuner.store.store import Store
from tuner.study.housekeeping import logs_folder, prune_logs

RELEASED = Path(__file__).parent / "released"
BUILD = "0123456789ab"  # stands in a dump for the scripted server's, which differs from folder to folder
TOPICS = ("tides", "bread", "gears", "maps", "bees", "glass")


def scripted_study(folder, monkeypatch):
    """The options of a study that is the same on any machine, since its paths are relative."""
    engine = ScriptedEngine(folder, when({}, acceptance=1))
    monkeypatch.chdir(folder)
    prompts = [json.dumps({"prompt": f"Explain {topic}.", "max_tokens": 16}) for topic in TOPICS]
    (folder / "prompts.jsonl").write_text("\n".join(prompts))
    write_space(folder / "space.yaml", speculation=["ngram-mod"], ngram_draft_max=[2, 4, 8])
    command = "scripted/llama-server -m scripted/model.gguf -c 512 -ngl 99 -np 1 --fit off"
    return {
        "command": command,
        "workload": "prompts.jsonl",
        "space": "space.yaml",
        "trials": 3,
        "budget": "1m",
        "machine": engine.machine,
    }


def scripted_build():
    return build_of(ProcessLauncher(["scripted/llama-server"], card=ScriptedGpu.card).identity())


def restore(dump, home):
    """As if it had been measured on the server of `scripted_study`."""
    with closing(sqlite3.connect(home / "tuner.db")) as database:
        database.executescript(dump.read_text(encoding="utf-8").replace(BUILD, scripted_build()))
    return home / "tuner.db"


def write_dump(target):
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as monkeypatch:
        folder = Path(name).resolve()
        monkeypatch.setenv("TUNER_HOME", str(folder))
        options = scripted_study(folder, monkeypatch)
        result = api.optimize(api.load_settings(options=options))
        subject = api.subject(options={"name": result.study.name, "budget": "1m", "machine": options["machine"]})
        api.bench(subject, rounds=2, tasks=1)
        api.nightly(subject, search=False)
        with closing(sqlite3.connect(folder / "tuner.db")) as database:
            dump = "\n".join(database.iterdump()).replace(str(folder), "/srv/llm").replace(scripted_build(), BUILD)
    with target.open("x", encoding="utf-8") as file:
        file.write(re.sub(r" +\n", "\n", dump) + "\n")


@pytest.fixture
def options(tmp_path, monkeypatch):
    return scripted_study(tmp_path, monkeypatch)


@pytest.fixture(params=sorted(RELEASED.glob("*.sql")), ids=lambda dump: dump.stem)
def released(request, options, tuner_home):
    return restore(request.param, tuner_home)


def tuner(*arguments):
    done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def test_it_is_listed_reported_and_exported(released, tmp_path):
    (listed,) = json.loads(tuner("studies", "--json"))["studies"]
    assert (listed["verdict"], listed["trials"]) == ("improved", 3)
    report = json.loads(tuner("report", "--json"))
    best = report["recommended"]
    assert best["decode_tokens_per_s"]["low"] > report["baseline"]["decode_tokens_per_s"]["high"]
    assert "ngram-mod" in best["argv"]
    assert "ngram-mod" in tuner("report")
    tuner("report", "--html", str(tmp_path / "report.html"))
    assert "ngram-mod" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert YAML(typ="safe").load(tuner("export", "helm"))["args"] == best["argv"]


def test_its_bench_and_its_night_come_back_with_every_request(released):
    with closing(Store()) as store:
        study = store.study()
        runs = store.runs(study)
        assert [run.kind for run in runs if run.conclusion] == ["optimize", "bench", "nightly"]
        for run in runs:
            replies = [sample.reply for launch in store.launches(run.id, traces=True) for sample in launch.counted]
            assert replies and all(reply.text and reply.output_ids for reply in replies)
    assert [night.status for night in api.nightly_history(study.name)] == ["reference"]


def test_it_reads_as_one_user_on_one_device(released):
    with closing(Store()) as store:
        run, trials = store.runs(store.study())[0], store.trials(store.study())
        launches = [*(trial.launch for trial in trials), *store.launches(run.id)]
    assert [trial.config for trial in trials] == [trial.launch.config for trial in trials]
    for launch in launches:
        assert (launch.config.build, launch.config.devices) == (scripted_build(), ("CUDA0",))
        assert launch.config.files == {"model": "scripted/model.gguf"}
        assert launch.peak_memory_by_device_mib == {"CUDA0": launch.peak_memory_mib}
        assert {run.info.load, launch.load, *(sample.load for sample in launch.samples)} == {Load(concurrency=1)}
        for sample, following in pairwise(launch.samples):
            assert following.planned_s == following.started_s == pytest.approx(sample.started_s + sample.reply.wall_s)


def copy_tables(source, url):
    """The tuner's tables and rows, into another kind of database."""
    schema, old = sa.MetaData(), sa.create_engine(f"sqlite:///{source}")
    sa.event.listen(schema, "column_reflect", lambda _, __, column: column.update(type=column["type"].as_generic()))
    schema.reflect(old, only=lambda name, _: name.startswith("tuner_"))
    with old.connect() as reading, Database(url, as_found=True).transaction() as writing:
        schema.create_all(writing)
        for table in schema.sorted_tables:
            for row in reading.execute(table.select()).mappings():
                writing.execute(table.insert().values(**row))


def test_it_is_upgraded_to_the_schema_of_tables_py_in_either_kind_of_database(released, storage):
    is_postgres = storage and storage.startswith("postgres")
    if is_postgres:
        copy_tables(released, storage)
    with closing(Store(storage if is_postgres else None)) as store:
        assert [trial.config.devices for trial in store.trials(store.study())] == [("CUDA0",)] * 3
        with store.database.transaction() as connection:
            context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
            changes = compare_metadata(context, tables.metadata)
    assert [change for change in changes if "tuner_" in str(change)] == []  # the others are Optuna's tables


def test_its_study_resumes(released, options):
    before = api.result()
    after = api.optimize(api.load_settings(options=options | {"trials": 4}))
    assert (after.study.id, after.trials[:3], len(after.trials)) == (before.study.id, before.trials, 4)
    assert after.verdict == "improved"


def test_its_nights_go_on(released, options):
    options |= {"name": api.result().study.name, "budget": "30s"}
    night = api.nightly(api.subject(options=options), search=False).night
    assert night.status == "regression"  # the night before was of the recommendation
    assert "the config, without --spec-type ngram-mod" in night.explanation


def test_its_secrets_are_removed_and_its_study_and_its_nights_go_on(tuner_home, options):
    """Version 0.1.0 wrote this dump, of a study and a night with these options."""
    file = restore(RELEASED.parent / "secrets-0.1.0.sql", tuner_home)
    before = api.result()
    assert b"hunter" not in file.read_bytes()
    exported = json.loads(tuner("export", "json"))
    assert (exported["env"], exported["left_out"]) == ({"GGML_FOO": "1"}, ["--connect-code", "DB_CONN"])
    options |= {"seed": 7, "budget": "20s"}
    options["command"] = f"DB_CONN=hunter1 GGML_FOO=1 {options['command']} --connect-code hunter2"
    after = api.optimize(api.load_settings(options=options))
    assert (after.study.id, after.trials[:2]) == (before.study.id, before.trials)
    assert api.nightly(api.subject(options=options), search=False).night.comparisons


def test_a_newer_database_is_refused_and_left_as_it_is(released):
    with closing(sqlite3.connect(released)) as database, database:
        database.execute(f"UPDATE {VERSION_TABLE} SET version_num = ?", [SCHEMA_VERSION + 1])
    before = released.read_bytes()
    with pytest.raises(CannotRun, match=r"written by a newer tuner.*Upgrade tuner"):
        tuner("studies")
    assert released.read_bytes() == before


def write_log(study, name, age_s=0):
    log = logs_folder(study) / name
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_bytes(bytes(2**20))
    os.utime(log, (1e9 - age_s, 1e9 - age_s))
    return log


def test_deleting_its_study_takes_its_rows_and_its_logs_and_no_others(released):
    with closing(Store()) as store:
        study, other = store.study(), store.open_study("other", {})
    logs = [write_log(one, "search.log") for one in (study, other)]
    tuner("studies", "--delete", study.name)
    assert [log.exists() for log in logs] == [False, True]
    with closing(sqlite3.connect(released)) as database:
        left = "\n".join(line for line in database.iterdump() if line.startswith("INSERT"))
    assert ("'other'" in left, study.name in left, "ngram" in left) == (True, False, False)


def test_past_their_limit_the_oldest_logs_go_whatever_their_study():
    with closing(Store()) as store:
        studies = [store.open_study(name, {}) for name in ("a", "b")]
    logs = [write_log(studies[age_s % 2], f"{age_s}.log", age_s) for age_s in range(4)]
    prune_logs(max_mib=2)
    assert [log.exists() for log in logs] == [True, True, False, False]


if __name__ == "__main__":
    version = tomllib.loads(Path("pyproject.toml").read_text())["project"]["version"]
    write_dump(RELEASED.absolute() / f"{version}.sql")
