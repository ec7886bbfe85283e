"""The proxy before a scripted upstream, for the faults that a real server will not show on request."""

import gzip
import json
import queue
import resource
import socket
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from tests.support.logs import assistant, user
from tests.support.serving import eventually
from tuner.core.errors import BadInput, CannotRun
from tuner.describe.workloads.proxy import Proxy, listen, upstream_url
from tuner.describe.workloads.recorder import Exchange, TrafficLog
from tuner.describe.workloads.sources import read_path

CHAT = "/v1/chat/completions"
BODY = {"messages": [user("Grüße")], "max_tokens": 9, "api_key": "sk-body"}
FIRST = b'data: {"choices": [{"delta": {"content": "Hal"}}]}\n\n'
LAST = b'data: {"choices": [{"delta": {"content": "lo"}, "finish_reason": "stop"}]}\n\ndata: [DONE]\n\n'
STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
WAIT_S = 60


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def whole(data, status=200, headers=b""):
    return b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n%b\r\n%b" % (status, len(data), headers, data)


@pytest.fixture
def proxied(tmp_path):
    """Starts a proxy before an upstream that runs `answer(handler)`, or before a closed port."""
    with ExitStack() as stack:

        def start(answer, record=None):
            class Handler(BaseHTTPRequestHandler):
                def do_POST(self):
                    self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                    answer(self)

                do_GET = do_POST

            upstream = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False))
            upstream.server_bind()
            if answer:
                upstream.server_activate()
                threading.Thread(target=upstream.serve_forever, args=(0.01,)).start()
                stack.callback(upstream.shutdown)
            listener = stack.enter_context(listen(0))
            record = record or TrafficLog(tmp_path / "out.jsonl", print).add
            proxy = Proxy(upstream_url(f"127.0.0.1:{upstream.server_port}/v1/", 0), record)
            serving = threading.Thread(target=proxy.serve, args=(listener,))
            serving.start()
            stack.callback(serving.join)
            stack.callback(proxy.stop)
            url = "http://{}:{}".format(*listener.getsockname())
            return stack.enter_context(httpx.Client(base_url=url, trust_env=False, verify=False, timeout=WAIT_S))

        yield start


def recorded(tmp_path, count=1):
    path = tmp_path / "out.jsonl"
    eventually(lambda: path.read_text().count("\n") == count, WAIT_S)
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_stream_passes_unchanged_as_it_comes_and_is_recorded_without_keys(proxied, tmp_path):
    seen, go_on = [], threading.Event()

    def answer(request):
        seen.append((request.path, request.headers["Authorization"], request.body))
        assert request.headers["Host"] == f"127.0.0.1:{request.server.server_port}"
        request.wfile.write(STREAM + chunk(FIRST))
        go_on.wait(WAIT_S * 2)
        request.wfile.write(chunk(LAST) + chunk(b""))

    client, sent = proxied(answer), json.dumps(BODY, indent=3).encode()
    assert client.base_url.host == "127.0.0.1"
    with client.stream("POST", f"{CHAT}?key=sk-a%2Fb", content=sent, headers={"Authorization": "sk-head"}) as reply:
        pieces = reply.iter_raw()
        assert next(pieces) == FIRST
        go_on.set()
        assert b"".join(pieces) == LAST
    assert seen == [(f"{CHAT}?key=sk-a%2Fb", "sk-head", sent)]
    (line,) = recorded(tmp_path)
    assert line.pop("arrival_s") > 0 <= line.pop("duration_s")
    assert line == {"messages": BODY["messages"], "max_tokens": 9, "reply": "Hallo"}
    assert (tmp_path / "out.jsonl").stat().st_mode & 0o777 == 0o600


def test_errors_and_other_routes_pass_and_only_a_generation_is_recorded(proxied, tmp_path):
    packed = gzip.compress(json.dumps({"choices": [{"message": assistant("Hallo")}]}).encode())
    replies = [whole(b"no", 401, b"X-Why: key\r\n"), whole(b"[]"), whole(packed, 200, b"Content-Encoding: gzip\r\n")]
    client = proxied(lambda request: request.wfile.write(replies.pop(0)))
    refused = client.post(CHAT, json={"messages": [user("refused")]})
    assert (refused.status_code, refused.headers["X-Why"], refused.text) == (401, "key", "no")
    assert client.get("/v1/models").json() == []
    assert client.post(CHAT, json=BODY).json()["choices"]
    assert [line["reply"] for line in recorded(tmp_path)] == ["Hallo"]


@pytest.mark.parametrize("answer", [None, lambda request: None], ids=["down", "hangs up"])
def test_an_upstream_that_does_not_answer_gives_a_plain_502(proxied, answer):
    reply = proxied(answer).post(CHAT, json={"prompt": "a long history " * 500_000})
    assert reply.status_code == 502
    assert reply.json()["error"]["message"].startswith("The server at http://127.0.0.1:")


def test_a_body_sent_in_chunks_after_an_interim_response_is_recorded(proxied, tmp_path):
    def answer(request):
        request.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        list(iter(request.rfile.readline, b"0\r\n"))
        request.rfile.readline()
        request.wfile.write(STREAM + chunk(FIRST + LAST) + chunk(b""))

    reply = proxied(answer).post(CHAT, content=iter([b'{"prompt": ', b'"a"}']), headers={"Expect": "100-continue"})
    assert reply.content == FIRST + LAST
    assert [(line["messages"], line["reply"]) for line in recorded(tmp_path)] == [([user("a")], "Hallo")]


def test_a_stream_that_breaks_off_breaks_off_for_the_client(proxied, tmp_path):
    with pytest.raises(httpx.RemoteProtocolError):
        proxied(lambda request: request.wfile.write(STREAM + chunk(FIRST))).post(CHAT, json=BODY)
    assert "reply" not in recorded(tmp_path)[0]


@pytest.mark.parametrize("written", [b"", STREAM + chunk(FIRST)], ids=["reading the prompt", "writing"])
def test_a_client_that_leaves_frees_the_server(proxied, written):
    steps = queue.Queue()

    def answer(request):
        request.wfile.write(written)
        steps.put("busy")
        steps.put(request.rfile.read(1))

    url = proxied(answer).base_url
    with socket.create_connection((url.host, url.port)) as connection:
        connection.sendall(b"POST /v1/messages HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n{}")
        assert steps.get(timeout=WAIT_S) == "busy"
    assert steps.get(timeout=WAIT_S) == b""


def test_requests_run_side_by_side_and_the_recording_shows_that_load(proxied, tmp_path):
    together = threading.Barrier(4)

    def answer(request):
        together.wait(WAIT_S)
        request.wfile.write(whole(b"{}"))

    client = proxied(answer)
    users = [threading.Thread(target=client.post, args=(CHAT,), kwargs={"json": {"prompt": name}}) for name in "abcd"]
    for one in users:
        one.start()
    lines = recorded(tmp_path, 4)
    assert (
        max(line["arrival_s"] for line in lines)
        <= min(line["arrival_s"] + line["duration_s"] for line in lines) + 0.002
    )
    assert read_path(tmp_path / "out.jsonl").load.varies


def test_a_recorder_that_stalls_or_fails_holds_up_no_request(proxied):
    release = threading.Event()
    client = proxied(lambda request: request.wfile.write(whole(b"{}")), lambda _: release.wait(WAIT_S * 2) / 0)
    assert client.post(CHAT, json=BODY).status_code == client.post(CHAT, json=BODY).status_code == 200
    release.set()
    assert client.post(CHAT, json=BODY).status_code == 200


def exchange(body=BODY, path=CHAT):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: a\r\nContent-Length: {len(data)}\r\n\r\n"
    return Exchange(head.encode() + data, whole(b"{}"), 5, 1)


def test_what_cannot_be_recorded_is_counted_and_each_cause_said_once(tmp_path):
    said = []
    recorder = TrafficLog(tmp_path / "out.jsonl", said.append, limit_bytes=200)
    for one in (exchange(b"{"), exchange({"prompt": "<s>a"}, "/completion"), exchange(), exchange(), exchange()):
        recorder.add(one)
    assert (recorder.recorded, recorder.skipped, len(said)) == (1, 4, 3)
    assert "raw completion" in said[1] and "largest size" in said[2]


def test_a_full_disk_leaves_no_half_line(tmp_path):
    said = []
    recorder, limits = TrafficLog(tmp_path / "out.jsonl", said.append), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (150, limits[1]))
    try:
        recorder.add(exchange())
        recorder.add(exchange())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(recorded(tmp_path)) == 1
    assert "Cannot write" in said[0]


def test_an_earlier_recording_is_not_overwritten(tmp_path):
    (tmp_path / "out.jsonl").write_text("mine")
    with pytest.raises(BadInput, match="already exists"):
        TrafficLog(tmp_path / "out.jsonl", print)
    assert (tmp_path / "out.jsonl").read_text() == "mine"


@pytest.mark.parametrize(
    "text",
    ["ftp://localhost", "http://", "localhost:x", "http://me:sk-1@localhost", "localhost?key=sk-1", "localhost:9"],
)
def test_a_bad_upstream_is_refused_without_its_secret(text):
    with pytest.raises(BadInput) as refusal:
        upstream_url(text, 9)
    assert "sk-1" not in str(refusal.value)


def test_a_port_in_use_is_named():
    with listen(0) as taken, pytest.raises(CannotRun, match="Cannot listen on port"):
        listen(taken.getsockname()[1])
