"""Replies that no real server can be made to send, from a stand-in for the connection."""

import asyncio
import json
from contextlib import asynccontextmanager, closing
from itertools import repeat

import pytest

from tests.test_fuzz import damaged
from tuner.core.records import ONE_USER, Failure, Request
from tuner.measure.client import BodyLimits, Client
from tuner.measure.clock import Clock
from tuner.measure.live_server import LiveServer
from tuner.measure.server import Serving, Unservable
from tuner.measure.stream import StreamReader
from tuner.measure.watchdog import Observer

TIMINGS = {"prompt_n": 1, "prompt_ms": 1.5, "predicted_n": 3, "predicted_ms": 2.5, "draft_n": 1, "draft_n_accepted": 1}
EVENT = {"choices": [{"delta": {"content": "a"}, "finish_reason": "stop"}], "timings": TIMINGS}
CHAT = "/v1/chat/completions"
BODIES = {
    "/props": json.dumps({"default_generation_settings": {"n_ctx": 99}, "modalities": {"vision": False}}),
    "/slots": json.dumps([{"speculative": False}]),
    "/apply-template": json.dumps({"prompt": "a"}),
    "/tokenize": json.dumps({"tokens": [1, 2]}),
    CHAT: f"data: {json.dumps(EVENT)}\n\ndata: [DONE]\n\n",
}


class Canned(Clock):
    def __init__(self, route, chunks, status):
        self.route, self.chunks, self.status = route, chunks, status

    def transport(self, url, key):
        return self

    @asynccontextmanager
    async def open(self, route, body):
        async def sent(chunks):
            for chunk in chunks:
                yield chunk

        yield (self.status, sent(self.chunks)) if route == self.route else (200, sent([BODIES[route].encode()]))

    async def close(self):
        pass


def ask(route=None, chunks=(), status=200, **callbacks):
    limits = BodyLimits(stream_mib=3, body_mib=2, error_mib=1)
    with closing(Client("http://server.invalid", None, 30, Canned(route, chunks, status), limits)) as client:
        server, serving = LiveServer(client, Observer()), Serving(refuse, **callbacks)
        server.slots()
        server.serve([(Request("a", "chat", (), 3),)], ONE_USER, serving)
        return serving.samples[0].reply


def refuse(_, why):
    raise Unservable(why)


@pytest.mark.parametrize("status", [200, 500])
@pytest.mark.parametrize("route", BODIES)
def test_an_endless_reply_fails_the_trial(route, status):
    limit_mib = 1 if status == 500 else 3 if route == CHAT else 2
    with pytest.raises(Failure, match=f"{route} ran past {limit_mib} MiB") as failure:
        ask(route, repeat(b"x" * 2**16), status)
    assert failure.value.outcome == "bad-output"


def test_endless_events_fail_the_trial():
    with pytest.raises(Failure, match="past 50 events") as failure:
        StreamReader(max_events=50).receive(b"data: {}\n\n" * 51, 0)
    assert failure.value.outcome == "bad-output"


@pytest.mark.parametrize("bug", [KeyError, TypeError, ValueError])
def test_a_bug_in_the_tuner_is_no_fault_of_the_server(bug):
    def limit_s(_):
        raise bug

    with pytest.raises(bug):
        ask(limit_s=limit_s)


def test_events_are_read_however_they_are_cut_and_whatever_comments_come_between():
    body = f": ping\r\n\r\n{BODIES[CHAT]}".replace('"a"', '"語"').encode()
    assert ask(CHAT, [bytes([byte]) for byte in body]).text == "語"


def test_it_works_where_an_event_loop_is_running():
    async def cell():
        return ask()

    assert asyncio.run(cell()).output_tokens == 3


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("/props", "{}"),
        ("/slots", "[]"),
        ("/tokenize", "[" * 100_000),
        ("/apply-template", "<html>"),
        (CHAT, BODIES[CHAT].replace('"predicted_n": 3', f'"predicted_n": {10**12}')),
    ],
    ids=lambda text: text[:16],
)
def test_a_reply_of_another_form_fails_the_trial(route, body):
    with pytest.raises(Failure) as failure:
        ask(route, [body.encode()])
    assert failure.value.outcome == "bad-output"


@pytest.mark.parametrize("route", BODIES)
def test_a_damaged_reply_is_read_or_fails_the_trial(route):
    assert ask().output_tokens == 3
    failed = 0
    for body in damaged(BODIES[route], 150 if route == CHAT else 30):
        try:
            reply = ask(route, [body.encode()])
        except (Failure, Unservable):
            failed += 1
        else:
            assert isinstance(reply.prompt_tokens + reply.drafted + reply.decode_ms + reply.prompt_ms, float)
    assert failed
