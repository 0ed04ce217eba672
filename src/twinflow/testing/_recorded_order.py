"""The order in which a recorded run handled its messages."""

import os
from collections import defaultdict, deque
from collections.abc import Iterator
from math import inf
from typing import Any

from twinflow.testing._files import read_by_key
from twinflow.testing._format import Json, ScenarioError
from twinflow.testing._host import Entry


def recorded_order(recording: Json) -> list[Entry]:
    """The order in which a recording's executors handled their messages, as `ordered_turns` takes it."""
    if recording["runtime"] == "dotnet":
        # Its executor spans may be disabled, and each of its inboxes is in the order of the sends.
        return [event["executor"] for event in recording["events"] if event["type"] == "ExecutorInvokedEvent"]
    return _python_order(recording)


def _python_order(recording: Json) -> list[Entry]:
    """Upstream's handlers overlap when one suspends, as a nested workflow always does. What counts is when they act."""
    enclosing: dict[int | None, int | None] = {}  # For each span, the nearest executor span at or above it.
    handlers: dict[int | None, Json] = {}
    nested = defaultdict[int | None, list[Json]](list)
    first_sends: dict[int, int] = {}
    for span in recording["spans"]:
        enclosing[span["id"]] = enclosing.get(span["parent"])
        if "executor.id" in span["attributes"]:
            nested[enclosing[span["id"]]].append(span)
            enclosing[span["id"]], handlers[span["id"]] = span["id"], span
        elif span["kind"] == "PRODUCER":
            first_sends.setdefault(span["parent"], span["id"])

    # Only the outermost workflow has events, which say when each handler ended.
    endings = defaultdict[str, deque[int]](deque)
    for place, event in enumerate(recording["events"]):
        if event["type"] in ("executor_completed", "executor_failed"):
            endings[event["executor"]].append(place)

    def moment(span: Json) -> float:
        if enclosing.get(span["parent"]) is not None:
            return first_sends.get(span["id"]) or float(span["id"])
        ends = endings[span["attributes"]["executor.id"]]
        return ends.popleft() if ends else inf

    def entries(executor_span: int | None) -> Iterator[Entry]:
        for span in sorted(nested[executor_span], key=moment):
            sender = handlers.get(enclosing.get(span["links"][0])) if len(span["links"]) == 1 else None
            yield span["attributes"]["executor.id"], sender["attributes"]["executor.id"] if sender else None
            yield from entries(span["id"])

    return list(entries(None))


def read_orders(path: str | os.PathLike[str]) -> dict[str, list[Entry]]:
    """The order of each recording in a file, by its scenario's id."""
    return {key: item["order"] for key, item in read_by_key(path, "scenario", _order_of).items()}


def _order_of(line: Any) -> Json:
    try:
        item = {"scenario": line["scenario"], "order": recorded_order(line)}
        hash((item["scenario"], *item["order"]))
    except KeyError as error:
        raise ScenarioError(f"the field {error} is missing, so this is not a recording.") from None
    except (AttributeError, RecursionError, TypeError):
        raise ScenarioError("a field has the wrong type, so this is not a recording.") from None
    return item
