"""The page in headless Chromium, opened as a file with the network off."""

import shlex
from contextlib import closing
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, unreadable
from tests.support.made_up_study import BEST, LONG, OWN, REPLY_TEXT, config, failed, store_nights
from tuner import api
from tuner.core.records import Load
from tuner.deliver.export.formats import FORMATS
from tuner.deliver.report.html import render_page
from tuner.store.store import Store
from tuner.study.conclusion import Verdict

MARKUP = '</pre></title></script><img src=x onerror=alert(1)><b id="injected">\'"{{ 7 * 7 }}'


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, tmp_path):
    """Any error, or any request beyond the page itself, fails the test."""
    troubles, contexts, file = [], [], tmp_path / "report.html"

    def opened(*arguments, **options):
        file.write_text(render_page(*arguments), encoding="utf-8")
        contexts.append(browser.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"], **options))
        page = contexts[-1].new_page()
        page.on("pageerror", troubles.append)
        page.on("console", lambda message: troubles.append(message.text))
        page.on("request", lambda request: request.url == file.as_uri() or troubles.append(request.url))
        page.goto(file.as_uri())
        return page

    yield opened
    for context in contexts:
        context.close()
    assert not troubles


def sections(page):
    return page.locator(".card").evaluate_all("cards => cards.map(card => card.id)")


def test_the_verdict_comes_first_and_search_figures_are_marked(made_up, visit):
    page = visit(made_up(count=20))
    assert sections(page) == [
        "verdict",
        "front",
        "drafts",
        "effects",
        "memory",
        "depth",
        "quality",
        "failures",
        "notes",
    ]
    expect(page.locator("h1")).to_contain_text("Recommended: 1.60×")
    expect(page.locator("h2", has_text="not confirmed")).to_contain_text(["draft length", "Which flags"])
    expect(page.locator("#memory")).to_contain_text("Measured 20,100 MiB, with 32,000 tokens in the context. Predicted")
    expect(page.locator("#memory")).to_contain_text("KV cache 2,048")  # 64 KiB a token
    expect(page.locator("#failures pre").first).to_contain_text("cudaMalloc failed")
    assert REPLY_TEXT not in page.content()


def test_picking_a_point_gives_its_flags_to_copy(made_up, visit):
    page = visit(made_up())
    flags = page.locator("#front .flags pre:visible")
    expect(flags).to_have_text(shlex.join(BEST.argv))
    page.get_by_role("button", name="Memory").click()
    expect(page.locator("#front .plot:visible")).to_contain_text("Peak memory")
    page.locator("#front .plot:visible [data-pick='1']").click()
    page.evaluate("() => { window.setTimeout = () => 0; }")  # or the button's word is gone before a slow test looks
    page.locator("#front .flags button:visible").click()
    expect(page.locator("#front .flags button:visible")).to_have_text("Copied")
    assert shlex.split(page.evaluate("navigator.clipboard.readText()")) == list(LONG.argv)
    page.locator("#front tr", has_text="yours").press("Enter")
    expect(flags).to_have_text(shlex.join(OWN.argv))


def test_without_scripts_every_configs_flags_are_shown(made_up, visit):
    assert visit(made_up(), java_script_enabled=False).locator("#front .flags pre:visible").count() == 4


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_it_follows_the_theme_and_fits_a_phone(made_up, visit, theme):
    page = visit(made_up(count=10), color_scheme=theme, viewport={"width": 390, "height": 800})
    red = "name => parseInt(getComputedStyle(document.body)[name].slice(4))"
    contrast = page.evaluate(red, "color") - page.evaluate(red, "backgroundColor")
    assert contrast > 180 if theme == "dark" else contrast < -180
    assert not unreadable(page)


def test_names_flags_and_logs_stay_text(made_up, visit):
    trial = failed(config(5), MARKUP, f"error: {MARKUP}")
    page = visit(made_up(MARKUP, argv=("--alias", MARKUP), model=MARKUP, more=[trial]))
    assert page.locator("#injected, img").count() == 0
    assert MARKUP in page.title()
    assert shlex.split(page.locator("#verdict pre").text_content()) == ["--alias", MARKUP]
    expect(page.locator("#failures pre")).to_have_text(f"error: {MARKUP}")


@pytest.mark.parametrize(
    ("verdict", "count", "headline"),
    [
        (Verdict.KEEP_CURRENT, 1, "Keep your current config"),
        (Verdict.NOTHING_FITS, 0, "Nothing fits"),
        (Verdict.UNFINISHED, 0, "Unfinished"),
        (Verdict.UNFINISHED, 12, "Unfinished"),
    ],
)
def test_every_verdict_has_a_page(made_up, visit, verdict, count, headline):
    page = visit(made_up(verdict=verdict, count=count))
    expect(page.locator("h1")).to_contain_text(headline)
    assert page.locator("#front h2", has_text="not confirmed").count() == (count == 12)


def test_a_bad_night_shows_beside_the_verdict_and_in_the_history(made_up, visit):
    result = made_up()
    with closing(Store()) as store:
        store_nights(store)
    page = visit(result, api.nightly_history(result.study.name))
    expect(page.locator("#verdict")).to_contain_text("regression")
    expect(page.locator("#nights tbody td:nth-child(2)")).to_have_text(
        ["regression", "failed", "ok", "ok", "reference"]
    )
    expect(page.locator("#nights tbody tr").first).to_contain_text("Decode is 31% slower.")
    expect(page.locator("#nights pre")).to_have_text(shlex.join(config(2).argv))
    heights = [mark.bounding_box()["y"] for mark in page.locator("#nights .mark").all()]
    assert sorted(range(5), key=heights.__getitem__) == [2, 0, 1, 4, 3]


def test_every_format_of_the_chosen_row_downloads_under_its_name(made_up, visit):
    result = made_up(env={"GGML_CUDA_GRAPH_OPT": "1"})
    page = visit(result)
    page.locator("#front tr[data-pick='1']").click()
    expect(page.locator(".variables:visible")).to_contain_text("GGML_CUDA_GRAPH_OPT=1")
    for name, format in FORMATS.items():
        page.get_by_role("button", name=format.title, exact=True).click()
        with page.expect_download() as download:
            page.get_by_role("link", name="Download").click()
        assert download.value.suggested_filename == format.file_name
        assert download.value.path().read_text(encoding="utf-8") == api.export(result, name, row=2)


@pytest.mark.parametrize("width", [390, 1280])
def test_every_row_and_every_point_gives_its_own_flags_even_where_points_coincide(made_up, visit, width):
    result = made_up()
    twins = [replace(result.front[0], config=config(draft)) for draft in (1, 2, 3, 5)]
    result = replace(result, front=(*result.front, *twins[:3]), unconfirmed=(replace(twins[3], confirmed=False),))
    page = visit(result, viewport={"width": width, "height": 800})
    rows = [*result.front, result.baseline, result.no_speculation, *result.unconfirmed]
    for kind, count in (("tr", len(rows)), (".mark", len(rows) - 1)):
        for index in reversed(range(count)):
            page.locator(f"#front {kind}[data-pick='{index}']:visible").click()
            assert page.locator(".flags pre:visible").text_content() == shlex.join(rows[index].config.argv)


def test_the_load_plot_has_a_curve_for_each_config_and_marks_the_pick(made_up, visit):
    page = visit(made_up(load=Load(4)), viewport={"width": 390, "height": 800})
    assert (page.locator("#load .legend span").count(), page.locator("#load .mark").count()) == (4, 8)
    star, alone = (page.locator("#load .mark.c1", has_text=text).bounding_box() for text in ("★", "1 user"))
    assert star["x"] > alone["x"] and star["y"] > alone["y"]  # more in all, and less for each user
    assert not unreadable(page)
