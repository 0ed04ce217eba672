"""One HTML page for a trace. It needs no network, and its policy allows none."""

import base64
import hashlib
import json
import os
from collections.abc import Iterable
from importlib.resources import files
from string import Template

from twinflow.traces._errors import TraceError
from twinflow.traces._spans._files import write_whole
from twinflow.traces._spans._span import Span
from twinflow.traces._stats._digest import digests
from twinflow.traces._status._states import Survey
from twinflow.traces._view._archive import Archive
from twinflow.traces._view._layout import Json
from twinflow.traces._view._overview import overview

__all__ = ["as_json", "page", "render_page", "write_page"]

MAX_SPANS = 500_000
MAX_CHARACTERS = 400_000_000
"""A browser cannot hold a string of much more."""
_SCRIPTS = ("dom", "archive", "sources", "panes", "graph", "payload", "timeline", "details", "conversation")
_SCRIPTS_OF_VIEWS = ("chart", "table", "overview", "session", "page")


def render_page(spans: Iterable[Span], *, title: str = "Trace") -> str:
    """The HTML of `twinflow view`: an overview of all sessions, and each one's graph, story, timeline and agents.

    Args:
        spans: The page holds all their attributes, and so any payloads.
        title: The page's heading.

    Raises:
        TraceError: There is no workflow span, or the page would be past 500,000 spans or 400 MB.
    """
    spans = list(spans)
    if len(spans) > MAX_SPANS:
        raise TraceError(f"{len(spans):,} spans are past a page's limit of {MAX_SPANS:,}. Export a shorter period.")
    survey = Survey(spans)
    archive, found = Archive(survey), dict(digests(survey))
    for owner, digest in found.items():
        archive.add(owner, digest, survey.members[owner])
    if others := survey.members.get(None, []):
        archive.add_others(others)
    about = {"title": title, "profiles": survey.facts.profiles, "spans": len(survey.by_key), "others": len(others)}
    text = page(about | overview(list(found.values())), archive.as_json())
    if len(text) > MAX_CHARACTERS:
        raise TraceError(f"The page would be past its limit of {MAX_CHARACTERS // 10**6} MB. Export a shorter period.")
    return text


def write_page(spans: Iterable[Span], path: str | os.PathLike[str], *, title: str = "Trace") -> None:
    """Write the page of `render_page` to a file. A failure leaves no partial file.

    Args:
        spans: As for `render_page`.
        path: The file. One that exists is replaced.
        title: The page's heading.

    Raises:
        TraceError: As for `render_page`.
        OSError: The file cannot be written.
    """
    write_whole(path, [render_page(spans, title=title).encode()])


def page(front: Json | None, archive: Json | None) -> str:
    """With no data, the page asks the server that it came from."""
    script = "\n".join(_asset(f"{name}.js") for name in (*_SCRIPTS, *_SCRIPTS_OF_VIEWS))
    style = _asset("page.css")
    return Template(_asset("page.html")).substitute(
        overview=as_json(front),
        archive=as_json(archive),
        script=script,
        style=style,
        script_hash=_hash(script),
        style_hash=_hash(style),
        connect="'none'" if front else "'self'",
    )


def as_json(data: object) -> str:
    """The trace's text is only ever in this JSON, which cannot close its element, and is shown as text nodes."""
    return json.dumps(data, separators=(",", ":"), check_circular=False).replace("<", "\\u003c")


def _asset(name: str) -> str:
    return files(__name__).joinpath("assets", name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
