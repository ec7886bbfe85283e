from dataclasses import replace

import pytest

from tests.support.made_up_study import BEST, config, failed
from tuner.core.records import Load
from tuner.core.statistics import Interval
from tuner.deliver.report.summary import changed_flags, headline, warnings
from tuner.deliver.report.terminal import print_result
from tuner.study.conclusion import OpenQuestion, Verdict

REMARK, ADVICE = "Replies had 96 tokens.", "The GPU was throttled. Plug in the charger and run again."


@pytest.fixture
def printed(capsys):
    def text(result, **options):
        print_result(result, **options)
        return capsys.readouterr().out

    return text


def test_a_study_ends_in_one_screen_with_the_verdict_first(made_up, printed):
    text = printed(replace(made_up(count=40), notes=(REMARK, ADVICE)))
    lines = text.splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 100
    parts = ("made-up engine", "Recommended: 1.60× (", "1 user", "--spec-draft-n-max", "the speed of no speculation")
    parts += ("Speed-up", "Next: tuner export command made-up", ADVICE)
    assert sorted(parts, key=text.index) == list(parts)
    assert ["--spec-draft-n-max", "16", "4"] in map(str.split, lines)
    assert REMARK not in text and "cudaMalloc" not in text


def test_the_report_has_what_the_screen_leaves_out(made_up, printed):
    text = printed(replace(made_up(count=40), notes=(REMARK,)), in_full=True)
    assert all(words in text for words in (REMARK, "cudaMalloc", "40 trials: 36 completed, 4 ran out of memory."))


def test_a_study_of_a_deployment_is_followed_by_apply_in_the_same_storage(made_up, printed):
    result = made_up(settings={"source": "/my compose.yaml", "select": "llm"})
    text = printed(result, options=("--storage", "a.db"))
    assert "Next: tuner apply '/my compose.yaml' made-up --select llm --storage a.db" in text


def test_a_filled_configs_memory_does_not_stand_beside_an_empty_ones(made_up, printed):
    text = printed(made_up())
    assert "20,020" in text and "20,100" not in text


@pytest.mark.parametrize(("count", "words"), [(1, "No other could be compared with it"), (4, "no config that ran")])
def test_configs_that_failed_to_load_are_not_said_to_have_lost(made_up, count, words):
    said = headline(made_up(count=count, verdict=Verdict.KEEP_CURRENT, more=[failed(config(5)), failed(config(6))]))
    assert words in said and "2 other configs failed to run" in said


def test_under_a_load_the_pick_and_the_baseline_are_shown_alone_and_full(made_up, printed):
    text = printed(made_up(load=Load(4), slos=["ttft:p90<2s"]))
    lines = text.splitlines()
    assert len(lines) <= 30 and max(map(len, lines)) <= 100
    assert "with 4 users" in text and "Goodput" in text
    rows = [line.split()[:2] for line in lines if line.startswith(("recommended", "yours"))]
    assert rows == [["recommended", "1"], ["recommended", "4"], ["yours", "1"], ["yours", "4"]]


def test_an_open_question_is_called_undecided_with_the_budget_that_would_settle_it(made_up, printed):
    rival, kept = made_up("other").recommended, made_up(verdict=Verdict.KEEP_CURRENT)
    question = OpenQuestion(argv=rival.config.argv, gain=Interval(1.1, 0.95, 1.27), settling_s=1500)
    text = " ".join(printed(replace(kept, open_question=question, undecided=rival)).split())
    assert "Undecided: mtp" in text and "1.10× (0.95–1.27)" in text and "--budget 25m" in text
    assert "was faster" not in text


def test_only_flags_whose_effect_changes_are_listed_with_the_default_that_they_had(made_up):
    argv = (*BEST.argv, "--spec-draft-n-min", "0", "--spec-draft-p-min", "0.5")
    result = made_up(argv=argv, defaults={"--spec-draft-n-min": 0, "--spec-draft-p-min": 0.75})
    assert changed_flags(result, result.recommended) == [
        ("--spec-draft-n-max", "16", "4"),
        ("--spec-draft-p-min", "not set (0.75)", "0.5"),
    ]


def test_the_verdict_is_not_repeated_as_a_warning(made_up):
    result = made_up(verdict=Verdict.NOTHING_FITS)
    assert warnings(replace(result, reason=f"No config ran. {ADVICE}", notes=(f"Your command hung. {ADVICE}",))) == []


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"compared": 1}, "none of the 3 others that ran was confirmed"),
        ({"ruled_out": 1}, "no config that passed the checks"),
        ({"reason": "For a lone user, mtp was slower."}, "faster both alone and with 4 users. For a lone user"),
    ],
)
def test_nothing_is_said_to_have_lost_that_was_not_timed_or_was_refused_for_another_reason(made_up, facts, words):
    assert words in headline(replace(made_up(verdict=Verdict.KEEP_CURRENT, load=Load(4)), **facts))


def test_a_command_in_a_warning_stays_on_one_line(made_up, printed):
    command = f"tuner verify --name {'long-' * 10}name"
    text = printed(replace(made_up(), notes=(f"{ADVICE} Run: {command}",)))
    assert f"  Run: {command}" in text.splitlines()
