import os
import subprocess
import sys
import uuid
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


def test_the_approval_example_runs_as_its_docstring_says(address):
    place = {"cwd": EXAMPLES, "env": os.environ | {"TEMPORAL_ADDRESS": address}, "text": True}
    session_id = f"refund-{uuid.uuid4().hex}"

    def example(*arguments):
        done = subprocess.run([sys.executable, "approval_on_temporal.py", *arguments], capture_output=True, **place)
        return (done.stdout + done.stderr).strip()

    with subprocess.Popen(
        [sys.executable, "-m", "twinflow", "worker", "approval_on_temporal:workflow"], **place
    ) as worker:
        try:
            assert example("ask", session_id, "129.90") == "waiting"
            assert example("answer", session_id, "yes") == "paid 129.90"
        finally:
            worker.terminate()
