"""What a session has changed in its manager is there after a restart, or else the save is refused."""

import threading
from collections import Counter
from dataclasses import dataclass
from queue import SimpleQueue

import pytest
from agent_framework import Message, tool

from twinflow import InMemoryCheckpointStorage, WorkflowCheckpointException, dotnet
from twinflow import orchestrations as teams
from twinflow.testing import scripted_agent

refund = tool(lambda: "refunded", name="refund", approval_mode="always_require")


@dataclass
class Budget:
    left: int


class Thrifty(teams.MagenticManagerBase):
    def __init__(self, note=None):
        super().__init__()
        self.budget, self.asked, self._note = Budget(5), Counter(), note

    async def plan(self, magentic_context):
        self.budget.left -= 1
        self.asked["plan"] += 1
        self.note = self._note and self._note()
        return Message("assistant", ["A plan."])

    replan = plan

    async def create_progress_ledger(self, magentic_context):
        answers = True, False, True, "ann", "Stop."
        return teams.MagenticProgressLedger(*(teams.MagenticProgressLedgerItem("", answer) for answer in answers))

    async def prepare_final_answer(self, magentic_context):
        return Message("assistant", [f"{self.budget} {self.asked}"])


def reviewed(manager, store):
    builder = teams.MagenticBuilder(
        participants=[scripted_agent("ann", "Hi.")], manager=manager, checkpoint_storage=store
    )
    return builder.with_plan_review().build().session("s")


@pytest.mark.parametrize("note", [None, threading.Lock], ids=["data", "a client made on first use"])
async def test_a_magentic_managers_data_survives_a_restart(note):
    store = InMemoryCheckpointStorage()
    [request] = (await reviewed(Thrifty(note), store).run("Go.")).get_request_info_events()
    result = await reviewed(Thrifty(note), store).run(responses={request.request_id: request.data.approve()})
    assert result.get_outputs()[0].text == "Budget(left=4) Counter({'plan': 1})"


async def test_data_that_would_be_lost_is_refused_unless_the_manager_has_a_hook():
    class Hooked(Thrifty):
        def on_checkpoint_save(self):
            return {}

    def note():
        return [SimpleQueue()]

    with pytest.raises(WorkflowCheckpointException, match="field 'note' needs saving in its on_checkpoint_save"):
        await reviewed(Thrifty(note), InMemoryCheckpointStorage()).run("Go.")
    assert (await reviewed(Hooked(note), InMemoryCheckpointStorage()).run("Go.")).outcome == "waiting"


async def test_a_dotnet_manager_remembers_which_agents_are_yet_to_speak():
    manager, log = dotnet.CheckpointManager.CreateInMemory(), []

    class Queue(dotnet.GroupChatManager):
        def __init__(self, agents):
            self.waiting, self.log, self.MaximumIterationCount = list(agents), log, 2

        async def SelectNextAgentAsync(self, history):
            self.log.append(self.waiting[0].name)
            return self.waiting.pop(0)

    def build(*script):
        agents = scripted_agent("ann", *script, tools=[refund]), scripted_agent("bob", "Fine.")
        return dotnet.AgentWorkflowBuilder.CreateGroupChatBuilderWith(Queue).AddParticipants(*agents).Build()

    async with dotnet.InProcessExecution.RunAsync(build({"calls": ["refund"]}), "Go.", manager, "s") as run:
        [request] = [event.Request for event in run.OutgoingEvents if isinstance(event, dotnet.RequestInfoEvent)]
    log.append("another session's")
    async with dotnet.InProcessExecution.ResumeSessionAsync(build("Paid."), "s", manager) as run:
        await run.ResumeAsync([request.CreateResponse(request.Data.to_function_approval_response(True))])
        [output] = [event.Data for event in run.OutgoingEvents if type(event) is dotnet.WorkflowOutputEvent]
    assert [message.text for message in output[-2:]] == ["Paid.", "Fine."]
    assert log[:2] == ["ann", "another session's"]
