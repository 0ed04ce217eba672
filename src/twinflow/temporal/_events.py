"""Events on their way from a turn to a client: the calls on an event sink are written down, and later made again."""

from collections.abc import Sequence
from typing import Any, cast

from twinflow._core.call import Call, hook_call
from twinflow._core.copying import Snapshot
from twinflow._core.events import EventSink, SilentEvents
from twinflow._core.findings import Mishap, Notice
from twinflow._core.graph import Designation, Graph
from twinflow._core.messages import Message, Request
from twinflow._core.raised import describe_error, revive_error
from twinflow._core.session import Session
from twinflow._core.stage import Stage
from twinflow._core.turn import Turn
from twinflow._core.wire import Wire
from twinflow.temporal._errors import PayloadError
from twinflow.temporal._payloads import ValueCodec
from twinflow.temporal._protocol import load_mishap

MAX_ECHO = 500_000
"""How much of its messages a turn repeats in its invoked and completed events. The rest show as None."""


class EventRecorder(SilentEvents):
    """Values are sealed at once, so an event shows them as they were."""

    def __init__(self, graph: Graph, codec: ValueCodec, executor_id: str) -> None:
        self.calls: list[list[Any]] = []
        self._graph = graph
        self._codec = codec
        self._sender = repr(executor_id)
        self._echo_room = MAX_ECHO

    def emit(self, event: Any, /) -> None:
        values, errors = {}, {}
        for name, value in vars(event).items():
            if isinstance(value, Exception):
                errors[name] = describe_error(value, self._codec.plain)
            else:
                values[name] = self._codec.encode(value, f"the {name} of an event from {self._sender}")
        self.calls.append(["emit", self._codec.encode_type(type(event)), values, errors])

    def invoked(self, executor_id: str, value: Any) -> None:
        self.calls.append(["invoked", executor_id, self._echo(value)])

    def completed(self, call: Call, result: Any) -> None:
        sent = [self._echo(message.value) for message in call.sent]
        yielded = call.yielded and [self._echo(v.read() if isinstance(v, Snapshot) else v) for v in call.yielded]
        self.calls.append(["completed", call.turn.executor_id, self._echo(result), sent, yielded])

    def failed(self, call: Call, error: Exception) -> None:
        self.calls.append(["failed", call.turn.executor_id, describe_error(error, self._codec.plain)])

    def output(self, executor_id: str, value: Any, designation: Designation) -> None:
        self.calls.append(
            ["output", executor_id, self._codec.encode(value, f"the output of {self._sender}"), designation]
        )

    def requested(self, request: Request) -> None:
        self.calls.append(["requested", Wire(self._graph, self._codec).dump_request(request)])

    def warning(self, mishap: Mishap | Notice) -> None:
        self.calls.append(["notice", str(mishap)])

    def _echo(self, value: Any) -> bytes | None:
        try:
            text = self._codec.encode(value)
        except PayloadError:
            return None
        if len(text) > self._echo_room:
            return None
        self._echo_room -= len(text)
        return text


class EventPlayer:
    """Makes the calls that `EventRecorder` and the session's `Reporter` wrote down. It adds outputs to `outputs`."""

    def __init__(self, graph: Graph, session_id: str, sink: EventSink, outputs: list[Any]) -> None:
        self._outputs = outputs
        self._session = Session(graph, session_id)
        self._sink = sink

    def play(self, calls: Sequence[list[Any]], codec: ValueCodec) -> None:
        sink, session, decode = self._sink, self._session, codec.decode
        for call in calls:
            match call:
                case ["invoked", executor_id, value]:
                    sink.invoked(executor_id, decode(value))
                case ["completed", executor_id, result, sent, yielded]:
                    ended = self._call_of(executor_id)
                    ended.sent = [Message(decode(value), executor_id, None, []) for value in sent]
                    ended.yielded = yielded and list(map(decode, yielded))
                    sink.completed(ended, decode(result))
                case ["step_started", step, sources]:
                    session.step, session.inboxes = step, {"": [Message(None, source, None, []) for source in sources]}
                    sink.step_started(session)
                case ["step_completed", step, played, has_messages, has_requests]:
                    # A sink reads only whether the writes, the inboxes and the requests are empty.
                    session.step, session.inboxes = step, {"": []} if has_messages else {}
                    session.requests = {"": cast(Request, None)} if has_requests else {}
                    turns = [Turn(key, step, [], [], {("", ""): None} if wrote else None) for key, wrote in played]
                    sink.step_completed(session, turns, None)
                case ["output", executor_id, data, designation]:
                    value = decode(data)
                    if designation == "output":
                        self._outputs.append(value)
                    sink.output(executor_id, value, designation)
                case ["emit", cls, values, errors]:
                    event = object.__new__(codec.decode_type(cls))
                    vars(event).update({name: decode(value) for name, value in values.items()})
                    vars(event).update({name: revive_error(error, codec.plain) for name, error in errors.items()})
                    sink.emit(event)
                case ["failed", executor_id, error]:
                    sink.failed(self._call_of(executor_id), revive_error(error, codec.plain))
                case ["requested", request]:
                    sink.requested(Wire(session.graph, codec).load_request(request))
                case ["warning", mishap]:
                    sink.warning(load_mishap(mishap))
                case ["notice", text]:
                    sink.warning(Notice(text))
                case ["run_started"]:
                    sink.run_started()

    def _call_of(self, executor_id: str) -> Call:
        # A sink reads nothing of a stage but its graph, which the session has too.
        return hook_call(cast(Stage, self._session), Turn(executor_id, 0, [], []))
