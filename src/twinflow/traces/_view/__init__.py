"""One HTML page for a trace. It needs no network, and its policy allows none."""

import base64
import hashlib
import json
import os
from collections.abc import Iterable
from importlib.resources import files
from string import Template

from twinflow.traces._errors import TraceError
from twinflow.traces._extract import extract_facts
from twinflow.traces._files import write_whole
from twinflow.traces._memory import collector_paused
from twinflow.traces._span import Span
from twinflow.traces._view._chapters import Chapters

__all__ = ["render_page", "write_page"]

MAX_SPANS = 200_000
_SCRIPTS = ("dom.js", "graph.js", "timeline.js", "details.js", "page.js")


def render_page(spans: Iterable[Span], *, title: str = "Trace") -> str:
    """The page, with the graph coloured by what happened, beside a timeline with the links drawn."""
    spans = list(spans)
    if len(spans) > MAX_SPANS:
        raise TraceError(f"{len(spans):,} spans are past a page's limit of {MAX_SPANS:,}. Export a shorter period.")
    with collector_paused():
        facts = extract_facts(spans)
        chapters = Chapters(spans, facts)
        data = {
            "title": title,
            "profiles": facts.profiles,
            "chapters": chapters.all(),
            "attributes": chapters.attributes,
        }
    script, style = "\n".join(map(_asset, _SCRIPTS)), _asset("page.css")
    return Template(_asset("page.html")).substitute(
        # The trace's text is only ever in this JSON, which cannot close its element, and is shown as text nodes.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        script=script,
        style=style,
        script_hash=_hash(script),
        style_hash=_hash(style),
    )


def write_page(spans: Iterable[Span], path: str | os.PathLike[str], *, title: str = "Trace") -> None:
    """Write the page to a file. A failure leaves no partial file."""
    write_whole(path, [render_page(spans, title=title).encode()])


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
