"""Whole nights on the scripted server."""

from contextlib import closing
from dataclasses import replace

import pytest

from tests.support.cli import write_prompts, write_space
from tests.support.scripted import when
from tests.support.watching import FLAGS, Bench
from tuner import api
from tuner.core.errors import BadInput
from tuner.core.history import Purpose
from tuner.core.records import Load
from tuner.store.store import Store
from tuner.study.nightly import nights


@pytest.fixture
def testbed(tmp_path):
    return Bench(tmp_path)


def night(testbed, accept=False, study=None, **options):
    return api.nightly(api.subject(study, testbed.options(budget="25s", **options)), accept=accept, search=False).night


def kinds(night):
    return {finding.kind for finding in night.findings}


def test_a_slowdown_is_reported_every_night_until_it_is_accepted(testbed):
    assert [night(testbed).status, night(testbed).status] == ["reference", "ok"]
    testbed.engine.follow(when({}, round_ms=26))
    testbed.gpu.card = replace(testbed.gpu.card, power_limit_w=150)
    slow = night(testbed)
    assert kinds(slow) == {"decode-speed", "seconds-per-round"}
    assert "the power limit, from 175 to 150 W" in slow.explanation
    assert "seconds per round moved" in slow.explanation
    assert [night(testbed).status, night(testbed, accept=True).status, night(testbed).status] == [
        "regression",
        "reference",
        "ok",
    ]
    with closing(Store()) as store:
        stored = nights(store, store.study())
    assert (len(stored), stored[2]) == (6, slow)


def deployed(testbed, flags):
    script = testbed.folder / "run.sh"
    script.write_text(f"#!/bin/sh\nexec {testbed.engine.command(flags)}\n")
    return {"command": None, "source": str(script)}


def in_a_study_file(testbed, flags):
    file = testbed.folder / "study.yaml"
    file.write_text(f"command: {testbed.engine.command(flags)}")
    return {"command": None, "study": str(file)}


def as_a_command(testbed, flags):
    return {"flags": flags}


@pytest.mark.parametrize("written", [deployed, in_a_study_file, as_a_command])
def test_an_edited_server_is_held_to_the_accepted_one(testbed, written):
    night(testbed, **written(testbed, "-c 2048 -ngl 99"))
    edited = written(testbed, "-c 1024 -ngl 99 -ctk q4_0")
    found = night(testbed, **edited)
    assert (found.status, kinds(found)) == ("regression", {"context", "kv-quality"})
    assert "the config, with -c 1024 -ctk q4_0 in place of -c 2048" in found.explanation
    assert found.comparisons[0].against == "the last good config"
    if written is deployed:
        assert [night(testbed, accept, **edited).status for accept in (False, True, False)] == [
            "regression",
            "reference",
            "ok",
        ]


def test_a_stored_study_is_watched_as_it_is_deployed_and_an_applied_gain_is_reported(testbed):
    testbed.engine.follow(when({"--ubatch-size": 256}, round_ms=10))
    space = write_space(testbed.folder / "space.yaml", speculation=["none"], ubatch=[256])
    options = testbed.options(
        name="mine", space=str(space), sampler="grid", budget="1m", **deployed(testbed, "-c 1024 -ngl 99")
    )
    assert "256" in api.optimize(api.load_settings(options=options)).recommended.config.argv

    def by_name():
        return api.nightly(
            api.subject(options={"name": "mine", "budget": "25s", "machine": testbed.engine.machine}), search=False
        ).night

    assert "256" not in by_name().argv
    deployed(testbed, "-c 1024 -ngl 99 -ub 256")
    found = by_name()
    assert (found.status, found.gains[0][:13]) == ("ok", "Decode speed:")
    assert "the config, with -ub 256" in found.explanation


def test_fewer_slots_are_timed_at_the_accepted_load_and_their_queue_is_a_loss(testbed):
    assert night(testbed, flags="-c 2048 -ngl 99 -np 2").load == Load(2)
    found = night(testbed, flags="-c 1024 -ngl 99 -np 1")
    assert (found.load, kinds(found), found.gains) == (Load(2), {"request-speed"}, ())


def test_a_new_engine_behind_the_same_link_is_interleaved_with_the_last_good_one(testbed):
    link = testbed.folder / "current"
    link.symlink_to(testbed.engine.binary)
    night(testbed, binary=str(link))
    link.unlink()
    link.symlink_to(testbed.another_build("new", when({}, acceptance=0.2, memory_mib=1500)))
    found = night(testbed, binary=str(link))
    assert found.comparisons[0].against == "the last good engine"
    assert kinds(found) >= {"acceptance", "memory"}
    assert "seconds-per-round" not in kinds(found)
    assert "What differs: the engine" in found.explanation


def test_the_last_good_engine_runs_on_the_card_that_the_command_chose(testbed):
    testbed.gpu.card = replace(testbed.gpu.card, uuid="GPU-second")
    night(testbed)
    night(testbed, binary=str(testbed.another_build("new")))
    assert testbed.engine.machine.wishes[-1] == "GPU-second"


def test_history_stands_for_an_engine_that_is_gone(testbed):
    old = testbed.another_build("old")
    night(testbed, binary=str(old))
    old.unlink()
    found = night(testbed, binary=str(testbed.another_build("new", when({}, prompt_token_ms=1))))
    assert (kinds(found), found.comparisons[0].against) == ({"prefill-speed"}, "recent nights")
    assert any("no longer available" in note for note in found.notes)


def test_a_new_model_file_continues_the_history_and_is_named(testbed):
    night(testbed)
    testbed.engine.model.write_bytes(testbed.engine.model.read_bytes().replace(b"Scripted", b"Replaced"))
    testbed.engine.follow(when({}, fault="dies-at-depth"))
    found = night(testbed)
    assert (found.status, kinds(found), found.explanation) == ("failed", {"depth"}, "What differs: the model file.")


def test_an_engine_without_a_flag_of_the_config_fails_the_night_and_the_history_goes_on(testbed):
    flags, new = f"{FLAGS} --temp 0.5", testbed.another_build("new")
    new.write_text(new.read_text().replace('"$@"', '"$@" | grep -v -e --temp'))
    with pytest.raises(BadInput, match="has no flag --temp"):
        night(testbed, flags=flags, binary=str(new))
    night(testbed, flags=flags)
    found = api.nightly(testbed.subject(flags, binary=str(new))).night
    assert (found.status, kinds(found)) == ("failed", {"rejected-flag"})
    assert "has no flag --temp" in found.findings[0].message
    assert "What differs: the engine" in found.explanation
    assert night(testbed, flags=flags).status == "ok"


def test_a_config_that_fails_cannot_be_accepted(testbed):
    testbed.engine.follow(when({}, fault="oom-at-load"))
    found = night(testbed, accept=True)
    assert (found.status, kinds(found), found.decode_tokens_per_s) == ("failed", {"out-of-memory"}, None)


def test_the_rest_of_the_budget_finds_a_better_config_and_offers_it_as_a_diff(testbed):
    testbed.engine.follow(when({}, round_ms=50, acceptance=1))
    space = write_space(testbed.folder / "space.yaml", speculation=["ngram-mod"], ngram_draft_max=[8])
    offer = api.nightly(testbed.subject(name="mine", space=str(space), sampler="grid", budget="2m")).night.offer
    assert {"- --spec-ngram-mod-n-max 4", "+ --spec-ngram-mod-n-max 8"} <= set(offer.diff)
    assert offer.speedup.low > 1
    with pytest.raises(BadInput, match="No study is stored"):
        api.result()
    api.delete("mine")
    with closing(Store()) as store:
        assert store.studies() == []


def test_a_config_that_ran_out_of_memory_one_night_is_searched_again_with_more_on_offer(testbed):
    space = write_space(testbed.folder / "space.yaml", speculation=["ngram-mod"], ngram_draft_max=[8])
    sound, too_large = when({}, round_ms=50, acceptance=1), when({"--spec-ngram-mod-n-max": 8}, fault="oom-at-load")
    testbed.engine.follow(sound, too_large)
    assert (
        api.nightly(testbed.subject(space=str(space), sampler="grid", budget="2m", headroom_mib=4000)).night.offer
        is None
    )
    testbed.engine.follow(sound)
    assert (
        "+ --spec-ngram-mod-n-max 8"
        in api.nightly(testbed.subject(space=str(space), sampler="grid", budget="2m")).night.offer.diff
    )


@pytest.fixture
def drafting(testbed):
    """With prompts enough for a pinned text, and rounds so quick that a short night counts them all."""
    write_prompts(testbed.prompts, 24, max_tokens=12)
    testbed.engine.follow(when({}, **QUICK))
    return testbed


QUICK = {"round_ms": 5, "draft_token_ms": 0.05, "prompt_token_ms": 0.01, "acceptance": 0.7}


def test_a_drafter_that_guesses_worse_is_told_from_a_slower_engine_without_the_old_one(drafting):
    write_prompts(drafting.prompts, 60, max_tokens=48)
    old = drafting.another_build("old", when({}, **QUICK))
    first = night(drafting, binary=str(old))
    old.unlink()
    worse, slower = (
        night(drafting, binary=str(drafting.another_build(name, when({}, **QUICK | change))))
        for name, change in (("worse", {"acceptance": 0.66}), ("slower", {"round_ms": 6}))
    )
    assert kinds(worse) - {"decode-speed"} == {"acceptance"}
    assert worse.comparisons[0].pinned_replies == len(first.counts.rounds)
    assert worse.tokens_per_round > 0.9 * first.tokens_per_round
    assert kinds(slower) == {"decode-speed", "seconds-per-round"}
    assert slower.counts == first.counts


def test_other_drafts_or_other_sampling_get_a_text_of_their_own(drafting):
    for name, edit in {"first": "", "shorter": "--spec-ngram-mod-n-max 3", "cooler": "--temp 0.2"}.items():
        build = drafting.another_build(name, when({}, **QUICK))
        edited = night(drafting, flags=f"{FLAGS} {edit}", binary=str(build))
        build.unlink()  # or it would run again beside the next, which takes long
        assert edited.counts.text_run_id == edited.run_id
        assert not any(one.pinned_replies for one in edited.comparisons)


def test_counting_falls_back_on_the_deployed_slots_and_then_on_free_replies(drafting):
    drafting.engine.follow(when({}, **QUICK), when({"--parallel": "[2-9]|[1-9][0-9]"}, fault="oom-at-load"))
    assert len(night(drafting).counts.rounds) >= 12
    with closing(Store()) as store:
        launches = store.launches(store.runs(store.study())[0].id, purpose=Purpose.COUNT)
    assert [one.outcome for one in launches] == ["out-of-memory", "ok"] * 2
    drafting.engine.follow(when({}, **QUICK | {"acceptance": 0.3}, fault="ignores-grammar"))
    found = night(drafting)
    assert (found.counts, "acceptance" in kinds(found)) == (None, True)
    assert any("did not come out as pinned" in note for note in found.notes)
