"""Messages and turns as JSON, for a checkpoint or for a worker in another process.

Users' values pass through a codec. A host that must not see them uses one that leaves them as they are.
"""

import builtins
from typing import Any, Protocol

from attrs import asdict

from twinflow._core import errors
from twinflow._core.findings import Failure, Loss, Stall
from twinflow._core.graph import Edge, Graph
from twinflow._core.messages import Message, Request, Route
from twinflow._core.turn import DELETED, Extras, Turn
from twinflow._core.usage import dump_tally, load_tally

Json = dict[str, Any]


class Codec(Protocol):
    def encode(self, value: Any, where: str, /) -> Any:
        """`where` names the value in an error."""

    def decode(self, data: Any, where: str, /) -> Any: ...

    def encode_type(self, annotation: Any, /) -> Any: ...

    def decode_type(self, data: Any, /) -> Any: ...


class Wire:
    """Writes and reads messages, requests and turns. `SessionWire` adds whole sessions."""

    def __init__(self, graph: Graph, codec: Codec) -> None:
        self._graph = graph
        self._codec = codec

    def dump_turn(self, turn: Turn) -> Json:
        inbox = [self._dump_message(message) for message in turn.inbox]
        return {"executor_id": turn.executor_id, "step": turn.step, "inbox": inbox}

    def load_turn(self, data: Json) -> Turn:
        return Turn(data["executor_id"], data["step"], [self._load_message(message) for message in data["inbox"]], [])

    def dump_outcome(self, turn: Turn) -> Json:
        data: Json = {"sends": [self._dump_message(message, routes=True) for message in turn.sends]}
        if turn.writes is not None:
            data["writes"] = [
                [*place] if value is DELETED else [*place, self._codec.encode(value, f"state[{place[1]!r}]")]
                for place, value in turn.writes.items()
            ]
        if turn.usage is not None:
            data["usage"] = dump_tally(turn.usage)
        if (extras := turn.extras) is not None:
            data["extras"] = {
                "requests": [self.dump_request(request) for request in extras.requests],
                "withdrawn": extras.withdrawn,
                "losses": [asdict(loss) for loss in extras.losses],
                "stalls": None if extras.stalls is None else dump_stalls(extras.stalls),
                "halts": extras.halts,
                "failure": None if extras.failure is None else dump_failure(extras.failure),
            }
        return data

    def load_outcome(self, data: Json, into: Turn) -> None:
        into.sends = [self._load_message(message) for message in data["sends"]]
        into.usage = load_tally(data["usage"]) if "usage" in data else None
        if "writes" in data:
            into.writes = {
                (scope, key): self._codec.decode(value[0], f"state[{key!r}]") if value else DELETED
                for scope, key, *value in data["writes"]
            }
        if (extras := data.get("extras")) is not None:
            into.extras = Extras(
                requests=[self.load_request(request) for request in extras["requests"]],
                withdrawn=extras["withdrawn"],
                losses=[Loss(**loss) for loss in extras["losses"]],
                stalls=None if extras["stalls"] is None else load_stalls(extras["stalls"]),
                halts=extras["halts"],
                failure=None if extras["failure"] is None else load_failure(extras["failure"]),
            )

    def _dump_boxes(self, boxes: dict[str, list[Message]]) -> Json:
        return {key: [self._dump_message(message) for message in box] for key, box in boxes.items()}

    def _load_boxes(self, boxes: Json) -> dict[str, list[Message]]:
        return {key: [self._load_message(message) for message in box] for key, box in boxes.items()}

    def _dump_message(self, message: Message, *, routes: bool = False) -> Json:
        if message.parts is not None:
            return {"parts": [self._dump_message(part) for part in message.parts]}
        optional = {
            "source": message.source,
            "target": message.target,
            "origin": None if message.origin is None else str(message.origin),
            "declared_type": None if message.declared_type is None else self._codec.encode_type(message.declared_type),
            "answers": None if message.answers is None else self.dump_request(message.answers),
            "waited": message.waited,
            "withdraws": message.withdraws or None,
            "joined_in": message.joined_in or None,
            "routes": [_dump_route(route) for route in message.routes] if routes else None,
        }
        return {
            "value": self._codec.encode(message.value, _message_from(message.source)),
            **{k: v for k, v in optional.items() if v is not None},
        }

    def _load_message(self, data: Json) -> Message:
        if "parts" in data:
            return Message(None, None, None, [], parts=[self._load_message(part) for part in data["parts"]])
        return Message(
            value=self._codec.decode(data["value"], _message_from(data.get("source"))),
            source=data.get("source"),
            target=data.get("target"),
            routes=self._load_routes(data),
            origin=data.get("origin"),
            declared_type=self._codec.decode_type(data["declared_type"]) if "declared_type" in data else None,
            answers=self.load_request(data["answers"]) if "answers" in data else None,
            waited=data.get("waited"),
            withdraws=data.get("withdraws", False),
            joined_in=data.get("joined_in", 0),
        )

    def _load_routes(self, message: Json) -> list[Route]:
        return [self._load_route(route) for route in message.get("routes", ())]

    def _load_route(self, data: Json) -> Route:
        targets, refused = tuple(data["targets"]), tuple(data.get("refused", ()))
        key = data["edge"]
        edge = self._graph.edges[key] if isinstance(key, int) else Edge(-1, key, (), targets or refused)
        error = load_error(data["error"]) if "error" in data else None
        return Route(edge, data["verdict"], targets, refused, error, data.get("reported", False))

    def dump_request(self, request: Request) -> Json:
        default = [
            self._codec.encode(value, f"the default answer of {request.executor_id!r}") for value in request.default
        ]
        return {
            "id": request.id,
            "executor_id": request.executor_id,
            "data": self._codec.encode(request.data, f"the request of {request.executor_id!r}"),
            "response_type": self._codec.encode_type(request.response_type),
            "step": request.step,
            "asked_at": request.asked_at,
            "origin": None if request.origin is None else str(request.origin),
            **({} if request.deadline is None else {"deadline": request.deadline, "default": default}),
        }

    def load_request(self, data: Json) -> Request:
        return Request(
            id=data["id"],
            executor_id=data["executor_id"],
            data=self._codec.decode(data["data"], f"the request of {data['executor_id']!r}"),
            response_type=self._codec.decode_type(data["response_type"]),
            step=data["step"],
            asked_at=data["asked_at"],
            origin=data["origin"],
            deadline=data.get("deadline"),
            default=tuple(self._codec.decode(value, "a default answer") for value in data.get("default", ())),
        )


def _message_from(source: str | None) -> str:
    return "the input" if source is None else f"the message from {source!r}"


def _dump_route(route: Route) -> Json:
    edge = route.edge
    data: Json = {"edge": edge.kind if edge.index < 0 else edge.index, "verdict": route.verdict}
    data["targets"] = list(route.targets)
    if route.refused:
        data["refused"] = list(route.refused)
    if route.error is not None:
        data["error"] = dump_error(route.error)
    if route.reported:
        data["reported"] = True
    return data


def dump_stalls(stalls: tuple[Stall, ...]) -> list[Json]:
    return [{"target": stall.target, "missing": list(stall.missing)} for stall in stalls]


def load_stalls(stalls: list[Json]) -> tuple[Stall, ...]:
    return tuple(Stall(stall["target"], tuple(stall["missing"])) for stall in stalls)


def dump_failure(failure: Failure) -> Json:
    return {
        "error": dump_error(failure.error),
        "executor_id": failure.executor_id,
        "message_type": failure.message_type,
        "answer": failure.answer,
    }


def load_failure(data: Json) -> Failure:
    return Failure(load_error(data["error"]), data["executor_id"], data["message_type"], data.get("answer"))


def dump_error(error: Exception) -> Json:
    cls = type(error)
    known = next(base for base in cls.__mro__ if base.__module__ in ("builtins", errors.__name__))
    return {"module": cls.__module__, "name": cls.__qualname__, "base": known.__name__, "message": str(error)}


def load_error(data: Json) -> Exception:
    """A stand-in with the name and text of an exception, under its nearest built-in or engine class."""
    base = getattr(errors, data["base"], None) or getattr(builtins, data["base"], None)
    if not isinstance(base, type) or not issubclass(base, Exception) or issubclass(base, BaseExceptionGroup):
        base = Exception
    namespace = {"__module__": data["module"], "__qualname__": data["name"], "__str__": Exception.__str__}
    stand_in = type(data["name"].rpartition(".")[2], (base,), {**namespace, "__init__": Exception.__init__})
    error: Exception = stand_in(data["message"])
    return error
