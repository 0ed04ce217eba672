"""The page, in real Chromium."""

import shutil

import pytest
from attrs import evolve

from tests.traces.recorded import changed, named, real, recorded
from twinflow.traces import Event, Link, TraceError, _view, render_page, write_page

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (executable := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=executable, args=QUIET)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page offline, and fails the test on any error or request of its own."""
    context = browser.new_context(offline=True, viewport={"width": 1400, "height": 860})
    page, trouble, path = context.new_page(), [], tmp_path / "trace.html"
    page.set_default_timeout(5000)
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))

    def open_page(spans, **options):
        write_page(spans, path, **options)
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert trouble == []


def nodes(page):
    return [node.get_attribute("aria-label") for node in page.locator(".node").all()]


def selected(page):
    return page.locator("#details-heading").text_content()


def test_the_graph_shows_what_happened(show):
    page = show(real("dotnet-fan-in-never-completes"))
    assert sorted(nodes(page)) == ["a: ran", "b: ran", "c: ran", "d: join is stuck"]
    assert [page.locator(f".edge.{state}").count() for state in ("delivered", "held", "unused")] == [2, 1, 1]
    page.get_by_role("button", name="d: join is stuck").click()
    assert "still waits for 'c'" in page.locator("#details").text_content()
    page = show(real("python-raise-later"))
    assert "b: failed" in nodes(page)
    assert (selected(page), page.locator("#outcome").text_content()) == ("executor.process b", "failed")


@pytest.mark.parametrize(("runtime", "links", "inferred"), [("python", 7, 0), ("dotnet", 4, 2)])
def test_links_are_drawn(show, runtime, links, inferred):
    page = show(real(f"{runtime}-diamond-sensitive"))
    assert (page.locator(".link").count(), page.locator(".link.inferred").count()) == (links, inferred)


def test_selecting_a_span_shows_its_attributes_and_causes(show):
    page = show(real("python-diamond-sensitive"))
    page.locator(".row", has_text="executor.process d").click()
    assert "MessageType.STANDARD" in page.locator("#details").text_content()
    assert page.locator("#causes button").all_text_contents() == ["message.send from b", "message.send from c"]
    page.locator("#causes button").first.click()
    assert "executor.process d" in page.locator("#effects").text_content()


def test_by_keyboard_alone(show):
    page = show(real("dotnet-nested"))

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)
        return selected(page)

    while page.locator(".node:focus").count() == 0:
        press("Tab")
    assert press("ArrowDown", "Enter") == "executor.process sub"
    assert press("/", *"ss y", "Enter") == "executor.process y"
    press("/", "Control+a", "Delete", "Enter")
    assert press("End") == "executor.process b"
    assert press("ArrowLeft") == "message.send"
    assert press("ArrowRight") == "executor.process b"
    assert press("Home", "ArrowDown") == "workflow_invoke"
    assert page.locator("#timeline").get_attribute("aria-activedescendant") == "row-1"


LEAST_CONTRAST = """() => {
  const canvas = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  const luminance = (layers) => {
    for (const colour of layers) { canvas.fillStyle = colour; canvas.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((v) => ((v / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const texts = [...document.querySelectorAll("body :not(script, noscript, title, option)")]
    .filter((element) => [...element.childNodes].some((node) => node.nodeType === 3 && node.data.trim()));
  const ratios = texts.map((element) => {
    const layers = [];
    for (let e = element; e; e = e.parentElement) layers.unshift(getComputedStyle(e).backgroundColor);
    const style = getComputedStyle(element);
    const ratio = luminance(layers) / luminance([element instanceof SVGElement ? style.fill : style.color]);
    return Math.max(ratio, 1 / ratio);
  });
  return [Math.min(...ratios), luminance([getComputedStyle(document.body).backgroundColor]) < 0.5];
}"""


def test_readable_in_light_and_dark(show):
    page = show(real("python-fan-in-never-completes"))
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        contrast, is_dark = page.evaluate(LEAST_CONTRAST)
        assert contrast >= 4.5
        assert is_dark == (scheme == "dark")
    page.get_by_role("button", name="Light / dark").click()
    assert not page.evaluate(LEAST_CONTRAST)[1]


def test_five_thousand_spans(show):
    spans = recorded("loop", "python-1.26")
    inner = [span for span in spans if span.parent_id]
    for turn in range(1, 5000 // len(inner) + 1):
        fresh = {span.span_id: f"{turn:08x}{span.span_id[8:]}" for span in inner}
        spans += [
            evolve(
                span,
                span_id=fresh[span.span_id],
                parent_id=fresh.get(span.parent_id, span.parent_id),
                links=tuple(Link(link.trace_id, fresh[link.span_id]) for link in span.links),
                start_ns=span.start_ns + turn * 10**6,
                end_ns=span.end_ns + turn * 10**6,
            )
            for span in inner
        ]
    page = show(spans)
    assert page.locator("#count").text_content() == f"{len(spans) - 1:,} spans"
    page.locator("#timeline").press("End")
    last = page.locator('.row[aria-selected="true"]')
    assert last.get_attribute("aria-posinset") == str(len(spans) - 1)
    assert page.locator(".row").count() < 40
    assert page.locator(".link").count() > 5


def test_sessions_can_be_chosen(show):
    page = show([*real("python-nested"), *real("python-raise-later")])
    page.select_option("#chapter", label=page.locator("option", has_text="outer").text_content())
    assert nodes(page) == ["a: ran", "sub: ran", "b: ran", "x: ran", "y: ran"]


def test_text_from_a_trace_stays_text(show):
    text = '</script><!--<img src=x onerror="document.title=1">$data ${a} \u2028'
    spans = real("python-raise-later")
    odd = {"executor.id": text, text: text, "error.type": text}
    events = (Event(text, named(spans, "executor.process b")[0].start_ns, {text: text}),)
    page = show(changed(spans, "executor.process b", odd, rename=text, events=events, status_message=text), title=text)
    assert selected(page) == text
    assert f"{text}: failed" in nodes(page)
    assert text in page.locator("#story").text_content()
    assert page.locator("img").count() == 0


def test_too_many_spans(monkeypatch):
    monkeypatch.setattr(_view, "MAX_SPANS", 5)
    with pytest.raises(TraceError, match="limit of 5"):
        render_page(real("python-nested"))
