"""Turns what an operator typed into a value of the type that a request asks for."""

import json
from contextlib import suppress
from decimal import Decimal
from typing import Any

from twinflow.cli._trace_options import BadInput
from twinflow.testing import MisfitError, as_type


def read_answer(text: str, response_type: Any) -> Any:
    """JSON, or else the text itself: quotes are not needed around a string, a date or an enum's member."""
    if response_type is str:
        return text
    is_structured = text.lstrip().startswith(("{", "["))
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
