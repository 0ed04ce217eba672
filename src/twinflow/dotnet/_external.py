"""Requests to the world outside a workflow, and their responses."""

from __future__ import annotations

from typing import Any, TypeVar

from attrs import frozen

from twinflow._core.annotations import describe, matcher
from twinflow._telemetry.type_names import FRAMEWORK, assembly_of, clr_name, clr_name_of
from twinflow.dotnet._errors import InvalidOperationException

T = TypeVar("T")


@frozen
class RequestPortInfo:
    RequestType: Any
    ResponseType: Any
    PortId: str


@frozen
class _Envelope:
    PortInfo: RequestPortInfo
    RequestId: str
    Data: Any

    def DataIs(self, dataType: Any) -> bool:
        return matcher(dataType)(self.Data)

    def TryGetDataAs(self, dataType: type[T]) -> T | None:
        """The data if it has that type, or else None."""
        return self.Data if self.DataIs(dataType) else None

    DataAs = TryGetDataAs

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


def _type_json(annotation: Any) -> dict[str, str]:
    return {"AssemblyName": assembly_of(annotation), "TypeName": clr_name_of(annotation)}


@clr_name(f"{FRAMEWORK}.ExternalResponse")
@frozen
class ExternalResponse(_Envelope):
    """Made by `ExternalRequest.CreateResponse`."""


@clr_name(f"{FRAMEWORK}.ExternalRequest")
@frozen
class ExternalRequest(_Envelope):
    def CreateResponse(self, value: object) -> ExternalResponse:
        wanted = self.PortInfo.ResponseType
        if wanted is float and type(value) is int:
            value = float(value)  # As C# converts it.
        if not matcher(wanted)(value):
            raise InvalidOperationException(
                f"Port {self.PortInfo.PortId!r} takes a response of type {describe(wanted)}, "
                f"but got {type(value).__name__}."
            )
        return ExternalResponse(self.PortInfo, self.RequestId, value)
