"""Plays a scenario, and writes down what happened in the format of the real runtimes' recordings."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from twinflow._version import __version__
from twinflow.profiles import get_profile
from twinflow.testing._build import build_workflow, check_playable
from twinflow.testing._capture import SpanCapture
from twinflow.testing._format import Api, Json, is_of_agents
from twinflow.testing._play import AnyWorkflow, Played, play
from twinflow.testing._script import Journal, decode, encode
from twinflow.testing._writing import describe_error, describe_spans

Player = Callable[[AnyWorkflow, Any, Sequence[Any]], Awaitable[Played]]
"""Takes a built workflow, its input and the responses, as `play` does."""


async def record(
    scenario: Json,
    api: Api,
    profile: str | None,
    *,
    player: Player = play,
    journal: Journal | None = None,
    temporal: str | None = None,
    capture: SpanCapture | None = None,
) -> Json:
    """Build and play a scenario of executors or of agents, and give its recording.

    Args:
        scenario: The scenario, as JSON data.
        api: "python" or "dotnet".
        profile: The telemetry profile. With None, telemetry is left as it is.
        player: Runs a workflow of executors in place of `play`.
        journal: Notes what its executors do.
        temporal: The address of a Temporal server to run it on.
        capture: Keeps the spans. If its provider is the global one, agents' own spans are recorded too.

    Raises:
        ScenarioError: It is malformed or cannot be played. A failure to build or to run is recorded instead.
    """
    # Neither a wrong profile nor a malformed scenario is the scenario's own failure to build.
    if profile is not None:
        get_profile(profile)
    check_playable(scenario, api)
    capture, journal = capture or SpanCapture(), journal or Journal()
    if is_of_agents(scenario):
        from twinflow.testing._teams import record_team  # It needs the extra for agents.
        from twinflow.testing._teams.building import Team

        tracing = None if profile is None else {"profile": profile, "tracer": capture.tracer_provider}
        team = Team(scenario, api, tracing)
        if temporal is None:
            return await record_team(team, capture)
        from twinflow.testing._teams.on_temporal import record_on_temporal

        return await record_on_temporal(team, capture, temporal)
    if temporal is not None:
        from twinflow.testing._temporal import play_on_temporal

        player = partial(play_on_temporal, address=temporal)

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
        "build_error": describe_error(build_error, api),
        "run_error": describe_error(played.error, api),
        "outputs": [encode(output) for output in played.outputs],
        "events": [{"type": kind, "executor": executor} for kind, executor in played.events],
        "spans": describe_spans(capture),
    }


def without_disable_options(scenario: Json) -> Json:
    """The scenario as upstream's Python runtime plays it, which has no way to disable a span."""
    return {**scenario, "options": {k: v for k, v in (scenario.get("options") or {}).items() if "Disable" not in k}}
