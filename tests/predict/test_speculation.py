"""What knobs amount to on an engine, and what one launch's rounds say about other depths."""

import pytest

from tuner.core.records import Reply, Round
from tuner.describe.dialect import dialects, find_dialect
from tuner.describe.engine import Engine
from tuner.predict.depth import guesses
from tuner.predict.evidence import Evidence
from tuner.predict.speculation import Rollback, speculation_of
from tuner.predict.work import checked_drafts

V1, B9222 = (Engine.assumed(dialects()[name]) for name in ("llama.cpp-v1", "llama.cpp"))


def at_depth(kind, rounds, depth):
    seen, wanted = (speculation_of({"speculation": kind, "draft_max": n}, V1).drafter for n in (8, depth))
    found = guesses(checked_drafts([Round(*r, 0) for r in rounds], None), seen, wanted)
    return [(guess.drafted, guess.right) for guess in found]


def test_a_draft_models_long_run_is_found_again_in_pieces_and_an_mtp_heads_is_cut():
    rounds = [(8, 7), (8, 0)]
    assert at_depth("draft", rounds, 2) == [(2, 2), (2, 2), (2, 1), (2, 0)]
    assert at_depth("mtp", rounds, 2) == at_depth("eagle3", rounds, 2) == [(2, 2), (2, 0)]


@pytest.mark.parametrize(
    ("counts_correction", "stream"),
    [
        (True, [(0, 0, 1), (8, 3, 6), (8, 8, 4), (3, 1, 2)]),
        (False, [(0, 0, 1), (0, 0, 3), (8, 2, 3), (8, 8, 4), (3, 1, 2)]),
    ],
)
def test_a_second_pass_reads_the_same_under_both_ways_of_counting(counts_correction, stream):
    found = checked_drafts([Round(*one) for one in stream], Rollback(3, counts_correction))
    assert found == [(0, 0, False, 1), (8, 2, True, 6), (8, 8, False, 4), (3, 1, False, 2)]


@pytest.mark.parametrize(
    ("engine", "types", "architecture", "free_tokens"),
    [
        (V1, "ngram-mod+mtp", "qwen35", 4),
        (V1, "dflash", "qwen3next", 0),
        (V1, "draft", "qwen35", 0),
        (B9222, "mtp", "qwen35", 4),
        (B9222, "ngram-mod+mtp", "qwen35", 0),
    ],
)
def test_which_drafts_a_hybrid_takes_back_for_free(engine, types, architecture, free_tokens):
    found = speculation_of({"speculation": types, "draft_max": 4}, engine, architecture)
    assert found.rollback.free_tokens == free_tokens


def launch_of(knobs, engine):
    rounds = (Round(0, 0, 10), Round(6, 4, 15), Round(2, 0, 12))
    return Evidence(speculation_of(knobs, engine), [Reply(9, 0, 1, 8, 37, 8, 4, 0, 0, rounds=rounds)], False)


@pytest.mark.parametrize("types", ["ngram-cache", "ngram-mod+ngram-simple", "draft+mtp", "ngram-cache+mtp"])
def test_a_type_or_chain_without_a_rule_is_known_only_as_it_was_seen(types):
    knobs = {"speculation": types, "draft_max": 2, "ngram_size": 4}
    seen = launch_of(knobs, V1)
    tally = seen.tally(speculation_of(knobs, V1))
    assert (tally.tokens, tally.accepted) == (7, 4)
    assert seen.tally(speculation_of(knobs | {"--spec-draft-p-split": 0.5}, V1)) is None


def test_a_type_added_in_a_file_is_predicted_at_other_depths_but_not_at_other_settings(tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "title: Mine\nextends: llama.cpp-v1\ndetect: {rank: 99, words: [medusa]}\nspeculation:\n"
        "  medusa: {type: medusa, family: block, knobs: {draft_max: --spec-draft-n-max, width: --spec-draft-n-min}}\n"
    )
    engine = Engine.assumed(find_dialect(str(tmp_path / "mine.yaml")))
    knobs = {"speculation": "medusa", "draft_max": 6, "width": 2}
    seen = launch_of(knobs, engine)
    assert seen.tally(speculation_of(knobs | {"draft_max": 3}, engine)).accepted == 3
    assert seen.tally(speculation_of(knobs | {"width": 3}, engine)) is None


def test_a_table_that_outlives_the_request_learns_from_no_more_text_than_a_launch_serves():
    knobs = {"speculation": "ngram-mod", "ngram_size": 3, "ngram_draft_max": 8, "ngram_draft_min": 1}
    wanted = speculation_of(knobs, Engine.assumed(find_dialect("llama.cpp-v1")))
    reply = Reply(1, 0, 1, 40, 39, 0, 0, 0, 0, prompt_ids=(99,), output_ids=tuple(range(40)))
    works = Evidence(wanted, [reply] * 4, False, per_launch=2).works(wanted)
    assert [work.accepted > 0 for work in works] == [False, True, False, True]
