"""A Magentic team, a group chat that an agent leads, or a handoff, on a model behind an OpenAI-compatible server.

pip install agent-framework-openai
export OPENAI_BASE_URL=http://127.0.0.1:8080/v1 OPENAI_API_KEY=none OPENAI_MODEL=local
python team_on_a_model.py magentic
"""

import argparse
import asyncio

from agent_framework import Agent
from agent_framework.openai import OpenAIChatCompletionClient

from twinflow.orchestrations import GroupChatBuilder, HandoffBuilder, MagenticBuilder

TASK = "Write a one-line slogan for a bakery."


def build(pattern, client):
    def agent(name, job, most_tokens):
        options = {"temperature": 0, "max_tokens": most_tokens}
        history = {"require_per_service_call_history_persistence": pattern == "handoff"}
        return Agent(client, f"{job} Be brief.", name=name, description=job, default_options=options, **history)

    team = [agent("writer", "You write slogans.", 40), agent("critic", "You judge slogans.", 40)]
    if pattern == "handoff":
        desk = agent("desk", "You do no work yourself. You call the tool that hands off to the right colleague.", 60)
        return HandoffBuilder(participants=[desk, *team]).with_start_agent(desk).add_handoff(desk, team).build()
    lead = agent("lead", "You lead a small team.", 220)
    if pattern == "magentic":
        return MagenticBuilder(
            participants=team, manager_agent=lead, max_round_count=3, intermediate_output_from="all"
        ).build()
    return GroupChatBuilder(
        participants=team, orchestrator_agent=lead, max_rounds=2, intermediate_output_from="all"
    ).build()


async def show(workflow):
    for event in await workflow.run(TASK):
        if event.type in ("intermediate", "output"):
            print(f"{event.type} from {event.executor_id}: {event.data.text}")
        elif event.type == "magentic_orchestrator":
            content = event.data.content
            print(f"{event.data.event_type.value}: {getattr(content, 'text', content)}")
        elif event.type in ("handoff_sent", "warning"):
            print(f"{event.type}: {event.data}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", choices=["magentic", "group_chat", "handoff"])
    asyncio.run(show(build(parser.parse_args().pattern, OpenAIChatCompletionClient())))
