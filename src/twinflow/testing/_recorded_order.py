"""The order in which a recorded run handled its messages."""

import os
from typing import Any

from twinflow.testing._files import read_by_key
from twinflow.testing._format import Json, ScenarioError
from twinflow.testing._host import Entry


def recorded_order(recording: Json) -> list[Entry]:
    """For `ordered_turns`."""
    if recording["runtime"] == "dotnet":
        # Its executor spans may be disabled, and each of its inboxes is in the order of the sends.
        return [event["executor"] for event in recording["events"] if event["type"] == "ExecutorInvokedEvent"]
    # Its events leave out the executors of nested workflows.
    handlers = {span["id"]: span["attributes"].get("executor.id") for span in recording["spans"]}
    senders = {span["id"]: handlers.get(span["parent"]) for span in recording["spans"] if span["kind"] == "PRODUCER"}
    return [
        (executor, senders.get(span["links"][0]) if len(span["links"]) == 1 else None)
        for span in recording["spans"]
        if (executor := handlers[span["id"]]) is not None
    ]


def read_orders(path: str | os.PathLike[str]) -> dict[str, list[Entry]]:
    """The order of each recording in a file, by its scenario's id."""
    return {key: item["order"] for key, item in read_by_key(path, "scenario", _order_of).items()}


def _order_of(line: Any) -> Json:
    try:
        item = {"scenario": line["scenario"], "order": recorded_order(line)}
        hash((item["scenario"], *item["order"]))
    except KeyError as error:
        raise ScenarioError(f"the field {error} is missing, so this is not a recording.") from None
    except (AttributeError, TypeError):
        raise ScenarioError("a field has the wrong type, so this is not a recording.") from None
    return item
