"""One team of each pattern, with a tool, an approval and a later message, and other ways to reach it."""

from agent_framework import Message

import twinflow
from twinflow import dotnet
from twinflow.testing import SpanCapture
from twinflow.testing._teams import record_team
from twinflow.testing._teams.building import Team
from twinflow.testing._teams.callers import Caller, PythonCaller, caller_for

OPTIONS = {
    "sequential": {},
    "concurrent": {},
    "handoff": {"autonomous": 1},
    "group_chat": {"rounds": 3},
    "magentic": {
        "plan": [{"speaker": "finder"}, {"speaker": "payer"}, {"stall": True}, {"speaker": "finder"}, {"done": True}],
        "review": True,
        "max_stalls": 0,
    },
}


def scenario(pattern, stream=False):
    passes = {"handoff": "payer"} if pattern == "handoff" else {}
    finder = [{"calls": ["lookup"]}, {"text": "Found it.", **passes}, {"text": "Found more."}, {"text": "No more."}]
    payer = [{"text": "One moment.", "calls": ["refund"]}, {"text": "Settled."}, {"text": "Nothing is left."}]
    return {
        "id": pattern,
        "pattern": pattern,
        "stream": stream,
        "agents": [
            {"name": "finder", "tools": [{"name": "lookup"}], "replies": finder},
            {"name": "payer", "tools": [{"name": "refund", "approval": True}], "replies": payer},
        ],
        "options": OPTIONS[pattern],
        "input": "I was charged twice.",
        "turns": ["Thanks."],
        "approvals": [False, True] if pattern == "magentic" else [],
    }


async def played(scenario, api, caller=caller_for):
    return essence(await record_team(Team(scenario, api), SpanCapture(), caller))


def essence(recording):
    assert (recording["build_error"], recording["run_error"]) == (None, None), recording["run_error"]
    assert sorted(recording["tools_run"]) == ["finder.lookup", "payer.refund"]
    for calls in recording["calls"].values():
        for message in (message for call in calls for message in call["messages"]):
            del message["author"]  # The agent library fills it in late.
    return {name: recording[name] for name in ("calls", "requests", "outputs")}


class Restarting(Caller):
    """Builds the workflow and opens the store anew for each message and answer, as a new process would."""

    def __init__(self, folder, team):
        super().__init__(team)
        self.team, self.folder = team, folder

    async def give(self, given, received):
        answers = None if isinstance(given, str) else given
        if self.team.api == "python":
            store = twinflow.FileCheckpointStorage(self.folder)
            arguments = {"responses": {r.id: value for r, value in answers}} if answers else {"message": given}
            session = self.team.build().session("one")
            async for event in session.run(**arguments, stream=True, checkpoint_storage=store):
                received.note(event)
            await session.close()
            return
        manager = dotnet.CheckpointManager.CreateJson(dotnet.FileSystemJsonCheckpointStore(self.folder))
        async with dotnet.InProcessExecution.OpenStreamingAsync(self.team.build(), manager, "one") as run:
            for request, value in answers or ():
                await run.SendResponseAsync(request.external.CreateResponse(value))
            if not answers:
                await run.TrySendMessageAsync([Message("user", [given])])
                await run.TrySendMessageAsync(dotnet.TurnToken(emitEvents=True))
            answered = {request.id for request, _ in answers or ()}
            async for event in run.WatchStreamAsync(blockOnPendingRequest=False):
                if not (isinstance(event, dotnet.RequestInfoEvent) and event.Request.RequestId in answered):
                    received.note(event)


class Nested(PythonCaller):
    """The team is the only step of another workflow."""

    def __init__(self, team):
        super().__init__(team)
        step = twinflow.WorkflowExecutor(self.workflow, "team", allow_direct_output=True, propagate_request=True)
        self.session = twinflow.WorkflowBuilder(start_executor=step).build().session()
