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
WIDE = {"width": 1400, "height": 860}


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (executable := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=executable, args=QUIET)


@pytest.fixture(scope="module")
def offline_page(browser):
    context = browser.new_context(offline=True, viewport=WIDE, permissions=["clipboard-read", "clipboard-write"])
    page, trouble = context.new_page(), []
    page.set_default_timeout(15_000)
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
        return page

    yield open_page
    assert trouble == []
    assert not re.search(r"\[object |undefined|NaN", page.inner_text("body"))


def nodes(page):
    return page.locator("main:not([hidden]) .node").evaluate_all("all => all.map((node) => node.ariaLabel)")


def selected(page):
    return page.locator("#details-heading").text_content()


def table(page, name):
    """The cells of the rows in view. A followed link changes the page a moment later, so this waits a frame."""
    page.evaluate("() => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
    return page.locator(f"#{name} a").evaluate_all("all => all.map((a) => [...a.children].map((c) => c.textContent))")
