"""Collects spans through the real SDK."""

from opentelemetry.sdk.trace import SpanProcessor, TracerProvider


class Spans(SpanProcessor):
    def __init__(self, **provider_arguments):
        self.all = []
        self.provider = TracerProvider(shutdown_on_exit=False, **provider_arguments)
        self.provider.add_span_processor(self)

    def on_start(self, span, parent_context=None):
        self.all.append(span)

    def named(self, prefix):
        return [span for span in self.all if span.name == prefix or span.name.startswith(f"{prefix} ")]

    def one(self, prefix):
        [span] = self.named(prefix)
        return span

    def handled_by(self, executor_id):
        return [span for span in self.named("executor.process") if span.attributes["executor.id"] == executor_id]

    def sent_by(self, executor_id):
        return [span for span in self.named("message.send") if self.parent(span) in self.handled_by(executor_id)]

    def _find(self, context):
        [span] = [span for span in self.all if span.context.span_id == context.span_id]
        return span

    def parent(self, span):
        return None if span.parent is None else self._find(span.parent)

    def links(self, span):
        return [self._find(link.context) for link in span.links]

    @property
    def runs(self):
        return self.named("workflow_invoke") + self.named("workflow.run")

    @property
    def unended(self):
        return [span.name for span in self.all if span.end_time is None]


def events(span):
    return [event.name for event in span.events]


def documented(span):
    """The attributes but for our own."""
    return {key: value for key, value in span.attributes.items() if not key.startswith("twinflow.")}
