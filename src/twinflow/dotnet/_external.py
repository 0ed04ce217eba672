"""Requests to the world outside a workflow, and their responses."""

from __future__ import annotations

from typing import Any, Protocol, TypeVar

from attrs import frozen

from twinflow._core.annotations import describe, matcher
from twinflow._local.coercion import coerced
from twinflow._local.ids import new_hex_id
from twinflow._telemetry.type_names import FRAMEWORK, assembly_of, clr_name, clr_name_of
from twinflow.dotnet._errors import InvalidOperationException

T = TypeVar("T")


class _Port(Protocol):
    """What a request needs of its `RequestPort`."""

    @property
    def Id(self) -> str: ...
    @property
    def Request(self) -> Any: ...
    @property
    def Response(self) -> Any: ...


@frozen
class RequestPortInfo:
    """A port's id, and the types of its requests and responses."""

    RequestType: Any
    ResponseType: Any
    PortId: str


@frozen
class _Envelope:
    PortInfo: RequestPortInfo
    RequestId: str
    Data: Any

    def DataIs(self, dataType: Any) -> bool:
        """Whether the data has that type."""
        return matcher(dataType)(self.Data)

    IsDataOfType = DataIs

    def DataAs(self, dataType: type[T]) -> T | None:
        """The data if it has that type, or else None."""
        return self.Data if self.DataIs(dataType) else None

    def TryGetDataAs(self, dataType: type[T]) -> T | None:
        """The data if it has that type, or else None. The result is true whenever it is the data, as C#'s is.

        So data such as 0 or "" comes as an equal value that is true. `DataAs` gives the data itself.

        Raises:
            InvalidOperationException: The data is false, and no true value can stand for it, as with a bool.
        """
        if not self.DataIs(dataType):
            return None
        data: T = self.Data if _is_true(self.Data) else _made_true(self.Data)
        return data

    def __twinflow_json__(self) -> dict[str, Any]:
        port = self.PortInfo
        return {
            "PortInfo": {
                "RequestType": _type_json(port.RequestType),
                "ResponseType": _type_json(port.ResponseType),
                "PortId": port.PortId,
            },
            "RequestId": self.RequestId,
            "Data": {"TypeId": _type_json(type(self.Data)), "Value": self.Data},
        }


def _is_true(data: Any) -> bool:
    try:
        return bool(data)
    except ValueError:  # An array has no truth, so testing it fails aloud.
        return True


_TRUE_CLASSES = {
    # A copy of one, or what a checkpoint stores, is the ordinary value again.
    cls: type(
        cls.__name__,
        (cls,),
        {
            "__bool__": lambda _: True,
            "__reduce_ex__": lambda self, _, cls=cls: (cls, (cls(self),)),
            "_twinflow_plain": cls,
        },
    )
    for cls in (int, float, str, bytes, list, tuple, dict, set, frozenset)
}


def _made_true(data: Any) -> Any:
    if type(data) not in _TRUE_CLASSES:
        raise InvalidOperationException(
            f"TryGetDataAs would look as if it had failed, since this {type(data).__name__} is false. "
            "Test with IsDataOfType, and read Data."
        )
    return _TRUE_CLASSES[type(data)](data)


def _type_json(annotation: Any) -> dict[str, str]:
    return {"AssemblyName": assembly_of(annotation), "TypeName": clr_name_of(annotation)}


@clr_name(f"{FRAMEWORK}.ExternalResponse")
@frozen
class ExternalResponse(_Envelope):
    """The answer to an `ExternalRequest`, which that request's `CreateResponse` makes."""


@clr_name(f"{FRAMEWORK}.ExternalRequest")
@frozen
class ExternalRequest(_Envelope):
    """A question to the caller: its `Data`, its `RequestId`, and the `PortInfo` of the port that asks."""

    @staticmethod
    def Create(port: _Port, data: object, requestId: str | None = None) -> ExternalRequest:
        """A request as that port would make it. Raises InvalidOperationException if the port takes no such data."""
        if not matcher(port.Request)(data):
            raise InvalidOperationException(
                f"Port {port.Id!r} takes a request of type {describe(port.Request)}, but got {type(data).__name__}."
            )
        return ExternalRequest(RequestPortInfo(port.Request, port.Response, port.Id), requestId or new_hex_id(), data)

    def CreateResponse(self, value: object) -> ExternalResponse:
        """The response that answers this request with `value`, which may be the JSON form of the port's response type.

        Raises:
            InvalidOperationException: The value is not of that type.
        """
        wanted = self.PortInfo.ResponseType
        try:
            value = coerced(value, wanted)
        except (TypeError, ValueError) as error:
            raise InvalidOperationException(
                f"Port {self.PortInfo.PortId!r} takes a response of type {describe(wanted)}, "
                f"but got {type(value).__name__}: {error}"
            ) from error
        return ExternalResponse(self.PortInfo, self.RequestId, value)
