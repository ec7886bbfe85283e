"""The drafting rules, against what v1.0 and build 9222 count."""

import itertools
import random
import re

import pytest

from tuner.predict.evidence import Evidence
from tuner.predict.replay import replay
from tuner.predict.speculation import speculation_of
from tuner.predict.transcript import Transcript
from tuner.predict.work import checked_drafts

pytestmark = pytest.mark.real

BOTH = pytest.mark.parametrize("binary", ["engine_v1", "engine_9222"], indirect=True)
SIMPLE = "--spec-ngram-simple-size-n 2 --spec-ngram-simple-size-m 12"
MAP = "--spec-ngram-map-k-size-n 2 --spec-ngram-map-k-size-m 6"
NGRAM_FLAGS = {
    "ngram-mod": "--spec-ngram-mod-n-match 2 --spec-ngram-mod-n-max 24 --spec-ngram-mod-n-min 2",
    "ngram-simple": SIMPLE,
    "ngram-map-k": MAP,
    "ngram-map-k4v": f"{MAP} {MAP.replace('map-k', 'map-k4v')}",  # build 9222 obeys the flags of ngram-map-k
}


def speculation_on(server):
    return speculation_of(server.baseline().config.knobs, server.engine)


def code_replies(server):
    """The second prompt is shorter than the first request, and the third continues the second."""
    fields = "".join(f"    self.{name} = int({name})\n" for name in ("width", "height", "depth"))
    first = server.complete(
        server.tokenize(f"def box(self, width, height, depth):\n{fields}\ndef bag(self, width,"), 48
    )
    second = server.complete(server.tokenize("a = [1, 2, 1, 3, 1, 2, 4]\nb = [1, 2, 1, 4, 1, 2,"), 48)
    return [first, second, server.complete([*second.prompt_ids, *second.output_ids, *server.tokenize("\nc = [1,")], 32)]


def ring_replies(server, lengths=(100, 60, 90, 40)):
    """Each prompt holds the toy's own walk with words dropped, and then sets it off on that walk again."""
    rng, replies = random.Random(0), []
    replies.append(server.complete(server.tokenize(" the water"), 120))
    for length in lengths:
        walk = [token for token in replies[0].output_ids[:length] if rng.random() > 0.12]
        replies.append(server.complete([*walk, *replies[0].output_ids[:3]], 100))
    return replies


@pytest.mark.parametrize(
    ("binary", "toy", "kind"),
    [
        *itertools.product(["engine_v1"], ["toy-dense", "toy"], NGRAM_FLAGS),
        *itertools.product(["engine_9222"], ["toy"], NGRAM_FLAGS),
        ("engine_v1", None, "ngram-mod"),
    ],
    indirect=["binary"],
)
def test_replaying_an_ngram_drafter_gives_the_engines_counters(serve, small_gguf, toys, toy, kind):
    with serve(toys / f"{toy}.gguf" if toy else small_gguf, f"--spec-type {kind} {NGRAM_FLAGS[kind]}") as server:
        replies, speculation = ring_replies(server) if toy else code_replies(server), speculation_on(server)
    works = replay(speculation.ngram, Transcript(replies), speculation.rollback if toy == "toy" else None)
    assert 0 < sum(reply.accepted for reply in replies) < sum(reply.drafted for reply in replies)
    assert [(work.drafted, work.accepted) for work in works] == [(reply.drafted, reply.accepted) for reply in replies]


def replies_and_passes(server):
    replies = ring_replies(server, lengths=(100, 60))
    passes = int(re.search(r"^llamacpp:n_decode_total (\d+)", server.client.get("/metrics").text, re.M)[1])
    return replies, passes - len(replies)  # one for each prompt


@BOTH
def test_a_partly_rejected_draft_costs_a_hybrid_a_second_pass(serve, toys):
    with serve(toys / "toy.gguf", f"--metrics --ctx-checkpoints 0 --spec-type ngram-simple {SIMPLE}") as server:
        (replies, passes), speculation = replies_and_passes(server), speculation_on(server)
    works = replay(speculation.ngram, Transcript(replies), speculation.rollback)
    assert sum(len(work.passes) for work in works) == passes
    rounds = [one for reply in replies for one in checked_drafts(reply.rounds, speculation.rollback)]
    assert sum(one.second_pass for one in rounds) > 3
    assert sum(len(one.passes) for one in rounds) == pytest.approx(passes, abs=2)


def test_in_a_chain_only_drafts_beyond_the_drafters_depth_cost_a_second_pass(serve, toys):
    flags = f"--metrics --ctx-checkpoints 0 --spec-type ngram-simple,draft-mtp --spec-draft-n-max 3 {SIMPLE}"
    with serve(toys / "toy-mtp.gguf", flags) as server:
        (replies, passes), speculation = replies_and_passes(server), speculation_on(server)
    rounds = [one for reply in replies for one in checked_drafts(reply.rounds, speculation.rollback)]
    assert {one.second_pass for one in rounds if one.right < one.drafted} == {True, False}
    assert sum(len(one.passes) for one in rounds) == passes
    assert sum(one.tokens for one in rounds) == sum(reply.decoded_tokens for reply in replies)


@pytest.mark.parametrize(
    ("binary", "model", "kind"),
    [
        ("engine_v1", "toy-mtp", "draft-mtp"),
        ("engine_v1", "toy", "draft-dflash"),
        ("engine_9222", "toy-mtp", "draft-mtp"),
    ],
    indirect=["binary"],
)
def test_one_deep_launch_gives_the_tokens_per_round_of_a_shallow_one_and_of_a_chain(serve, toys, model, kind):
    drafter = f"-md {toys}/toy-dflash.gguf" if model == "toy" else ""
    launches = []
    for types, depth in ((kind, 6), (kind, 2), (f"ngram-simple,{kind}", 2)):
        flags = f"{drafter} --spec-type {types} --spec-draft-n-max {depth} {SIMPLE}"
        with serve(toys / f"{model}.gguf", flags) as server:
            launches.append((speculation_on(server), ring_replies(server, lengths=(100,))))
    evidence = Evidence(*launches[0], is_recurrent=True)
    for speculation, replies in launches[1:]:
        tally = evidence.tally(speculation)
        measured = sum(reply.decoded_tokens for reply in replies) / sum(len(reply.rounds) for reply in replies)
        assert tally.tokens / (tally.tokens - tally.accepted) == pytest.approx(measured, rel=0.1)
