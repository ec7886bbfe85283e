"""Several models, drafters and builds in one study, on the simulated card."""

import pytest

from tests.support.simulated import SimulatedTestbed, search, setup_of, study, with_choices
from tuner.core.records import Failure, Load, Outcome, choice_of
from tuner.prove.goal import Goal
from tuner.prove.proof import Divergence, Quality
from tuner.study.conclusion import Verdict

FLAGS = "-c 16384 -ngl 99"
SMALLER, SMALLEST = "qwen3.8-27b-ud-q4_k_m", "qwen3.8-27b-ud-q3_k_xl"
DFLASH = "qwen3.6-27b-dflash-q8_0"
OWN = {
    "model": "qwen3.8-27b-ud-q4_k_xl",
    "drafter": DFLASH,
    "knobs": {"speculation": ["none", "dflash"], "draft_max": [3, 6, 15]},
    "held_out": 24,
}
NEW_BUILD = {"new": "llama.cpp-v1"}


class Refusing(SimulatedTestbed):
    refuses = staticmethod(lambda config: False)

    def launch(self, config, log_path):
        if self.refuses(config):
            raise Failure(Outcome.WRONG_MODEL, "Unknown architecture.")
        return super().launch(config, log_path)


def test_three_quantisations_and_two_drafters_take_at_most_twice_the_launches_of_one_pair(tmp_path):
    truth = {
        "acceptance": lambda knobs: 0.9 if "drafter" in knobs else 0.7,
        "slowness": lambda knobs: 0.7 if "model" in knobs else 1,
    }
    single = SimulatedTestbed(setup_of(FLAGS, **OWN), **truth)
    study(single, f"sqlite:///{tmp_path}/single.db")
    setup = with_choices(FLAGS, models=[SMALLER, SMALLEST], drafters={"second": DFLASH}, **OWN)
    several = SimulatedTestbed(setup, **truth)
    result = study(several)

    assert setup.name == single.setup.name
    assert len(several.launched) <= 2 * len(single.launched)
    assert choice_of(result.recommended.config.knobs) == (("drafter", "second"),)
    assert result.recommended.config.files["drafter"] == "second.gguf"
    smaller = {row.config.knobs["model"]: row for row in result.front if "model" in row.config.knobs}
    assert smaller.keys() == {SMALLER, SMALLEST}
    assert all(row.speedup.value > result.recommended.speedup.value for row in smaller.values())


@pytest.mark.parametrize(("slowness", "build"), [(0.8, "new"), (0.995, None), (1.2, None)])
def test_another_build_is_recommended_only_where_it_is_worth_the_change(slowness, build):
    setup = with_choices(FLAGS, builds=NEW_BUILD, **OWN)
    result = study(SimulatedTestbed(setup, slowness=lambda knobs: slowness if "build" in knobs else 1))
    assert result.recommended.config.knobs["speculation"] == "dflash"
    assert result.recommended.config.knobs.get("build") == build


def test_the_same_flags_on_two_builds_are_two_rows():
    setup = with_choices(FLAGS, builds=NEW_BUILD, **OWN | {"knobs": {"speculation": ["none"]}})
    result = study(SimulatedTestbed(setup, slowness=lambda knobs: 0.8 if "build" in knobs else 1))
    assert result.recommended.config.argv == result.baseline.config.argv
    assert (result.verdict, result.recommended.speedup.value > 1.15) == (Verdict.IMPROVED, True)


def test_a_drafter_that_does_not_load_on_one_build_is_tried_on_the_other():
    setup = with_choices(FLAGS, drafters={"second": DFLASH}, builds=NEW_BUILD, **OWN)
    testbed = Refusing(setup, acceptance=lambda knobs: 0.9 if "drafter" in knobs else 0.6)
    testbed.refuses = lambda config: choice_of(config.knobs) == (("drafter", "second"),)
    result = study(testbed)
    assert choice_of(result.recommended.config.knobs) == (("drafter", "second"), ("build", "new"))
    assert [trial.outcome for trial in result.trials].count(Outcome.WRONG_MODEL) == 1
    assert any(note.startswith("Left out, the drafter second on your own build") for note in result.notes)


def test_another_drafter_runs_on_no_more_slots_than_the_engine_bears():
    knobs = OWN["knobs"] | {"parallel": [1, 2, 4]}
    flags = f"{FLAGS} -np 4 -md drafter.gguf --spec-type draft-dflash"
    setup = with_choices(flags, drafters={"second": DFLASH}, load=Load(4), rollback_slots=2, **OWN | {"knobs": knobs})
    slots = [one.config.knobs["parallel"] for one in search(SimulatedTestbed(setup)) if "drafter" in one.config.knobs]
    assert max(slots) == 2


def test_a_choice_that_is_added_to_a_study_costs_one_trial_and_leaves_when_it_is_taken_away():
    first = study(SimulatedTestbed(setup_of(FLAGS, **OWN)))
    second = study(SimulatedTestbed(with_choices(FLAGS, models=[SMALLEST], **OWN)))
    assert len(second.trials) == len(first.trials) + 1
    assert any("model" in row.config.knobs for row in second.front)
    third = study(SimulatedTestbed(setup_of(FLAGS, **OWN)))
    assert not any("model" in row.config.knobs for row in (*third.front, *third.unconfirmed))


@pytest.mark.parametrize(
    ("allowed", "model", "kv_type", "holds"),
    [
        (None, "small", "f16", False),
        (0.05, "small", "f16", True),
        (0.01, "small", "f16", False),
        (0.05, "unmeasured", "f16", False),
        (0.05, "small", "q8_0", False),
        (0.07, "small", "q8_0", True),
    ],
)
def test_another_model_and_its_cache_share_the_loss_that_is_allowed(allowed, model, kv_type, holds):
    quality = {name: Quality(name, "f16", 1000, nats, 1, 1, 1) for name, nats in (("f16", 0), ("q8_0", 0.03))}
    goal = Goal(max_quality_loss=allowed, quality=quality, divergences={"small": Divergence(0.03, 0.9, 8, 96)})
    assert goal.allows({"model": model, "kv_type": kv_type}, 4096) == holds
