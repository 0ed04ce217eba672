"""The scenarios and recordings in this folder, and the ledger of those that twinflow does not match."""

from functools import cache
from pathlib import Path

from compat.compare import load
from twinflow.testing import read_scenarios

FOLDER = Path(__file__).parent
RECORDING_FILES = [
    ("named", "dotnet-1.17"),
    ("graphs", "dotnet-1.17"),
    ("named", "python-1.23"),
    ("named", "python-1.26"),
    ("graphs", "python-1.26"),
]

DEPARTURES = {
    ("dotnet", "input-type-mismatch"): "an input of the wrong type is an error, and does not vanish",
    ("dotnet", "build-duplicate-edge"): "a repeated unconditional edge is a build error, and does not deliver twice",
    ("dotnet", "nested"): "a sub-workflow runs to its halt inside its host's turn and span",
    ("dotnet", "nested-raises"): "a sub-workflow's failure is also its host's",
}
"""Where twinflow departs from a runtime on purpose. test_departures.py holds each to what it does instead."""


@cache
def scenarios(api=None):
    """By id."""
    files = sorted((FOLDER / "scenarios").glob("*.jsonl"))
    return {scenario["id"]: scenario for file in files for scenario in read_scenarios(file, api)}


@cache
def recordings(set_name, profile):
    """By the id of their scenario."""
    return load(FOLDER / "recordings" / f"{set_name}.{profile}.jsonl")
