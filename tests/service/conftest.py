import threading
from contextlib import ExitStack, closing

import httpx
import pytest
import uvicorn

from tests.support.made_up_study import store_study
from tests.support.serving import eventually
from tuner.core.records import Card
from tuner.service.app import create_app, listen
from tuner.service.offers import load_offers
from tuner.store.store import Store

STUDIES = {"NVIDIA GeForce RTX 3090": "chat/<b>3090</b>?#", "NVIDIA GeForce RTX 3090 Ti": "chat-ti"}


@pytest.fixture
def store(tmp_path):
    """With one finished, made-up study for each of two cards."""
    with closing(Store(str(tmp_path / "tuner.db"))) as store:
        for card_name, name in STUDIES.items():
            store_study(store, name, count=4, card=Card(card_name, 24_576), model="model", workload="/w/chat.jsonl")
        yield store


@pytest.fixture
def serving(store, tmp_path):
    """Starts the service on loopback, with no worker, and returns a client."""
    (tmp_path / "chat.yaml").write_text("command: llama-server -m m.gguf --api-key sk-operators-own\nbudget: 10m")

    def start(token=None, *, port=0, offers=()):
        listener = stack.enter_context(listen("127.0.0.1", port))
        app = create_app(store, load_offers([str(tmp_path / "chat.yaml"), *offers]), token)
        server = uvicorn.Server(uvicorn.Config(app, http="h11", ws="none", log_level="warning"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        eventually(lambda: server.started)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        return stack.enter_context(httpx.Client(base_url=url, trust_env=False, timeout=120))

    with ExitStack() as stack:
        start.stop = stack.close
        yield start
