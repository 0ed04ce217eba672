"""Plays an agent scenario, and writes down what happened in the format of the real runtimes' recordings."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from twinflow._agents.upstream import Content, Message
from twinflow._version import __version__
from twinflow.testing._capture import SpanCapture
from twinflow.testing._format import Api, Json
from twinflow.testing._teams.building import Team
from twinflow.testing._teams.callers import Caller, Received, caller_for
from twinflow.testing._teams.wording import REVISION, Wording
from twinflow.testing._writing import describe_error, describe_spans

CallerFactory = Callable[[Team], Caller]


async def record_team(team: Team, capture: SpanCapture, new_caller: CallerFactory = caller_for) -> Json:
    scenario, api = team.scenario, team.api
    steps: list[Received] = []
    build_error = run_error = None
    try:
        caller = new_caller(team)
    except Exception as error:
        build_error = error
    else:
        try:
            await _converse(caller, scenario, steps)
        except Exception as error:
            run_error = error
        finally:
            await caller.close()
    wording = Wording(scenario)
    calls = {
        agent.name: [
            {
                "instructions": wording.mask(call.instructions or "") or None,
                "tools": sorted(tool.name for tool in call.tools),
                "messages": _written(call.messages, wording, api),
            }
            for call in agent.client.calls
        ]
        for agent in team.everyone
    }
    return {
        "scenario": scenario["id"],
        "runtime": api,
        "version": __version__,
        "build_error": describe_error(build_error, api),
        "run_error": describe_error(run_error, api),
        "calls": calls,
        "tools_run": team.tools_run,
        "requests": [request.kind for step in steps for request in step.requests],
        "outputs": [_written(step.messages, wording, api) for step in steps],
        "events": [{"type": kind, "executor": executor} for step in steps for kind, executor in step.events],
        "spans": describe_spans(capture),
    }


async def _converse(caller: Caller, scenario: Json, steps: list[Received]) -> None:
    turns, approvals = list(scenario.get("turns") or ()), iter(scenario.get("approvals") or ())
    given: Any = scenario["input"]
    while True:
        steps.append(received := Received())
        await caller.give(given, received)
        if received.error is not None:
            raise received.error
        given = []
        for request in sorted(received.requests, key=lambda request: request.call_id):
            data = request.data
            if request.kind == "approval":
                given.append((request, data.to_function_approval_response(next(approvals, True))))
            elif request.kind == "plan":
                approve, revise = (data.Approve, data.Revise) if hasattr(data, "Plan") else (data.approve, data.revise)
                given.append((request, approve() if next(approvals, True) else revise(REVISION)))
            elif turns:
                given.append((request, data.create_response(turns.pop(0))))
        if received.is_last or not (given or turns):
            return
        given = given or turns.pop(0)


_CLR_CONTENTS = {
    "function_approval_request": "ToolApprovalRequestContent",
    "function_approval_response": "ToolApprovalResponseContent",
    "error": "ErrorContent",
}


def _written(messages: Iterable[Message], wording: Wording, api: Api) -> list[Json]:
    def written(content: Content) -> Json:
        if content.type == "text":
            return {"text": wording.mask(content.text or "")}
        if content.type == "function_call":
            return {"call": content.name, "id": content.call_id}
        if content.type == "function_result":
            return {"result": wording.mask(str(content.result)), "id": content.call_id}
        return {"other": _CLR_CONTENTS.get(content.type, content.type) if api == "dotnet" else content.type}

    return [
        {"role": str(m.role), "author": m.author_name, "contents": list(map(written, m.contents))} for m in messages
    ]
