"""Request ports: the nodes at which a workflow asks the world outside."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

from attrs import evolve, field, frozen

from twinflow._core.actor import Actor
from twinflow._core.annotations import is_type, matcher, members
from twinflow._core.call import Call
from twinflow._core.copying import duplicate
from twinflow._core.durations import check_seconds
from twinflow._core.graph import Graph, Node
from twinflow._core.messages import Request
from twinflow._core.validation import check_executor_id
from twinflow._telemetry.type_names import FRAMEWORK, clr_name
from twinflow.dotnet._binding import ExecutorBinding
from twinflow.dotnet._errors import InvalidOperationException
from twinflow.dotnet._external import ExternalRequest, ExternalResponse, RequestPortInfo


@frozen
class RequestPort:
    """A message of type `Request` becomes a `RequestInfoEvent`, and its response is sent along the port's edges.

    With a `Timeout` in seconds, a later response is refused. The request then takes `Default` as its response, or is
    cancelled if that is None.
    """

    Id: str
    Request: Any
    Response: Any
    Timeout: float | timedelta | None = field(default=None, alias="timeout", kw_only=True)
    Default: Any = field(default=None, alias="default", kw_only=True)

    def __attrs_post_init__(self) -> None:
        if not all(map(is_type, members(self.Request) + members(self.Response))):
            raise TypeError('Make a port with RequestPort.Create(Order, bool, "id") or RequestPort("id", Order, bool).')
        check_executor_id(self.Id)
        if self.Timeout is not None:
            check_seconds(self.Timeout, "A port's timeout")
        if self.Default is not None:
            if self.Timeout is None:
                raise ValueError("A port's default is its response after a deadline, so it needs a timeout too.")
            ExternalRequest(RequestPortInfo(self.Request, self.Response, self.Id), "", None).CreateResponse(
                self.Default
            )

    @staticmethod
    def Create(
        requestType: Any, responseType: Any, id: str, *, timeout: float | timedelta | None = None, default: Any = None
    ) -> RequestPort:
        """C#'s `RequestPort.Create<TRequest, TResponse>(id)`."""
        return RequestPort(id, requestType, responseType, timeout=timeout, default=default)

    def BindAsExecutor(self) -> ExecutorBinding:
        """This port as a node. The builder does that itself for any port that it is given."""
        types = (self.Request, self.Response)
        declared = (*types, ExternalRequest, ExternalResponse)
        return ExecutorBinding(
            self.Id, Node(self.Id, RequestInfoExecutor, RequestInfoExecutor(self), False, declared, port=types), self
        )


def external_request(graph: Graph, request: Request) -> ExternalRequest:
    """A request as the caller sees it. One that came up from a sub-workflow is shown as this port's own."""
    data = request.data.Data if isinstance(request.data, ExternalRequest) else request.data
    node = graph.nodes.get(request.executor_id)  # A stored request may be of an earlier graph.
    request_type, _ = (node and node.port) or (type(data), None)
    port_id = getattr(data, "_twinflow_port", request.executor_id)  # Some requests have a port that is no executor.
    return ExternalRequest(RequestPortInfo(request_type, request.response_type, port_id), request.id, data)


@clr_name(f"{FRAMEWORK}.Specialized.RequestInfoExecutor")
class RequestInfoExecutor(Actor):
    """Like upstream's, it accepts any message, and then asks only if that is a request."""

    def __init__(self, port: RequestPort) -> None:
        self._port = port
        self._is_request = matcher(port.Request)
        self.accepts = lambda value: True

    def accepted_types(self) -> tuple[Any, ...]:
        return (self._port.Request,)

    def discards(self, value: Any) -> bool:
        data = value.Data if isinstance(value, ExternalRequest) else value
        return isinstance(value, ExternalResponse) or not self._is_request(data)

    async def handle(self, value: Any, call: Call) -> ExternalRequest | ExternalResponse | None:
        if call.message.answers is not None:
            await _send_on(value, call.message.answers, call)
            response: ExternalResponse = value
            return response
        if self.discards(value):
            return None
        request_id = value.RequestId if isinstance(value, ExternalRequest) else call.stage.new_id().replace("-", "")
        port, stage = self._port, call.stage
        deadline = None if port.Timeout is None else stage.now() + check_seconds(port.Timeout, "A port's timeout")
        blank = ExternalRequest(RequestPortInfo(port.Request, port.Response, port.Id), request_id, None)
        default = () if port.Default is None else (blank.CreateResponse(duplicate(port.Default)),)
        return external_request(stage.graph, call.ask(value, port.Response, request_id, deadline, default))


async def _send_on(response: ExternalResponse, request: Request, call: Call) -> None:
    if isinstance(request.data, ExternalRequest):
        await call.send_and_route(evolve(response, PortInfo=request.data.PortInfo), None)
    else:
        try:
            await call.send_and_route(response, None, may_go_nowhere=True)
        except Exception as error:
            raise InvalidOperationException(
                f"A condition after port {request.executor_id!r} raised {type(error).__name__} on the ExternalResponse "
                "that a port sends before the bare answer. Give the condition its type, with messageType= or an "
                "annotation, and let it allow for None."
            ) from error
        await call.send_and_route(response.Data, None)
