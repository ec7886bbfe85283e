"""What the store promises, on SQLite and on PostgreSQL alike."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest
import sqlalchemy as sa

from tuner.core.errors import BadInput, CannotRun
from tuner.core.history import Launch, Purpose, Sample, Trial
from tuner.core.records import Card, Config, Load, Outcome, Reply, Round
from tuner.machine.launchers.stamp import Stamp
from tuner.store import tables
from tuner.store.database import VERSION_TABLE, Database
from tuner.store.history import History
from tuner.store.lease import Lease, LeaseLost
from tuner.store.queue import Queue, State
from tuner.store.run import RunInfo
from tuner.store.store import Store

INFO = RunInfo(model="model", workload="coding", dialect="llama.cpp", baseline_argv=())
CARD = Card("Card", 24_000, uuid="GPU-1")


@pytest.fixture
def store(storage):
    with closing(Store(storage)) as store:
        yield store


@pytest.fixture
def study(store):
    return store.open_study("étude '); --", {"gpu": "Card"})


@pytest.fixture
def run_id(store, study):
    return store.begin_run(study, "optimize", "engine (abc)", CARD, INFO)


@pytest.fixture
def join(store):
    """With so long a lease, only the test decides who lives."""
    with ExitStack() as stack:
        yield lambda card=CARD, **options: stack.enter_context(Lease(store.database, card, lease_s=3600, **options))


def config(number):
    return Config(("--draft", str(number)), {"draft_max": number})


def die(lease):
    with lease.database.transaction() as connection:
        connection.execute(tables.workers.update().where(tables.workers.c.name == lease.name).values(expires_at=0))


def test_a_newer_schema_is_refused(store, storage):
    with store.database.transaction() as connection:
        connection.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = '99'")
    with pytest.raises(CannotRun, match="newer tuner"):
        Store(storage)


def test_a_trial_comes_back_as_it_was_stored(store, study, run_id):
    reply = Reply(9, 1, 2.5, 3, 40.125, 2, 1, 0.1, 0.2, "日本\0語", rounds=(Round(2, 1, 20.5),), output_ids=(2**31, 4))
    served = {"load": Load.of_log(0.5), "planned_s": 1.5, "started_s": 1.75, "reread_tokens": 7, "reread_cause": "why"}
    samples = (Sample("p", "code", reply, seed=2**40, **served), Sample("q", "code", reply, pinned=True))
    whole = Config(("--draft", "1"), {"draft_max": 1}, "abc", {"model": "m.gguf"}, ("CUDA0", "CUDA1"))
    memory = {"CUDA0": 1.0, "CUDA1": 2.0}
    launch = Launch(whole, Purpose.SEARCH, samples, total_s=1.5, load=Load(4), peak_memory_by_device_mib=memory)
    trials = [Trial(config(1), Outcome.OK, "", 1.5, launch, run_id), Trial(config(2), Outcome.CRASH, run_id=run_id)]
    for trial in trials:
        store.add_trial(run_id, trial)
    assert store.trials(study, traces=True) == trials
    assert (store.trials(study, skip=1), store.trials(study, skip=2), store.count_trials(study)) == (trials[1:], [], 2)


def test_a_nul_in_a_servers_last_words_loses_no_trial(store, study, run_id):
    launch = Launch(config(1), Purpose.SEARCH, outcome=Outcome.CRASH, message="a\0b")
    store.add_trial(run_id, Trial(config(1), Outcome.CRASH, "a\0b", launch=launch))
    assert [(trial.message, trial.launch.message) for trial in store.trials(study)] == [("ab", "ab")]


def test_a_name_keeps_its_spec_and_its_first_sizing(store, study):
    assert store.open_study(study.name, {"gpu": "Card"}) == study
    with pytest.raises(BadInput, match="another gpu"):
        store.open_study(study.name, {"gpu": "Other"})
    assert store.fix_sizing(study, {"tasks": 2}) == store.fix_sizing(study, {"tasks": 9}) == {"tasks": 2}


def test_deleting_a_study_leaves_no_row_of_it(store, study, run_id, join):
    store.add_trial(run_id, Trial(config(1), Outcome.OK, launch=Launch(config(1), Purpose.SEARCH)))
    history = History(store, study, join(), "engine (abc)")
    history.read()
    assert history.claim(config(2))
    store.delete_study(study)
    with store.database.transaction() as connection:
        left = {name for name, table in tables.metadata.tables.items() if connection.execute(table.select()).first()}
    assert left == {"tuner_workers"}


def test_of_simultaneous_claims_only_so_many_are_granted(store, study, join):
    workers = [History(store, study, join(), "engine (abc)") for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        same = list(pool.map(lambda one: one.claim(config(0), 3), workers))
        others = list(pool.map(lambda n: workers[n].claim(config(n + 1), 3), range(6)))
    assert (sum(same), sum(others)) == (1, 2)


def test_a_dead_workers_trial_keeps_its_place_and_is_stored_once(store, study, run_id, join):
    leases = join(), join()
    first, second = (History(store, study, lease, "engine (abc)") for lease in leases)
    first.claim(config(1), 1)
    die(leases[0])
    assert [one.is_abandoned for one in second.begun()] == [True]
    assert (second.claim(config(2), 1), second.claim(config(1), 1)) == (False, True)
    with pytest.raises(LeaseLost):
        first.add(Trial(config(1), Outcome.OK, run_id=run_id))
    second.add(Trial(config(1), Outcome.OK, run_id=run_id))
    assert (store.count_trials(study), second.begun()) == (1, [])
    assert not second.claim(config(1)), "it has not read that trial yet"


def test_a_killed_process_of_this_machine_loses_its_claims_at_once(store, study, join):
    killed, other = join(), join()
    History(store, study, killed, "engine (abc)").claim(config(1))
    with store.database.transaction() as connection:
        stamp = Stamp.own().model_dump() | {"started": "long ago"}
        connection.execute(tables.workers.update().where(tables.workers.c.name == killed.name).values(process=stamp))
    assert History(store, study, other, "engine (abc)").claim(config(1))


def test_one_worker_confirms_once_no_trial_is_open_and_another_if_it_dies(store, study, run_id, join):
    leases = join(), join()
    first, second = (History(store, study, lease, "engine (abc)") for lease in leases)
    second.claim(config(1))
    assert not first.claim_confirmation()
    second.add(Trial(config(1), Outcome.OK, run_id=run_id))
    first.read(), second.read()
    assert (first.claim_confirmation(), second.claim_confirmation(), second.claim(config(2))) == (True, False, False)
    die(leases[0])
    assert second.claim_confirmation()


def test_a_card_has_one_holder_by_its_uuid(join):
    first, second, neighbour = join(), join(), join(replace(CARD, uuid="GPU-2"))
    with first.holding_card() as one, second.holding_card() as two, neighbour.holding_card() as three:
        assert (one, two, three) == (True, False, True)
    with second.holding_card() as two:
        die(second)
        with first.holding_card() as one:
            assert (one, two) == (True, True)


def test_a_job_is_for_the_card_that_takes_it_first(store, join):
    queue = Queue(store.database)
    job, _ = queue.add("a", "a.yaml", None, {})
    assert [queue.take(job, one) for one in (join(), join(), join(Card("Other", 1)))] == [True, True, False]
    assert queue.add("a", "a.yaml", "Card", {}) == (queue.job(job.id), False)
    assert queue.add("a", "a.yaml", "Other", {})[1]
    queue.end(job.id, State.CANCELLED)
    queue.end(job.id, State.DONE)
    assert (queue.job(job.id).state, queue.take(job, join())) == (State.CANCELLED, False)


def test_a_job_fails_when_every_worker_that_could_run_it_has_given_up(store, join):
    queue = Queue(store.database)
    job, _ = queue.add("a", "a.yaml", "Card", {})
    first, second = join(offers=None), join(offers=["a"])
    join(offers=["b"]), join(Card("Other", 1), offers=None), die(join(offers=None))
    queue.give_up(job.id, first.name, "No model.")
    assert queue.job(job.id).state == State.QUEUED
    queue.give_up(job.id, second.name, "No engine.")
    assert (queue.job(job.id).state, queue.job(job.id).message) == (State.FAILED, "No engine.")


def test_a_worker_that_freezes_in_its_heartbeat_does_not_hold_up_the_others(store, storage, join):
    if store.database.is_sqlite:
        pytest.skip("only workers of one machine share an SQLite file")
    frozen, other = join(), join(Card("Card", 24_000, uuid="GPU-2"))
    die(frozen)
    with pytest.raises(CannotRun), Database(storage, idle_s=1).transaction() as heartbeat:
        heartbeat.execute(tables.workers.update().where(tables.workers.c.name == frozen.name).values(expires_at=0))
        with other.turn() as connection:
            living = connection.scalars(sa.select(tables.workers.c.name)).all()
    assert living == [other.name]
