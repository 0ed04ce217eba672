"""The checks of `build()` that only the Python API makes: repeated edges, types and output designation."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from types import GenericAlias
from typing import Any, Literal, get_args, get_origin

from twinflow._core.annotations import is_compatible, matcher
from twinflow._core.errors import (
    EdgeDuplicationError,
    TypeCompatibilityError,
    ValidationTypeEnum,
    WorkflowValidationError,
)
from twinflow._core.graph import Designation, Edge
from twinflow._python.protocol import Protocol

Selection = Sequence[str] | Literal["all", "all_other"] | None


def check_edges(edges: Sequence[Edge], protocols: Mapping[str, Protocol]) -> None:
    pairs: set[tuple[str, str]] = set()
    mismatch = None
    for edge in edges:
        gathers = edge.kind == "fan_in"
        for source in edge.sources:
            for target in edge.targets:
                pair = (source, target)
                if pair in pairs:
                    raise EdgeDuplicationError(f"{source}->{target}")
                pairs.add(pair)
                if mismatch is None and not _can_deliver(protocols[source], protocols[target], gathers):
                    carried = _carried(protocols[source], gathers)
                    mismatch = TypeCompatibilityError(source, target, carried, protocols[target].input_types)
    if mismatch is not None:
        raise mismatch


def _carried(source: Protocol, gathers: bool) -> list[Any]:
    return [GenericAlias(list, (sent,)) if gathers else sent for sent in source.output_types]


@lru_cache(maxsize=1024)
def _can_deliver(source: Protocol, target: Protocol, gathers: bool) -> bool:
    carried = _carried(source, gathers)
    return not carried or any(_may_fit(sent, taken) for sent in carried for taken in target.messages.accepted)


def _may_fit(sent: Any, taken: Any) -> bool:
    if get_origin(taken) is Literal:
        return any(map(matcher(sent), get_args(taken)))
    return sent is Any or is_compatible(sent, taken)


def designate(
    outputs: Selection, intermediates: Selection, protocols: Mapping[str, Protocol]
) -> dict[str, Designation] | None:
    if outputs is None and intermediates is None:
        return None
    designations: dict[str, Designation] = {}
    roles: tuple[tuple[Designation, Selection], ...] = (("output", outputs), ("intermediate", intermediates))
    for designation, selection in roles:
        chosen = selection or ()
        if isinstance(selection, str):
            taken = designations if selection == "all_other" else ()
            chosen = [key for key, protocol in protocols.items() if protocol.workflow_output_types and key not in taken]
        for executor_id in chosen:
            if executor_id in designations:
                raise _output_error(
                    f"Executor {executor_id!r} is designated twice in output_from and intermediate_output_from. "
                    "List it once."
                )
            designations[executor_id] = designation
    if not outputs and not intermediates:
        raise _output_error("The output designation is empty. List an executor, or leave it out to get every yield.")
    return designations


def check_designated(designations: Mapping[str, Designation], protocols: Mapping[str, Protocol]) -> None:
    for executor_id in designations:
        if executor_id not in protocols:
            raise _output_error(f"The output executor {executor_id!r} is not in the graph. Add an edge to it.")
        if not protocols[executor_id].workflow_output_types:
            raise _output_error(
                f"The output executor {executor_id!r} declares nothing to yield. "
                "Annotate a handler's context as WorkflowContext[Send, Yield]."
            )


def _output_error(message: str) -> WorkflowValidationError:
    return WorkflowValidationError(message, ValidationTypeEnum.OUTPUT_VALIDATION)
