"""The span of a build."""

from collections.abc import Callable

from twinflow._core.graph import Graph
from twinflow._telemetry.emitter import Emitter
from twinflow._telemetry.settings import Settings
from twinflow._telemetry.spelling import Facts


def workflow_facts(graph: Graph) -> Facts:
    return {
        "workflow_id": graph.id,
        "start_id": graph.start,
        "workflow_name": graph.name,
        "workflow_label": graph.label,
        "workflow_description": graph.description or None,
    }


def observe_build(settings: Settings, make_graph: Callable[[], Graph]) -> Graph:
    emitter = Emitter(settings)
    speller = emitter.spellers["build"]
    events = speller.shape.events
    assert events is not None
    span = emitter.start(speller, {}, None)
    try:
        span.add_event(events.started)
        graph = make_graph()
        if span.is_recording():
            if events.validated is not None:
                span.add_event(events.validated)
            emitter.add(span, speller, {**workflow_facts(graph), "definition": graph})
            span.add_event(events.completed)
    except Exception as error:
        emitter.mark_failed(span, speller, error)
        raise
    finally:
        emitter.end(span)
    return graph
