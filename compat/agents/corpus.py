"""The agent scenarios and recordings in this folder, and the ledger of those that twinflow does not match."""

from functools import cache
from pathlib import Path

from compat.agents.compare import read
from twinflow.testing import read_scenarios, record

FOLDER = Path(__file__).parent
PROFILES = {"python": "python-1.26", "dotnet": "dotnet-1.17"}
FILES = {"python": "python-1.29.jsonl", "dotnet": "dotnet-1.17.jsonl"}

WHOLE_TURN = "what an agent said before it paused for an approval is passed on too"
NO_APPROVALS = "an approval stays between one agent and the caller, and a paused turn is passed on once, whole"
LAST_REPLY = "the reply that ends a chat reaches the others in the next turn, which has all its rounds"

LEDGER = {
    ("python", "handoff-refund"): WHOLE_TURN,
    ("python", "group-chat-tool-and-approval"): WHOLE_TURN,
    ("python", "group-chat-speakers-streamed"): "a speaker who is chosen twice running is told to go on",
    ("python", "group-chat-turns"): LAST_REPLY,
    ("python", "graph-fan-in"): "a fan-in may lead straight to an agent",
    ("dotnet", "sequential-approval-granted"): NO_APPROVALS,
    ("dotnet", "sequential-approval-refused-streamed"): NO_APPROVALS,
    ("dotnet", "concurrent-two-approvals"): NO_APPROVALS,
    ("dotnet", "handoff-refund"): NO_APPROVALS,
    ("dotnet", "handoff-refund-refused-streamed"): NO_APPROVALS,
    ("dotnet", "group-chat-tool-and-approval"): NO_APPROVALS,
    ("dotnet", "magentic-approval"): NO_APPROVALS,
    ("dotnet", "graph-approval-streamed"): NO_APPROVALS,
    ("dotnet", "sequential-as-agent-approval"): "an approval shows once, and its answer starts no second turn",
    ("dotnet", "group-chat-turns"): LAST_REPLY,
    ("dotnet", "magentic-as-agent"): "the final answer is part of the reply",
    ("dotnet", "graph-fan-in"): "a barrier waits for each agent's whole turn",
}
"""Recordings that show a fault of their runtime. test_ledger.py holds each to what twinflow does instead."""


@cache
def scenarios():
    """By id."""
    return {scenario["id"]: scenario for scenario in read_scenarios(FOLDER / "scenarios.jsonl")}


@cache
def recordings(api):
    """By the id of their scenario."""
    return {recording["scenario"]: recording for recording in read(FOLDER / FILES[api])}


async def ours(api, name):
    return await record(scenarios()[name], api, PROFILES[api])
