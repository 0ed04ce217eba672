"""A span for each `@step` that runs, below its function's `executor.process` span or the step that called it."""

from collections.abc import Awaitable, Callable
from typing import Any

from opentelemetry import context, trace

from twinflow._core.graph import Graph
from twinflow._telemetry.emitter import Emitter
from twinflow._telemetry.settings import settings_for


class FunctionSpans:
    def __init__(self, graph: Graph) -> None:
        settings = settings_for(graph.settings)
        self._emitter = None if settings is None else Emitter(settings)
        self._workflow = graph.label

    async def around(self, name: str, arguments: Any, run: Callable[[], Awaitable[Any]]) -> Any:
        if (emitter := self._emitter) is None:
            return await run()
        attributes = {"twinflow.step.name": name, "workflow.name": self._workflow}
        try:
            if emitter.payloads is not None and arguments is not None:
                attributes["twinflow.step.input"] = emitter.payloads.json("input", arguments)
            span = emitter.tracer.start_span(
                f"step {name}", context.get_current(), trace.SpanKind.INTERNAL, attributes, ()
            )
        except Exception as error:
            emitter.report_failure(error)
            return await run()
        token = context.attach(trace.set_span_in_context(span))
        try:
            result = await run()
        except Exception as error:
            emitter.mark_failed(span, emitter.spellers["handle"], error)
            raise
        else:
            if emitter.payloads is not None and result is not None:
                span.set_attributes({"twinflow.step.output": emitter.payloads.json("output", result)})
            return result
        finally:
            context.detach(token)
            emitter.end(span)
