"""Turns what an operator typed into a value of the type that a request asks for."""

import json
import sys
from contextlib import suppress
from decimal import Decimal
from typing import Any, get_args, get_origin

from twinflow.cli._trace_options import BadInput
from twinflow.testing import MisfitError, as_type


def read_answer(text: str, response_type: Any, request: Any = None) -> Any:
    """JSON, or else the text itself: quotes are not needed around a string, a date, an enum's member or a chat message.

    `request` is the request's data. An agent's request for approval takes true or false.
    """
    if response_type is str:
        return text
    is_structured = text.lstrip().startswith(("{", "["))
    if not is_structured and (library := sys.modules.get("agent_framework")):
        if isinstance(request, library.Content) and request.type == "function_approval_request":
            return request.to_function_approval_response(read_answer(text, bool))
        if get_origin(response_type) is list and get_args(response_type) == (library.Message,):
            return [library.Message("user", [text])]
    try:
        value = json.loads(text, parse_float=Decimal, parse_constant=str, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        if is_structured:
            raise BadInput(f"The answer is not valid JSON ({error}). Put it in single quotes for the shell.") from None
        value = text
    try:
        return as_type(value, response_type)
    except MisfitError as misfit:
        if not is_structured:
            with suppress(MisfitError):  # Such as 42, where `str | None` is asked for.
                return as_type(text, response_type)
        hint = " Write true or false." if response_type is bool else ""
        raise BadInput(f"The answer does not fit the request: {misfit}.{hint}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"it gives {key!r} twice")
        fields[key] = value
    return fields
