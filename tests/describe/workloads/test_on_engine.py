"""The built-in prompts, on the real server with SmolLM2's template and tokenizer."""

import socket
import subprocess

import pytest

from tests.support.serving import call, eventually, is_healthy
from tuner.describe.workloads import load_workload
from tuner.describe.workloads.request_body import body_of

pytestmark = pytest.mark.real
REPLY_TOKENS = 20


@pytest.fixture(scope="module", params=["engine_v1", "engine_8646"])
def post(request, small_gguf):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    flags = ["-m", small_gguf, "-t", "1", "-c", "1024", "-np", "1", "--port", str(port)]

    def post(path, body):
        reply = call(url + path, body, timeout_s=300)
        assert reply.status_code == 200, reply.text
        return reply.json()

    with subprocess.Popen([request.getfixturevalue(request.param), *flags]) as server:
        try:
            eventually(lambda: is_healthy(url))
            yield post
        finally:
            server.kill()


def ask(post, request):
    limits = {"max_tokens": min(request.max_tokens, REPLY_TOKENS), "temperature": 0, "cache_prompt": request.continues}
    return post("/v1/chat/completions", body_of(request) | limits)


def prompt_tokens(post, request):
    return len(post("/tokenize", {"content": post("/apply-template", body_of(request))["prompt"]})["tokens"])


def test_an_agents_turns_are_answered_and_reuse_the_cache(post):
    history, *turns = load_workload("coding", session_tokens=700).search[2]
    timings = ask(post, history)["timings"]
    for turn in turns:
        before = timings["cache_n"] + timings["prompt_n"]
        timings = ask(post, turn)["timings"]
        assert timings["cache_n"] >= before - 1
        assert timings["predicted_n"] == REPLY_TOKENS


def test_tools_are_accepted_and_a_schema_shapes_the_reply(post):
    (with_tools,), (with_schema,) = load_workload("json").search[:2]
    assert ask(post, with_tools)["timings"]["predicted_n"] == REPLY_TOKENS
    assert '"name"' in ask(post, with_schema)["choices"][0]["message"]["content"]


def test_long_prompts_of_every_genre_pass_20k_tokens_and_fit_32k(post):
    for (request,) in load_workload("long-context").search[:8]:
        assert 20 * 1024 < prompt_tokens(post, request) < 32 * 1024 - request.max_tokens
