"""The least that a traced run can cost: the same spans, made by the SDK with no engine."""

import tempfile
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor

from benchmarks.speed.workloads import Trial


class Recorder(SpanProcessor):
    spans = None

    def on_start(self, span, parent_context=None):
        self.spans.append(span)


async def floor_of(workload, record_with):
    """`record_with(processor)` is a context in which the workload's spans go to that processor."""
    recorder = Recorder()
    with record_with(recorder), tempfile.TemporaryDirectory() as scratch:
        recorder.spans = []
        trial = workload(Path(scratch))
        recorder.spans = []  # Building is not part of the trial, unless the trial does it.
        await trial.run()
    places = {span.context.span_id: place for place, span in enumerate(recorder.spans)}
    script = [
        (
            span.name,
            span.kind,
            dict(span.attributes),
            span.parent and places[span.parent.span_id],
            [places[link.context.span_id] for link in span.links],
            [event.name for event in span.events],
        )
        for span in recorder.spans
    ]
    parents = {parent for _, _, _, parent, _, _ in script}
    tracer = trace.get_tracer("floor")

    async def replay():
        spans, contexts = [], {None: None}
        for place, (name, kind, attributes, parent, links, events) in enumerate(script):
            causes = [trace.Link(spans[cause].get_span_context()) for cause in links] if links else ()
            span = tracer.start_span(name, contexts[parent], kind, attributes, causes)
            for event in events:
                span.add_event(event)
            span.end()
            spans.append(span)
            if place in parents:
                contexts[place] = trace.set_span_in_context(span)
        return len(spans)

    return lambda _: Trial(replay, len(script), 0)
