"""A study's course, on the scripted server: failures, requirements, resuming and the budget."""

import pytest

from tests.support.cli import write_prompts, write_space
from tests.support.scripted import ScriptedEngine, when
from tuner import api
from tuner.core.errors import BadInput, CannotRun
from tuner.core.history import Purpose
from tuner.deliver.report.summary import headline, warnings
from tuner.machine.gpu import Reading, Tenant
from tuner.store.store import Store

FLAGS = "-c 2048 -ngl 99 -np 1 --fit off"
DRAFTS = {"speculation": ["ngram-mod"], "ngram_draft_max": [2, 4, 8]}


@pytest.fixture
def study(tmp_path):
    engine = ScriptedEngine(tmp_path)

    def run(*rules, flags=FLAGS, knobs=DRAFTS, watcher=lambda _: None, **options):
        engine.follow(when({}, acceptance=1), *rules)
        given = {
            "command": engine.command(flags),
            "workload": str(write_prompts(tmp_path / "prompts.jsonl", 9)),
            "space": str(write_space(tmp_path / "space.yaml", **knobs)),
            "sampler": "grid",
            "machine": engine.machine,
        }
        return api.optimize(api.load_settings(options=given | options), watcher=watcher)

    run.engine, run.clock = engine, engine.clock
    return run


def test_a_failed_trial_is_kept_with_its_log_and_the_study_goes_on(study):
    result = study(when({"--spec-ngram-mod-n-max": 8}, fault="oom-at-load"))
    (failed,) = [trial for trial in result.trials if trial.outcome != "ok"]
    assert failed.outcome == "out-of-memory"
    assert "out of memory" in failed.launch.log_tail
    assert (result.verdict, result.recommended.config.knobs["ngram_draft_max"]) == ("improved", 4)


@pytest.mark.parametrize("sampler", ["tpe", "nsga2", "random"])
def test_each_sampler_searches_each_command_once_and_stops_at_the_end_of_the_space(study, sampler):
    result = study(sampler=sampler, knobs=DRAFTS | {"ngram_draft_max": [2, 4], "ngram_draft_min": [8, 48]})
    assert len({trial.config.argv for trial in result.trials}) == len(result.trials) == 3


def test_a_machine_that_slows_after_the_search_still_gets_its_rounds(study):
    def slow_down(progress):
        if progress.message.startswith("Confirming"):
            study.engine.follow(when({}, acceptance=1, round_ms=1000))

    result = study(trials=2, watcher=slow_down)
    assert result.verdict == "improved"
    assert result.recommended.figures.launches >= 3


@pytest.mark.parametrize(("mib", "is_warned"), [(64, False), (2**30, True)])
def test_a_prompt_cache_that_may_outgrow_the_host_is_warned_of(study, mib, is_warned):
    result = study(flags=f"{FLAGS} --cache-ram {mib}", trials=2)
    assert any("past the host's memory" in one for one in warnings(result)) == is_warned


def test_equal_configs_keep_the_current_one(study):
    result = study(knobs={"ubatch": [128, 256]})
    assert (result.verdict, result.recommended.config) == ("keep-current", result.baseline.config)


def test_the_confirmation_uses_prompts_that_the_search_never_saw_and_new_seeds_each_round(study):
    result = study()
    searched = {sample.request_id for trial in result.trials for sample in trial.launch.counted}
    confirming = [launch for launch in Store().launches(result.run.id) if launch.purpose == Purpose.CONFIRM]
    asked = [{(sample.request_id, sample.seed) for sample in launch.counted} for launch in confirming]
    assert not searched & {request_id for one in asked for request_id, _ in one}
    assert len({frozenset(one) for one in asked}) == len({launch.round for launch in confirming}) >= 3


def test_a_quicker_config_with_less_context_is_on_the_front_but_not_recommended(study):
    rule, knobs = when({"--ctx-size": 1024}, round_ms=5), {"context": [1024, 2048]}
    result = study(rule, knobs=knobs)
    assert (result.verdict, [row.figures.context_tokens for row in result.front]) == ("keep-current", [2048, 1024])
    assert "no config with its context and cache precision was faster" in headline(result)
    assert study(rule, knobs=knobs, min_context="1k").recommended.figures.context_tokens == 1024


def test_where_the_users_command_does_not_fit_a_config_that_does_is_recommended(study):
    result = study(when({"--cache-type-k": "f16"}, fault="oom-at-load"), knobs={"kv_type": ["f16", "q8_0", "q4_0"]})
    assert (result.verdict, result.baseline, result.recommended.config.knobs["kv_type"]) == ("improved", None, "q8_0")


def test_under_too_small_a_limit_nothing_fits(study):
    result = study(vram_limit="512MiB")
    assert (result.verdict, result.recommended) == ("nothing-fits", None)
    assert {trial.outcome for trial in result.trials} == {"out-of-memory"}


def test_an_engine_that_finds_no_gpu_stops_the_study_at_once(study):
    with pytest.raises(CannotRun, match="no usable GPU"):
        study(when({}, fault="no-gpu"))
    assert api.result().trials == ()


def test_whatever_else_is_on_the_card_is_named_before_the_first_trial(study):
    study.engine.gpu.others = (Tenant(1, "Xorg", 300, True), Tenant(2, "ollama", 900, False))
    seen = []
    study(watcher=seen.append, trials=1)
    before = " ".join(progress.message for progress in seen if not progress.trials)
    assert "desktop shares the card: Xorg" in before
    assert "Other work is on the card: ollama" in before


def test_trials_count_across_resumes_and_a_finished_study_is_not_run_again(study):
    first = study(trials=2)
    second = study(trials=3)
    assert second.study.name == first.study.name
    assert [trial.run_id for trial in second.trials] == [first.run.id, first.run.id, second.run.id]
    assert study(trials=3).run.id == second.run.id


def test_the_same_name_with_another_command_is_refused(study):
    study(name="mine", trials=1)
    with pytest.raises(BadInput, match="'mine' exists with another command"):
        study(name="mine", flags=f"{FLAGS} --jinja")


@pytest.mark.parametrize("budget_s", [20, 60])
def test_a_study_ends_within_its_budget_with_an_answer(study, budget_s):
    result = study(budget=budget_s, sampler="random", knobs=DRAFTS | {"ngram_size": list(range(2, 40))})
    assert study.clock.now() <= 1.1 * budget_s
    assert result.recommended.confirmed


def test_prompts_that_do_not_fit_are_reported_and_not_cut(study, tmp_path):
    path = write_prompts(tmp_path / "long.jsonl", 12)
    path.write_text(path.read_text() + '\n{"prompt": "' + "word " * 3000 + '"}')
    notes = study(workload=str(path), trials=1).notes
    assert any("1 of the workload's prompts were left out" in note and "2,048" in note for note in notes)


def test_a_context_that_the_server_does_not_grant_is_written_as_granted(study):
    rule = when({"--ctx-size": 4096}, fault="shrunk-context")
    result = study(rule, flags="-c 4096 -ngl 99 -np 1 --fit off", knobs={"ubatch": ["own"]})
    assert [trial.outcome for trial in result.trials] == ["not-in-effect", "ok"]
    assert result.recommended.config.knobs["context"] == result.baseline.figures.context_tokens < 4096
    assert "shrank the context" in result.reason


def test_a_trade_off_that_there_was_no_time_to_confirm_is_listed_apart(study):
    result = study(knobs=DRAFTS | {"ngram_draft_max": [8], "context": [2048, 4096]}, trials=3, budget=20)
    assert [row.figures.context_tokens for row in (*result.front, *result.unconfirmed)] == [2048, 4096]
    assert [result.chosen(row).confirmed for row in (1, 2)] == [True, False]


def test_a_context_that_the_server_chooses_anew_at_each_launch_does_not_rule_out_the_users_config(study):
    def grant_less(progress):
        if progress.stage == "confirm":
            study.engine.follow(when({}, acceptance=1, fault="shrunk-context"))

    result = study(flags="-np 1", knobs={"ubatch": ["own"]}, budget=10, watcher=grant_less)
    assert result.baseline.figures.context_tokens < result.trials[0].launch.context_tokens
    assert result.verdict == "keep-current"


def test_what_did_not_fit_beside_another_server_is_tried_again_once_that_has_gone(study, monkeypatch):
    gpu, read = study.engine.gpu, study.engine.gpu.read
    with monkeypatch.context() as busy:
        busy.setattr(gpu, "read", lambda: Reading(23_400 + read().used_mib, 600))
        first = study(knobs={"ubatch": [256]}, trials=2)
    assert first.verdict == "nothing-fits"
    second = study(knobs={"ubatch": [256]}, trials=2)
    assert (second.study.name, second.verdict) == (first.study.name, "keep-current")
    assert [trial.outcome for trial in second.trials[-2:]] == ["ok", "ok"]


def test_the_users_command_is_not_condemned_on_a_failure_of_an_earlier_run(study):
    knobs = {"ubatch": [256]}
    assert study(when({"--ubatch-size": 512}, fault="oom-at-load"), knobs=knobs, budget=10).verdict == "improved"
    assert study(knobs=knobs, budget=10).verdict == "keep-current"


def test_a_model_that_has_moved_is_measured_where_it_is_now(study, tmp_path):
    study(knobs={"ubatch": ["own"]}, budget=10, name="mine", model=str(study.engine.model))
    moved = study.engine.model.rename(tmp_path / "moved.gguf")
    result = study(knobs={"ubatch": ["own"]}, budget=10, name="mine", model=str(moved))
    assert (result.verdict, result.recommended.config.argv[1]) == ("keep-current", str(moved))


def test_a_larger_budget_confirms_again_though_the_trials_are_all_there(study):
    first = study(knobs={"ubatch": ["own"]}, trials=1, budget=2)
    second = study(knobs={"ubatch": ["own"]}, trials=1, budget=10)
    assert (len(second.trials), second.run.id > first.run.id) == (1, True)


def test_a_longer_budget_is_told_at_once_that_the_first_sizing_stays(study, tmp_path):
    def told(budget):
        messages = []

        def watch(progress):
            messages.append(progress.message)
            (tmp_path / "prompts.jsonl").unlink(missing_ok=True)  # it has been read, and is not read again
            if progress.stage == "search":
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            study(watcher=watch, budget=budget)
        return [message for message in messages if "was sized" in message]

    assert told("1m") == []
    (note,) = told("15m")
    assert "budget of 1m00s, and keeps its 2 prompts" in note
