"""One worker after another in this process, on scripted machines."""

import json
import re
import signal
from contextlib import closing, suppress
from dataclasses import replace

import pytest
from optuna.samplers import RandomSampler

from tests.support.cli import write_space
from tests.support.fleet import Fleet
from tests.support.scripted import ScriptedClock, ScriptedGpu, when
from tuner import api
from tuner.core.errors import CannotRun
from tuner.core.history import build_of
from tuner.service.worker import _WITHDRAW, Worker
from tuner.setup.prepare import prepared
from tuner.store import ledger
from tuner.store.ledger import Ledger
from tuner.store.member import Member
from tuner.store.queue import Queue
from tuner.store.store import Store
from tuner.study.shared.run import run_beside_others

ALL_ALIKE = when({}, acceptance=0, draft_token_ms=0)


class Searched(Exception):
    pass


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    ScriptedClock(monkeypatch)
    return Fleet(tmp_path, str(tmp_path / "shared.db"))


@pytest.fixture
def store(fleet):
    with closing(Store(fleet.storage)) as store:
        yield store


@pytest.fixture
def search(fleet, store):
    def run(binary, trials, **options):
        """Returns the progress up to the confirmation."""
        told = []

        def watch(progress):
            if progress.stage == "confirm":
                raise Searched
            told.append(progress)

        settings = api.load_settings(str(fleet.study), {"binary": str(binary), "trials": trials, **options})
        with prepared(settings, lambda _: False, print) as (setup, testbed), suppress(Searched):
            run_beside_others(setup, testbed, store, watch, testbed.now())
        return told

    return run


def ledger_of(member, store):
    study = store.study()
    return Ledger(member, study, build_of(store.runs(study)[0].engine))


def test_a_faster_machine_is_not_taken_for_a_faster_config(fleet, store, search):
    search(fleet.machine("slow", ALL_ALIKE, when({}, round_ms=80, prompt_token_ms=1)), trials=2)
    told = search(fleet.machine("fast", ALL_ALIKE), trials=3)[-1]
    gains = re.findall(r"([\d.]+)×", told.message + told.best)
    assert told.trials == 3
    assert list(map(float, gains)) == pytest.approx([1, 1], abs=0.05)
    slow, _, fast = (trial.launch.counted[0].reply.decode_ms for trial in store.trials(store.study()))
    assert slow / fast == pytest.approx(4, rel=0.05)
    [late] = store.launches(store.runs(store.study())[-1].id)
    assert len(late.counted) == 2 < len(store.trials(store.study())[0].launch.counted)


def test_a_machine_that_cannot_run_the_users_command_stores_no_trial(fleet, store, search):
    search(fleet.machine("sound"), trials=1)
    with pytest.raises(CannotRun, match="not on this one"):
        search(fleet.machine("full", when({}, fault="oom-at-load")), trials=3)
    assert store.count_trials(store.study()) == 1


def test_another_build_does_not_join_a_running_study(fleet, store, search):
    search(fleet.machine("default"), trials=1)
    with Member(store.database, store.runs(store.study())[0].card) as member:
        ledger_of(member, store).join(
            {"build of the engine": "other", "command or model path": [], "--min-context": None}
        )
        with pytest.raises(CannotRun, match="another build of the engine"):
            search(fleet.machine("default"), trials=2)


def test_a_config_that_ends_three_workers_is_not_given_to_a_fourth(fleet, store, search):
    search(fleet.machine("default"), trials=1)
    study = store.study()
    own = store.trials(study)[0].config
    deadly = type(own)((*own.argv, "--deadly"), {**own.knobs, "ubatch": 1})
    for _ in range(3):
        with Member(store.database, store.runs(study)[0].card) as member:
            ledger_of(member, store).claim_trial(deadly, seen=1, room=None)
    search(fleet.machine("default"), trials=2)
    assert [(trial.outcome, trial.message) for trial in store.trials(study)[1:]] == [("crash", "3 workers died on it.")]
    assert "--deadly" not in "".join(fleet.launches("default"))


def test_a_trial_that_ran_out_of_memory_is_taken_again_once_there_is_more(fleet, store, search, monkeypatch):
    gpu = ScriptedGpu(fleet.folder / "default" / "gpu.json")
    gpu.attach(monkeypatch)
    space = str(write_space(fleet.folder / "one.yaml", speculation=["ngram-mod"], ngram_draft_max=[8]))

    def outcomes(headroom_mib, *rules):
        search(fleet.machine("default", *rules), trials=2, space=space, headroom_mib=headroom_mib)
        return [trial.outcome for trial in store.trials(store.study())]

    assert outcomes(8000, when({"--spec-type": "ngram-mod"}, fault="oom-at-load")) == ["ok", "out-of-memory"]
    assert outcomes(8000) == ["ok", "out-of-memory"]
    assert outcomes(0) == ["ok", "out-of-memory", "ok"]


@pytest.mark.parametrize("storing", [(ledger, "insert_trial"), (RandomSampler, "after_trial")], ids=["ours", "Optuna"])
def test_a_cancel_that_comes_as_a_trial_is_stored_keeps_the_trial_and_the_worker(fleet, store, monkeypatch, storing):
    Queue(store.database).add("chat", str(fleet.study), None, {})
    storing_as_usual = getattr(*storing)

    def cancelled(*arguments):
        if "ngram-mod" in fleet.launches("default")[-1]:
            monkeypatch.setattr(*storing, storing_as_usual)
            signal.raise_signal(_WITHDRAW)
        storing_as_usual(*arguments)

    def say(message):
        if message.startswith(("Stopped job", "Gave up")):
            raise Searched(message)

    monkeypatch.setattr(*storing, cancelled)
    monkeypatch.setattr("tuner.service.worker._kill_children", lambda: None)  # they are those of other tests
    with pytest.raises(Searched, match="Stopped job"):
        Worker(store, "cpu", {}, overrides={}, consent=lambda _: False, say=say).run()
    own, drafted, *_ = store.trials(store.study())
    assert (drafted.outcome, len(drafted.launch.counted)) == ("ok", len(own.launch.counted))


def test_each_kind_of_card_gets_its_own_study_even_under_one_name(fleet, store, monkeypatch):
    fleet.study.write_text(json.dumps(json.loads(fleet.study.read_text()) | {"name": "chat", "trials": 1}))
    queue = Queue(store.database)
    for card in ("Card A", "Card B"):
        queue.add("chat", str(fleet.study), card, {})

    def say(message):
        if message.endswith("is done."):
            raise Searched

    monkeypatch.setattr("tuner.prove.compare.MAX_ROUNDS", 2)
    for card in ("Card B", "Card A"):
        monkeypatch.setattr("tuner.machine.host._processor_name", lambda card=card: card)
        with pytest.raises(Searched):
            Worker(store, "cpu", {}, overrides={}, consent=lambda _: False, say=say).run()
    jobs = [(job.gpu, job.study, job.state) for job in queue.listed(ended=2)]
    assert jobs == [("Card A", "chat-card-a", "done"), ("Card B", "chat", "done")]
    assert [result.run.card.name for result in api.results(fleet.storage)] == ["Card B", "Card A"]


@pytest.mark.real
def test_no_command_measures_on_a_card_that_a_worker_in_another_container_holds(fleet, postgres, monkeypatch):
    gpu = ScriptedGpu(fleet.folder / "gpu.json")
    gpu.card = replace(gpu.card, uuid="GPU-held-elsewhere")
    gpu.attach(monkeypatch)  # each container has its own lock files
    monkeypatch.setattr("tuner.study.shared.card.LEASE_S", -1)
    url = postgres.new_database()
    subject = api.subject(str(fleet.study), {"storage": url})
    with closing(Store(url)) as store, Member(store.database, gpu.card) as worker, worker.holding_card():
        for command in (api.nightly, api.bench, api.verify, lambda one: api.optimize(one.settings)):
            with pytest.raises(CannotRun, match="Another tuner is using"):
                command(subject)
    assert not fleet.launches("default")
