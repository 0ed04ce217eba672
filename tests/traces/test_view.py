"""The page of one session and the overview of many, in real Chromium."""

import json
import re
from itertools import combinations

import pytest
from attrs import evolve

from tests.traces import scenes
from tests.traces.browser import browser as browser
from tests.traces.browser import drawn, nodes, selected, table
from tests.traces.browser import offline_page as offline_page
from tests.traces.browser import show as show
from tests.traces.recorded import changed, named, real, recorded
from twinflow.traces import Event, Link, TraceError, _view, render_page
from twinflow.traces._view import _diagram, _layout

expect = pytest.importorskip("playwright.sync_api").expect

# What is said


def test_the_graph_shows_what_happened(show):
    page = show(real("dotnet-fan-in-never-completes"))
    assert sorted(nodes(page)) == ["a: ran", "b: ran", "c: ran", "d: join is stuck"]
    assert [page.locator(f".edge.{state}").count() for state in ("delivered", "held", "unused")] == [2, 1, 1]
    page.get_by_role("button", name="d: join is stuck").click()
    assert "still waits for c" in page.locator("#details").text_content()
    page = show(real("python-raise-later"))
    assert "b: failed" in nodes(page)
    assert (selected(page), page.locator("#outcome").text_content()) == ("executor.process b", "failed")


def test_waits_and_cancellations_are_marked(show):
    assert {"approve: awaits an answer", "ship: join half filled"} < set(nodes(show(scenes.approval())))
    assert nodes(show(scenes.cancelled())) == ["a: ran", "b: cancelled", "c: did not run"]
    marked = [node for node in nodes(show(scenes.nested_wait())) if node.startswith(("c", "sub"))]
    assert [marked[0], marked[2]] == ["c: ran", "c: awaits an answer"]
    assert marked[1] == "sub: waits inside"
    page = show(scenes.given_up())
    assert ("approve: got no answer" in nodes(page), selected(page)) == (True, "executor.process approve")


def test_a_run_that_hangs_shows_where(show):
    page = show(scenes.hung(real("python-diamond-sensitive"), "c"))
    assert sorted(nodes(page)) == ["a: ran", "b: ran", "c: has not finished", "d: no span yet"]
    assert (page.locator(".edge.delivered").count(), page.locator(".row .critical").count()) == (2, 0)
    assert "  >" in page.locator("#about").text_content()


def test_an_executor_in_a_sub_workflow_has_its_own_state_and_reason(show):
    page = show(scenes.nested_stall())
    assert [node for node in nodes(page) if node.startswith(("sub", "d"))] == [
        *("sub: stuck inside", "d: did not run", "d: join is stuck")
    ]
    for place, reason in enumerate(["sub has a stuck join inside", "the edge's condition was false"]):
        page.get_by_role("button", name="c: did not run").nth(place).click()
        [callout] = page.locator("#details .callout").all_text_contents()
        assert reason in callout


def test_a_failed_build_is_shown(show):
    page = show(recorded("build-unreachable", "python-1.26"))
    assert "failed to build" in page.locator("#story").text_content()
    assert (selected(page), page.locator("#outcome").text_content()) == ("workflow.build", "failed")


def test_names_in_the_story_can_be_clicked(show):
    page = show(scenes.nested_stall())
    page.locator("#story .join").get_by_role("button", name="b", exact=True).click()
    assert selected(page) == "executor.process b"
    page.locator("#story .join").get_by_role("button", name="c", exact=True).click()
    assert "was dropped" in page.locator("#details").text_content()


# Across sessions


def test_many_sessions_open_on_an_overview_with_the_worst_first(show):
    page = show(scenes.orders())
    tiles = page.locator(".tile").all_text_contents()
    assert tiles[:4] == ["300 sessions", "3 failed", "4 waiting", "293 completed"]
    assert [row[0] for row in table(page, "sessions")[:8]] == ["failed"] * 3 + ["waiting"] * 4 + ["completed"]
    assert table(page, "failures")[0] == ["2", "charge", "ConnectionError the payment gateway refused card 187"]
    assert ["charge", "295", "2"] in [row[:3] for row in table(page, "executors")]
    assert any(re.fullmatch(r"charge: 295 . [\d.]+ ms, 2 failed", node) for node in nodes(page))
    assert [text[1:] for text in sorted(page.locator(".edge-label").all_text_contents())] == ["293", "295", "300", "4"]


def test_the_list_sorts_and_filters(show):
    page = show(scenes.orders())
    page.locator("#sessions").get_by_role("button", name="Took").click()
    assert re.fullmatch(r"\d{3} ms|[\d.]+ s", table(page, "sessions")[0][2])
    page.locator(".tile.waiting").click()
    assert [row[-1] for row in table(page, "sessions")] == ["approve awaits an answer"] * 4
    page.locator("#failures a", has_text="KeyError").click()
    assert [row[-1] for row in table(page, "sessions")] == ["check_stock: KeyError: 'SKU-9'"]
    page.locator(".chip").click()
    drawn(page)
    box = page.locator("#chart").bounding_box()
    drag(page, box["x"] + box["width"] / 2, box["y"] + 60, box["width"] / 4, 0)
    assert 60 < int(page.locator("#listed").text_content().split()[0]) < 110


def test_a_dot_of_the_chart_opens_its_session(show):
    page = show(scenes.orders())
    x, y = map(int, re.match(r"M(\d+),(\d+)", page.locator(".dots.failed").get_attribute("d")).groups())
    page.locator("#chart").click(position={"x": x, "y": y})
    assert "refused card 41" in page.locator("#story .lead").text_content()


def test_one_workflow_of_several_can_be_chosen(show):
    page = show([*scenes.orders(), *scenes.agents("group-chat")])
    page.select_option("#workflow", "GroupChat")
    assert len(table(page, "sessions")) == 1
    assert [(row[0], row[1], row[-1]) for row in table(page, "executors") if row[0] == "writer"] == [
        ("writer", "2", "300")
    ]


def test_search_covers_every_session(show):
    spans = scenes.orders("dotnet")
    page = show(spans)
    for wanted, count in {"GATEWAY refused": 2, "zoë o'neil 299": 1, spans[-9].trace_id: 1, "nothing such": 0}.items():
        page.fill("#search", wanted)
        assert len(table(page, "sessions")) == count, wanted
    span = named(spans, "executor.process ship")[200]
    page.fill("#search", span.span_id)
    page.press("#search", "Enter")
    assert span.span_id in page.locator("#details").text_content()
    assert page.locator(".row.match").count() == 1


def test_the_address_holds_the_session_and_the_span(show):
    page = show(scenes.orders())
    page.locator("#sessions a").first.click()
    page.locator(".row", has_text="executor.process validate").click()
    link = page.url
    page.reload()
    assert selected(page) == "executor.process validate"
    page.go_back()
    expect(page.locator("#details-heading")).to_have_text("executor.process check_stock")
    page.get_by_label("Next session").click()
    expect(page.locator("#story .lead")).to_contain_text("card 187")
    page.keyboard.press("Escape")
    expect(page.locator("#overview")).to_be_visible()
    page.goto(re.sub(r"session=\w+&", "", link))
    expect(page.locator("#details-heading")).to_have_text("executor.process validate")
    page.goto(link.partition("#")[0] + "#session=constructor")
    expect(page.locator("#notices")).to_contain_text("Nothing here has the id constructor")


# Agents


def conversation(page):
    return page.locator(
        "#conversation :is(.bubble > header > :first-child, .text, .tool code, .handed)"
    ).all_text_contents()


def test_a_conversation_reads_as_one(show):
    page = show(scenes.agents("handoff-answered"))
    assert conversation(page) == [
        *("user", "I was charged twice for order A-17.", "triage", "triage handed off to billing"),
        *("billing", 'look_up_order({"order": "A-17"})'),
        "Order A-17 was charged twice, 59.90 each time. Shall I refund the second charge?",
        *("user", "Yes, please.", "billing", "billing handed off to refunds"),
        *("refunds", "Done. The 59.90 will be back on your card in three days."),
    ]
    assert "240 tokens in, 60 out" in page.locator("#conversation .bubble").nth(2).text_content()
    page.locator("#conversation .tool summary").click()
    expect(page.locator("#conversation .tool")).to_contain_text("charges: 2")
    assert page.locator(".edge.handoff").count() == 2


def test_a_managers_instruction_is_not_the_users(show):
    said = conversation(show(scenes.agents("magentic")))
    assert said[:2] == ["user", "How did sales change?"]
    assert said[said.index("researcher") - 2 :][:2] == ["manager, to researcher", "Your turn, researcher."]


def test_without_payloads_it_still_shows_who_spoke(show):
    page = show(scenes.agents("handoff-waiting-plain"))
    assert conversation(page) == ["triage", "triage handed off to billing", "billing", "look_up_order()"]
    assert page.locator("#outcome").text_content() == "waiting"
    assert "billing: awaits its user" in nodes(page)


def test_a_healthy_group_chat(show):
    page = show(scenes.agents("group-chat"))
    assert {"writer: spoke 2 times", "critic: spoke 2 times", "lawyer: only listened"} < set(nodes(page))
    assert conversation(page)[::2] == ["user", "writer", "critic", "writer", "critic"]
    page.get_by_role("tab", name="Timeline").click()
    drawn(page)
    page.check("#plumbing")
    drawn(page)
    assert (page.locator(".dropped").count(), page.locator(".row.passed").count() > 0) == (0, True)


def test_a_payload_is_formatted_folded_and_copied(show):
    text = '{"id":9007199254740993,"price":1.50,"name":"Zo\\u00EB","lines":' + json.dumps(list(range(250))) + "}"
    spans = changed(
        real("dotnet-diamond-sensitive"),
        "executor.process a",
        {"executor.input": text, "executor.output": text[:60] + "[cut]"},
    )
    page = show(spans)
    payload = page.locator(".payload", has_text="executor.input")
    lines = ["id: 9007199254740993", "price: 1.50", 'name: "Zoë"', "lines: [ ] 250 items"]
    assert payload.locator(".json > *").all_text_contents() == lines
    payload.get_by_text("250 items").click()
    expect(payload.get_by_role("button", name="150 more")).to_be_attached()
    payload.get_by_role("button", name="Copy").click()
    readings = (page.evaluate("navigator.clipboard.readText()") for _ in range(10_000))  # Copying is asynchronous.
    assert next(filter(None, readings)) == text
    assert "price: 1.50" in page.locator(".payload", has_text="was cut").text_content()


# The graph

BOXES = "all => all.map((element) => element.getBoundingClientRect().toJSON())"
CROSSINGS = """() => {
  const boxes = [...document.querySelectorAll(".node rect")].map((rect) => rect.getBoundingClientRect());
  const isInside = ({ x, y }) =>
    boxes.some((b) => x > b.left + 3 && x < b.right - 3 && y > b.top + 3 && y < b.bottom - 3);
  const along = (line, part) =>
    line.getPointAtLength(line.getTotalLength() * part).matrixTransform(line.getScreenCTM());
  const crosses = (line) => Array.from({ length: 200 }, (_, i) => along(line, i / 199)).some(isInside);
  return [...document.querySelectorAll(".edge .line")].filter(crosses).length;
}"""
END_OF_TEXT = """(element) => {
  const range = new Range();
  range.selectNode(element.lastChild);
  return range.getBoundingClientRect().right;
}"""


def overlap(a, b):
    return a["left"] < b["right"] and b["left"] < a["right"] and a["top"] < b["bottom"] and b["top"] < a["bottom"]


def drag(page, x, y, across, down):
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + across, y + down, steps=2)
    page.mouse.up()
    drawn(page)


@pytest.mark.parametrize("spans", [scenes.loop, lambda: scenes.agents("handoff-answered")], ids=["loop", "mesh"])
def test_no_edge_crosses_a_node(show, spans):
    page = show(spans())
    assert page.locator(".edge").count() >= 6
    assert page.evaluate(CROSSINGS) == 0


def test_long_and_non_latin_names_neither_collide_nor_look_alike(show):
    page = show(scenes.long_names())
    boxes = page.locator(".node rect").evaluate_all(BOXES)
    assert not any(overlap(a, b) for a, b in combinations(boxes, 2))
    shown = []
    for node, box in zip(page.locator(".node").all(), boxes, strict=True):
        for line in node.locator("text").evaluate_all(BOXES):
            assert box["left"] <= line["left"] < line["right"] <= box["right"]
            assert box["top"] <= line["top"] < line["bottom"] <= box["bottom"]
        shown.append("".join(node.locator(".name").all_text_contents()))
    assert shown[1:6] == scenes.LONG_NAMES[:5]
    assert len(set(shown)) == len(shown)
    for name in scenes.LONG_NAMES[:4]:
        label = page.locator(".row.handle .label", has_text=name)
        end = label.locator(".clipped").evaluate(END_OF_TEXT)
        assert end <= label.bounding_box()["x"] + label.bounding_box()["width"]


def test_a_wide_fan_out_folds_and_the_graph_zooms_pans_and_fits(show):
    page = show(scenes.wide())
    assert nodes(page) == ["split: ran", "258 executors: shard_…: 1 failed, 257 ran", "merge: did not run"]
    page.locator(".node.group").click()
    drawn(page)
    assert len(nodes(page)) == 260
    panel, failed = page.locator("#graph-panel .graph").bounding_box(), page.locator(".node.failed")
    expect(failed).to_be_in_viewport()
    before = failed.bounding_box()
    drag(page, panel["x"] + 20, panel["y"] + 20, 40, 30)
    assert failed.bounding_box()["x"] == pytest.approx(before["x"] + 40, abs=1)
    page.locator("#graph-panel").get_by_label("Zoom the graph in").click()
    assert failed.bounding_box()["width"] > before["width"] * 1.3
    page.locator("#graph-panel").get_by_label("Enlarge the graph").click()
    assert page.locator("#graph-panel").bounding_box()["width"] == 1400
    page.keyboard.press("Escape")
    drawn(page)
    page.locator("#graph-panel").get_by_label("Fit the graph").click()
    for box in page.locator(".node rect").evaluate_all(BOXES):
        assert panel["x"] <= box["left"] < box["right"] <= panel["x"] + panel["width"]
        assert panel["y"] <= box["top"] < box["bottom"] <= panel["y"] + panel["height"]


def test_a_graph_says_what_it_leaves_out(show, monkeypatch):
    page = show(scenes.shared_error_handler())
    assert (len(nodes(page)), page.locator(".edge").count()) == (101, 99)
    assert page.locator("#graph-panel .note").text_content().startswith("100 edges would hide the rest")
    monkeypatch.setattr(_layout, "_MOST_LINES", 50)
    monkeypatch.setattr(_diagram, "drawing", _layout.drawing.__wrapped__)
    assert nodes(show(scenes.shared_error_handler())) == ["101 executors: 100 ran, 1 idle"]


# The timeline


@pytest.mark.parametrize(("runtime", "inferred"), [("python", 0), ("dotnet", 2)])
def test_links_are_drawn(show, runtime, inferred):
    page = show(real(f"{runtime}-diamond-sensitive"))
    assert (page.locator(".cause").count(), page.locator(".cause.inferred").count()) == (4, inferred)


def test_selecting_a_span_shows_its_attributes_and_causes(show):
    page = show(real("python-diamond-sensitive"))
    page.locator(".row", has_text="executor.process d").click()
    assert "MessageType.STANDARD" in page.locator("#details").text_content()
    assert page.locator("#causes button").all_text_contents() == [f"message.send int from {id}" for id in "bc"]
    page.locator("#causes button").first.click()
    assert "executor.process d" in page.locator("#effects").text_content()


def test_durations_clock_times_zoom_and_folding(show):
    start = 1_700_000_000 * 10**9
    spans = scenes.agents("sequential")
    spans = [scenes.delayed(s, start - named(spans, "invoke_workflow Sequential")[0].start_ns) for s in spans]
    tool = named(spans, "execute_tool look_up_order")[0]
    page = show(changed(spans, tool.name, end_ns=tool.start_ns + 20 * 10**6))
    page.get_by_role("tab", name="Timeline").click()
    drawn(page)
    row = page.locator(".row", has_text=tool.name)
    assert row.locator(".took").text_content() == "20 ms"
    assert page.locator(".tick").all_text_contents()[:2] == ["022:13:20.000", "100 ms22:13:20.100"]
    narrow = row.locator(".span").bounding_box()["width"]
    row.dblclick()
    assert row.locator(".span").bounding_box()["width"] > 10 * narrow
    page.get_by_label("Fit time").click()
    assert row.locator(".span").bounding_box()["width"] == narrow
    page.locator(".row", has_text="invoke_agent writer").locator(".twisty").click()
    assert row.count() == 0


def test_a_long_wait_for_a_person_does_not_hide_the_work(show):
    spans = scenes.agents("handoff-answered")
    answer = named(spans, "invoke_workflow support")[1].start_ns
    page = show([scenes.delayed(span, 3 * 3600 * 10**9) if span.start_ns >= answer else span for span in spans])
    page.get_by_role("tab", name="Timeline").click()
    drawn(page)
    assert page.locator(".tick.gap").text_content() == "3 hpause"
    assert page.locator(".row.run .span").first.bounding_box()["width"] > 200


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
    press("Control+a", "Delete")
    while page.locator("#timeline:focus").count() == 0:
        press("Tab")
    assert press("End") == "executor.process b"
    assert press("ArrowLeft") == "message.send"
    assert press("ArrowRight") == "executor.process b"
    assert press("Home", "ArrowDown") == "workflow_invoke"
    assert page.locator("#timeline").get_attribute("aria-activedescendant") == "row-1"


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
    page.check("#plumbing")
    drawn(page)
    assert page.locator("#count").text_content() == f"{len(spans) - 1:,} spans"
    page.locator("#timeline").press("End")
    drawn(page)
    assert page.locator('.row[aria-selected="true"]').get_attribute("id") == f"row-{len(spans) - 2}"
    assert page.locator(".row").count() < 40
    assert page.locator(".cause").count() > 3


# The frame


def test_panels_resize_and_a_narrow_window_works(show):
    page = show(scenes.orders())
    before, handle = page.locator("#listing").bounding_box(), page.locator("#listing + .handle").bounding_box()
    drag(page, handle["x"] + 4, handle["y"] + 100, -200, 0)
    assert page.locator("#listing").bounding_box()["width"] == pytest.approx(before["width"] - 200, abs=2)
    page.set_viewport_size({"width": 390, "height": 800})
    drawn(page)
    for then in (page.locator("#sessions a").first.click, page.go_back):
        panels = page.locator("section:visible").evaluate_all(BOXES)
        assert len(panels) >= 4
        assert all(panel["width"] > 360 and panel["height"] > 80 for panel in panels)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        then()
        drawn(page)


LEAST_CONTRAST = """() => {
  const canvas = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  const luminance = (layers) => {
    for (const colour of layers) { canvas.fillStyle = colour; canvas.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((v) => ((v / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const texts = [...document.querySelectorAll("body :not(script, noscript, title, option)")]
    .filter((element) => element.checkVisibility())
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


@pytest.mark.parametrize("spans", [scenes.nested_stall, scenes.orders, lambda: scenes.agents("handoff-answered")])
def test_readable_in_light_and_dark(show, spans):
    page = show(spans())
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        contrast, is_dark = page.evaluate(LEAST_CONTRAST)
        assert contrast >= 4.5
        assert is_dark == (scheme == "dark")
    page.get_by_role("button", name="Light / dark").click()
    assert not page.evaluate(LEAST_CONTRAST)[1]


def test_text_from_a_trace_stays_text(show):
    text = '</script><!--<img src=x onerror="document.title=1">$data ${a} \u2028'
    spans = scenes.agents("sequential-refused")
    words = json.dumps([{"role": text, "parts": [{"type": "text", "content": text}, {"type": text}, None]}])
    spans = changed(spans, "invoke_agent writer", {"gen_ai.agent.name": text, "gen_ai.output.messages": words})
    odd = {"executor.id": text, text: text, "error.type": text}
    events = (Event(text, spans[0].start_ns, {text: text}),)
    spans = changed(spans, "executor.process editor", odd, rename=text, events=events, status_message=text)
    page = show([*spans, *real("python-nested")], title=text)
    assert table(page, "failures")[0][2:] == [text, f"{text} {text}"]
    page.locator("#sessions a").first.click()
    expect(page.locator("#details-heading")).to_contain_text("<img")
    assert f"{text}: failed" in nodes(page)
    assert text in page.locator("#story").text_content()
    assert conversation(page)[2:4] == [text, text]
    assert page.locator("img").count() == 0


def test_control_characters_and_marks_that_reorder_text_are_shown_as_escapes(show):
    name, escaped = "a\x1b\n\u202eb", r"a\x1b\n\u202eb"
    odd = {"rename": f"executor.process {name}", "status_message": "no\nexe.\u202etxt"}
    page = show(changed(real("python-raise-later"), "executor.process b", {"executor.id": name}, **odd))
    assert escaped in page.locator(".node .name").all_text_contents()
    assert escaped in page.locator(".row .clipped").all_text_contents()
    assert page.locator("#details .callout").text_content() == "no\nexe.\\u202etxt"
    assert not re.search("[\x1b\u202e]", page.inner_text("body"))


def test_too_many_spans(monkeypatch):
    monkeypatch.setattr(_view, "MAX_SPANS", 5)
    with pytest.raises(TraceError, match="limit of 5"):
        render_page(real("python-nested"))
