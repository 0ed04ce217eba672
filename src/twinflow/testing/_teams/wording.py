"""Tells an agent scenario's own text from the prose of a runtime, whose wording is free."""

import re

from twinflow.testing._format import Json

PROSE = "<prose>"
REVISION = "Change the plan."


class Wording:
    def __init__(self, scenario: Json) -> None:
        texts = {scenario["input"], REVISION, *(scenario.get("turns") or ())}
        for agent in scenario["agents"]:
            texts |= {agent.get("description"), agent.get("instructions")}
            texts |= {reply.get("text") for reply in agent["replies"]}
            texts |= {f"{tool['name']} done" for tool in agent.get("tools") or ()}
        patterns = [re.escape(text) for text in sorted(filter(None, texts), key=len, reverse=True)]
        patterns += [r"Manager note \d+\.", r"Do step \d+\."]
        patterns += [rf"\b{re.escape(agent['name'])}\b" for agent in scenario["agents"]]
        self._own = re.compile(f"({'|'.join(patterns)})")

    def mask(self, text: str) -> str:
        """The text with a mark in place of each stretch of prose."""
        parts = enumerate(self._own.split(text))
        return "".join(part if place % 2 or not part.strip(" \t\r\n/") else PROSE for place, part in parts).strip()
