"""The comparer can fail: each way of spoiling a real recording is noticed."""

from copy import deepcopy

import pytest

from compat.compare import difference
from compat.corpus import recordings


def last(recording, name):
    return [span for span in recording["spans"] if span["name"].startswith(name)][-1]


SPOILERS = {
    "outputs": lambda r: r["outputs"].append(1),
    "run events": lambda r: r["events"].pop(),
    "run_error": lambda r: r.update(run_error={"type": "RuntimeError", "message": ""}),
    "spans missing": lambda r: r["spans"].pop(),
    "wrong parent or links": lambda r: last(r, "executor")["links"].pop(),
    "wrong parent": lambda r: last(r, "message.send").update(parent=None),
    "delivery_status": lambda r: last(r, "edge")["attributes"].update({"edge_group.delivery_status": "buffered"}),
    "no event": lambda r: last(r, "invoke_workflow")["events"].pop(),
    "status is ERROR": lambda r: last(r, "executor").update(status="ERROR"),
    "never ended": lambda r: last(r, "executor").update(ended=False),
}


@pytest.mark.parametrize("complaint", SPOILERS)
def test_a_spoiled_recording_does_not_cover_the_real_one(complaint):
    real = recordings("named", "python-1.26")["chain"]
    spoiled = deepcopy(real)
    assert difference(real, spoiled) is None
    SPOILERS[complaint](spoiled)
    assert complaint in difference(real, spoiled)
