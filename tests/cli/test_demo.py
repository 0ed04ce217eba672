"""`twinflow demo`, and its two workflows."""

import pytest

from tests.cli.running import python, twinflow
from tests.observability.receiver import Receiver
from twinflow.cli._demo import dotnet_api, python_api
from twinflow.cli._demo.orders import PurchaseOrder


@pytest.mark.parametrize("side", [dotnet_api, python_api])
@pytest.mark.parametrize(
    ("order", "answer", "result"),
    [
        (PurchaseOrder("A", 50, 20), None, "A shipped"),
        (PurchaseOrder("B", 51, 1), True, "B approved by the manager"),
        (PurchaseOrder("C", 1, 1001), False, "C declined by the manager"),
    ],
)
async def test_only_an_order_that_fails_a_check_goes_to_the_manager(side, order, answer, result):
    assert await side.process(order, lambda review: answer) == [result]


def test_it_shows_two_traces_and_a_verdict_in_ascii_and_leaves_no_file(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    done = twinflow("demo", cwd=tmp_path, environment={"PYTHONIOENCODING": "ascii", "TMPDIR": str(scratch)})
    assert (done.returncode, done.stderr) == (0, "")
    dotnet_part, python_part = done.stdout.split("The Python API")
    assert "|- workflow_invoke" in dotnet_part
    assert "edge_group.process SwitchCaseEdgeGroup" in python_part
    assert done.stdout.count("Result: A-1042 approved by the manager.") == 2
    assert done.stdout.count("tells the same facts under dotnet and python on ") == 2
    assert "behave alike on " in done.stdout
    assert list(tmp_path.rglob("*")) == [scratch]


def test_the_verdict_is_real(tmp_path):
    source = (
        "from twinflow.cli import main\n"
        "from twinflow.cli._demo import dotnet_api\n"
        "class AlwaysYes(dotnet_api.Executor[bool, str]):\n"
        "    async def HandleAsync(self, approved, context): return 'A-1 approved by the manager'\n"
        "dotnet_api.Settle = AlwaysYes\n"
        "main(['demo'])"
    )
    done = python("-c", source, cwd=tmp_path)
    assert done.returncode == 1
    assert "Output only in the Python workflow: 'A-1 declined by the manager'" in done.stderr


def test_it_exports_the_two_traces_and_nothing_of_the_checks(tmp_path):
    with Receiver("http/protobuf") as receiver:
        done = twinflow("demo", cwd=tmp_path, environment=receiver.environment)
    assert (done.returncode, done.stderr) == (0, "")
    assert len(receiver.spans) == 27 + 22
    assert receiver.metrics
