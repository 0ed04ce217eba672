"""The span of a build."""

from collections.abc import Callable

from twinflow._core.graph import Graph
from twinflow._telemetry.emitter import Emitter
from twinflow._telemetry.settings import Settings
from twinflow._telemetry.spelling import FactValues


def workflow_facts(graph: Graph) -> FactValues:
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
    emitter.event(span, events.started)
    try:
        graph = make_graph()
    except Exception as error:
        emitter.mark_failed(span, speller, error)
        raise
    else:
        if emitter.is_recording(span):
            if events.validated is not None:
                emitter.event(span, events.validated)
            emitter.describing(graph).add(span, speller, {**workflow_facts(graph), "definition": graph})
            emitter.event(span, events.completed)
    finally:
        emitter.end(span)
    return graph
