"""The ways in which a scenario's user reaches its workflow, and what comes back."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from attrs import frozen

from twinflow import dotnet
from twinflow._agents.upstream import AgentResponse, AgentResponseUpdate, Content, Message
from twinflow.testing._play import Played
from twinflow.testing._teams.building import Team


@frozen
class Request:
    id: str
    data: Any
    external: dotnet.ExternalRequest | None = None

    @property
    def kind(self) -> str:
        if isinstance(self.data, Content):
            return "approval"
        return "plan" if hasattr(self.data, "is_stalled") or hasattr(self.data, "IsStalled") else "user"

    @property
    def call_id(self) -> str:
        return str(self.data.function_call.call_id) if self.kind == "approval" else ""


Given = str | list[tuple[Request, Any]]
"""A message of the user, or the answers to all pending requests."""


class Received:
    """What one message or set of answers brought, with streamed updates folded into messages."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.requests: list[Request] = []
        self.is_last = False
        self._played = Played()
        self.events = self._played.events
        self._streaming: dict[str | None, Message] = {}
        """By author, since agents may stream at the same time."""

    @property
    def error(self) -> Exception | None:
        return self._played.error

    def note(self, event: Any) -> None:
        """Take an event of either API."""
        if isinstance(event, dotnet.WorkflowEvent):
            self._played.note_dotnet(event)
            if isinstance(event, dotnet.RequestInfoEvent):
                self.requests.append(Request(event.Request.RequestId, event.Request.Data, event.Request))
            elif isinstance(event, dotnet.WorkflowOutputEvent):
                self.add(event.Data, event.ExecutorId)
            return
        asks = event.type == "request_info"
        self.events.append((event.type, event.source_executor_id if asks else event.executor_id))
        if asks:
            self.requests.append(Request(event.request_id, event.data))
        elif event.type == "output":
            self.add(event.data, event.executor_id)

    def add(self, data: Any, source: str | None = None) -> None:
        if isinstance(data, AgentResponseUpdate):
            self._fold(data, data.author_name or source)
        elif isinstance(data, AgentResponse | list):
            for item in data if isinstance(data, list) else data.messages:
                self.add(item, source)
        elif not isinstance(data, Message):
            self.messages.append(Message("assistant", [str(data)], author_name=source))
        elif contents := self._without_requests(data.contents):
            self.messages.append(Message(data.role, contents, author_name=data.author_name))

    def _without_requests(self, contents: Iterable[Content]) -> list[Content]:
        """A workflow that is run as an agent asks, and reports a failure, through its contents."""
        shown = []
        for content in contents:
            if content.type == "function_approval_request":
                self.requests.append(Request(str(content.id), content))
            elif content.type == "function_call" and content.name in ("request_info", "RequestPlanReview"):
                arguments: Any = content.parse_arguments()
                self.requests.append(Request(str(content.call_id), arguments.get("request_event", arguments)["data"]))
            elif content.type != "usage":
                self.is_last = self.is_last or content.type == "error"
                shown.append(content)
        return shown

    def _fold(self, update: AgentResponseUpdate, author: str | None) -> None:
        for content in self._without_requests(update.contents):
            message = self._streaming.get(author)
            if message is None or update.role not in (None, message.role) or update.message_id != message.message_id:
                message = Message(update.role or "assistant", [], author_name=author, message_id=update.message_id)
                self.messages.append(message)
                self._streaming[author] = message
            if content.type == "text" and message.contents and message.contents[-1].type == "text":
                content = Content.from_text(f"{message.contents.pop().text}{content.text}")
            message.contents.append(content)


class Caller:
    """Making one builds the workflow."""

    def __init__(self, team: Team) -> None:
        self.workflow = team.build()
        self.streams = bool(team.scenario.get("stream"))

    async def give(self, given: Given, received: Received) -> None:
        raise NotImplementedError

    async def close(self) -> None: ...


class PythonCaller(Caller):
    def __init__(self, team: Team) -> None:
        super().__init__(team)
        # Upstream's workflow is itself one session.
        self.session = self.workflow.session() if hasattr(self.workflow, "session") else self.workflow

    async def give(self, given: Given, received: Received) -> None:
        arguments = {"message": given} if isinstance(given, str) else {"responses": {r.id: value for r, value in given}}
        if self.streams:
            async for event in self.session.run(stream=True, **arguments):
                received.note(event)
        else:
            for event in await self.session.run(**arguments):
                received.note(event)


class DotnetCaller(Caller):
    run: dotnet.StreamingRun | None = None

    async def give(self, given: Given, received: Received) -> None:
        run = self.run = self.run or await dotnet.InProcessExecution.OpenStreamingAsync(self.workflow)
        if isinstance(given, str):
            await run.TrySendMessageAsync([Message("user", [given])])
            await run.TrySendMessageAsync(dotnet.TurnToken(emitEvents=self.streams))
        else:
            for request, value in given:
                assert request.external is not None
                await run.SendResponseAsync(request.external.CreateResponse(value))
        async for event in run.WatchStreamAsync(blockOnPendingRequest=False):
            received.note(event)

    async def close(self) -> None:
        if self.run is not None:
            await self.run.DisposeAsync()


class AgentCaller(Caller):
    def __init__(self, team: Team) -> None:
        super().__init__(team)
        is_python = team.api == "python"
        self.agent = (
            self.workflow.as_agent(name="team") if is_python else self.workflow.AsAIAgent("workflow", "workflow")
        )
        self.session = self.agent.create_session()

    async def give(self, given: Given, received: Received) -> None:
        messages = given if isinstance(given, str) else [_as_message(request, value) for request, value in given]
        if self.streams:
            async for update in self.agent.run(messages, session=self.session, stream=True):
                received.add(update)
        else:
            received.add(await self.agent.run(messages, session=self.session))


def _as_message(request: Request, answer: Any) -> Message:
    if isinstance(answer, Content):
        return Message("user", [answer])
    return Message("tool", [Content("function_result", call_id=request.id, result=answer)])


def caller_for(team: Team) -> Caller:
    if team.scenario.get("as_agent"):
        return AgentCaller(team)
    return PythonCaller(team) if team.api == "python" else DotnetCaller(team)
