"""The verdict and its interval, on a simulated card whose true speeds are known."""

import pytest

from tests.support.simulated import SimulatedTestbed, setup_of, study
from tuner.core.history import Purpose
from tuner.core.records import Load
from tuner.deliver.report.document import study_document
from tuner.deliver.report.summary import headline
from tuner.store.store import Store
from tuner.study.conclusion import Conclusion
from tuner.study.verify import VERIFY


def card_for(own_depth, other_depth, *, budget=600, held_out=200, seed=0, launch_noise=0.005, spread=0.15, **settings):
    flags = f"-ngl 99 -c 8192 --spec-type draft-mtp --spec-draft-n-max {own_depth}"
    knobs = {"speculation": ["mtp"], "draft_max": [other_depth]}
    setup = setup_of(flags, knobs=knobs, budget=budget, held_out=held_out, seed=seed, **settings)
    return SimulatedTestbed(setup, prompt_spread=spread, launch_noise=launch_noise, seed=seed, limit_mib=60000)


def true_gain(testbed, row):
    return testbed.true_seconds(testbed.setup.baseline.config.knobs) / testbed.true_seconds(row.config.knobs)


def test_a_small_gain_over_a_config_that_speculates_is_shown_and_its_interval_holds_the_truth():
    testbed = card_for(7, 4)
    result = study(testbed)
    gain, true = result.recommended.speedup, true_gain(testbed, result.recommended)
    assert (result.verdict, result.settled) == ("improved", True)
    assert 1.04 < true < 1.1
    assert gain.low < true < gain.high < 1.03 * gain.value
    assert result.counted_replies > 3 * result.recommended.figures.replies


def test_both_configs_are_counted_on_the_same_text_which_the_search_never_saw():
    result = study(card_for(7, 4))
    written, pinned = Store().launches(result.run.id, traces=True, purpose=Purpose.COUNT)
    texts = {one.request_id: one.reply.output_ids for one in written.samples}
    again = [one for one in pinned.samples if one.pinned]
    assert len(again) > 50
    assert all(texts[one.request_id] == one.reply.output_ids and one.request_id.startswith("confirm") for one in again)


def test_a_draft_that_the_searchs_few_prompts_made_look_needless_is_still_confirmed():
    result = study(card_for(6, 4, budget=420, seed=1, spread=0.22, trials=3))
    assert (result.verdict, result.recommended.config.knobs["draft_max"]) == ("improved", 4)


def test_a_verdict_that_is_open_for_want_of_text_gets_more_text():
    result = study(card_for(6, 4, budget=420, seed=5, spread=0.22, trials=3))
    purposes = [launch.purpose for launch in Store().launches(result.run.id)]
    assert Purpose.COUNT in purposes[purposes.index(Purpose.CONFIRM) :]
    assert result.verdict == "improved"


def test_with_too_few_prompts_to_count_on_the_rounds_alone_decide():
    result = study(card_for(16, 3, held_out=12))
    assert (result.verdict, result.counted_replies) == ("improved", 0)


def test_an_open_verdict_says_so_spends_no_time_on_the_users_own_config_and_a_rerun_adds_to_it():
    first = study(card_for(7, 4, budget=330, launch_noise=0.06))
    assert (first.verdict, first.settled, study_document(first)["settled"]) == ("keep-current", False, False)
    assert headline(first).startswith("Undecided")
    assert "would settle it" in headline(first)
    assert not first.recommended.proof
    with Store().running(first.study, VERIFY, first.run.engine, first.run.card, first.run.info) as between:
        between.conclusion = Conclusion(verdict="unfinished")
    second = study(card_for(7, 4, budget=330, launch_noise=0.06))
    assert second.baseline.figures.launches >= first.baseline.figures.launches + 3


@pytest.mark.parametrize("seed", range(3))
def test_equal_configs_are_settled_without_a_claim(seed):
    flags = "-ngl 99 -c 8192 --spec-type draft-mtp --spec-draft-n-max 4"
    setup = setup_of(flags, knobs={"batch": [512, 1024, 4096]}, budget=600, seed=seed, sampler="grid")
    result = study(SimulatedTestbed(setup, prompt_spread=0.15, launch_noise=0.005, seed=seed))
    assert (result.verdict, result.settled) == ("keep-current", True)


def test_the_fronts_other_rows_get_a_speed_from_their_one_launch_and_the_counted_text():
    knobs = {
        "speculation": ["none", "mtp"],
        "draft_max": [4],
        "kv_type": ["f16", "q8_0"],
        "context": ["own", "largest"],
    }
    setup = setup_of("-ngl 99 -c 8192 --spec-type draft-mtp --spec-draft-n-max 12", knobs=knobs, budget=330)
    testbed = SimulatedTestbed(setup, prompt_spread=0.15, launch_noise=0.005)
    result = study(testbed)
    once = [row for row in result.front if not row.confirmed]
    assert once
    assert all(row.speedup.low < true_gain(testbed, row) < row.speedup.high < 1.25 * row.speedup.value for row in once)
    plain_s = testbed.true_seconds(setup.baseline.render({"speculation": "none"}).knobs)
    over_plain = result.gain_over_no_speculation
    assert over_plain.low < plain_s / testbed.true_seconds(result.recommended.config.knobs) < over_plain.high


def test_a_round_has_a_task_for_each_user_however_short_the_budget():
    flags = "-ngl 99 -np 4 -c 8192 --spec-type draft-mtp --spec-draft-n-max 12"
    setup = setup_of(flags, knobs={"speculation": ["mtp"], "draft_max": [3]}, load=Load(4), budget=90)
    result = study(SimulatedTestbed(setup, limit_mib=60000))
    rounds = Store().launches(result.run.id, purpose=Purpose.CONFIRM)
    assert rounds
    assert all(len(launch.counted) >= 4 for launch in rounds)
