"""Workers as real processes on a real database. The server that they tune is scripted."""

import json
import os
import signal
import time
from collections import Counter
from contextlib import closing

import optuna
import psutil
import pytest

from tests.support.cli import tuner
from tests.support.fleet import Fleet
from tests.support.postgres import PASSWORD
from tests.support.scripted import when
from tests.support.serving import eventually
from tuner.core.history import Purpose
from tuner.search.dashboard import open_storage
from tuner.store.store import Store

LEASE_S = 6
STUCK = {"sleep": 1e6}


def state_of(client, job):
    return client.get(f"/api/jobs/{job['id']}").json()["state"]


def finish(client, job):
    eventually(lambda: state_of(client, job) not in ("queued", "running"))
    ended = client.get(f"/api/jobs/{job['id']}").json()
    assert ended["state"] == "done", ended["message"]
    return client.get(f"/api/studies/{ended['study']}").json()


def flags(launch):
    return launch.partition(" -lv")[0].partition(" --log-verbosity")[0].partition(" --host")[0]


def drafting(fleet, name):
    return [flags(one) for one in fleet.launches(name) if "ngram-mod" in one]


@pytest.mark.real
def test_four_workers_finish_one_study_though_one_is_killed(postgres, tmp_path):
    url, names = postgres.new_database(), ["a", "b", "c"]
    with Fleet(tmp_path, url, trials=8) as fleet, closing(Store(url)) as store:
        with fleet.holding(*names):
            victim = fleet.worker("victim", when({"--spec-type": "ngram-mod"}, **STUCK), lease_s=LEASE_S)
            for name in names:
                fleet.worker(name, lease_s=2 * LEASE_S)
            client = fleet.serve("--no-worker")
            job = client.post("/api/jobs", json={"offer": "drafts"}).json()
            eventually(lambda: all(drafting(fleet, name) for name in (*names, "victim")))
            assert len(client.get(f"/api/jobs/{job['id']}").json()["workers"]) == 4
            [begun] = drafting(fleet, "victim")
            victim.kill()
        report = finish(client, job)

        study = store.study()
        trials, runs = store.trials(study), store.runs(study)
        assert report["verdict"] == "improved"
        assert len({trial.config for trial in trials}) == len(trials) == 8
        assert [" ".join(trial.config.argv) for trial in trials].count(begun) == 1
        assert len({trial.run_id for trial in trials}) >= 3
        confirming = [run for run in runs if any(one.purpose == Purpose.CONFIRM for one in store.launches(run.id))]
        assert confirming == [run for run in runs if run.conclusion]
        assert len(confirming) == 1

        # By the machines' own account, nothing was launched that is not stored, so no trial ran twice.
        stored = [trial.launch for trial in trials] + [one for run in runs for one in store.launches(run.id)]
        launched = Counter(flags(one) for name in (*names, "victim") for one in fleet.launches(name))
        assert launched == Counter(" ".join(one.config.argv) for one in stored) + Counter([begun])

        storage = open_storage(store.database)
        [name] = optuna.get_all_study_names(storage)
        assert len(optuna.load_study(study_name=name, storage=storage).trials) == 7  # the baseline is no point of it
        storage.engine.dispose()
        assert not fleet.servers()
        assert PASSWORD not in postgres.dump(url) + client.get("/").text + json.dumps(report)
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and PASSWORD.encode() in file.read_bytes()]


def frozen_between_transactions(worker, store):
    """One that freezes within a transaction loses its connection, and ends as when the database goes away."""
    os.kill(worker.pid, signal.SIGSTOP)
    eventually(lambda: psutil.Process(worker.pid).status() == psutil.STATUS_STOPPED)
    time.sleep(0.2)  # for what it had sent to arrive
    with store.database.transaction() as connection:
        open_ones = connection.exec_driver_sql(
            "SELECT count(*) FROM pg_stat_activity"
            " WHERE datname = current_database() AND xact_start IS NOT NULL AND pid <> pg_backend_pid()"
        ).scalar()
    if open_ones:
        os.kill(worker.pid, signal.SIGCONT)
    return not open_ones


@pytest.mark.real
def test_a_frozen_workers_confirmation_is_done_again_wholly_on_another_machine(postgres, tmp_path):
    url = postgres.new_database()
    with Fleet(tmp_path, url, drafts=[2, 8], trials=3) as fleet, closing(Store(url)) as store:
        slow = fleet.worker("slow", when({}, round_ms=80, prompt_token_ms=2, sleep=0.05), lease_s=LEASE_S)
        client = fleet.serve("--no-worker")
        job = client.post("/api/jobs", json={"offer": "drafts"}).json()
        eventually(lambda: "Round 1" in fleet.log("slow"))
        eventually(lambda: frozen_between_transactions(slow, store))
        try:
            fleet.worker("fast")
            report = finish(client, job)
        finally:
            os.kill(slow.pid, signal.SIGCONT)
        eventually(lambda: "silent for longer" in fleet.log("slow"))
        eventually(lambda: len(client.get("/api/workers").json()) == 2)

        runs = store.runs(store.study())
        assert (report["verdict"], len(report["trials"])) == ("improved", 3)
        assert [run.engine for run in runs if run.conclusion] == [report["engine"]]
        assert {launch.engine for launch in store.launches(runs[-1].id)} == {report["engine"]}
        assert str(tmp_path / "fast") in report["engine"]
        assert "Trial" not in fleet.log("fast")


@pytest.mark.real
def test_a_dropped_database_is_explained_and_the_same_command_resumes(postgres, tmp_path):
    url = postgres.new_database()
    with Fleet(tmp_path, url, trials=3) as fleet:
        with fleet.holding("default"):
            first = fleet.start("first", "optimize", fleet.study)
            eventually(lambda: drafting(fleet, "default"))
            postgres.stop()
        try:
            assert first.wait() == 1
        finally:
            postgres.start()
        said = fleet.log("first")
        assert "Cannot use the storage" in said and "same command resumes" in said
        assert "Traceback" not in said and PASSWORD not in said
        assert not fleet.servers()

        with closing(Store(url)) as store:
            kept = [list(trial.config.argv) for trial in store.trials(store.study())]
        report = json.loads(tuner("optimize", fleet.study, "--json", env=fleet.env).stdout)
    argvs = [trial["argv"] for trial in report["trials"]]
    assert kept
    assert (report["verdict"], argvs[: len(kept)]) == ("improved", kept)
    assert len(set(map(tuple, argvs))) == len(argvs) == 3


def test_on_sqlite_the_service_runs_its_own_worker_and_a_cancel_leaves_nothing(tmp_path):
    with Fleet(tmp_path, str(tmp_path / "tuner.db"), trials=4, sampler="guided", hang_timeout=3600) as fleet:
        fleet.machine("default", when({"--spec-type": "ngram-mod"}, **STUCK))
        client = fleet.serve()
        job = client.post("/api/jobs", json={"offer": "drafts"}).json()
        eventually(lambda: "ngram-mod" in "".join(fleet.launches("default")) and fleet.servers())
        assert client.post(f"/api/jobs/{job['id']}/cancel").json()["state"] == "cancelled"
        eventually(lambda: [worker["job"] for worker in client.get("/api/workers").json()] == [None])
        assert not fleet.servers()

        fleet.machine("default")
        job = client.post("/api/jobs", json={"offer": "drafts", "gpu": "cpu"}).json()
        followed = client.get(f"/api/jobs/{job['id']}/follow").text
        assert "Trial 4" in followed and followed.endswith("\ndone\n")
        report = finish(client, job)
        assert sum(trial["outcome"] != "interrupted" for trial in report["trials"]) == 4
        best = client.get("/api/best", params={"gpu": "cpu", "model": "model", "workload": "prompts"}).json()
        assert best["recommended"] == report["recommended"]
        assert "ngram-mod" in client.get("/api/best", params={"gpu": "cpu", "format": "helm"}).text

        fleet.model.unlink()
        job = client.post("/api/jobs", json={"offer": "drafts"}).json()
        eventually(lambda: state_of(client, job) == "failed")
        assert "model.gguf" in client.get(f"/api/jobs/{job['id']}").json()["message"]

        [worker] = psutil.Process(fleet.service.pid).children()
        fleet.service.kill()
        eventually(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
        assert "Traceback" not in fleet.log("serve")
