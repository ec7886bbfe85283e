import threading
from contextlib import ExitStack, closing
from dataclasses import replace

import httpx
import pytest
import uvicorn

from tests.support.cli import write_prompts, write_space
from tests.support.scripted import ScriptedClock, ScriptedEngine, when
from tests.support.serving import eventually
from tuner import api
from tuner.service.app import create_app, listen
from tuner.service.offers import load_offers
from tuner.store.store import Store

STUDIES = {"NVIDIA GeForce RTX 3090": "chat/<b>3090</b>?#", "NVIDIA GeForce RTX 3090 Ti": "chat-ti"}


@pytest.fixture(scope="session")
def two_studies(tmp_path_factory):
    """A database with one finished study of the scripted server, copied to a second card."""
    folder = tmp_path_factory.mktemp("studies")
    engine = ScriptedEngine(folder, when({}, acceptance=0.9))
    with pytest.MonkeyPatch.context() as patch:
        ScriptedClock(patch)
        patch.setenv("TUNER_HOME", str(folder))
        patch.setattr("tuner.prove.compare.MAX_ROUNDS", 4)
        options = {
            "gpu": "cpu",
            "command": engine.command("-c 2048 -np 1 --fit off"),
            "workload": str(write_prompts(folder / "chat.jsonl", 8)),
            "space": str(write_space(folder / "space.yaml", speculation=["ngram-mod"], ngram_draft_max=[8])),
        }
        result = api.optimize(api.load_settings(options=options))
    run, path = result.run, folder / "two.db"
    with closing(Store(str(folder / "tuner.db"))) as source, closing(Store(str(path))) as store:
        for card_name, name in STUDIES.items():
            card = replace(run.card, name=card_name, total_mib=24_576, is_cpu=False)
            study = store.open_study(name, {**result.study.spec, "gpu": card_name})
            run_id = store.begin_run(study, run.kind, run.engine, card, run.info)
            for trial in result.trials:
                store.add_trial(run_id, trial)
            for launch in source.launches(run.id):
                store.add_launch(run_id, launch)
            store.end_run(run_id, run.conclusion)
    return path.read_bytes()


@pytest.fixture
def store(two_studies, tmp_path):
    (tmp_path / "tuner.db").write_bytes(two_studies)
    with closing(Store(str(tmp_path / "tuner.db"))) as store:
        yield store


@pytest.fixture
def serving(store, tmp_path):
    """Starts the service on loopback, with no worker, and returns a client."""
    (tmp_path / "chat.yaml").write_text("command: llama-server -m m.gguf --api-key sk-operators-own\nbudget: 10m")

    def start(token=None):
        listener = stack.enter_context(listen("127.0.0.1", 0))
        app = create_app(store, load_offers([str(tmp_path / "chat.yaml")]), token)
        server = uvicorn.Server(uvicorn.Config(app, http="h11", ws="none", log_level="warning"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        eventually(lambda: server.started)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        return stack.enter_context(httpx.Client(base_url=url, trust_env=False, timeout=120))

    with ExitStack() as stack:
        yield start
