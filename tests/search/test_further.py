"""Further prompts and the finalists, on a simulated card whose trials share three prompts unlike the rest."""

from contextlib import closing
from dataclasses import replace

import pytest

from tests.support.simulated import SimulatedTestbed, search, setup_of
from tuner.core.history import FURTHER
from tuner.core.records import Failure, Outcome
from tuner.setup.sizing import MAX_TASKS
from tuner.store.store import Store
from tuner.study.finalists import cost, finalists

NGRAMS = {"speculation": ["none", "ngram-simple"], "ngram_size": 3, "ngram_draft_max": [4, 8, 48]}
DENSE, HYBRID = "gemma-4-31b-q4_k_s", "qwen3.6-27b-mtp-q4_k_m"
SHARED = 3
LONG, SHORT, TOO_SHORT = (60, 60), (6, 12), (1, 1)


def rig_of(shared, others, model=DENSE, budget=400, **settings):
    setup = setup_of("-ngl 99 -c 8192", knobs=NGRAMS, model=model, budget=budget, **settings)
    ids = {request.id for task in setup.workload.search[:SHARED] for request in task}
    return SimulatedTestbed(setup, copied=1, passage_tokens=lambda request: shared if request.id in ids else others)


def with_ngram_rounds_scaled(testbed, factor):
    round_ms = testbed.round_ms
    testbed.round_ms = lambda knobs, *work: round_ms(knobs, *work) * (1 if knobs["speculation"] == "none" else factor)
    return testbed


def further_ids(state):
    return [sample.request_id for trial in state.trials for sample in trial.launch.further]


def test_a_few_perfect_copies_do_not_crown_the_longest_draft(store):
    state, _ = search(rig_of(LONG, SHORT), store)
    assert max(state.sound, key=state.speedup).config.knobs["ngram_draft_max"] == 48
    assert state.best().config.knobs["ngram_draft_max"] == 8


def test_a_launch_that_the_model_misses_is_ranked_on_all_the_text_too(store):
    state, _ = search(rig_of(LONG, SHORT, HYBRID), store)  # the simulation has none of a hybrid's second passes
    luckiest = max(state.sound, key=state.speedup)
    assert not state.forecast.explains(luckiest)
    assert state.best() is not luckiest


def test_further_prompts_are_answered_once_and_count_in_no_figure(store):
    state, _ = search(rig_of(LONG, SHORT), store)
    asked = [request.id for task in state.setup.workload.search[SHARED:MAX_TASKS] for request in task]
    assert further_ids(state) == asked
    assert len({tuple(sample.request_id for sample in launch.counted) for launch in state.sound}) == 1
    wide = next(launch for launch in state.sound if launch.further)
    further_s = sum(sample.reply.wall_s for sample in wide.further)
    narrow = replace(wide, samples=wide.samples[: -len(wide.further)], total_s=wide.total_s - further_s)
    assert cost(wide, SHARED).seconds(SHARED) == pytest.approx(cost(narrow, SHARED).seconds(SHARED))


def test_further_prompts_leave_most_of_a_short_search_to_its_trials(store):
    state, _ = search(rig_of(LONG, SHORT, budget=150), store)
    assert 0 < sum(sample.reply.wall_s for launch in state.sound for sample in launch.further) < 0.45 * 150 / 3
    assert len(state.trials) > 2


def test_a_later_study_takes_over_the_further_replies(store):
    search(rig_of(LONG, SHORT), store)
    later, _ = search(rig_of(LONG, SHORT, name="later"), store)
    assert (further_ids(later), later.best().config.knobs["ngram_draft_max"]) == ([], 8)
    assert later.trials[1].config.knobs["ngram_draft_max"] == 8


def test_a_further_prompt_that_fails_costs_one_trial_and_counts_in_none_of_its_figures(store):
    testbed = rig_of(LONG, SHORT)
    poisoned = testbed.setup.workload.search[SHARED + 1][0].id

    def crash(request, ask):
        if request.id == poisoned:
            raise Failure(Outcome.CRASH, "HTTP 500")
        return ask()

    testbed.answer = crash
    state, _ = search(testbed, store)
    assert [trial.outcome for trial in state.trials][:3] == ["ok", "crash", "ok"]
    assert len(state.trials[1].launch.counted) == len(state.baseline.launch.counted)
    assert state.best().config.knobs["speculation"] == "ngram-simple"


def test_disturbed_further_replies_move_no_forecast(tmp_path):
    def forecast(name, slowdown):
        def disturb(request, ask):
            reply = ask()
            if request.kind != FURTHER:
                return reply
            rounds = tuple(replace(one, ms=one.ms * slowdown) for one in reply.rounds)
            return replace(reply, rounds=rounds, decode_ms=reply.decode_ms * slowdown, disturbance="throttled")

        testbed = rig_of(LONG, SHORT, name=name, trials=2)
        testbed.answer = disturb
        with closing(Store(f"{tmp_path}/{name}.db")) as own:
            state, _ = search(testbed, own)
        assert further_ids(state)
        return state.forecast.gain(state.best().config.knobs).value

    assert forecast("slowed", 2) == pytest.approx(forecast("steady", 1))


def test_the_time_to_load_a_sessions_history_is_held_against_further_prompts(store):
    testbed = rig_of(LONG, SHORT, budget=300, workload="coding")

    def slow_history(request, ask):
        reply, load_s = ask(), 45 * ("agent" in request.id and request.id.endswith("/0"))
        testbed.clock_s += load_s
        return replace(reply, wall_s=reply.wall_s + load_s)

    testbed.answer = slow_history
    state, _ = search(testbed, store)
    assert state.trials[1].config.knobs["speculation"] == "ngram-simple"
    assert further_ids(state) == []


def test_optunas_samplers_ask_no_further_prompts(store):
    state, _ = search(rig_of(LONG, SHORT, sampler="grid"), store)
    assert (len(state.trials), further_ids(state)) == (4, [])


def test_a_drafter_that_pays_only_on_the_further_prompts_is_a_finalist(store, monkeypatch):
    monkeypatch.setattr("tuner.study.finalists._trade_offs", lambda *_: ())  # those join only where time is left
    state, _ = search(with_ngram_rounds_scaled(rig_of(TOO_SHORT, LONG), 1.03), store)
    assert max(state.sound, key=state.speedup) is state.baseline.launch
    assert not any(sample.reply.drafted for launch in state.sound for sample in launch.counted)
    assert list(finalists(state, state.requirements))[1].knobs["ngram_draft_max"] == 48


def test_a_drafter_that_never_drafts_is_no_finalist_however_lucky_its_launch(store):
    state, _ = search(with_ngram_rounds_scaled(rig_of(TOO_SHORT, TOO_SHORT, sampler="grid"), 0.97), store)
    assert state.best().config.knobs["speculation"] == "ngram-simple"
    assert list(finalists(state, state.requirements)) == [state.baseline.config]
