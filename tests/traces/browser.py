"""Real Chromium, for the tests of the page."""

import re
import shutil

import pytest

from twinflow.traces import write_page

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
PATIENCE = 120_000
"""In milliseconds. Only a test that fails waits so long."""
WIDE = {"width": 1400, "height": 860}


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (executable := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with playwright.sync_playwright() as driver:
        playwright.expect.set_options(timeout=PATIENCE)
        yield driver.chromium.launch(executable_path=executable, args=QUIET)


@pytest.fixture(scope="module")
def offline_page(browser):
    context = browser.new_context(offline=True, viewport=WIDE, permissions=["clipboard-read", "clipboard-write"])
    page, trouble = context.new_page(), []
    page.set_default_timeout(PATIENCE)
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))
    return page, trouble


@pytest.fixture
def show(offline_page, tmp_path):
    """Opens a page offline, and fails the test on any error or request of its own."""
    page, trouble = offline_page
    trouble.clear()
    page.set_viewport_size(WIDE)

    def open_page(spans, **options):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.html"
        write_page(spans, path, **options)
        page.goto(path.as_uri())
        drawn(page)
        return page

    yield open_page
    assert trouble == []
    assert not re.search(r"\[object |undefined|NaN", page.inner_text("body"))


def drawn(page):
    """Waits for the next frame, in which the page answers a scroll or a change of size."""
    page.evaluate("() => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")


def nodes(page):
    return page.locator("main:not([hidden]) .node").evaluate_all("all => all.map((node) => node.ariaLabel)")


def selected(page):
    return page.locator("#details-heading").text_content()


def table(page, name):
    """The cells of the rows in view."""
    drawn(page)
    return page.locator(f"#{name} a").evaluate_all("all => all.map((a) => [...a.children].map((c) => c.textContent))")
