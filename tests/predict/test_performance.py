"""The fit and its front, on a made-up machine whose costs are known. The drafting rules meet the engine elsewhere."""

import math
import random
from dataclasses import replace

import pytest

from tests.support.simulated import SimulatedTestbed, search, setup_of, shape
from tuner.core.history import Launch, Purpose, Sample
from tuner.core.records import Config, Load, Reply, Round
from tuner.describe.dialect import dialects
from tuner.describe.engine import Engine
from tuner.predict.performance import PerformanceModel

ENGINE = Engine.assumed(dialects()["llama.cpp-v1"])
NONE = {"speculation": "none", "threads": 8, "kv_type": "f16"}


def mtp(depth):
    return NONE | {"speculation": "mtp", "draft_max": depth}


def simple(size, longest):
    return NONE | {"speculation": "ngram-simple", "ngram_size": size, "ngram_draft_max": longest}


def reply_of(rounds, prompt=(1, 2, 3), output=()):
    drafted, accepted, ms = (sum(getattr(r, name) for r in rounds) for name in ("drafted", "accepted", "ms"))
    figures = (len(prompt), 0, 1, 1 + len(rounds) + accepted, ms, drafted, accepted, 0, 0)
    return Reply(*figures, finish_reason="length", rounds=tuple(rounds), prompt_ids=prompt, output_ids=output)


def round_ms(drafted):
    """A step for drafting at all, and another where the kernel changes."""
    return 10 + 4 * (drafted > 0) + 3 * (drafted > 7) + 0.5 * drafted


def mtp_launch(depth, seed=0):
    rng = random.Random(seed)
    runs = [[next(n for n in range(999) if rng.random() > 0.75) for _ in range(150)] for _ in range(6)]
    return mtp(depth), [reply_of([Round(depth, min(n, depth), round_ms(depth)) for n in each]) for each in runs]


def copy_launch(knobs):
    """Each reply copies its prompt, so every draft is right."""
    longest, replies = knobs.get("ngram_draft_max", 0), []
    for first in (1000, 2000, 3000):
        text = tuple(range(first, first + 400))
        rounds = [Round(longest, longest, round_ms(longest))] * (240 // (longest + 1))
        replies.append(reply_of(rounds, (0, *text, *text[:4]), text[4:245]))
    return knobs, replies


def speed(launch):
    return 1000 * sum(reply.decoded_tokens for reply in launch[1]) / sum(reply.decode_ms for reply in launch[1])


def fitted(*launches, runs=None):
    def launch_of(knobs, replies):
        samples = tuple(Sample(str(number), "chat", reply) for number, reply in enumerate(replies))
        return Launch(Config((), knobs), Purpose.SEARCH, samples)

    timed = zip(runs or [1] * len(launches), (launch_of(*one) for one in launches), strict=True)
    return PerformanceModel(ENGINE, shape("gemma-4-31b-q4_k_s"), timed=list(timed))


def predicted(model, knobs):
    """Tokens a second, where the first launch made 100."""
    return 100 * math.exp(model.predict(knobs).gain)


def test_a_short_and_a_long_draft_predict_those_between():
    model = fitted(*(copy_launch(knobs) for knobs in (NONE, simple(2, 3), simple(2, 47))))
    for longest in (5, 23, 39):
        found, true = predicted(model, simple(3, longest)), speed(copy_launch(simple(3, longest)))
        assert abs(math.log(found / true)) < min(0.1, 2 * model.predict(simple(3, longest)).doubt)


def test_replies_without_rounds_are_fitted_by_their_totals():
    launches = [copy_launch(knobs) for knobs in (NONE, simple(2, 23))]
    model = fitted(*((knobs, [replace(r, rounds=()) for r in replies]) for knobs, replies in launches))
    assert predicted(model, simple(2, 23)) == pytest.approx(speed(launches[1]), rel=0.03)


def test_a_deep_and_a_shallow_launch_find_the_best_depth():
    model = fitted(copy_launch(NONE), mtp_launch(16), mtp_launch(2, seed=1))
    true = {depth: speed(mtp_launch(depth)) for depth in range(1, 17)}
    assert true[max(true, key=lambda depth: predicted(model, mtp(depth)))] > 0.97 * max(true.values())


def test_a_cache_type_that_slows_one_config_slows_the_others():
    slow = (NONE | {"kv_type": "q4_0"}, [reply_of([Round(0, 0, 12)] * 240)] * 3)
    model = fitted(copy_launch(NONE), slow, mtp_launch(4))
    assert predicted(model, mtp(4) | {"kv_type": "q4_0"}) / predicted(model, mtp(4)) == pytest.approx(10 / 12, rel=0.04)


def test_a_stall_does_not_bend_the_cost_of_other_configs():
    knobs, replies = mtp_launch(4)
    stalled = reply_of([replace(one, ms=10 * one.ms) for one in replies[0].rounds])
    calm, disturbed = (fitted(copy_launch(NONE), (knobs, [*replies, *more])) for more in ([replies[0]], [stalled]))
    assert predicted(disturbed, mtp(3)) == pytest.approx(predicted(calm, mtp(3)), rel=0.05)


def test_a_slower_run_is_not_taken_for_a_slower_config():
    def slowed(launch):
        return launch[0], [reply_of([replace(one, ms=3 * one.ms) for one in reply.rounds]) for reply in launch[1]]

    model = fitted(copy_launch(NONE), slowed(copy_launch(NONE)), slowed(mtp_launch(4)), runs=[1, 2, 2])
    assert predicted(model, mtp(4)) == pytest.approx(speed(mtp_launch(4)), rel=0.04)


@pytest.mark.parametrize(
    "knobs",
    [
        mtp(9),
        mtp(4) | {"draft_p_min": 0.9},
        mtp(2) | {"speculation": "dflash"},
        NONE | {"speculation": "ngram-cache"},
        NONE | {"threads": 2},
        NONE | {"placement": "experts:20"},
        simple(2, 47),
    ],
)
def test_what_no_launch_bears_on_is_a_wide_interval(knobs):
    model = fitted(copy_launch(NONE), mtp_launch(4))
    assert math.isfinite(model.predict(knobs).gain)
    assert model.predict(knobs).doubt > 1.2 * model.predict(mtp(4)).doubt


@pytest.mark.parametrize("launches", [[], [(NONE, [])], [(NONE, [reply_of([])])], [mtp_launch(4)]])
def test_it_answers_without_any_text(launches):
    assert fitted(*launches).predict(simple(2, 8)).doubt >= 0.3


def test_an_engine_that_drafts_by_other_rules_is_in_great_doubt_and_its_launch_counts_as_measured():
    model = fitted(copy_launch(NONE), (simple(2, 23), copy_launch(NONE)[1]))
    assert model.predict(simple(2, 7)).doubt > 1
    assert predicted(model, simple(2, 23)) < 300


def test_launches_at_1_and_16_users_predict_the_speed_at_4():
    def launches_at(users):
        knobs = {"speculation": ["none", "mtp"], "draft_max": [4]}
        setup = setup_of("-ngl 99 -np 16 -c 16384", knobs=knobs, load=Load(users))
        testbed = SimulatedTestbed(setup, limit_mib=80000)
        return testbed, [(1, trial.launch) for trial in search(testbed)]

    (testbed, alone), (_, full) = launches_at(1), launches_at(16)
    model = PerformanceModel(ENGINE, testbed.setup.target, timed=alone + full)
    plain, drafting = (launch.config.knobs for _, launch in alone)
    true = testbed.true_seconds(plain, 4) / testbed.true_seconds(drafting, 4)
    assert math.exp(model.predict(drafting, Load(4)).gain) == pytest.approx(true, rel=0.1)
