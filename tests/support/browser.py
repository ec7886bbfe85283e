"""Headless Chromium."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

UNREADABLE = """() => [...document.querySelectorAll("td, .plot text, .plot circle, h1, button")].filter((one) => {
  const box = one.getBoundingClientRect();
  const isTiny = one.tagName === "text" && Math.min(box.height, parseFloat(getComputedStyle(one).fontSize)) < 11;
  return box.width && (box.left < 0 || box.right > innerWidth || isTiny);
}).map((one) => one.outerHTML)"""


@contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("no Chromium is on the PATH")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def unreadable(page):
    """Cells, points and labels that lie off the screen or are too small."""
    return page.evaluate(UNREADABLE)
