"""The overview in headless Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, unreadable
from tuner.core.records import Card
from tuner.store.lease import Lease
from tuner.store.queue import Queue, State

pytestmark = pytest.mark.real

TOKEN = "a-token-for-this-test"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """On a phone. An error in a script, or a request to anywhere else, fails the test."""
    troubles = []
    page = browser.new_page(
        http_credentials={"username": "", "password": TOKEN}, viewport={"width": 390, "height": 800}
    )
    page.set_default_timeout(60_000)
    page.on("pageerror", troubles.append)
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or troubles.append(request.url))
    yield page
    page.close()
    assert not troubles


def test_a_study_is_queued_followed_cancelled_and_resumed(serving, store, page):
    queue = Queue(store.database)
    with Lease(store.database, Card("NVIDIA GeForce RTX 3090", 24_576), offers=None) as worker:
        page.goto(str(serving(TOKEN).base_url))
        expect(page.locator("#studies h2")).to_have_text(["NVIDIA GeForce RTX 3090", "NVIDIA GeForce RTX 3090 Ti"])
        page.get_by_label("GPU").select_option(worker.card.name)
        page.get_by_role("button", name="Queue").click()
        expect(page.locator("#job-1")).to_contain_text("waiting")
        [job] = queue.listed()
        assert job.gpu == worker.card.name

        cancel = page.get_by_role("button", name="Cancel")
        cancel.focus()
        queue.take(job, worker)
        queue.name_study(job, "chat-ti")
        queue.tell(job.id, worker.name, "search", "Trial 3: <img src=x>: 1.40×", 3, "ngram-mod, draft 8 (1.40×)", 400)
        expect(page.locator("#job-1 pre")).to_have_text("Trial 3: <img src=x>: 1.40×")
        expect(cancel).to_be_focused()
        assert not unreadable(page)

        page.keyboard.press("Enter")
        page.get_by_role("button", name="Resume").click()
        expect(page.locator("#job-2")).to_contain_text("4 trials")
        assert [(one.id, one.gpu) for one in queue.listed()] == [(2, worker.card.name)]

    page.get_by_role("link", name="chat/<b>3090</b>?#").click()
    expect(page.locator("#verdict")).to_contain_text("RTX 3090")
    page.get_by_role("link", name="All studies").click()
    expect(page.locator("#workers")).to_be_visible()


@pytest.mark.parametrize("at", [1, 2])
def test_a_second_click_on_cancel_leaves_the_other_job_alone(serving, store, page, at):
    client = serving()
    for trials in (1, 2):
        client.post("/api/jobs", json={"offer": "chat", "trials": trials})
    page.goto(str(client.base_url))
    box = page.locator(f"#job-{at}").get_by_role("button", name="Cancel").bounding_box()
    page.mouse.click(box["x"] + 30, box["y"] + 10)
    expect(page.locator(f"#job-{at} .badge")).to_have_text("cancelled")
    page.mouse.click(box["x"] + 30, box["y"] + 10)
    with page.expect_response(str(client.base_url.join("/"))):
        pass
    assert [job.id for job in Queue(store.database).listed()] == [3 - at]


def test_a_failure_is_seen_at_the_top_and_an_error_is_a_page(serving, store, page):
    client = serving()
    client.post("/api/jobs", json={"offer": "chat"})
    Queue(store.database).end(1, State.FAILED, "There is no model m.gguf.")
    page.goto(str(client.base_url))
    expect(page.get_by_text("There is no model m.gguf.")).to_be_in_viewport()
    assert page.goto(str(client.base_url.join("/studies/<i>none"))).status == 404
    expect(page.locator("h1")).to_contain_text("No study is named '<i>none'")


def test_the_page_says_that_the_service_is_down_and_recovers(serving, page):
    url = serving().base_url
    page.goto(str(url))
    serving.stop()
    page.get_by_role("button", name="Queue").click()
    expect(page.locator("#outage")).to_contain_text("The service does not answer")
    serving(port=url.port, offers=["qwen-mtp"])
    expect(page.get_by_label("Study").locator("option")).to_contain_text(["chat", "qwen-mtp"])
    expect(page.get_by_role("alert")).to_have_count(0)
