"""Plays a scenario, and writes down what happened in the format of the real runtimes' recordings."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from twinflow._telemetry.type_names import bare_name_of, clr_name_of
from twinflow._version import __version__
from twinflow.profiles import get_profile
from twinflow.testing._build import build_workflow, check_playable
from twinflow.testing._capture import SpanCapture
from twinflow.testing._format import Api, Json
from twinflow.testing._play import AnyWorkflow, Played, play
from twinflow.testing._script import Journal, decode, encode

Player = Callable[[AnyWorkflow, Any, Sequence[Any]], Awaitable[Played]]
"""Takes a built workflow, its input and the responses, as `play` does."""


async def record(
    scenario: Json, api: Api, profile: str | None, *, player: Player = play, journal: Journal | None = None
) -> Json:
    """Build and play a scenario under its own options, or with telemetry left as it is if `profile` is None."""
    # Neither of these is the scenario's own failure to build.
    check_playable(scenario, api)
    if profile is not None:
        get_profile(profile)
    capture, journal = SpanCapture(), journal or Journal()

    def build() -> AnyWorkflow:
        return build_workflow(scenario, api, profile=profile, tracer_provider=capture.tracer_provider, journal=journal)

    async def play_within_limit(workflow: AnyWorkflow, message: Any, responses: Sequence[Any]) -> Played:
        played = await player(workflow, message, responses)
        journal.check_limit()
        return played

    return await record_built(scenario, api, build, capture, play_within_limit)


async def record_built(
    scenario: Json, api: Api, build: Callable[[], AnyWorkflow], capture: SpanCapture, player: Player = play
) -> Json:
    build_error, played = None, Played()
    try:
        workflow = build()
    except Exception as error:
        build_error = error
    else:
        responses = [decode(response) for response in scenario.get("responses") or ()]
        played = await player(workflow, decode(scenario["input"]), responses)
    return {
        "scenario": scenario["id"],
        "runtime": api,
        "version": __version__,
        "build_error": _describe_error(build_error, api),
        "run_error": _describe_error(played.error, api),
        "outputs": [encode(output) for output in played.outputs],
        "events": [{"type": kind, "executor": executor} for kind, executor in played.events],
        "spans": describe_spans(capture),
    }


def without_disable_options(scenario: Json) -> Json:
    """The scenario as upstream's Python runtime plays it, which has no way to disable a span."""
    return {**scenario, "options": {k: v for k, v in (scenario.get("options") or {}).items() if "Disable" not in k}}


def _describe_error(error: Exception | None, api: Api) -> Json | None:
    name_of = clr_name_of if api == "dotnet" else bare_name_of
    return None if error is None else {"type": name_of(type(error)), "message": str(error)}


def describe_spans(capture: SpanCapture) -> list[Json]:
    spans, unended = capture.started, {span.key for span in capture.unended}
    numbers = {span.key: number for number, span in enumerate(spans, 1)}
    traces = {trace_id: number for number, trace_id in enumerate(dict.fromkeys(span.trace_id for span in spans), 1)}
    return [
        {
            "id": numbers[span.key],
            "trace": traces[span.trace_id],
            "parent": None if span.parent_key is None else numbers.get(span.parent_key, 0),
            "name": span.name,
            "kind": span.kind,
            "scope": span.emitter.scope,
            "attributes": _plain(span.attributes),
            "status": span.status,
            "status_message": span.status_message or None,
            "events": [{"name": event.name, "attributes": _plain(event.attributes)} for event in span.events],
            "links": [numbers.get(link.key, 0) for link in span.links],
            "ended": span.key not in unended,
        }
        for span in spans
    ]


def _plain(attributes: Mapping[str, Any]) -> Json:
    plain = {key: list(value) if isinstance(value, tuple) else value for key, value in attributes.items()}
    return plain | {"exception.stacktrace": "<stacktrace>"} if "exception.stacktrace" in plain else plain
