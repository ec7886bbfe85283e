from pathlib import Path
from urllib.parse import quote

import pytest
from ruamel.yaml import YAML

from tests.support.made_up_study import LONG, store_study
from tuner.core.errors import BadInput
from tuner.core.records import Card
from tuner.service.access import read_token
from tuner.service.cards import is_meant_for
from tuner.setup.settings import load_settings
from tuner.store.lease import Lease

TOKEN = "a-token-for-this-test"
ORDER = {"offer": "chat"}


def test_a_job_is_queued_once_followed_and_cancelled(serving, store):
    client = serving()
    first, again = client.post("/api/jobs", json=ORDER), client.post("/api/jobs", json=ORDER)
    assert (first.status_code, again.status_code, again.json()) == (201, 200, first.json())
    assert client.post("/api/jobs/1/cancel").json()["state"] == "cancelled"
    assert client.get("/api/jobs/1/follow").text == "cancelled\n"
    with Lease(store.database, Card("NVIDIA GeForce RTX 3090", 24_576), offers=None):
        job = client.post("/api/jobs", json=ORDER | {"gpu": "3090", "budget": "5m"}).json()
    assert (job["id"], job["gpu"]) == (2, "NVIDIA GeForce RTX 3090")
    shown = "".join(client.get(path).text for path in ("/", "/api/offers", "/api/jobs"))
    assert b"sk-operators-own" not in shown.encode() + Path(store.database.url.database).read_bytes()


def test_no_request_supplies_what_is_run_and_bad_ones_are_explained(serving):
    client = serving()
    extras = [{key: "x"} for key in ("command", "binary", "image", "model", "workload", "location", "storage", "gpu")]
    for extra in (*extras, {"budget": "11m"}, {"budget": "soon"}, {"trials": 0}, {"trials": True}, {"offer": None}):
        assert client.post("/api/jobs", json=ORDER | extra).status_code == 422, extra
    for name in ("qwen-mtp", "../chat.yaml", "chat\0"):
        assert "Choose from: chat" in client.post("/api/jobs", json={"offer": name}).json()["error"]
    assert client.post("/api/jobs", json={"offer": "x" * 5000}).status_code == 413
    assert client.post("/api/jobs", content=iter([b"{}"])).status_code == 411
    paths = ("/api/jobs/9", f"/api/jobs/{2**70}", "/api/studies/%00", "/studies/none", "/docs")
    assert [client.get(path).status_code for path in paths] == [404, 422, 404, 404, 404]
    assert client.get("/api/jobs").json() == []


def test_the_best_config_is_that_of_exactly_this_card_and_stands_during_a_rerun(serving, store):
    client = serving()

    def best(**question):
        return client.get("/api/best", params=question)

    answer = best(gpu="3090", model="model.gguf", workload="chat").json()
    assert answer["gpu"] == "NVIDIA GeForce RTX 3090"
    assert client.get(f"/api/studies/{quote(answer['study'])}").json()["recommended"] == answer["recommended"]
    assert best(gpu="3090ti").json()["study"] == "chat-ti"
    assert "draft-mtp" in str(YAML(typ="safe").load(best(gpu="3090", format="helm").text))
    assert {best(gpu="4090").status_code, best(gpu="3090", workload="json").status_code} == {404}

    study = store.study("chat-ti")
    run = store.runs(study)[-1]
    rerun = store.begin_run(study, run.kind, run.engine, run.card, run.info)
    assert best(gpu="3090ti").json()["recommended"] == answer["recommended"]
    store.end_run(rerun, None)  # as a cancel does
    assert [one["verdict"] for one in client.get("/api/studies").json()] == ["improved", "improved"]
    assert best(gpu="3090ti").json()["recommended"] == answer["recommended"]


def test_the_description_names_every_route_of_the_api(serving):
    described = serving().get("/openapi.json").json()
    assert {"/api/jobs", "/api/jobs/{id}/cancel", "/api/jobs/{id}/follow", "/api/best"} <= described["paths"].keys()
    assert described["components"]["schemas"]["Order"]["properties"].keys() == {"offer", "gpu", "budget", "trials"}


def test_other_origins_and_rebound_names_are_refused(serving):
    client = serving()
    for headers in (
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "other.example", "Origin": "http://other.example"},
        {"Host": "127.0.0.1.other.example"},
    ):
        answers = client.post("/api/jobs", json=ORDER, headers=headers), client.get("/api/studies", headers=headers)
        assert [answer.status_code for answer in answers] == [403, 403], headers
    assert client.get("/api/jobs", headers={"Host": "[::1]:80"}).json() == []
    link = client.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})
    assert (link.status_code, link.headers["Content-Security-Policy"]) == (200, "frame-ancestors 'none'")


def test_with_a_token_only_the_health_check_is_open(serving):
    client = serving(TOKEN)
    bearer = {"Authorization": f"Bearer {TOKEN}", "Host": "tuner.example"}
    for path in ("/", "/openapi.json", "/api/studies", "/studies/chat-ti"):
        wrong = ("", f"Bearer {TOKEN}x", "Basic ?", b"Bearer \xe9", b"Basic \xe9")
        assert {client.get(path, headers={"Authorization": one}).status_code for one in wrong} == {401}
        assert client.get(path, headers=bearer).status_code == client.get(path, auth=("", TOKEN)).status_code == 200
    assert client.get("/healthz").status_code == 200
    assert client.post("/api/jobs", json=ORDER, headers=bearer | {"Origin": "https://other.example"}).status_code == 403


def test_any_address_but_loopback_needs_a_token(tmp_path, monkeypatch):
    monkeypatch.delenv("TUNER_TOKEN", raising=False)
    assert {read_token(None, host) for host in ("127.0.0.1", "::1", "localhost")} == {None}
    for host in ("0.0.0.0", "::", "", "gpu-box"):
        with pytest.raises(BadInput, match="needs a token"):
            read_token(None, host)
    (tmp_path / "token").write_text(f"{TOKEN}\r\n", encoding="utf-16")
    assert read_token(tmp_path / "token", "gpu-box") == TOKEN
    monkeypatch.setenv("TUNER_TOKEN", "tiny")
    with pytest.raises(BadInput, match="16 or more"):
        read_token(None, "gpu-box")


def test_a_study_and_a_row_can_be_named_and_a_replay_is_served_only_by_name(serving, store):
    card, client = Card("NVIDIA GeForce RTX 3090 Ti", 24_576), serving()
    store_study(store, "replay", count=4, card=card, model="model", workload="/w/chat.jsonl", replay=True)
    assert client.get("/api/best?gpu=3090ti").json()["study"] == "chat-ti"
    assert client.get("/api/best?gpu=3090ti&study=replay").json()["replay"] is True
    values = client.get("/api/best?study=chat-ti&row=2&format=helm")
    assert YAML(typ="safe").load(values.text)["args"] == list(LONG.argv)
    assert values.headers["Content-Disposition"] == 'attachment; filename="values.yaml"'
    wrong = ("study=none", "study=chat-ti&gpu=4090", "study=chat-ti&row=9", "")
    assert [client.get(f"/api/best?{query}").status_code for query in wrong] == [404, 404, 422, 409]


def test_a_waiting_job_says_why(serving, store):
    client = serving(offers=["5090m-mtp"])
    assert "No worker is running" in client.post("/api/jobs", json={"offer": "5090m-mtp"}).json()["waiting"]
    with Lease(store.database, Card("NVIDIA GeForce RTX 3090", 24_576), offers=None):
        why = client.get("/api/jobs/1").json()["waiting"]
    assert "needs the device 5090m, and the workers have only: NVIDIA GeForce RTX 3090" in why


@pytest.mark.parametrize(
    ("study", "options", "suited"),
    [
        ("qwen-mtp", {}, ["large"]),
        (None, {"command": "llama-server -m a.gguf -ngl 99"}, ["small", "large"]),
        (None, {"command": "llama-server -m a.gguf --device none"}, ["cpu"]),
        (None, {"command": "llama-server -m a.gguf -ngl 99", "gpu": "cpu"}, ["cpu"]),
        (None, {"command": "llama-server -m a.gguf -ngl 99 -ts 1,1"}, []),
        (None, {"command": "llama-server -m a.gguf -ngl 99", "gpu": "0,1"}, []),
        (None, {"command": "llama-server -m a.gguf"}, ["cpu", "small", "large"]),
    ],
)
def test_a_study_goes_only_to_a_device_that_it_is_meant_for(study, options, suited):
    cards = [Card("cpu", 128_000, is_cpu=True), Card("small", 8192), Card("large", 24_564)]
    settings = load_settings(study, options, default_file=False)
    assert [card.name for card in cards if is_meant_for(settings, card)] == suited
