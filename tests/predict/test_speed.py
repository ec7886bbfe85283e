"""The fit and its front, on a made-up machine whose costs are known. The drafting rules meet the engine elsewhere."""

import random
from dataclasses import replace

import pytest

from tuner.core.records import Reply, Round
from tuner.describe.dialect import dialects
from tuner.describe.engine import Engine
from tuner.predict.speed import SpeedModel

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


def test_a_short_and_a_long_draft_predict_those_between():
    model = SpeedModel.fit([copy_launch(knobs) for knobs in (NONE, simple(2, 3), simple(2, 47))], False, ENGINE)
    for longest in (5, 23, 39):
        found, true = model.decode_tokens_per_s(simple(3, longest)), speed(copy_launch(simple(3, longest)))
        assert found.value == pytest.approx(true, rel=0.1)
        assert abs(found.value - true) < 2 * found.uncertainty


def test_replies_without_rounds_are_fitted_by_their_totals():
    launches = [copy_launch(knobs) for knobs in (NONE, simple(2, 23))]
    model = SpeedModel.fit(
        [(knobs, [replace(r, rounds=()) for r in replies]) for knobs, replies in launches], False, ENGINE
    )
    assert model.decode_tokens_per_s(simple(2, 23)).value == pytest.approx(speed(launches[1]), rel=0.03)


def test_without_a_drafting_launch_a_drafts_cost_is_in_great_doubt():
    model = SpeedModel.fit([copy_launch(NONE)], False, ENGINE)
    plain, drafting = model.decode_tokens_per_s(NONE), model.decode_tokens_per_s(simple(2, 23))
    assert plain.value == pytest.approx(100, rel=0.01)
    assert plain.uncertainty < 0.04 * plain.value and drafting.uncertainty > 0.3 * drafting.value


def test_a_deep_and_a_shallow_launch_find_the_best_depth():
    model = SpeedModel.fit([copy_launch(NONE), mtp_launch(16), mtp_launch(2, seed=1)], False, ENGINE)
    true = {depth: speed(mtp_launch(depth)) for depth in range(1, 17)}
    assert true[max(true, key=lambda depth: model.decode_tokens_per_s(mtp(depth)).value)] > 0.97 * max(true.values())


def test_a_stall_does_not_bend_the_fit():
    knobs, replies = copy_launch(NONE)
    stalled = reply_of([Round(0, 0, 100)] * 240)
    model = SpeedModel.fit([(knobs, [*replies, *replies, stalled])], False, ENGINE)
    assert model.decode_tokens_per_s(NONE).value == pytest.approx(100, rel=0.03)


def test_a_cache_type_that_slows_one_config_slows_the_others():
    slow = (NONE | {"kv_type": "q4_0"}, [reply_of([Round(0, 0, 12)] * 240)] * 3)
    model = SpeedModel.fit([copy_launch(NONE), slow, mtp_launch(4)], False, ENGINE)
    ratio = model.decode_tokens_per_s(mtp(4) | {"kv_type": "q4_0"}).value / model.decode_tokens_per_s(mtp(4)).value
    assert ratio == pytest.approx(10 / 12, rel=0.04)


@pytest.mark.parametrize(
    "knobs",
    [
        mtp(5),
        mtp(2) | {"draft_p_min": 0.9},
        mtp(2) | {"speculation": "dflash"},
        NONE | {"speculation": "ngram-cache"},
        NONE | {"threads": 2},
        NONE | {"placement": "experts:20"},
    ],
)
def test_it_says_nothing_where_no_launch_bears_on_the_config(knobs):
    assert SpeedModel.fit([copy_launch(NONE), mtp_launch(4)], False, ENGINE).decode_tokens_per_s(knobs) is None


@pytest.mark.parametrize("launches", [[], [(NONE, [])], [(NONE, [reply_of([])])], [mtp_launch(4)]])
def test_an_ngram_config_needs_text(launches):
    assert SpeedModel.fit(launches, False, ENGINE).decode_tokens_per_s(simple(2, 8)) is None


def test_an_engine_that_drafts_by_other_rules_is_not_predicted():
    never_drafted = (simple(2, 23), copy_launch(NONE)[1])
    assert SpeedModel.fit([never_drafted], False, ENGINE).decode_tokens_per_s(simple(2, 7)) is None
