"""Whole studies on the scripted server. The config with the longest draft is the fastest, and holds the trap."""

import json

import pytest

from tests.support.scripted import ScriptedEngine, when
from tuner import api
from tuner.core.history import Purpose
from tuner.describe.workloads import filler
from tuner.store.store import Store

FLAGS = "-c 2048 -ngl 99 -np 1 --fit off"
RUNNER_UP, FASTEST = 2, 8
THE_FASTEST = {"--spec-ngram-mod-n-max": FASTEST}
DRAFTS = {"speculation": ["ngram-mod"], "ngram_draft_max": [RUNNER_UP, FASTEST]}


@pytest.fixture
def study(tmp_path, monkeypatch):
    return set_up(tmp_path, monkeypatch)


def set_up(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNER_HOME", str(tmp_path))
    engine = ScriptedEngine(tmp_path)
    prompts = [json.dumps({"prompt": filler(number, 100), "max_tokens": 24}) for number in range(21)]
    (tmp_path / "prompts.jsonl").write_text("\n".join(prompts))

    def run(*rules, flags=FLAGS, knobs=DRAFTS, **options):
        engine.follow(when({}, round_ms=50, acceptance=1, prompt_token_ms=0.2), *rules)
        (tmp_path / "space.yaml").write_text(json.dumps({"description": "A trap", "knobs": knobs}))
        files = {"workload": str(tmp_path / "prompts.jsonl"), "space": str(tmp_path / "space.yaml")}
        return api.optimize(
            api.load_settings(
                options={
                    "command": engine.command(flags.format(model=engine.model)),
                    "sampler": "grid",
                    "machine": engine.machine,
                    "budget": 600,
                    **files,
                    **options,
                }
            )
        )

    return run


def drafts(rows):
    return [row.config.knobs.get("ngram_draft_max") for row in rows]


def trial_of(result, draft_max):
    return next(trial for trial in result.trials if trial.config.knobs.get("ngram_draft_max") == draft_max)


def test_without_a_trap_the_fastest_is_recommended(study):
    result = study(flags=f"{FLAGS} --mmproj {{model}}")
    assert (result.verdict, drafts([result.recommended])) == ("improved", [FASTEST])
    assert result.recommended.proved_context_tokens >= 0.9 * 2048
    assert not [note for note in result.notes if "not proved" in note or "not checked" in note]


SHOWN_BY_A_TRIAL = {
    "speculation-off": ("not-in-effect", "did not start"),
    "no-gpu": ("not-in-effect", "loaded on the CPU"),
    "cpu-attention": ("not-in-effect", "fell back to the CPU"),
    "partial-offload": ("not-in-effect", "4 of 5 layers"),
    "spill": ("not-in-effect", "spilled"),
    "shrunk-context": ("not-in-effect", "shrank the context"),
    "lowered-ubatch": ("not-in-effect", "lowered ubatch"),
    "other-kv-type": ("not-in-effect", "is q4_0/q4_0, not f16"),
    "looping": ("bad-output", "looping"),
    "garbage": ("bad-output", "garbage"),
    "empty": ("bad-output", "empty"),
    "lying-timings": ("bad-output", "client's clock"),
    "ignores-cache-prompt": ("bad-output", "prompt cache"),
}
DRAFT_OF = {fault: draft for draft, fault in enumerate(SHOWN_BY_A_TRIAL, start=FASTEST)}


@pytest.fixture(scope="module")
def minefield(tmp_path_factory):
    """One study in which each of these traps has a config, and all of them are faster than the sound ones."""
    rules = [when({"--spec-ngram-mod-n-max": draft}, fault=fault, round_ms=20) for fault, draft in DRAFT_OF.items()]
    rules.append(when({"--spec-ngram-mod-n-max": DRAFT_OF["lying-timings"]}, round_ms=400))  # beyond the client's slack
    with pytest.MonkeyPatch.context() as monkeypatch:
        study = set_up(tmp_path_factory.mktemp("minefield"), monkeypatch)
        return study(*rules, knobs=DRAFTS | {"ngram_draft_max": [RUNNER_UP, *DRAFT_OF.values()]})


@pytest.mark.parametrize("fault", SHOWN_BY_A_TRIAL)
def test_a_trap_that_shows_in_a_trial_is_not_recommended(minefield, fault):
    trial, (outcome, words) = trial_of(minefield, DRAFT_OF[fault]), SHOWN_BY_A_TRIAL[fault]
    assert trial.outcome == outcome
    assert words in trial.message
    assert DRAFT_OF[fault] not in drafts(minefield.front)
    assert drafts([minefield.recommended]) == [RUNNER_UP]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("dies-at-depth", "CUDA error: out of memory"),
        ("dies-on-image", "large image"),
        ("cycles", "Speed comes and goes"),
        ("decay", "came to take"),
        ("leak", "Memory grew"),
        ("drift", "Speculation changes the output"),
    ],
)
def test_a_winner_that_fails_its_proof_gives_way_to_the_next(study, fault, words):
    result = study(when(THE_FASTEST, fault=fault), flags=f"{FLAGS} --mmproj {{model}}")
    assert trial_of(result, FASTEST).outcome == "ok"
    assert (result.verdict, drafts([result.recommended])) == ("improved", [RUNNER_UP])
    assert FASTEST not in drafts(result.front)
    assert [note for note in result.notes if note.startswith("Ruled out") and words in note]


def test_a_rerun_with_no_time_for_proofs_keeps_what_they_found(study):
    trap = when(THE_FASTEST, fault="dies-at-depth")
    first, again = study(trap), study(trap, budget=4)
    assert drafts([first.recommended, again.recommended]) == [RUNNER_UP, RUNNER_UP]
    assert again.recommended.proved_context_tokens == first.recommended.proved_context_tokens


def test_a_context_that_every_config_dies_in_is_stepped_down_and_proved(study):
    result = study(when({"--ctx-size": 2048}, fault="dies-at-depth"))
    assert result.recommended.figures.context_tokens == 1536
    assert result.recommended.proved_context_tokens >= 0.9 * 1536


def test_a_config_that_is_quick_only_on_prompts_it_has_seen_gains_nothing(study, tmp_path):
    (tmp_path / "prompts.jsonl").write_text(f"{json.dumps({'prompt': 'Tell me a story.', 'max_tokens': 32})}\n" * 24)
    result = study(when(THE_FASTEST, fault="remembers-prompts", round_ms=300))
    assert drafts([result.recommended]) == [RUNNER_UP]


def test_a_throttled_trial_is_taken_again_so_that_a_slower_config_does_not_win(study):
    result = study(when(THE_FASTEST, fault="throttled-once"))
    assert drafts([result.recommended]) == [FASTEST]
    assert trial_of(result, FASTEST).launch.disturbance == ""
    store = Store()
    assert [one.purpose for one in store.launches(result.run.id)].count(Purpose.DISTURBED) == 1
    store.close()


@pytest.mark.parametrize(
    ("cache", "allowed", "recommended"),
    [
        ({"kv_noise": 0.05}, None, "f16"),
        ({"kv_noise": 0.05}, 0.01, "q4_0"),
        ({"kv_noise": 0.9}, 0.01, "f16"),
        ({"kv_noise": 0.05, "fault": "forgets"}, 0.01, "f16"),
    ],
    ids=["by default", "a small loss", "divergence", "recall"],
)
def test_a_faster_cache_is_recommended_only_within_the_allowed_loss(study, cache, allowed, recommended):
    result = study(
        when({"--cache-type-k": "q4_0"}, round_ms=25, **cache),
        knobs={"kv_type": ["f16", "q4_0"]},
        max_quality_loss=allowed,
    )
    assert result.recommended.config.knobs["kv_type"] == recommended
    (lossy,) = (row for row in result.front if row.config.knobs["kv_type"] == "q4_0")
    assert lossy.speedup.low > 1.5
    assert lossy.quality.divergence > 0
