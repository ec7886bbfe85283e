"""Several users at once, on the scripted server and its clock, where the true figures are known."""

from dataclasses import replace
from itertools import pairwise

import pytest

from tests.support.scripted import ScriptedEngine, when
from tuner.core.history import Purpose
from tuner.core.records import ONE_USER, Load, PinnedText, Request
from tuner.core.slo import Slo
from tuner.describe.workloads import filler
from tuner.measure.replay import RecordedTestbed
from tuner.measure.runner import Runner
from tuner.prove.figures import broken_slos, figures, speedup

EXACT = when({}, round_ms=20, crowding_ms=10, prompt_token_ms=0, jitter=0)  # alone, 51 tokens take a second
DRAFTING = "--spec-type ngram-mod --spec-ngram-mod-n-max 4"


def request(name, text=None, tokens=51, **fields):
    return Request(str(name), "chat", ({"role": "user", "content": text or f"Topic {name}?"},), tokens, **fields)


def tasks(count, tokens=51, first=0):
    return [(request(number, tokens=tokens),) for number in range(first, first + count)]


def conversation(name, turns=3, stamp=lambda turn: ""):
    texts = [stamp(turn) + filler(name, 3000)[: 1000 + 200 * turn] for turn in range(turns)]
    return tuple(request(f"{name}/{turn}", f"{name} {text}", 9, continues=turn > 0) for turn, text in enumerate(texts))


@pytest.fixture
def launch(tmp_path):
    engine = ScriptedEngine(tmp_path)

    def run(flags, work, *rules):
        engine.follow(EXACT, *rules)
        runner, base = engine.runner(f"-c 8192 -ngl 99 {flags}")
        return runner.measure(base.config, Purpose.SEARCH, work)

    run.engine = engine
    return run


@pytest.mark.parametrize(("slots", "true_rate"), [(1, 51), (2, 2 * 51 / 1.5), (4, 4 * 51 / 2.5)])
@pytest.mark.parametrize("count", [4, 5, 9])
def test_neither_the_start_nor_the_end_of_a_closed_loop_moves_its_rate(launch, slots, true_rate, count):
    done = launch(f"-np {slots}", lambda session: session.serve(tasks(count), Load(4)))
    found = figures([done])
    assert (found.load, found.replies) == (Load(4), count)
    assert found.output_tokens_per_s.value == pytest.approx(true_rate, rel=0.02)


def test_a_queue_shows_in_the_time_to_the_first_token_and_in_the_goodput(launch):
    done = launch("-np 1", lambda session: session.serve(tasks(12), Load(4)))
    slos = [Slo.parse("ttft:p90<1500ms"), Slo.parse("tpot:p50<25ms")]
    found = figures([done], slos=slos)
    assert (found.ttft_ms.p50, found.tpot_ms.p90) == pytest.approx((3000, 20), rel=0.01)
    assert (found.user_tokens_per_s.value, found.goodput_requests_per_s) == pytest.approx((50, 2 / 12), rel=0.01)
    assert broken_slos([done], slos) == ["It misses ttft:p90<1.5s with 4 users: p90 was 3,000 ms."]


def test_drafts_that_win_alone_lose_under_load_in_the_same_launches(launch):
    def work(session):
        session.serve(tasks(8), Load(4))
        session.serve(tasks(4, first=8))

    plain, drafting = (launch(f"-np 4 {flags}", work, when({}, acceptance=0.5)) for flags in ("", DRAFTING))
    assert plain.loads == [Load(4), ONE_USER]
    assert speedup(drafting, plain) < 0.7 < 1.5 < speedup(drafting.under(ONE_USER), plain.under(ONE_USER))
    assert speedup(drafting, plain.under(ONE_USER)) is None


def test_shorter_replies_do_not_pass_for_a_shorter_queue(launch):
    short, long = (launch("-np 1", lambda it, n=n: it.serve(tasks(8, n), Load(4))) for n in (21, 81))
    assert speedup(short, long) == pytest.approx(1, rel=0.01)


def test_a_rate_is_kept_whatever_the_server_does_and_idle_time_costs_nothing(launch):
    quick, slow = (
        launch("-np 4", lambda session: session.serve(tasks(60, 11), Load.poisson(0.1)), when({}, round_ms=round_ms))
        for round_ms in (20, 200)
    )
    planned = [sorted(one.planned_s for one in done.counted) for done in (quick, slow)]
    assert planned[0] == pytest.approx(planned[1])
    assert figures([quick]).output_tokens_per_s.value == pytest.approx(1.1, rel=0.45)
    assert quick.total_s < 20


def test_a_log_is_sent_at_its_times_and_a_turn_waits_for_the_one_before(launch):
    log = [(request("a", arrival_s=100), request("b", arrival_s=100.1)), (request("c", arrival_s=100.5),)]
    done = launch("-np 1", lambda session: session.serve(log, Load.of_log(0.1)))
    assert {one.request_id: round(one.planned_s, 2) for one in done.counted} == {"a": 0, "c": 0.5, "b": 1}
    assert [round(one.ttft_s, 2) for one in done.counted] == [0, 0.5, 1]


@pytest.mark.parametrize(
    ("load", "fault", "words"),
    [(Load.poisson(3), "", "finishes about 1 a second"), (Load(2), "pool-full", "overflowed the context")],
)
def test_a_load_that_the_server_cannot_carry_ends_soon_and_says_so(launch, load, fault, words):
    done = launch("-np 1", lambda session: session.serve(tasks(200), load), when({}, fault=fault))
    assert (done.outcome, words in done.message, done.total_s < 10) == ("overloaded", True, True)


def test_one_stalled_request_among_many_is_a_hang(launch):
    done = launch("-np 4", lambda session: session.serve(tasks(8), Load(4)), when({}, fault="stalls-one"))
    assert (done.outcome, done.message) == ("hang", "No token came for 30 s for one of 4 requests.")
    assert (len(done.counted), round(done.total_s, -1)) == (7, 30)


def test_a_long_queue_and_a_neighbours_long_prompt_are_no_hang(launch):
    done = launch("-np 1", lambda session: session.serve(tasks(8, 11), Load(8)), when({}, round_ms=10_000))
    assert (done.outcome, round(done.counted[-1].ttft_s)) == ("ok", 700)


def test_what_was_served_before_a_limit_or_a_deadline_is_kept(launch):
    def beaten(session):
        session.serve(tasks(20), limit=lambda _: 0.1 if len(session.launch.counted) == 3 else None)

    late = launch("-np 1", lambda it: it.serve(tasks(20), Load(2), until=launch.engine.clock.now() + 1.5))
    assert [(one.outcome, len(one.counted)) for one in (launch("-np 1", beaten), late)] == [("beaten", 3), ("ok", 3)]


def test_energy_is_counted_once(launch):
    gpu, clock, read = launch.engine.gpu, launch.engine.clock, launch.engine.gpu.read
    gpu.read = lambda: replace(read(), energy_j=100 * clock.now())
    found = figures([launch("-np 4", lambda session: session.serve(tasks(6), Load(4)))])
    assert found.energy_j_per_token == pytest.approx(100 / found.output_tokens_per_s.value, rel=0.02)


@pytest.mark.parametrize(
    ("flags", "users", "fault", "stamp", "cause"),
    [
        ("-np 1", 2, "", lambda _: "", None),
        ("-np 1 --cache-ram 0", 2, "", lambda _: "", "the slot was taken"),
        ("-np 1", 1, "", lambda turn: f"Turn {turn}. ", "the client changed its prefix"),
        ("-np 1", 1, "no-prefix-reuse", lambda _: "", "no checkpoint"),
    ],
)
def test_history_that_is_read_again_is_put_down_to_its_cause(launch, flags, users, fault, stamp, cause):
    talks = [conversation(name, stamp=stamp) for name in (1, 2)]
    done = launch(flags, lambda it: it.serve(talks, Load(users)), when({}, prompt_token_ms=1, fault=fault))
    for name in "12":
        turns = [one for one in done.counted if one.request_id.startswith(name)]
        assert all(a.started_s + a.reply.wall_s <= b.started_s + 1e-9 for a, b in pairwise(turns))
    found = figures([done]).rereading
    assert (found and found.cause) == cause
    if found:
        prompt_s = sum(one.reply.prompt_ms for one in done.counted) / 6000
        assert (found.share, found.seconds_per_request / prompt_s) == pytest.approx((0.6, 0.6), abs=0.08)


def pins(launch):
    return [PinnedText(one.request_id, one.kind, one.reply.prompt_ids, one.reply.output_ids) for one in launch.counted]


@pytest.mark.parametrize(("fault", "flaw"), [("", ""), ("ignores-grammar", "the reply did not come out as pinned")])
def test_a_reply_that_does_not_come_out_as_pinned_is_flawed(launch, fault, flaw):
    free = launch("", lambda session: session.serve(tasks(3)))
    done = launch("", lambda session: session.pinned(pins(free), 2), when({}, fault=fault))
    assert [(one.pinned, one.timed, one.flaw) for one in done.samples[1:]] == [(True, False, flaw)] * 3


def test_a_replay_gives_each_load_its_own_samples_and_charges_their_time(launch, tmp_path):
    texts = pins(launch("", lambda session: session.serve(tasks(4, first=20))))

    def work(session):
        session.serve(tasks(8), Load(4))
        session.serve(tasks(2, first=8))
        session.pinned(texts, 4)

    def part(session):
        session.serve(tasks(4), Load(4))
        assert session.serve(tasks(1, first=4)) == session.pinned([replace(texts[0], output_ids=(1,))]) == []

    live = launch(f"-np 2 {DRAFTING}", work)
    runner = Runner(RecordedTestbed(launch.engine.gpu.card, "", 0, [live]), tmp_path, lambda _: None, ())
    whole, half = (runner.measure(live.config, Purpose.SEARCH, one) for one in (work, part))
    assert sorted(whole.samples, key=repr) == sorted(live.samples[1:], key=repr)
    assert whole.total_s == pytest.approx(live.total_s - live.samples[0].reply.wall_s)
    assert speedup(half, live) == pytest.approx(1)
