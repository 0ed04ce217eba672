"""Each option does what it says and nothing else, whatever the other options are."""

import logging
import re

import pytest
from hypothesis import given

from compat.compare import GENERATED
from tests.properties.runs import any_scenario, kind, run, thorough
from twinflow.testing.strategies import profiles, telemetry_options

REMOVES = {
    "DisableWorkflowBuild": {"build"},
    "DisableWorkflowRun": {"session", "run"},
    "DisableExecutorProcess": {"executor"},
    "DisableEdgeGroupProcess": {"edge"},
    "DisableMessageSend": {"send"},
}
WAIT = "twinflow.request.wait_seconds"
SENSITIVE_KEY = re.compile(r"executor\.input|executor\.output|message\.content|error\.message|exception\.")


def described(spans, removed=()):
    """The spans as they must be once those kinds are gone, with places for ids."""
    by_id = {span.span_id: span for span in spans}
    kept = [span for span in spans if kind(span) not in removed]
    places = {span.span_id: place for place, span in enumerate(kept)}

    def nearest(span_id):
        return places.get(span_id) if span_id is None or span_id in places else nearest(by_id[span_id].parent_id)

    def link_targets(span):
        if kind(span) == "run" or WAIT in span.attributes:
            return None  # An answer links to whichever span was current when it was asked for.
        targets = [by_id[link.span_id] for link in span.links]
        senders = [by_id.get(t.parent_id) if kind(t) == "send" and "send" in removed else t for t in targets]
        return {places[s.span_id] for s in senders if s and s.span_id in places and kind(s) in ("send", "executor")}

    def text(attributes):
        return GENERATED.sub("<id>", repr({key: value for key, value in attributes.items() if key != WAIT}))

    return [
        {
            "span": (span.name, span.kind, span.status, text(span.attributes), [event.name for event in span.events]),
            "parent": nearest(span.parent_id),
            "links": link_targets(span),
        }
        for span in kept
    ]


@given(any_scenario(options=telemetry_options()), profiles())
def test_each_disable_option_removes_its_own_spans_and_nothing_else(scenario, profile):
    for option, kinds in REMOVES.items():
        without, with_it = (run(scenario, profile, **{option: value}) for value in (False, True))
        assert described(with_it.spans) == described(without.spans, kinds), option


@pytest.fixture(scope="module")
def log_records():
    records, logger = [], logging.getLogger("twinflow")
    handler, level = logging.Handler(), logger.level
    handler.emit = records.append
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    yield records
    logger.removeHandler(handler)
    logger.setLevel(level)


@thorough
@given(scenario=any_scenario(options=telemetry_options()), profile=profiles())
def test_with_sensitive_data_off_no_payload_or_exception_text_appears(log_records, scenario, profile):
    log_records.clear()
    spans = run(scenario, profile, EnableSensitiveData=False).spans
    everything = repr(spans) + repr([vars(record) for record in log_records])
    assert log_records
    # Every note, long string and failure of a generated scenario has one of these.
    assert not re.search("private (text|note|failure)|predicate failed", everything)
    for span in spans:
        assert span.status_message == ""
        assert not SENSITIVE_KEY.search(repr([span.attributes.keys(), span.events]))
