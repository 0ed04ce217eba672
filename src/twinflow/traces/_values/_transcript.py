"""The values that a session's spans hold: what each executor received, sent, asked and gave as output."""

from collections.abc import Iterator
from typing import Any, Literal

from attrs import define, field

from twinflow.traces._facts._model import Handling, Message, Run, Session
from twinflow.traces._facts._type_names import TURN_TOKEN, bare
from twinflow.traces._values._chat import AgentReply, is_chat, tool_result
from twinflow.traces._values._payloads import Unreadable, decode

Api = Literal["dotnet", "python"]
Role = Literal["input", "answer", "received", "prompt", "sent", "asked", "output"]


@define(eq=False)
class Payload:
    """`handling` is None for a value that was seen live, or whose executor has no span."""

    role: Role
    executor: str
    value: Any
    handling: Handling | None = None
    text: str | None = None
    """The JSON that the value is the whole of."""
    is_sure: bool = True
    """False for what may be an output, where the trace does not show who gives outputs."""
    is_forwarded: bool = False

    @property
    def is_in_order(self) -> bool:
        """Whether the trace shows its place among the values of its handler. A coarse clock hides that of a send."""
        if self.handling is None or self.role != "sent":
            return self.role != "sent"
        return len({message.span.start_ns for message in self.handling.sent if message.span}) == len(self.handling.sent)


@define(eq=False)
class Transcript:
    api: Api | None
    entries: list[Payload] = field(factory=list)
    withheld: set[str] = field(factory=set)
    """The executors whose spans have no payloads."""
    may_yield: set[str] = field(factory=set)
    """The executors that may have given outputs that no span holds."""
    agents: set[str] = field(factory=set)

    def of(self, role: Role) -> list[Payload]:
        return [entry for entry in self.entries if entry.role == role]


def transcribe(sessions: list[Session], api: Api | None = None) -> Transcript:
    """The API is worked out from the payloads, unless it is given."""
    runs = [run for session in sessions for run in session.all_runs()]
    handlings = [handling for run in runs for handling in run.handlings]
    messages = [message for run in runs for message in run.messages]
    if all(handling.input is None for handling in handlings) and all(m.content is None for m in messages):
        return Transcript(api)
    transcript = Transcript(api or ("dotnet" if sessions[0].engine == "dotnet" else api_of(handlings)))
    transcript.agents = {handling.executor for handling in handlings if handling.is_agent}
    for handling in handlings:
        if handling.input is None:
            transcript.withheld.add(handling.executor)
            continue
        transcript.entries += _received(handling, handling.input, transcript.api)
        transcript.entries += _produced(handling, transcript, has_sends=bool(messages))
    for message in messages:
        if message.content and not (message.is_turn_token or (message.is_wrapper and not message.receivers)):
            value = decode(message.content)
            entry = Payload("sent", message.source or "", value, message.sender, message.content)
            entry.is_forwarded = message.is_forwarded
            transcript.entries.append(entry)
            transcript.entries += _prompt(message, value)
    return transcript


def _prompt(message: Message, value: Any) -> Iterator[Payload]:
    """What an agent was told, which .NET's passes on by itself and Python's within its response."""
    is_heard = message.is_forwarded and not message.is_unfinished
    prompt = value if is_heard else value.prompt if isinstance(value, AgentReply) else None
    if message.sender and message.sender.is_agent and message.sender.trigger != "response" and is_chat(prompt):
        texts = [item["text"] for item in prompt or () if item["text"]]
        yield Payload("prompt", message.sender.executor, {"prompt": texts}, message.sender)


def api_of(handlings: list[Handling]) -> Api | None:
    """A .NET handler's output is its return value. A Python one's is the list of all that it sent and yielded."""
    for handling in handlings:
        output, last = handling.output, handling.sent[-1].content if handling.sent else None
        is_whole = output is None or not isinstance(decode(output), Unreadable)
        if is_whole and ((last and output in (None, last)) or (output and output[0] != "[")):
            return "dotnet"
    return "python" if any(handling.output for handling in handlings) else None


def _received(handling: Handling, text: str, api: Api | None) -> Iterator[Payload]:
    if bare(handling.message_type or "") == TURN_TOKEN or handling.is_ignored_by_port:
        return
    value, role = decode(text), _role_of(handling)
    if handling.is_agent and handling.trigger == "response" and (result := tool_result(value)):
        yield Payload(role, handling.executor, {"call_id": result.call_id, "result": result.value}, handling)
    elif isinstance(value, list) and (len(handling.inputs) > 1 or (handling.release and api == "python")):
        yield from (Payload(role, handling.executor, item, handling) for item in value)
    else:
        is_forwarded = any(message.is_forwarded for message in handling.inputs)
        yield Payload(role, handling.executor, value, handling, text, is_forwarded=is_forwarded)


def _role_of(handling: Handling) -> Role:
    if handling.run.outer or handling.trigger == "message":
        return "received"
    return "answer" if handling.trigger == "response" else "input"


def _produced(handling: Handling, transcript: Transcript, *, has_sends: bool) -> Iterator[Payload]:
    executor, text = handling.executor, handling.output
    if handling.is_port and transcript.api == "dotnet":
        if text and handling.trigger != "response" and not handling.run.outer:
            yield Payload("asked", executor, decode(text), handling)
        return
    is_designated = _gives_outputs(handling.run, executor)
    if is_designated is False:
        return
    if handling.is_agent or (text is None and transcript.api != "python" and not handling.failed):
        transcript.may_yield.add(executor)
    if text is None:
        return
    value = decode(text)
    if transcript.api == "dotnet" or not isinstance(value, list):
        goes_nowhere = has_sends and not any(_is_carried(message) for message in handling.sent)
        yield Payload("output", executor, value, handling, text, is_sure=is_designated or goes_nowhere)
        return
    # With send spans off, nothing shows where the messages end and the outputs begin.
    graph = handling.run.graph
    is_sure = has_sends or (executor not in graph.edges_from if graph else len(handling.run.handlings) == 1)
    for item in value[len(handling.sent) :]:
        yield Payload("output", executor, item, handling, is_sure=is_sure)


def _is_carried(message: Message) -> bool:
    return bool(message.routings or message.receivers)


def _gives_outputs(run: Run, executor: str) -> bool | None:
    graph = run.graph
    if graph is None:
        return None
    return graph.all_give_outputs or executor in graph.outputs or executor in graph.intermediates
