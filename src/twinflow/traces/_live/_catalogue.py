"""The sessions in a window. Only what has changed is read again, and only when a page asks."""

from collections import defaultdict
from heapq import nlargest

from attrs import define, evolve

from twinflow.traces._errors import NoWorkflowSpansError, TraceError
from twinflow.traces._facts._model import Build
from twinflow.traces._facts._orphans import answered_executor
from twinflow.traces._live._window import Window
from twinflow.traces._spans._search import TextSearch
from twinflow.traces._spans._span import Span
from twinflow.traces._stats._digest import Digest, digests
from twinflow.traces._status._states import SessionStatus, Survey
from twinflow.traces._view._archive import OTHERS, Archive
from twinflow.traces._view._layout import Json
from twinflow.traces._view._overview import overview

_SPANS_AT_ONCE = 25_000
"""A refresh reads about this many, the latest first, so that a page is answered within a second or two."""
_POSSIBLE_ASKERS, _EXCERPT = 20, 300


@define(eq=False)
class _Entry:
    digest: Digest
    spans: list[Span]
    traces: set[str]
    builds: list[Span]
    is_resumed: bool
    searched: tuple[str, str | None] | None = None
    """The last search, and what it found here. An open page repeats it whenever spans come."""

    def find(self, search: TextSearch) -> str | None:
        before, found = self.searched or (None, None)
        # What lacks the start of a word lacks the word, so typing on gets quicker.
        if before != search.wanted and (before is None or found or before not in search.wanted):
            self.searched = search.wanted, (found := search.first_match(self.spans))
        return found


class Catalogue:
    """Used from one thread, but for `archive` and `search`, so that the reader need not wait for a refresh."""

    def __init__(self, window: Window) -> None:
        self._window = window
        self._entries: dict[str, _Entry] = {}
        self._by_trace: dict[str, set[_Entry]] = defaultdict(set)
        self._others: dict[str, list[Span]] = {}
        self._profiles: dict[str, None] = {}
        self.changes = self.unread = 0
        self.trouble: str | None = None

    def refresh(self) -> None:
        changed, gone, self.unread = self._window.take_changes(_SPANS_AT_ONCE)
        if not (changed or gone):
            return
        traces = self._with_related(changed | gone)
        entries, others = self._read(traces)
        if earlier := self._beginnings_of(entries) - traces:
            traces = self._with_related(traces | earlier)
            entries, others = self._read(traces)
        self._replace(traces, entries, others)
        self.changes += 1

    def overview(self) -> Json:
        about = {"profiles": list(self._profiles), "others": sum(map(len, self._others.values()))}
        return about | overview([entry.digest for entry in self._entries.values()])

    def archive(self, key: str) -> Json | None:
        """The one record of that key."""
        if key == OTHERS and (others := list(self._others.values())):
            archive = Archive(None)
            archive.add_others([span for spans in others for span in spans])
            return archive.as_json()
        if (entry := self._entries.get(key)) is None:
            return None
        survey = Survey([*entry.builds, *entry.spans])
        owner, digest = next(digests(survey))
        archive = Archive(survey)
        archive.add(owner, evolve(digest, session=entry.digest.session), survey.members[owner])
        return archive.as_json()

    def search(self, wanted: str) -> dict[str, str]:
        """For each session that holds the text, an excerpt around it."""
        search = TextSearch(wanted)
        found = {key: entry.find(search) for key, entry in self._entries.copy().items()}
        found[OTHERS] = search.first_match(span for spans in list(self._others.values()) for span in spans)
        starts = {key: max(0, text.lower().find(search.wanted) - 30) for key, text in found.items() if text}
        return {key: text[starts[key] : starts[key] + _EXCERPT] for key, text in found.items() if text}

    def _with_related(self, traces: set[str]) -> set[str]:
        """A session can lie in several traces, and a trace can hold several sessions."""
        related, waiting = set(traces), list(traces)
        while waiting:
            for entry in self._by_trace.get(waiting.pop(), ()):
                waiting += entry.traces - related
                related |= entry.traces
        return related

    def _beginnings_of(self, entries: list[_Entry]) -> set[str]:
        """The traces that these may continue. Where no id or link says which, the likeliest are tried."""
        unplaced = [entry for entry in entries if entry.is_resumed and not entry.digest.session.session_id]
        linked = {link.trace_id for entry in unplaced for span in entry.spans for link in span.links}
        ids = {entry.digest.session.session_id for entry in entries} - {None}
        known = [(entry.digest.session, entry) for entry in self._entries.values()]
        earlier = [entry for session, entry in known if session.session_id in ids]
        for workflow in {entry.digest.session.workflow for entry in unplaced}:
            alike = [entry for session, entry in known if session.workflow == workflow]
            earlier += nlargest(_POSSIBLE_ASKERS, alike, key=_likely_to_be_answered)
        return {trace_id for entry in earlier for trace_id in entry.traces} | (linked & self._by_trace.keys())

    def _read(self, traces: set[str]) -> tuple[list[_Entry], list[Span]]:
        spans = self._window.spans_of(traces)
        known = [build for trace_id in traces for entry in self._by_trace.get(trace_id, ()) for build in entry.builds]
        try:
            survey = Survey([*known, *self._window.builds_for(spans), *spans])
        except NoWorkflowSpansError:
            return [], spans
        except TraceError as error:
            self.trouble = str(error)
            return [], spans
        # Only a session that has finished has enough spans to show its profile.
        if any(status.ending != "unfinished" for status in survey.statuses):
            self._profiles |= dict.fromkeys(survey.facts.profiles)
        entries = [_entry(owner, digest, survey.members[owner]) for owner, digest in digests(survey)]
        return entries, [span for span in survey.members.get(None, ()) if span.trace_id in traces]

    def _replace(self, traces: set[str], entries: list[_Entry], others: list[Span]) -> None:
        stale = {entry.digest.session.key for trace_id in traces for entry in self._by_trace.pop(trace_id, ())}
        for entry in entries:
            self._entries[entry.digest.session.key] = entry
            for trace_id in entry.traces:
                self._by_trace[trace_id].add(entry)
        for key in stale - {entry.digest.session.key for entry in entries}:
            del self._entries[key]
        for trace_id in traces:
            self._others.pop(trace_id, None)
        for span in others:
            self._others.setdefault(span.trace_id, []).append(span)


def _entry(owner: SessionStatus | Build, digest: Digest, spans: list[Span]) -> _Entry:
    runs = owner.session.all_runs() if isinstance(owner, SessionStatus) else ()
    builds = [build.span for build in {run.build for run in runs} if build]
    is_resumed = isinstance(owner, SessionStatus) and bool(
        owner.session.is_resumed or answered_executor(owner.session.runs[0])
    )
    return _Entry(digest, spans, {span.trace_id for span in spans}, builds, is_resumed)


def _likely_to_be_answered(entry: _Entry) -> tuple[bool, int]:
    return entry.digest.session.outcome in ("waiting", "halted", "stalled"), entry.spans[-1].end_ns
