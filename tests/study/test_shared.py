"""One worker after another on one study, on simulated and scripted machines."""

import json
import signal
import subprocess
from contextlib import closing
from dataclasses import replace

import optuna
import pytest

from tests.support.fleet import Fleet
from tests.support.scripted import ScriptedGpu, ScriptedMachine
from tests.support.simulated import SimulatedTestbed, search, setup_of, study
from tuner import api
from tuner.core.errors import CannotRun
from tuner.deliver.report.effects import searched
from tuner.machine.host import HostGpu
from tuner.search.dashboard import open_storage
from tuner.service.worker import _WITHDRAW, Worker
from tuner.store.history import History
from tuner.store.lease import Lease, card_claimed
from tuner.store.queue import Queue
from tuner.store.store import Store
from tuner.study.optimize import take_part

BATCHES = {"batch": [512, 1024, 2048, 4096]}  # all alike


class StoppedError(BaseException):
    """Not a fault of the job."""


@pytest.fixture
def store():
    with closing(Store()) as store:
        yield store


@pytest.fixture
def fleet(tmp_path, store):
    return Fleet(tmp_path, str(store.database.url))


def machine(trials, slowness=1, **more):
    setup = setup_of("-ngl 99 -c 8192", knobs=BATCHES, trials=trials, sampler="grid")
    return SimulatedTestbed(setup, slowness=lambda _: slowness, **more)


def test_a_faster_machine_or_day_is_not_taken_for_a_faster_config():
    search(machine(2, slowness=4))
    result = study(machine(4))
    slow, _, fast, _ = (trial.launch.counted[0].reply.decode_ms for trial in result.trials)
    assert slow / fast == pytest.approx(4, rel=0.05)
    assert [one.speedup for one in searched(result).tried] == pytest.approx([1] * 4, abs=0.02)
    assert result.verdict == "keep-current"


def test_a_machine_that_cannot_run_the_users_command_stores_no_trial():
    search(machine(1))
    with pytest.raises(CannotRun, match="does not on this machine now"):
        search(machine(3, hidden_mib=20_000))
    assert len(api.result().trials) == 1


def test_another_build_does_not_join_a_running_study(store):
    testbed = machine(1)
    search(testbed)
    with Lease(store.database, replace(testbed.card, uuid="GPU-2")) as lease:
        terms = {"command or model path": list(testbed.setup.baseline.config.argv), "--min-context": None}
        terms["choice of files and builds"] = []
        History(store, store.study(), lease, "engine (other)").join(terms, alone_here=False)
        with pytest.raises(CannotRun, match="another build of the engine"):
            search(machine(2))


def test_a_second_run_on_the_same_device_is_refused_and_the_first_keeps_its_own_result(store):
    refusals = []

    def acceptance(_):
        if not refusals:
            with pytest.raises(CannotRun, match="Another tuner on this machine") as refusal:
                study(machine(2))
            refusals.append(refusal)
        return 0.75

    result = study(machine(3, acceptance=acceptance))
    assert [run.id for run in store.runs(result.study)] == [result.run.id]
    assert len(refusals) == 1


def test_a_config_that_ends_three_of_a_jobs_workers_is_not_given_to_a_fourth(store):
    search(machine(1))
    testbed, stored = machine(2), store.study()
    deadly = testbed.setup.baseline.render({"batch": 4096})
    for _ in range(3):
        with Lease(store.database, testbed.card) as lease:
            history = History(store, stored, lease, testbed.identity)
            history.read()
            assert history.claim(deadly)
    with Lease(store.database, testbed.card) as lease:
        take_part(testbed.setup, testbed, store, stored, lease, lambda _: None, set(), job=1)
    assert [(trial.config, trial.outcome) for trial in store.trials(stored)[1:]] == [(deadly, "crash")]
    assert deadly not in testbed.launched


def test_the_trials_are_copied_for_optuna_dashboard(store):
    trials = search(machine(3))
    storage = open_storage(store.database)
    [name] = optuna.get_all_study_names(storage)
    copy = optuna.load_study(study_name=name, storage=storage)
    assert name.startswith(f"{store.study().name}/")
    assert copy.metric_names == ["relative_time", "context_tokens", "kv_bits"]
    assert [tuple(one.user_attrs["argv"]) for one in copy.trials] == [trial.config.argv for trial in trials]
    batches = [copy.user_attrs["values of batch"][str(one.params["batch"])] for one in copy.trials]
    assert batches == [trial.config.knobs["batch"] for trial in trials]


def work_until(store, ending, on_message=lambda _: None, machine=None):
    def say(message):
        on_message(message)
        if ending in message or message.startswith("Gave up"):
            raise StoppedError(message)

    with pytest.raises(StoppedError, match=ending):
        Worker(store, "cpu", {}, overrides={"machine": machine}, consent=lambda _: False, say=say).run()


def test_a_cancel_that_comes_as_a_trial_is_announced_keeps_the_trial_and_the_worker(fleet, store):
    Queue(store.database).add("chat", str(fleet.study), None, {})
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        work_until(store, "Stopped job", lambda said: said.startswith("Trial 2") and signal.raise_signal(_WITHDRAW))
        assert bystander.poll() is None
    own, drafted = store.trials(store.study())
    assert (drafted.outcome, len(drafted.launch.counted)) == ("ok", len(own.launch.counted))


def test_each_kind_of_card_gets_its_own_study_even_under_one_name(fleet, store):
    fleet.study.write_text(json.dumps(json.loads(fleet.study.read_text()) | {"name": "chat", "trials": 1}))
    queue = Queue(store.database)
    for card in ("Card A", "Card B"):
        queue.add("chat", str(fleet.study), card, {})
    for card in ("Card B", "Card A"):
        processor = HostGpu()
        processor.card = replace(processor.card, name=card)
        work_until(store, "is done.", machine=ScriptedMachine(processor))
    jobs = [(job.gpu, job.study, job.state) for job in queue.listed(ended=2)]
    assert jobs == [("Card A", "chat-card-a", "done"), ("Card B", "chat", "done")]
    assert [result.run.card.name for result in api.results(fleet.storage)] == ["Card B", "Card A"]


@pytest.mark.parametrize("shared", ["sqlite", pytest.param("postgres", marks=pytest.mark.real)])
def test_no_command_measures_on_a_card_that_a_worker_in_another_container_holds(fleet, shared, request):
    gpu = ScriptedGpu(fleet.folder / "gpu.json")
    gpu.card = replace(gpu.card, uuid="GPU-held-elsewhere")
    url = request.getfixturevalue(shared).new_database() if shared == "postgres" else f"sqlite:///{fleet.folder}/one.db"
    subject = api.subject(str(fleet.study), {"storage": url, "gpu": "0", "machine": ScriptedMachine(gpu)})
    with closing(Store(url)) as store, card_claimed(store.database, gpu.card):
        for command in (api.nightly, api.bench, api.verify, lambda one: api.optimize(one.settings)):
            with pytest.raises(CannotRun, match="Another tuner is using"):
                command(subject)
    assert not fleet.launches("default")
