"""A real server on a toy model, and the ways in which a launch ends."""

import os
import shlex
import signal
import socket
from dataclasses import replace

import psutil
import pytest

from tests.support.scripted import ScriptedGpu, runner_for
from tuner.core.history import Purpose
from tuner.core.records import Load, PinnedText, Request
from tuner.describe.workloads import prose
from tuner.measure import watchdog
from tuner.measure.clock import Clock

pytestmark = pytest.mark.real

FLAGS = "-t 1 -c 512 -np 1 --fit off"
ASKING = Request("story", "chat", ({"role": "user", "content": "Tell me a story."},), 16, seed=1)


class LenientClock(Clock):
    slack_s = 60  # the test may wait long for a core


@pytest.fixture
def launch(engine_v1, toys, tmp_path):
    def run(flags="", work=lambda session: session.ask(ASKING), *, binary=engine_v1, model="toy.gguf", **options):
        argv = ["-m", toys / model, *FLAGS.split(), *flags.split()]
        runner, base = runner_for(binary, argv, tmp_path, clock=LenientClock(), **options)
        return runner.measure(base.config, Purpose.SEARCH, work)

    return run


def server_process():
    return next(child for child in psutil.Process().children(recursive=True) if child.name() == "llama-server")


def test_a_speculated_reply_carries_its_rounds_and_tokens(launch):
    done = launch("--spec-type draft-mtp --spec-draft-n-max 3", model="toy-mtp.gguf")
    assert (done.outcome, done.context_tokens) == ("ok", 512)
    warmup, timed = done.samples
    reply = timed.reply
    assert (warmup.timed, timed.counts, reply.cached_tokens) == (False, True, 0)
    assert sum(one.accepted + 1 for one in reply.rounds) == reply.decoded_tokens == 15
    assert sum(one.drafted for one in reply.rounds) == reply.drafted > reply.accepted > 0
    assert len(reply.prompt_ids) == reply.prompt_tokens
    assert done.peak_memory_mib >= reply.memory_mib > 0


def test_a_prompt_is_timed_once_and_one_that_is_too_long_is_left_out(launch):
    long = replace(ASKING, id="long", messages=({"role": "user", "content": prose(4000)},))
    done = launch(work=lambda session: [session.serve([(request,)]) for request in (long, ASKING, ASKING)])
    assert done.outcome == "ok"
    assert [(one.request_id, one.timed) for one in done.samples[1:]] == [("story", True), ("story", False)]


def test_a_greedy_completion_takes_the_likeliest_token_despite_penalties(launch):
    answers = []
    launch("--presence-penalty 100 --repeat-last-n 400", lambda session: answers.append(twice(session)))
    first, second = answers[0]
    assert set(second.reply.output_ids) & set(first.reply.output_ids)
    assert second.reply.output_ids == tuple(max(top, key=top.get) for top in second.logprobs)


def twice(session):
    """The toy walks along a ring of words, so a word that comes back is followed by some that it has written."""
    first = session.complete("test", session.server.tokenize("Tell me a story"), 24)
    written = first.reply.output_ids
    return first, session.complete("test", written + written[:8], 4, top=5)


@pytest.mark.parametrize(
    ("flags", "outcome", "words"),
    [
        ("--no-such-flag", "rejected-flag", "--no-such-flag"),
        ("-ctv q8_0 -fa off", "rejected-flag", "requires flash_attn"),
        ("-m absent.gguf", "wrong-model", "absent.gguf"),
        ("--spec-type draft-mtp", "wrong-model", "MTP"),
        ("--spec-type draft-simple", "not-in-effect", "did not start"),
    ],
)
def test_a_launch_that_cannot_do_as_asked_says_why(launch, flags, outcome, words):
    done = launch(flags)
    assert (done.outcome, done.samples) == (outcome, ())
    assert words in done.message
    assert done.log_tail


@pytest.mark.parametrize(("lost", "outcome"), [(1, "wrong-model"), (99, "crash")])
def test_a_load_whose_log_was_lost_is_repeated(launch, engine_v1, tmp_path, lost, outcome):
    wrapper, loads = tmp_path / "llama-server", tmp_path / "loads"
    wrapper.write_text(
        f"""#!/bin/sh
case "$*" in *--port*) echo >>'{loads}'; [ "$(wc -l <'{loads}')" -le {lost} ] && exec >/dev/null 2>&1;; esac
exec '{engine_v1}' "$@"
"""
    )
    wrapper.chmod(0o755)
    assert launch("-m absent.gguf", binary=wrapper).outcome == outcome


def test_a_context_beyond_the_trained_one_is_seen_to_shrink(launch, small_gguf):
    done = launch(f"-c 9216 -ctk q4_0 -ctv q4_0 -fa on -m {small_gguf}")
    assert (done.outcome, done.message) == (
        "not-in-effect",
        "The server shrank the context from 9,216 to 8,192 tokens.",
    )


def test_a_build_without_a_gpu_is_seen_to_run_on_the_cpu(launch, tmp_path):
    done = launch("-ngl 99", gpu=ScriptedGpu(tmp_path / "nothing.json"))
    assert done.outcome == "not-in-effect"
    assert "loaded on the CPU" in done.message


@pytest.mark.parametrize("poll_s", [watchdog.POLL_S, 3600], ids=["by a poll", "between polls"])
def test_a_server_is_stopped_at_the_memory_limit(launch, poll_s):
    done = launch(vram_limit_mib=30, poll_s=poll_s)
    assert done.outcome == "out-of-memory"
    assert "over the 30 MiB available" in done.message


@pytest.mark.skipif(os.name != "posix", reason="needs SIGSTOP")
@pytest.mark.parametrize(("name", "outcome"), [("SIGKILL", "crash"), ("SIGSTOP", "hang")])
def test_a_server_that_dies_or_hangs_is_told_apart_and_cleared_away(launch, name, outcome):
    victims = []

    def work(session):
        session.server.client.hang_s = 0.1 if outcome == "hang" else 30  # only now, so that a slow warm-up is no hang
        victims.append(server_process())
        victims[0].send_signal(getattr(signal, name))
        session.ask(ASKING)

    assert launch(work=work).outcome == outcome
    assert not victims[0].is_running()


@pytest.mark.skipif(os.name != "posix", reason="needs a shell")
def test_a_port_that_is_taken_is_given_up_for_another(launch, engine_v1, tmp_path):
    wrapper, tried = tmp_path / "llama-server", shlex.quote(str(tmp_path / "tried"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        wrapper.write_text(
            f'#!/bin/sh\nif [ "$1" != --help ] && [ ! -e {tried} ]; then\n'
            f'  touch {tried}; set -- "$@" --port {taken.getsockname()[1]}\nfi\n'
            f'exec {shlex.quote(str(engine_v1))} "$@"\n'
        )
        wrapper.chmod(0o755)
        assert launch(binary=wrapper).outcome == "ok"
    assert (tmp_path / "tried").exists()


def stories(count):
    return [(replace(ASKING, id=str(n), messages=({"role": "user", "content": f"Story {n}."},)),) for n in range(count)]


def test_four_users_share_two_slots_and_the_wait_is_in_their_first_token(launch, paced_engine):
    done = launch("-np 2", lambda session: session.serve(stories(4), Load(4)), binary=paced_engine)
    first, _, third, _ = sorted(done.counted, key=lambda one: one.ttft_s)
    assert (done.outcome, done.load) == ("ok", Load(4))
    assert third.started_s < first.started_s + first.reply.wall_s
    assert third.ttft_s - third.reply.prompt_ms / 1000 > 0.5 * first.reply.decode_ms / 1000
    assert third.stretch > 1.3


def test_a_pinned_reply_has_the_tokens_and_the_rounds_of_the_free_one(launch, engine_v1):
    free, texts = [], []

    def work(session):
        for number in range(3):
            prompt = session.server.tokenize(f"Story {number} is about the")
            free.append(session.complete("free", prompt, 24).reply)
            texts.append(PinnedText(str(number), "chat", prompt, free[-1].output_ids))
        texts.append(PinnedText("foreign", "chat", prompt, session.server.tokenize("Ein 日本語 text 🙂 here")))
        session.pinned(texts, 2)

    done = launch("-np 2 --spec-type draft-mtp --spec-draft-n-max 3", work, binary=engine_v1, model="toy-mtp.gguf")
    pinned = sorted((one for one in done.samples if one.pinned), key=lambda one: one.request_id)
    assert [(one.flaw, one.reply.output_ids) for one in pinned] == [("", text.output_ids) for text in texts]
    assert [(len(one.reply.rounds), one.reply.accepted) for one in pinned[:3]] == [
        (len(reply.rounds), reply.accepted) for reply in free
    ]
    assert pinned[0].reply.accepted > pinned[3].reply.accepted
